//! What can go wrong. Each fault strikes while the application works, and is over when it returns.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use redis::cmd;

use crate::checker::{FILTERS, TAKEOVER, check_lost_filter, in_the_end};
use crate::clock;
use crate::site::HOT;
use crate::support::{Load, Mood, Signal, slot_of, wait_until};
use crate::world::{SURVIVOR, Servers, World};

const VICTIM: usize = 1 - SURVIVOR;
const A_WHILE: Duration = Duration::from_millis(1500);
/// Longer than a lease lasts.
const A_FREEZE: Duration = Duration::from_secs(8);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    Nothing,
    LateCommit,
    Kill,
    Freeze,
    Flush,
    LoseFilterAndDatabase,
    OutOfMemory,
    EvictOurKeys,
    ScriptFlush,
    Failover,
    Reshard,
    RedisRestart,
    DatabaseRestart,
    LockWait,
    CutConnections,
    HangConnections,
    BrokenStateFolder,
    TornStateFiles,
    ClockJump,
    ReceiverRefuses,
    ReceiverHangs,
    SiteOverloaded,
}
use Fault::*;

impl Fault {
    pub fn possible(is_cluster: bool) -> impl Iterator<Item = Self> {
        let anywhere = [
            Nothing,
            LateCommit,
            Kill,
            Freeze,
            Flush,
            LoseFilterAndDatabase,
            OutOfMemory,
            EvictOurKeys,
            ScriptFlush,
            SiteOverloaded,
        ];
        let particular: &[Self] = if is_cluster {
            &[Failover, Reshard]
        } else {
            &[
                RedisRestart,
                DatabaseRestart,
                LockWait,
                CutConnections,
                HangConnections,
                BrokenStateFolder,
                TornStateFiles,
                ClockJump,
                ReceiverRefuses,
                ReceiverHangs,
            ]
        };
        anywhere.into_iter().chain(particular.iter().copied())
    }

    /// Whether it can keep a daemon from making a second read when that is due.
    pub fn interrupts_the_daemons(self) -> bool {
        !matches!(self, Nothing | ScriptFlush | BrokenStateFolder | SiteOverloaded)
    }

    pub fn has_tight_bounds(self) -> bool {
        matches!(self, Flush | RedisRestart | LoseFilterAndDatabase) || !self.interrupts_the_daemons()
    }

    /// Whether a job's lease can be left with a daemon that is not working on it.
    fn strands_leases(self) -> bool {
        matches!(
            self,
            Kill | Freeze
                | OutOfMemory
                | Failover
                | CutConnections
                | HangConnections
                | TornStateFiles
                | ReceiverRefuses
                | ReceiverHangs
        )
    }

    pub fn strike(self, world: &mut World) {
        // So that the bounds of this fault are not those of a takeover from the last.
        if self.has_tight_bounds() {
            world.application.hold().is_working = true;
            let started = Instant::now();
            while clock::now() < world.takeover_ends && started.elapsed() < 2 * TAKEOVER {
                sleep(A_WHILE / 10);
            }
        }
        self.happen(world);
        if self.strands_leases() {
            world.takeover_ends = clock::now() + TAKEOVER;
        }
    }

