//! An installation with 150 jobs, and what Redis spends on it.

use std::collections::BTreeMap;
use std::time::Duration;

use cacheopsd::internals::database::Engine;

use super::sql::Sql;
use super::{Project, Redis, shop};

/// Each has two caches, and one job of each kind that works on a cache or a table.
const TABLES: usize = 29;

/// Each filter and each cache's second reads have a connection of their own.
pub fn database() -> Sql {
    shop::with_products(Sql::start_with(Engine::Postgres, &["max_connections=300"], None), 20)
}

/// The jobs have the shipped schedules. A few filters are Redisson's, and two warmups remember.
pub fn project(redis_url: &str, sql: &Sql) -> Project {
    let cache = "ttl = '1h'\nsettle = '50ms'\nquery = 'SELECT * FROM products WHERE id IN (:ids)'";
    let envelope = "envelope = { data = 'data', expiry = 'expiry', unit = 'millis' }";
    let caches = (0..TABLES).map(|n| {
        format!(
            "[caches.plain{n}]\nkey = 'plain{n}:{{id}}'\n{cache}\n\
             [caches.logical{n}]\nkey = 'logical{n}:{{id}}'\n{cache}\n{envelope}\n"
        )
    });
    let tables = format!("[databases.shop]\nurl = {:?}\n{}", sql.url(), caches.collect::<String>());
    let project = Project::new(redis_url, &tables);
    let job = |kind: &str, n: usize, every: &str, rest: &str| {
        project.job(&format!("{kind}{n}"), &format!("kind = '{kind}'\nevery = '{every}'\n{rest}"));
    };
    for n in 0..TABLES {
        let (plain, ids) = (format!("cache = 'plain{n}'"), "ids = 'SELECT id FROM products'");
        let changed = "changed = 'SELECT id, updated_at FROM products WHERE updated_at > :after'";
        let format = if n % 10 == 0 { "format = 'redisson'\nencoding = 'utf8'" } else { "format = 'guava'" };
        let filter = format!(
            "key = 'filter{n}'\n{format}\ncapacity = 10_000\nerror_rate = 0.001\n{ids}\n\
             new_ids = 'SELECT id FROM products WHERE id > :after'"
        );
        job("warmup", n, "30m", &format!("{plain}\n{ids}"));
        job("refresh", n, "30s", &format!("cache = 'logical{n}'"));
        job("bloom", n, "1h", &filter);
        job("follow", n, "1h", &format!("{plain}\n{changed}"));
        job("verify", n, "15m", &plain);
    }
    for n in 0..2 {
        job("warmup", TABLES + n, "30m", &format!("cache = 'logical{n}'\nremember = 1000"));
    }
    job("hotkeys", 0, "5s", "");
    job("audit", 0, "10m", "");
    job("alerts", 0, "10s", "");
    project
}

/// By INFO commandstats, which also counts the commands inside scripts.
#[derive(Debug)]
pub struct Cost {
    /// Calls a second.
    pub by_command: BTreeMap<String, f64>,
    /// Of the server's time. A command in a script counts twice, so this errs on the high side.
    pub share: f64,
}

impl Cost {
    /// Of all that Redis is sent during this time from now.
    pub fn over(time: Duration, redis: &Redis) -> Self {
        let (started, before) = (std::time::Instant::now(), totals(redis));
        std::thread::sleep(time);
        let (after, seconds) = (totals(redis), started.elapsed().as_secs_f64());
        let mut cost = Self { by_command: BTreeMap::new(), share: 0.0 };
        for (command, [calls, micros]) in after {
            let [calls_before, micros_before] = before.get(&command).copied().unwrap_or_default();
            cost.by_command
                .extend((calls > calls_before).then_some((command, (calls - calls_before) / seconds)));
            cost.share += (micros - micros_before) / 1e6 / seconds;
        }
        cost
    }

    pub fn commands_a_second(&self) -> f64 {
        self.by_command.values().sum()
    }
}

/// Each command's calls and microseconds so far.
fn totals(redis: &Redis) -> BTreeMap<String, [f64; 2]> {
    let parse = |line: &str| {
        let (command, figures) = line.strip_prefix("cmdstat_")?.split_once(':')?;
        let mut figures = figures.split(',').filter_map(|figure| figure.split_once('=')?.1.parse().ok());
        Some((command.to_owned(), [figures.next()?, figures.next()?]))
    };
    redis.query::<String>(&["INFO", "commandstats"]).lines().filter_map(parse).collect()
}
