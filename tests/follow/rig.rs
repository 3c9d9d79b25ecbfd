//! A shop whose database can be followed, in each of the three ways.

use serde_json::Value;

use crate::support::sql::{Engine, Sql};
use crate::support::{Certificates, Daemon, Project, Redis, command, shop, wait_until};

pub const TABLES: &str = "[tables]\nproducts = 'id'\n";
pub const CHANGED: &str =
    "changed = 'SELECT id, updated_at FROM products WHERE updated_at > :after'\npoll_every = '50ms'\n";

/// A server that keeps the log, and lets our user read it.
pub fn server(engine: Engine, more: &[&str], tls: Option<&Certificates>) -> Sql {
    let is_mysql = std::env::var_os("CACHEOPSD_MYSQL_SERVER").is_some();
    let settings: &[&str] = match engine {
        Engine::Postgres => &["wal_level=logical", "synchronous_commit=on"],
        Engine::MySql if is_mysql => {
            &["log-bin=binlog", "gtid-mode=ON", "enforce-gtid-consistency=ON", "sync-binlog=0"]
        }
        Engine::MySql => &["log-bin=binlog", "binlog-format=ROW"],
        Engine::Sqlite => &[],
    };
    let sql = Sql::start_with(engine, &[settings, more].concat(), tls);
    sql.execute(match engine {
        Engine::Postgres => "ALTER ROLE cacheops REPLICATION; CREATE PUBLICATION cacheopsd FOR ALL TABLES",
        Engine::MySql => {
            "GRANT REPLICATION SLAVE, REPLICATION CLIENT, PROCESS ON *.* TO cacheops@'127.0.0.1'"
        }
        Engine::Sqlite => "PRAGMA journal_mode = WAL",
    });
    sql
}

pub struct Shop {
    pub project: Project,
    pub redis: Redis,
    pub sql: Sql,
}

impl Shop {
    /// With so many products, more keys of the cache `product`, and the rest of the job `follow`.
    pub fn new(sql: Sql, products: u64, cache_keys: &str, job_keys: &str) -> Self {
        let (redis, sql) = (Redis::start(), shop::with_products(sql, products));
        Self { project: project(&redis.url(), &sql.url(), cache_keys, job_keys), redis, sql }
    }

    /// A daemon that follows, and has made the sweep that its start calls for.
    pub fn daemon(&self) -> Daemon {
        let daemon = self.project.daemon();
        wait_until_current(&self.project);
        daemon
    }

    /// Caches every product, as a warmup that is then taken away.
    pub fn warm(&self) {
        self.project.job("warmup", shop::WARMUP).report("warmup");
        std::fs::remove_file(self.project.path("jobs/warmup.toml")).unwrap();
    }

    /// Caches these products as an application would whose values we cannot read.
    pub fn pickle(&self, ids: impl IntoIterator<Item = u64>) {
        self.redis.load(
            ids.into_iter().map(|id| command(&["SET", &format!("product:{id}"), "pickled", "EX", "86400"])),
        );
    }

    pub fn stock(&self, id: u64) -> Option<i64> {
        shop::stock(self.redis.get(&format!("product:{id}")))
    }

    pub fn set_stock(&self, stock: i64, condition: &str) {
        self.sql.execute(&format!(
            "UPDATE products SET stock = {stock}, updated_at = CURRENT_TIMESTAMP WHERE {condition}"
        ));
    }

    #[track_caller]
    pub fn wait_until_gone(&self, key: &str) {
        wait_until(&format!("{key} to go"), || self.redis.query::<u8>(&["EXISTS", key]) == 0);
    }

    pub fn report(&self) -> Value {
        self.project.report("follow")
    }
}

pub fn project(redis_url: &str, sql_url: &str, cache_keys: &str, job_keys: &str) -> Project {
    let project = Project::new(redis_url, &(shop::tables(sql_url) + cache_keys));
    project.job("follow", &format!("kind = 'follow'\ncache = 'product'\nevery = '1h'\n{job_keys}"));
    project
}

pub fn gaps(daemon: &Daemon, cause: &str) -> f64 {
    daemon.metric("cacheopsd_follow_gaps", &[&format!("cause=\"{cause}\"")]).unwrap_or(0.0)
}

/// Waits until all that is committed now has reached the cache, and every gap so far its sweep.
#[track_caller]
pub fn wait_until_current(project: &Project) {
    let now = cacheopsd::internals::duration::unix_millis();
    wait_until("the follower to catch up", || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        let status = project.run(&["status", "--json"]).json();
        let job = status["jobs"]
            .as_array()
            .and_then(|jobs| jobs.iter().find(|job| job["job"] == "follow").cloned());
        let watch = &job.unwrap_or_default()["watch"];
        watch["outcome"] == "ok"
            && watch["complete_millis"].as_i64() > Some(now)
            && watch["unswept_millis"].is_null()
    });
}