    fn happen(self, world: &mut World) {
        world.application.hold().is_working = true;
        sleep(A_WHILE.mul_f64(1.0 + world.random.f64()));
        let anyone = world.random.usize(..2);
        let on_primaries =
            |world: &World, words: &[&str]| world.servers.primaries().iter().for_each(|node| node.run(words));
        match self {
            Nothing => {}
            LateCommit => {
                let mut application = world.application.hold();
                application.update_slowly(A_WHILE * 2);
                return application.is_working = false;
            }
            Kill => {
                // With the other one frozen, it is the victim that writes.
                world.daemons[SURVIVOR].signal(Signal::STOP);
                // So that it has a large batch to write, however slowly the application invalidates.
                let (mut redis, newest): (_, Vec<u64>) = {
                    let model = world.application.hold();
                    (model.redis.another(), model.rows.keys().rev().take(400).copied().collect())
                };
                let _evictions = Load::repeat(A_WHILE, move || {
                    newest
                        .iter()
                        .for_each(|id| _ = redis.attempt::<()>(cmd("DEL").arg(format!("product:{id}"))));
                });
                world.wait_for_journal(VICTIM);
                sleep(A_WHILE / 10);
                world.application.hold().is_working = false;
                world.replace_daemon(VICTIM);
                return world.daemons[SURVIVOR].signal(Signal::CONT);
            }
            Freeze => {
                world.daemons[anyone].signal(Signal::STOP);
                sleep(A_FREEZE);
                world.daemons[anyone].signal(Signal::CONT);
            }
            Flush | RedisRestart => {
                let mut application = world.application.hold();
                application.expect_loss_of_data();
                match &mut world.servers {
                    Servers::One(redis, _) if self == RedisRestart => redis.restart(),
                    servers => world.random.choice(servers.primaries()).unwrap().run(&["FLUSHALL"]),
                }
                drop(application);
                world.servers.add_the_daemons_user();
                check_lost_filter(world, &mut world.application.hold());
                world.furnish();
            }
            LoseFilterAndDatabase => {
                let mut application = world.application.hold();
                application.session.execute("BEGIN; LOCK TABLE products, articles");
                FILTERS.iter().for_each(|key| application.redis.insist(cmd("DEL").arg(key)));
                check_lost_filter(world, &mut application);
                application.session.execute("COMMIT");
            }
            OutOfMemory => {
                on_primaries(world, &["CONFIG", "SET", "maxmemory", "1"]);
                sleep(A_WHILE * 2);
                on_primaries(world, &["CONFIG", "SET", "maxmemory", "0"]);
            }
            EvictOurKeys => {
                for node in world.servers.primaries() {
                    node.keys("cacheops:*").iter().for_each(|key| node.run(&["DEL", key]));
                }
            }
            ScriptFlush => on_primaries(world, &["SCRIPT", "FLUSH"]),
            Failover | Reshard => rearrange(world, self),
            DatabaseRestart => {
                let mut application = world.application.hold();
                world.sql.stop();
                sleep(A_WHILE * 3);
                world.sql.restart();
                application.session = world.sql.session();
            }
            LockWait => {
                let application = world.application.hold();
                application
                    .session
                    .execute("BEGIN; LOCK TABLE products, articles; SELECT pg_sleep(6); COMMIT");
            }
            CutConnections | HangConnections => {
                let Servers::One(_, redis_proxy) = &world.servers else { unreachable!() };
                for proxy in [redis_proxy, &world.sql_proxy] {
                    if self == CutConnections {
                        proxy.cut()
                    } else {
                        proxy.hang()
                    }
                    sleep(A_WHILE);
                }
            }
            BrokenStateFolder => {
                // Permissions do not stop root, but a file in the folder's place stops every write.
                let (folder, aside) =
                    (world.projects[anyone].state_dir(), world.projects[anyone].path("aside"));
                fs::rename(&folder, &aside).unwrap();
                wait_until("the folder to be blocked", || {
                    let _ = fs::remove_dir_all(&folder);
                    fs::write(&folder, "").is_ok()
                });
                sleep(A_WHILE * 2);
                wait_until("the folder to be back", || {
                    let _ = (fs::remove_file(&folder), fs::remove_dir_all(&folder));
                    fs::rename(&aside, &folder).is_ok()
                });
            }
            TornStateFiles => {
                world.daemons[VICTIM].kill();
                for file in world.state_files(VICTIM) {
                    let bytes = fs::read(&file).unwrap();
                    fs::write(file, &bytes[..bytes.len() / 2]).unwrap();
                }
                world.replace_daemon(VICTIM);
            }
            ClockJump => {
                for offset in ["+3600", "-3600", "+0"] {
                    world.set_clock(anyone, offset);
                    sleep(A_WHILE * 2);
                }
            }
            SiteOverloaded => overload_the_site(world),
            ReceiverRefuses => raise_an_alert_nobody_hears(world, Mood::Refusing),
            ReceiverHangs => raise_an_alert_nobody_hears(world, Mood::Hanging),
        }
        sleep(A_WHILE);
    }
}

