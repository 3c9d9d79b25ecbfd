//! An application that never invalidates, with readers that race its writer, and two daemons that follow.
//!
//! The scheduled pass is an hour away, so only the changes and the sweeps after gaps can put things right.

use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

use redis::{Commands, Connection};
use serde_json::{Value, json};

use crate::checker::in_the_end;
use crate::rig::{CHANGED, TABLES, server, wait_until_current};
use crate::support::sql::{Engine, Session, Sql, postgres_tool};
use crate::support::{Daemon, Project, Proxy, Redis, Signal, shop, wait_until};

const PROMISE: u8 = 6;
const PRODUCTS: u64 = 400;
/// The writer changes these all the time, so that readers race it. The others change rarely, so that a
/// change that is missed stays missed.
const CONTENDED: u64 = 5;
const READERS: usize = 6;
const A_WHILE: Duration = Duration::from_millis(700);
/// Well inside `settle`. The promise does not hold for a slower reader, so that one takes its entry back.
pub const PROMPT_READER: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy)]
enum Fault {
    Nothing,
    Kill,
    Freeze,
    DatabaseRestart,
    Failover,
}

struct World {
    daemons: Vec<Daemon>,
    projects: Vec<Project>,
    redis: Redis,
    proxy: Proxy,
    primary: Sql,
    standby: Sql,
}

#[test]
fn following_postgres_leaves_no_stale_entry() {
    endure(Engine::Postgres, &[], TABLES);
}

#[test]
fn following_postgres_with_a_lasting_slot_leaves_no_stale_entry() {
    endure(Engine::Postgres, &["max_slot_wal_keep_size=1GB"], TABLES);
}

#[test]
fn following_mysql_leaves_no_stale_entry() {
    endure(Engine::MySql, &[], TABLES);
}

#[test]
fn following_by_polling_leaves_no_stale_entry() {
    endure(Engine::Postgres, &[], CHANGED);
}

fn endure(engine: Engine, settings: &[&str], job: &str) {
    let mut world = World::start(engine, settings, job);
    for fault in [Fault::Nothing, Fault::Kill, Fault::Freeze, Fault::DatabaseRestart, Fault::Failover] {
        println!("{engine:?}: {fault:?}");
        world.strike(fault);
        in_the_end(PROMISE, "an entry stays stale", || world.compare());
        wait_until_current(&world.projects[0]);
    }
}

impl World {
    fn start(engine: Engine, settings: &[&str], job: &str) -> Self {
        let (primary, redis) = (server(engine, settings, None), Redis::start());
        let standby = standby_of(&primary, settings);
        primary.create_products(PRODUCTS);
        let proxy = Proxy::to(primary.port());
        let tables = shop::tables(&proxy.reroute(&primary.url())).replace("SELECT *", "SELECT id, stock");
        let projects: Vec<Project> = (0..2).map(|_| Project::new(&redis.url(), &tables)).collect();
        let job = format!("kind = 'follow'\ncache = 'product'\nevery = '1h'\n{job}");
        let daemons = projects.iter().map(|project| project.job("follow", &job).daemon()).collect();
        wait_until_current(&projects[0]);
        Self { daemons, projects, redis, proxy, primary, standby }
    }

    fn strike(&mut self, fault: Fault) {
        let follower = self.follower();
        match fault {
            Fault::Nothing => {
                self.work_while(|| sleep(A_WHILE));
                self.lose_the_race();
            }
            Fault::Kill => {
                self.work_while(|| self.daemons[follower].signal(Signal::KILL));
                self.daemons[follower] = self.projects[follower].daemon();
            }
            Fault::Freeze => {
                self.work_while(|| self.daemons[follower].signal(Signal::STOP));
                in_the_end(PROMISE, "nobody takes over from a frozen follower", || self.compare());
                self.work_while(|| self.daemons[follower].signal(Signal::CONT));
            }
            Fault::DatabaseRestart => {
                // The application is back before the daemons are.
                self.proxy.redirect(0);
                self.primary.restart();
                self.work_while(|| {});
                self.proxy.redirect(self.primary.port());
            }
            Fault::Failover => {
                wait_until("the standby to have the table", || {
                    !self
                        .standby
                        .query("SELECT 1 FROM information_schema.tables WHERE table_name = 'products'")
                        .is_empty()
                });
                self.standby.execute(match self.standby.engine() {
                    Engine::Postgres => "SELECT pg_promote()",
                    _ => "STOP REPLICA; RESET REPLICA ALL",
                });
                // What is committed and cached now is lost with the old primary.
                self.work_while(|| {});
                self.primary.stop();
                std::mem::swap(&mut self.primary, &mut self.standby);
                sleep(A_WHILE);
                self.proxy.redirect(self.primary.port());
            }
        }
    }

    /// A reader stores an old row after the follower has dealt with its change. Random work does so only by chance.
    fn lose_the_race(&self) {
        let (mut redis, entry) = (self.redis.connection(), |id| json!({ "id": id, "stock": -1 }).to_string());
        for id in PRODUCTS - 2..=PRODUCTS {
            let (key, began) = (format!("product:{id}"), Instant::now());
            let () = redis.set_ex(&key, entry(id), 86_400).unwrap();
            self.primary
                .execute(&format!("UPDATE products SET stock = 0, updated_at = now() WHERE id = {id}"));
            in_the_end(PROMISE, "a changed row keeps its entry", || {
                if shop::stock(self.redis.get(&key)) == Some(-1) { Err(key.clone()) } else { Ok(()) }
            });
            store(&mut redis, &key, entry(id), began);
        }
    }

