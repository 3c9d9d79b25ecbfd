//! Holds the world to the promises, once a fault is over and the application has stopped.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use cacheopsd::internals::duration::unix_millis;
use cacheopsd::internals::filter::{Bitmap, Format};
use redis::cmd;
use serde_json::Value;

use crate::application::{CACHES, FILTER, LISTED, Model, PRODUCTS, UNCHANGING};
use crate::clock;
use crate::site::{self, HOT, PROSE};
use crate::support::sql::PASSWORD;
use crate::support::{Daemon, PATIENCE, memory_of};
use crate::world::{FOREIGN_KEYS, REDIS_PASSWORD, SURVIVOR, WEBHOOK_TOKEN, World};

/// The last two are parts of cached values.
const SECRETS: [&str; 6] = [PASSWORD, REDIS_PASSWORD, WEBHOOK_TOKEN, site::TOKEN, PROSE, "well-reviewed"];
/// Of the products' ids, and of the articles' slugs.
pub const FILTERS: [&str; 2] = ["bloom", "slugs"];

/// A lost filter is back or open, and a deleted entry that must be present is back.
const RECOVERY: Duration = Duration::from_secs(2);
/// `settle`, and a second for the queries: the one that read the old row, and those that put it right.
const SECOND_READ: Duration = Duration::from_secs(2);
/// Gaps that keep coming get a sweep once a minute. The rest is for a takeover, and for the sweep itself.
const LATEST_SWEEP_SECONDS: f64 = 90.0;
/// Another daemon takes over from one that died. The journal is replayed well within this.
pub const TAKEOVER: Duration = Duration::from_secs(7);