fn rearrange(world: &mut World, fault: Fault) {
    let Servers::Many(cluster) = &world.servers else { unreachable!() };
    let primaries: Vec<u16> = cluster.primaries().iter().map(|node| node.port()).collect();
    let (owners, replicas): (Vec<usize>, Vec<usize>) =
        (0..cluster.nodes.len()).partition(|&index| primaries.contains(&cluster.nodes[index].port()));
    if fault == Fault::Failover {
        let replica = world.random.choice(replicas).unwrap();
        wait_until("the replica to catch up", || {
            cluster.nodes[replica].info("master_link_status").as_deref() == Some("up")
        });
        return cluster.fail_over_to(replica);
    }
    let products: Vec<String> = (0..3).map(|_| format!("product:{}", world.random.u64(1..1000))).collect();
    let keys = [
        "bloom",
        "slugs",
        "page:front",
        "product:1",
        "cacheops:state",
        "cacheops:journal:product",
        "cacheops:lease:pass:warmup",
    ];
    for slot in keys.into_iter().chain(products.iter().map(String::as_str)).map(slot_of) {
        let source = cluster.index_of_slot(slot);
        let target =
            world.random.choice(owners.iter().filter(|&&index| index != source).collect::<Vec<_>>()).unwrap();
        cluster.begin_moving_slot(slot, *target);
        sleep(A_WHILE / 5);
        cluster.finish_moving_slot(slot, *target);
    }
}

/// It asks for a pause, after which it may get only the requests that were on their way.
fn overload_the_site(world: &mut World) {
    let pause = 2 * A_WHILE;
    world.site.records().retry_after = Some(pause.as_secs());
    world.application.hold().redis.insist::<()>(cmd("DEL").arg(format!("page:{}", HOT[0])));
    in_the_end(1, "a hot page is not asked for", || {
        world.site.records().refused.first().map(drop).ok_or(String::new())
    });
    sleep(pause - A_WHILE / 3);
    let mut records = world.site.records();
    let (refused, _) = (std::mem::take(&mut records.refused), records.retry_after.take());
    let in_the_pause = refused.iter().filter(|at| (pause / 5..pause).contains(&(**at - refused[0]))).count();
    drop(records);
    // The other daemon has not been told.
    assert!(in_the_pause <= 1, "promise 3 is broken: {in_the_pause} requests came during Retry-After");
}

/// The job `switch` fails and recovers while the receiver is out, and a daemon dies on top of that.
fn raise_an_alert_nobody_hears(world: &mut World, mood: Mood) {
    let told =
        |world: &World| world.inbox.bodies().iter().filter(|body| body.contains("job switch failed")).count();
    let switch_is = |world: &World, state: &str| {
        let alerts = world.projects[SURVIVOR].run(&["status", "--json"]).json()["jobs"]
            .as_array()
            .unwrap()
            .last()
            .unwrap()
            .clone();
        let is_switch = |rule: &serde_json::Value| {
            rule["rule"] == "job_failing" && rule["subject"] == "switch" && rule["state"] == "firing"
        };
        alerts["last"]["rules"].as_array().is_some_and(|rules| rules.iter().any(is_switch))
            == (state == "firing")
    };
    wait_until("a quiet start", || switch_is(world, "ok"));
    sleep(A_WHILE);
    world.inbox.set_mood(mood);
    let before = told(world);
    world.sql.execute("ALTER TABLE switch RENAME TO hidden");
    in_the_end(4, "a failing job raises no alert", || {
        switch_is(world, "firing").then_some(()).ok_or(String::new())
    });
    sleep(A_WHILE);
    world.sql.execute("ALTER TABLE hidden RENAME TO switch");
    wait_until("the job to recover", || switch_is(world, "ok"));
    world.replace_daemon(VICTIM);
    world.inbox.set_mood(Mood::Accepting);
    in_the_end(4, "an alert was lost", || (told(world) > before).then_some(()).ok_or(String::new()));
}
