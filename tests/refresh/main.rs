//! The refresh and verify jobs, run by the real binary.

#[path = "../support/mod.rs"]
mod support;

mod expiry;
mod gone;
mod large;
mod lifetimes;
mod lists;
mod pass;
mod verify;
mod watch;

use cacheopsd::internals::duration::unix_millis;
use serde_json::{Value, json};
use support::sql::{Session, Sql};
use support::{Project, Redis, command, wait_until};

const QUERY: &str = "SELECT id, name FROM products WHERE id IN (:ids)";
/// PostgreSQL takes its snapshot, and then waits for as long as a [`Gate`] is closed.
const GATED_QUERY: &str =
    "SELECT id, name FROM products WHERE id IN (:ids) AND pg_advisory_xact_lock_shared(1)::text = ''";
const ENVELOPE: &str = "envelope = { data = 'data', expiry = 'expiry', unit = 'millis' }";
const HOUR: i64 = 3_600_000;

/// Products, and a cache `p` of them under `p:ID`.
struct Shop {
    project: Project,
    redis: Redis,
    sql: Sql,
}

impl Shop {
    /// `cache` is added to the cache's table. Its `ttl` is an hour, and its `query` is [`QUERY`], unless it has its own.
    fn new(sql: Sql, products: u64, cache: &str) -> Self {
        sql.create_products(products);
        let redis = Redis::start();
        Self { project: project(&redis.url(), &sql, cache), redis, sql }
    }

    /// Writes the job `refresh`, which the daemon runs once unless `settings` has an `every`.
    fn refresh(&self, settings: &str) -> &Project {
        refresh(&self.project, settings)
    }

    /// Stores envelopes with an outdated name.
    fn fill(&self, ids: impl IntoIterator<Item = u64>, expiry: impl Fn(u64) -> i64) {
        self.redis.load(
            ids.into_iter().map(|id| command(&["SET", &format!("p:{id}"), &envelope(id, "old", expiry(id))])),
        );
    }

    fn entry(&self, id: u64) -> Option<Value> {
        serde_json::from_str(&self.redis.get(&format!("p:{id}"))?).ok()
    }

    /// The name in an entry, with or without an envelope.
    fn name(&self, id: u64) -> Option<String> {
        let entry = self.entry(id)?;
        Some(entry.get("data").unwrap_or(&entry)["name"].as_str()?.to_owned())
    }

    /// How often Redis has run a command.
    fn calls(&self, name: &str) -> u64 {
        let stats: String = self.redis.query(&["INFO", "commandstats"]);
        let line = stats.split_once(&format!("cmdstat_{name}:calls="));
        line.map_or(0, |(_, rest)| rest.split(',').next().unwrap().parse().unwrap())
    }

    fn wait_for_name(&self, id: u64, name: &str) {
        wait_until(&format!("p:{id} to be {name}"), || self.name(id).as_deref() == Some(name));
    }
}

fn project(redis_url: &str, sql: &Sql, cache: &str) -> Project {
    let mut table: toml::Table =
        format!("key = 'p:{{id}}'\nquery = {QUERY:?}\nttl = '1h'\nsettle = '200ms'").parse().unwrap();
    table.extend(cache.parse::<toml::Table>().unwrap());
    let caches = toml::toml! { [caches] p = table };
    Project::new(redis_url, &format!("[databases.shop]\nurl = {:?}\n{caches}", sql.url()))
}

fn refresh<'a>(project: &'a Project, settings: &str) -> &'a Project {
    let every =
        if settings.contains("\nevery") || settings.starts_with("every") { "" } else { "every = '1h'" };
    project.job("refresh", &format!("kind = 'refresh'\ncache = 'p'\n{every}\n{settings}"))
}

fn envelope(id: u64, name: &str, expiry: impl Into<Value>) -> String {
    json!({ "data": { "id": id, "name": name }, "expiry": expiry.into() }).to_string()
}

fn expired(_: u64) -> i64 {
    unix_millis() - HOUR
}

#[track_caller]
fn assert_fields(report: &Value, expected: Value) {
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&report[field], value, "{field} in {report}");
    }
}

/// Holds up [`GATED_QUERY`].
struct Gate(Session);

impl Gate {
    fn close(sql: &Sql) -> Self {
        let session = sql.session();
        session.execute("SELECT pg_advisory_lock(1)");
        Self(session)
    }

    fn wait_for_a_query(&self) {
        wait_until("a query at the gate", || {
            !self.0.query("SELECT 1 FROM pg_locks WHERE NOT granted").is_empty()
        });
    }

    fn open(self) {
        self.0.execute("SELECT pg_advisory_unlock(1)");
    }
}
