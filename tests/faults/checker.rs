//! Holds the world to the five promises, once a fault is over and the application has stopped.

use std::time::{Duration, Instant};

use cacheopsd::filter::{Bitmap, Format};
use redis::cmd;
use serde_json::Value;

use crate::application::{FILTER, Model, PRODUCTS, UNCHANGING};
use crate::support::sql::PASSWORD;
use crate::support::{Daemon, PATIENCE, memory_of};
use crate::world::{FOREIGN_KEYS, REDIS_PASSWORD, WEBHOOK_TOKEN, World};

/// The last is a part of every cached value.
const SECRETS: [&str; 4] = [PASSWORD, REDIS_PASSWORD, WEBHOOK_TOKEN, "well-reviewed"];

/// Fails, in words that name the promise, if `probe` never succeeds. Its error is the evidence.
#[track_caller]
pub fn eventually(promise: u8, breach: &str, mut probe: impl FnMut() -> Result<(), String>) {
    let started = Instant::now();
    while let Err(evidence) = probe() {
        assert!(started.elapsed() < PATIENCE, "promise {promise} is broken: {breach} {evidence}");
        std::thread::sleep(Duration::from_millis(200));
    }
}

fn filter(model: &mut Model) -> Bitmap {
    let bytes: Option<Vec<u8>> = model.insist(cmd("GET").arg("bloom"));
    Bitmap::from_bytes(Format::Guava, Format::Guava.size(FILTER), bytes.unwrap_or_default())
}

pub fn passes_filter(model: &mut Model) -> bool {
    let bitmap = filter(model);
    model.rows.keys().all(|id| bitmap.contains(id.to_string().as_bytes()))
}

pub fn check(world: &mut World) {
    let mut model = world.application.hold();
    (model.is_working, model.inserts) = (false, 0);
    assert!(model.rejected.is_empty(), "promise 2 is broken: the filter rejected {:?}", model.rejected);
    eventually(2, "the filter is not back", || {
        let (bitmap, next) = (filter(&mut model), model.rows.keys().last().unwrap() + 500);
        let is_real = (0..100).any(|n| !bitmap.contains(format!("absent {n}").as_bytes()));
        let state = (passes_filter(&mut model), is_real, bitmap.contains(next.to_string().as_bytes()));
        (state == (true, true, true))
            .then_some(())
            .ok_or(format!("(whole, closed, with headroom): {state:?}"))
    });
    model.expects_filter = true;
    eventually(1, "entries stay stale or missing:", || entries_match(world, &model));
    drop(model);
    let key = format!("product:{UNCHANGING}");
    let is_theirs = world.servers.owner(&key).get(&key).is_some_and(|entry| entry.ends_with(' '));
    assert!(is_theirs, "promise 1 is broken: the application's own entry was overwritten");
    check_for_harm(world);
    eventually(4, "a job does not recover:", || {
        let status = world.projects[0].run(&["status", "--json"]).json();
        let jobs = status["jobs"].as_array().unwrap().iter();
        jobs.filter(|job| job["last"]["outcome"] != "ok").try_for_each(|job| Err(job.to_string()))
    });
    check_for_leaks(world);
}

/// Also waits for the warmup to have put every row in, which shows that it is at work.
fn entries_match(world: &World, model: &Model) -> Result<(), String> {
    let mut products = 0;
    for node in world.servers.primaries() {
        let keys = [node.keys("product:*"), node.keys("logical:*"), node.keys("cacheops:copy:*")].concat();
        let reads = keys.iter().fold(redis::pipe(), |mut reads, key| std::mem::take(reads.get(key)));
        let values: Vec<Option<String>> =
            if keys.is_empty() { Vec::new() } else { reads.query(&mut node.connection()).unwrap() };
        for (key, value) in keys.iter().zip(values).filter_map(|(key, value)| Some((key, value?))) {
            let entry: Value = serde_json::from_str(&value).unwrap_or_default();
            let id = key.rsplit(':').next().unwrap().parse().unwrap();
            let (cached, stored) =
                (entry.get("data").unwrap_or(&entry)["stock"].as_i64(), model.rows.get(&id).copied());
            if cached != stored {
                return Err(format!("{key} has {cached:?} where its row has {stored:?}"));
            }
            products += u64::from(key.starts_with("product:"));
        }
    }
    (products >= PRODUCTS).then_some(()).ok_or(format!("only {products} are in"))
}

fn check_for_harm(world: &World) {
    let mut foreign = 0;
    for node in world.servers.primaries() {
        let mut connection = node.connection();
        for key in node.keys("*") {
            if key.starts_with("{other}:") {
                let (value, ttl): (String, i64) =
                    redis::pipe().get(&key).ttl(&key).query(&mut connection).unwrap();
                let expiry = ttl + cacheopsd::duration::unix_millis() / 1000;
                assert!(
                    value == "theirs" && expiry.abs_diff(world.foreign_expiry) < 30,
                    "promise 3 is broken: {key} was changed"
                );
                foreign += 1;
            } else {
                let is_ours =
                    ["product:", "logical:", "cacheops:"].iter().any(|start| key.starts_with(start));
                assert!(is_ours || key == "bloom", "promise 3 is broken: {key} was written");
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

/// Compares the second quarter of the run with the last, since buffers grow during the first.
pub fn check_footprints(footprints: &[Footprint]) {
    let quarter = footprints.len() / 4;
    let median = |from: usize, part: fn(&Footprint) -> u64| {
        let mut values: Vec<u64> = footprints[from..from + quarter].iter().map(part).collect();
        values.sort_unstable();
        values.get(quarter / 2).copied().unwrap_or(0)
    };
    let [early, late] = [quarter, footprints.len() - quarter].map(|from| Footprint {
        bytes: median(from, |seen| seen.bytes),
        files: median(from, |seen| seen.files),
    });
    println!("{} faults; the surviving daemon went from {early:?} to {late:?}", footprints.len());
    assert!(late.bytes <= early.bytes + (8 << 20) && late.files <= early.files + 10, "it leaks");
}
