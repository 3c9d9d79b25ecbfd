//! The ways in which a case is widened: other servers, sizes, ids, shapes, and the daemon.

use std::time::Instant;

use serde_json::Value;

use crate::measure::{self, Sample};
use crate::support::sql::{Engine, Sql};
use crate::support::{Cluster, Project, Proxy, Redis, memory_of};
use crate::table::Bench;

/// Each differs from the usual case, whose name is empty, in one way.
#[derive(Clone, Copy, PartialEq)]
pub struct Variation(pub &'static str);

const ROUND_TRIP: std::time::Duration = std::time::Duration::from_millis(2);

pub const SERVERS: &[&str] = &["", "cluster", "2ms", "daemon", "1k", "10x"];
pub const DATABASES: &[&str] = &["mariadb", "sqlite", "text-ids", "uuid-ids"];

impl Variation {
    /// Those of a job's variations that were asked for, with their cases' names.
    pub fn wanted(bench: &Bench, job: &str, names: &[&[&'static str]]) -> Vec<(String, Self)> {
        let named = names
            .concat()
            .into_iter()
            .map(|name| (format!("{job}/{name}").trim_end_matches('/').to_owned(), Self(name)));
        named
            .filter(
                |(case, variation)| if variation.is("") { bench.wants(case) } else { bench.wants_wide(case) },
            )
            .collect()
    }

    pub fn is(self, name: &str) -> bool {
        self.0 == name
    }

    pub fn rows(self, usual: u64) -> u64 {
        match self.0 {
            "1k" => 1000,
            "10x" => usual * 10,
            "20kb" => usual / 50,
            _ => usual,
        }
    }

    pub fn database(self) -> Sql {
        match self.0 {
            "mariadb" => Sql::start_with(Engine::MySql, &["innodb-buffer-pool-size=1G"], None),
            "sqlite" => Sql::sqlite(),
            _ => Sql::start_with(
                Engine::Postgres,
                &["shared_buffers=1GB", "max_wal_size=8GB", "autovacuum=off"],
                None,
            ),
        }
    }

    /// Gives a PostgreSQL table this variation's ids or values.
    pub fn reshape(self, sql: &Sql, table: &str) {
        let change = match self.0 {
            "text-ids" => "id TYPE text USING 'sku-' || id",
            "uuid-ids" => "id TYPE uuid USING md5(id::text)::uuid",
            "20kb" => "description TYPE text USING repeat(md5(id::text), 640)",
            _ => return,
        };
        sql.execute(&format!("ALTER TABLE {table} ALTER {change}"));
        sql.analyze(table);
    }

    pub fn cache(self, arguments: &[&str]) -> Servers {
        let nodes =
            if self.is("cluster") { Cluster::with(arguments).nodes } else { vec![Redis::with(arguments)] };
        Servers { nodes, variation: self, proxies: Vec::new() }
    }

    /// One pass through `run` or the daemon, and its report.
    pub fn pass(self, project: &Project, job: &str) -> (Sample, Value) {
        if !self.is("daemon") {
            let (sample, output) = measure::process(&mut project.command(&["run", job, "--json"]));
            return (sample, serde_json::from_str(&output).unwrap());
        }
        // The pass is due at once only for a daemon that remembers no other.
        std::fs::remove_dir_all(project.state_dir()).unwrap();
        let (started, mut daemon) = (Instant::now(), project.daemon());
        daemon.wait_for_log("outcome=");
        let sample =
            Sample { seconds: started.elapsed().as_secs_f64(), peak_bytes: memory_of(daemon.pid(), "VmHWM") };
        let report = project.run(&["status", "--json"]).json()["jobs"][0]["last"].take();
        daemon.terminate();
        (sample, report)
    }
}

pub struct Servers {
    pub nodes: Vec<Redis>,
    variation: Variation,
    proxies: Vec<Proxy>,
}

impl Servers {
    fn at_a_distance(&mut self, url: String, port: impl FnOnce() -> u16) -> String {
        if !self.variation.is("2ms") {
            return url;
        }
        self.proxies.push(Proxy::with_round_trip(port(), ROUND_TRIP));
        self.proxies[self.proxies.len() - 1].reroute(&url)
    }

    pub fn redis_url(&mut self) -> String {
        let port = self.nodes[0].port();
        self.at_a_distance(self.nodes[0].url(), || port)
    }

    pub fn sql_url(&mut self, sql: &Sql) -> String {
        self.at_a_distance(sql.url(), || sql.port())
    }

    pub fn on_all(&self, words: &[&str]) {
        self.nodes.iter().for_each(|node| node.run(words));
    }

    /// So that a daemon's first pass is due at once.
    pub fn forget_runs(&self) {
        self.nodes.iter().for_each(|node| _ = node.try_query::<()>(&["DEL", "cacheops:state"]));
    }

    /// Stores this many keys, each on its own shard.
    pub fn fill(&self, keys: u64, command: impl Fn(u64) -> (String, redis::Cmd)) {
        let shard_of = |key: &str| usize::from(crate::support::slot_of(key)) * self.nodes.len() / 16_384;
        for (shard, node) in self.nodes.iter().enumerate() {
            let is_here = |key: &str| match (self.nodes.len(), crate::support::slot_of(key)) {
                // Only the servers know on which side of a border its own slots are.
                (3, 5460..=5462 | 10_921..=10_923) => node.try_query::<()>(&["EXISTS", key]).is_ok(),
                _ => shard_of(key) == shard,
            };
            node.load((1..=keys).map(&command).filter(|(key, _)| is_here(key)).map(|(_, command)| command));
        }
    }

    /// The commands since the last call that took over 10 ms, without the benchmark's own flushes.
    pub fn slow_commands(&self) -> String {
        type Entry = (u64, u64, u64, Vec<Vec<u8>>, String, String);
        let entries = self.nodes.iter().flat_map(|node| node.query::<Vec<Entry>>(&["SLOWLOG", "GET", "128"]));
        let ours: Vec<Entry> = entries.filter(|entry| entry.5 == "cacheopsd").collect();
        self.on_all(&["SLOWLOG", "RESET"]);
        match ours.iter().max_by_key(|entry| entry.2) {
            None => "none".to_owned(),
            Some(worst) => {
                format!("{}; {} took {} ms", ours.len(), String::from_utf8_lossy(&worst.3[0]), worst.2 / 1000)
            }
        }
    }
}

/// `redis-cli` for a server, as a shell command.
pub fn redis_cli(url: &str) -> String {
    format!("{} -u {url}", crate::support::redis_tool("redis-cli").display())
}

pub fn psql(url: &str) -> String {
    format!("{} -XAtq -v ON_ERROR_STOP=1 {url}", crate::support::sql::postgres_tool("psql").display())
}