    /// The daemon that has the watch's lease.
    fn follower(&self) -> usize {
        crate::support::wait_for("a follower", || {
            let holder = self.redis.get("cacheops:lease:watches")?;
            let holder = holder.lines().find(|line| line.split(['\t', ' ']).any(|id| id == "follow"))?;
            self.daemons.iter().position(|daemon| holder.contains(&format!(":{}\t", daemon.pid())))
        })
    }

    /// The application works before, during and after `fault`.
    fn work_while(&self, fault: impl FnOnce()) {
        let (is_over, writes) = (AtomicBool::new(false), AtomicU64::new(0));
        let work_a_while = || {
            let before = writes.load(SeqCst);
            sleep(A_WHILE);
            wait_until("the writer", || writes.load(SeqCst) > before + 20);
        };
        std::thread::scope(|scope| {
            let (is_over, writes, writer) = (&is_over, &writes, self.primary.session());
            scope.spawn(move || {
                while !is_over.load(SeqCst) {
                    let (stock, id) = (fastrand::u32(1000..1_000_000), any_product());
                    writer.execute(&format!(
                        "UPDATE products SET stock = {stock}, updated_at = now() WHERE id = {id}"
                    ));
                    writes.fetch_add(1, SeqCst);
                    sleep(Duration::from_millis(5));
                }
            });
            for _ in 0..READERS {
                let (session, mut redis) = (self.primary.session(), self.redis.connection());
                scope.spawn(move || {
                    while !is_over.load(SeqCst) {
                        read(&session, &mut redis, any_product());
                    }
                });
            }
            let worked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                work_a_while();
                fault();
                work_a_while();
            }));
            is_over.store(true, SeqCst);
            worked.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        });
    }

    fn compare(&self) -> Result<(), String> {
        let rows = self.primary.query("SELECT concat(id), concat(stock) FROM products");
        let keys: Vec<String> = rows.iter().map(|row| format!("product:{}", row[0])).collect();
        let entries: Vec<Option<String>> = self.redis.connection().mget(&keys).unwrap();
        assert!(entries.iter().flatten().count() >= 10, "hardly anything is cached, so nothing is shown");
        let stocks = rows.iter().zip(entries).filter_map(|(row, entry)| Some((row, shop::stock(entry)?)));
        let stale: Vec<_> = stocks.filter(|(row, stock)| row[1] != stock.to_string()).collect();
        if stale.is_empty() { Ok(()) } else { Err(format!("{stale:?}")) }
    }
}

fn any_product() -> u64 {
    fastrand::u64(1..=if fastrand::bool() { CONTENDED } else { PRODUCTS })
}

/// Cache-aside, with a pause between the query and the SET in which the row can change.
fn read(session: &Session, redis: &mut Connection, id: u64) {
    let (key, began) = (format!("product:{id}"), Instant::now());
    if redis.exists(&key).unwrap() {
        return sleep(Duration::from_millis(1));
    }
    let stock: Value =
        session.query(&format!("SELECT concat(stock) FROM products WHERE id = {id}"))[0][0].parse().unwrap();
    sleep(Duration::from_millis(fastrand::u64(..30)));
    store(redis, &key, json!({ "id": id, "stock": stock }).to_string(), began);
}

fn store(redis: &mut Connection, key: &str, entry: String, read_at: Instant) {
    let () = redis.set_ex(key, entry, 86_400).unwrap();
    if read_at.elapsed() > PROMPT_READER {
        let () = redis.del(key).unwrap();
    }
}

/// A second server that replicates the first from now on.
fn standby_of(primary: &Sql, settings: &[&str]) -> Sql {
    let port = primary.port();
    if primary.engine() == Engine::MySql {
        let mut standby = server(Engine::MySql, &["server-id=2"], None);
        // Both are copies of one data folder, in which MySQL keeps the server's UUID.
        if std::fs::remove_file(standby.folder().join("data/auto.cnf")).is_ok() {
            standby.restart();
        }
        let head =
            &primary.query(if primary.is_mysql() { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" })
                [0];
        let (file, offset) = (&head[0], &head[1]);
        let change = format!(
            "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = 'root', \
             MASTER_LOG_FILE = '{file}', MASTER_LOG_POS = {offset}; START REPLICA"
        );
        standby.execute(&match primary.is_mysql() {
            true => {
                change.replace("CHANGE MASTER", "CHANGE REPLICATION SOURCE").replace("MASTER_", "SOURCE_")
            }
            false => change,
        });
        return standby;
    }
    let mut standby = server(Engine::Postgres, settings, None);
    standby.stop();
    let (rules, data) = (primary.folder().join("data/pg_hba.conf"), standby.folder().join("data"));
    std::fs::write(
        &rules,
        std::fs::read_to_string(&rules).unwrap() + "host replication postgres 127.0.0.1/32 trust\n",
    )
    .unwrap();
    primary.execute("SELECT pg_reload_conf()");
    std::fs::remove_dir_all(&data).unwrap();
    let mut copy = Command::new(postgres_tool("pg_basebackup"));
    copy.args([
        "-h",
        "127.0.0.1",
        "-p",
        &port.to_string(),
        "-U",
        "postgres",
        "-R",
        "--checkpoint=fast",
        "--no-sync",
        "-D",
    ])
    .arg(&data);
    wait_until("a base backup", || copy.status().unwrap().success());
    assert!(
        Command::new("chown")
            .arg("-R")
            .arg("--reference")
            .arg(standby.folder())
            .arg(&data)
            .status()
            .unwrap()
            .success()
    );
    standby.restart();
    standby
}