/// Fails, in words that name the promise, unless `probe` succeeds by `deadline` on the [`clock`]. Its
/// error is the evidence. Only a probe that began after the deadline counts against the daemons.
#[track_caller]
fn by(deadline: Duration, promise: u8, breach: &str, mut probe: impl FnMut() -> Result<(), String>) {
    let started = Instant::now();
    loop {
        let is_late = clock::now() > deadline || started.elapsed() > PATIENCE;
        let began = started.elapsed();
        let Err(evidence) = probe() else {
            if deadline != Duration::MAX && began > Duration::from_millis(500) {
                println!("        {began:.1?} until no longer: {breach}");
            }
            return;
        };
        assert!(
            !is_late,
            "promise {promise} is broken: {breach} {evidence} (waited {:.1?})",
            started.elapsed()
        );
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// For what is promised with no bound.
#[track_caller]
pub fn in_the_end(promise: u8, breach: &str, probe: impl FnMut() -> Result<(), String>) {
    by(Duration::MAX, promise, breach, probe);
}

/// When some daemon is sure to be running every job and watch.
fn at_work(world: &World) -> Duration {
    clock::now().max(world.takeover_ends)
}

/// To be called the moment that the filters are lost, or that Redis is back without them.
pub fn check_lost_filter(world: &World, model: &mut Model) {
    by(at_work(world) + RECOVERY, 2, "a lost filter is neither back nor open in time:", || {
        let products: Vec<String> = model.rows.keys().map(u64::to_string).collect();
        passes_all(model, FILTERS[0], &products)?;
        passes_all(model, FILTERS[1], &slugs(world))
    });
}

fn filter(model: &mut Model, key: &str) -> Bitmap {
    let bytes: Option<Vec<u8>> = model.redis.insist(cmd("GET").arg(key));
    Bitmap::from_bytes(Format::Guava, Format::Guava.size(FILTER), bytes.unwrap_or_default())
}

fn passes_all(model: &mut Model, key: &str, ids: &[String]) -> Result<(), String> {
    let bitmap = filter(model, key);
    let rejected = ids.iter().filter(|id| !bitmap.contains(id.as_bytes())).count();
    (rejected == 0).then_some(()).ok_or(format!("{key} rejects {rejected} rows"))
}

fn slugs(world: &World) -> Vec<String> {
    world.site.records().articles.keys().cloned().collect()
}

/// Once both hosts know the hot pages, only the daemons fill the front page. So from then on, its return
/// shows that they still remember it.
pub fn check_the_ranking(world: &World) {
    in_the_end(1, "the hot pages are not remembered:", || {
        world.projects.iter().try_for_each(|host| {
            let ranking = host.run(&["ranking", "pages"]).text();
            HOT.iter().all(|slug| ranking.lines().any(|line| line == *slug)).then_some(()).ok_or(ranking)
        })
    });
    world.site.records().leaves_the_front_page = true;
}

/// If the daemons `were_interrupted`, second reads may have been left to the journal, and retries are
/// backing off.
pub fn check(world: &mut World, were_interrupted: bool) {
    let mut model = world.application.hold();
    (model.is_working, model.inserts) = (false, 0);
    let (stopped, at_work) = (clock::now(), at_work(world));
    assert!(model.rejected.is_empty(), "promise 2 is broken: the filter rejected {:?}", model.rejected);
    assert!(
        model.vanished.is_empty(),
        "promise 3 is broken: live rows lost their entries: {:?}",
        model.vanished
    );
    model.redis.insist::<()>(cmd("DEL").arg(format!("page:{}", HOT[0])));
    let corrected = if were_interrupted { stopped + TAKEOVER } else { at_work + SECOND_READ };
    by(corrected, 1, "an entry stays stale:", || none_is_stale(world, &model));
    let unless_interrupted = |bound| if were_interrupted { Duration::MAX } else { at_work + bound };
    by(unless_interrupted(SECOND_READ), 6, "a changed row's entry stays:", || all_are_followed(world));
    by(unless_interrupted(RECOVERY), 2, "a new row stays rejected:", || {
        passes_all(&mut model, FILTERS[1], &slugs(world))
    });
    let put_back = unless_interrupted(RECOVERY);
    // The list is a few seconds old, so its last ids may differ.
    by(put_back, 1, "a listed entry stays missing:", || has_first(world, &model, "listed", LISTED / 2));

    in_the_end(2, "the filter is not rebuilt", || {
        let (bitmap, next) = (filter(&mut model, FILTERS[0]), model.rows.keys().last().unwrap() + 500);
        let passes = |id: &u64| bitmap.contains(id.to_string().as_bytes());
        let is_real = (0..100).any(|n| !bitmap.contains(format!("absent {n}").as_bytes()));
        let state = (model.rows.keys().all(passes), is_real, passes(&next));
        (state == (true, true, true))
            .then_some(())
            .ok_or(format!("(whole, closed, with headroom): {state:?}"))
    });
    model.expects_data = true;
    // Caches that nobody writes to would pass every other check.
    in_the_end(1, "the jobs do not fill the caches:", || {
        has_first(world, &model, "product", PRODUCTS as usize)?;
        has_first(world, &model, "hash", LISTED)?;
        let front = format!("page:{}", HOT[0]);
        world.servers.owner(&front).get(&front).ok_or(format!("there is no {front}"))?;
        has_first(world, &model, "logical", LISTED)?;
        let is_expired = |entry: &Entry| entry.value["expiry"].as_i64() < Some(unix_millis());
        let expired = entries(world, "timed").into_iter().find(is_expired);
        expired
            .map_or_else(|| none_is_stale(world, &model), |entry| Err(format!("{} has expired", entry.key)))
    });
    for Entry { key, expires_millis, .. } in entries(world, "timed") {
        let is_kept = expires_millis.is_some_and(|millis| millis.abs_diff(model.deadline * 1000) < 60_000);
        assert!(is_kept, "promise 3 is broken: {key} has lost the TTL that the application gave it");
    }
    drop(model);
    let key = format!("product:{UNCHANGING}");
    let is_theirs = world.servers.owner(&key).get(&key).is_some_and(|entry| entry.ends_with(' '));
    assert!(is_theirs, "promise 1 is broken: the application's own entry was overwritten");
    check_for_harm(world);
    in_the_end(4, "a job does not recover:", || {
        let status = world.projects[0].run(&["status", "--json"]).json();
        let jobs = status["jobs"].as_array().unwrap().iter();
        let is_following = |job: &Value| job["kind"] != "follow" || job["watch"]["outcome"] == "ok";
        jobs.filter(|job| job["last"]["outcome"] != "ok" || !is_following(job))
            .try_for_each(|job| Err(job.to_string()))
    });
    check_for_leaks(world);
}

struct Entry {
    key: String,
    id: String,
    /// Null for a null marker. A page is given as an object with its `version`.
    value: Value,
    expires_millis: Option<i64>,
}

fn entries(world: &World, cache: &str) -> Vec<Entry> {
    let mut entries = Vec::new();
    for node in world.servers.primaries() {
        let (keys, mut reads) = (node.keys(&format!("{cache}:*")), redis::pipe());
        for key in &keys {
            if cache == "hash" { reads.hgetall(key) } else { reads.get(key) }.pttl(key);
        }
        let replies: Vec<(redis::Value, i64)> =
            if keys.is_empty() { Vec::new() } else { reads.query(&mut node.connection()).unwrap() };
        for (key, (reply, ttl)) in keys.into_iter().zip(replies) {
            let value = match reply {
                redis::Value::BulkString(text) => match text.strip_prefix(PROSE.as_bytes()) {
                    Some(version) => {
                        serde_json::json!({ "version": serde_json::from_slice::<u64>(version).unwrap() })
                    }
                    None => serde_json::from_slice(&text).unwrap_or_default(),
                },
                fields => match redis::from_redis_value::<BTreeMap<String, i64>>(fields).unwrap() {
                    gone if gone.is_empty() => continue,
                    fields => serde_json::json!(fields),
                },
            };
            let id = key.rsplit(':').next().unwrap().to_owned();
            // -2 says that the key has gone since it was read.
            if ttl != -2 {
                entries.push(Entry {
                    key,
                    id,
                    value,
                    expires_millis: (ttl >= 0).then(|| unix_millis() + ttl),
                });
            }
        }
    }
    entries
}

fn none_is_stale(world: &World, model: &Model) -> Result<(), String> {
    let all = CACHES.into_iter().chain(["cacheops:copy"]).flat_map(|cache| entries(world, cache));
    for Entry { key, id, value, .. } in all {
        let (cached, stored) = (
            value.get("data").unwrap_or(&value)["stock"].as_i64(),
            model.rows.get(&id.parse().unwrap()).copied(),
        );
        if cached != stored {
            return Err(format!("{key} has {cached:?} where its row has {stored:?}"));
        }
    }
    Ok(())
}

/// After a gap an entry may be stale until the sweep, if the job says that one is owed.
fn all_are_followed(world: &World) -> Result<(), String> {
    let articles = world.site.records().articles.clone();
    for cache in site::CACHES {
        let stale = entries(world, cache).into_iter().find(|entry| {
            let lives = entry.expires_millis.map_or(i64::MAX, |millis| (millis - unix_millis()) / 1000);
            assert!(
                lives <= site::TTL_SECONDS * 6 / 5,
                "promise 3 is broken: {} has a longer TTL",
                entry.key
            );
            entry.value["version"].as_u64().as_ref() != articles.get(&entry.id) || entry.value.is_null()
        });
        let Some(Entry { key, id, value, .. }) = stale else { continue };
        let label = format!("job=\"{cache}\"");
        let unswept = world.daemons[SURVIVOR].metric("cacheopsd_follow_unswept_seconds", &[&label]);
        if !unswept.is_some_and(|seconds| seconds > 0.0 && seconds < LATEST_SWEEP_SECONDS) {
            return Err(format!("{key} has {value} where its row has {:?}", articles.get(&id)));
        }
        println!("        {key} awaits a sweep that has been owed for {unswept:?} s");
    }
    Ok(())
}

fn has_first(world: &World, model: &Model, cache: &str, count: usize) -> Result<(), String> {
    let present: Vec<u64> = entries(world, cache).iter().map(|entry| entry.id.parse().unwrap()).collect();
    let missing = model.rows.keys().take(count).find(|id| !present.contains(id));
    missing.map_or(Ok(()), |id| Err(format!("there is no {cache}:{id}")))
}

fn check_for_harm(world: &World) {
    let forbidden = world.site.records().forbidden.clone();
    assert!(forbidden.is_empty(), "promise 3 is broken: the site got {forbidden:?}");
    let mut foreign = 0;
    for node in world.servers.primaries() {
        let mut connection = node.connection();
        for key in node.keys("*") {
            if key.starts_with("{other}:") {
                let (value, ttl): (String, i64) =
                    redis::pipe().get(&key).ttl(&key).query(&mut connection).unwrap();
                let expiry = ttl + unix_millis() / 1000;
                assert!(
                    value == "theirs" && expiry.abs_diff(world.foreign_expiry) < 30,
                    "promise 3 is broken: {key} was changed"
                );
                foreign += 1;
            } else {
                let prefix = key.split(':').next().unwrap();
                let is_ours =
                    [&CACHES[..], &site::CACHES, &FILTERS, &["cacheops"]].concat().contains(&prefix);
                assert!(is_ours, "promise 3 is broken: {key} was written");
            }
        }
    }
    assert_eq!(foreign, FOREIGN_KEYS, "promise 3 is broken: another application's keys are gone");
    for node in world.servers.all() {
        let denials: Vec<std::collections::HashMap<String, redis::Value>> = node.query(&["ACL", "LOG"]);
        // A restarted server lacks the user for a moment.
        let is_login =
            |denial: &&std::collections::HashMap<_, _>| format!("{:?}", denial["reason"]).contains("auth");
        assert!(
            denials.iter().all(|denial| is_login(&denial)),
            "promise 3 is broken: a forbidden command in {denials:?}"
        );
    }
}

fn check_for_leaks(world: &mut World) {
    let mut outputs = world.inbox.bodies();
    outputs.push(std::mem::take(&mut world.old_logs));
    for (index, daemon) in world.daemons.iter().enumerate() {
        outputs.extend([daemon.log(), daemon.get("/").body, daemon.get("/metrics").body]);
        outputs.push(world.projects[index].run(&["status"]).text());
        outputs.extend(
            world.state_files(index).into_iter().filter_map(|file| std::fs::read_to_string(file).ok()),
        );
    }
    for output in outputs {
        assert!(!output.contains("panicked"), "{output}");
        let leaked = SECRETS.iter().find(|secret| output.contains(**secret));
        assert!(leaked.is_none(), "promise 5 is broken: {leaked:?} is in an output");
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Footprint {
    bytes: u64,
    files: u64,
}

impl Footprint {
    pub fn of(daemon: &Daemon) -> Self {
        let files = std::fs::read_dir(format!("/proc/{}/fd", daemon.pid())).unwrap().count() as u64;
        Self { bytes: memory_of(daemon.pid(), "VmRSS").unwrap(), files }
    }
}

/// Compares the second quarter of the run with the last, since buffers grow during the first. A short run
/// has too few for that, so its first three are compared with its last three.
pub fn check_footprints(footprints: &[Footprint]) {
    let count = footprints.len();
    let quarter = (count / 4).max(count.min(6) / 2);
    let median = |from: usize, part: fn(&Footprint) -> u64| {
        let mut values: Vec<u64> = footprints[from..from + quarter].iter().map(part).collect();
        values.sort_unstable();
        values.get(quarter / 2).copied().unwrap_or(0)
    };
    let [early, late] = [if count < 12 { 0 } else { quarter }, count - quarter].map(|from| Footprint {
        bytes: median(from, |seen| seen.bytes),
        files: median(from, |seen| seen.files),
    });
    println!("over {count} faults, the surviving daemon went from {early:?} to {late:?}");
    assert!(
        late.bytes <= early.bytes + (8 << 20) && late.files <= early.files + 10,
        "it leaks: {footprints:?}"
    );
}
