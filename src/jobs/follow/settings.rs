//! The settings of the follow job.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::cache::Cache;
use crate::changes::{Mapping, Origin, Table, Way};
use crate::database::{CursorQuery, Engine, Lane, RowQuery};
use crate::duration::Period;
use crate::problem::Problem;
use crate::runner::{Roster, Schedule, Setup};

const DEFAULT_POLL_EVERY: Duration = Duration::from_millis(250);

/// Removes or rebuilds a cache's entries when their rows change.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The `[caches.NAME]` table to keep free of stale entries.
    pub cache: String,
    /// For each table that an entry is made from: the column or columns that give the entry's id, or a
    /// query that gives ids for the primary keys in `:ids`.
    #[serde(default)]
    pub tables: BTreeMap<String, TableIds>,
    /// PostgreSQL's publication of those tables. Default "cacheopsd".
    pub publication: Option<String>,
    /// In place of [tables], a query to poll, such as "SELECT id, updated_at FROM products WHERE
    /// updated_at > :after".
    pub changed: Option<CursorQuery>,
    /// How often `changed` is asked. Default 250ms.
    pub poll_every: Option<Period>,
    /// After a gap, entries that cannot be compared with their rows expire within this time. Default 5m.
    #[serde(default = "default_spread")]
    pub spread: Period,
    /// How many of a warmup's hottest ids a batch update fills again at once. Default 10,000.
    #[serde(default = "default_refill")]
    pub refill: usize,
}

fn default_spread() -> Period {
    Period::seconds(300)
}

fn default_refill() -> usize {
    10_000
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a column, a list of columns or a query; put a \"schema.table\" in quotes"
)]
pub enum TableIds {
    ColumnOrQuery(String),
    Columns(Vec<String>),
}

/// One follow job, with its settings checked.
pub(super) struct Follow {
    pub cache: Arc<Cache>,
    pub origin: Origin,
    /// Of the settings that decide which changes come. A position that was stored under others is void.
    pub digest: u64,
    pub spread: Duration,
    pub refill: usize,
    pub schedule: Option<Schedule>,
    /// For the other jobs' rankings, lists and filters.
    pub roster: Roster,
}

impl Settings {
    pub(super) fn check(self, setup: &Setup) -> Result<Follow, Vec<Problem>> {
        let cache = setup.cache(&self.cache)?;
        let database = setup.database(Some(&cache))?.in_lane(Lane::Changes(cache.name.clone()));
        let (engine, arity) = (database.engine(), cache.layout.arity());
        let mut problems = self.broken_rules(engine);
        let tables = self.tables.iter().filter_map(|(name, ids)| {
            let mapping = ids
                .mapping(engine, arity)
                .map_err(|why| problems.push(Problem::new(name, why).under("tables")));
            Some(Table { name: name.clone(), mapping: mapping.ok()? })
        });
        let tables = tables.collect();
        let way = match &self.changed {
            Some(query) => {
                problems.extend(
                    query
                        .check(engine)
                        .err()
                        .map(|error| Problem::new("changed", format!("the query {error}"))),
                );
                Way::Polling {
                    query: query.clone(),
                    every: self.poll_every.map_or(DEFAULT_POLL_EVERY, |every| every.0),
                }
            }
            None if engine == Engine::MySql => Way::Binlog { tables },
            None => {
                Way::Postgres { publication: self.publication.clone().unwrap_or("cacheopsd".into()), tables }
            }
        };
        if !problems.is_empty() {
            return Err(problems);
        }
        let tables: Vec<_> = self.tables.iter().map(|(name, ids)| (name, ids.texts())).collect();
        let described = serde_json::json!([
            database.name(),
            tables,
            self.publication,
            self.changed.as_ref().map(CursorQuery::as_str)
        ]);
        Ok(Follow {
            cache,
            origin: Origin { database, way, arity },
            digest: xxhash_rust::xxh3::xxh3_64(described.to_string().as_bytes()),
            spread: self.spread.0,
            refill: self.refill,
            schedule: setup.schedule.cloned(),
            roster: setup.roster(),
        })
    }

    fn broken_rules(&self, engine: Engine) -> Vec<Problem> {
        let (polls, has_tables) = (self.changed.is_some(), !self.tables.is_empty());
        let rules = [
            (polls && has_tables, "changed", "give only one of changed and [tables]"),
            (
                !polls && engine == Engine::Sqlite,
                "changed",
                "missing: SQLite has no log to follow, so give a query to poll",
            ),
            (
                !polls && !has_tables && engine != Engine::Sqlite,
                "tables",
                "missing: give [tables], such as products = \"id\", or changed",
            ),
            (
                self.changed.as_ref().is_some_and(CursorQuery::has_limit),
                "changed",
                "it must return every row after the cursor, so leave out LIMIT",
            ),
            (
                self.publication.is_some() && (polls || engine != Engine::Postgres),
                "publication",
                "it goes with [tables] on PostgreSQL",
            ),
            (self.publication.as_deref() == Some(""), "publication", "it is empty"),
            (self.poll_every.is_some() && !polls, "poll_every", "it goes with changed"),
            (
                self.poll_every.is_some_and(|every| !(1..=10_000).contains(&every.0.as_millis())),
                "poll_every",
                "it must be from 1ms to 10s",
            ),
            (self.spread.0.is_zero(), "spread", "it must be above zero"),
        ];
        Problem::of_broken(rules)
    }
}

impl TableIds {
    fn texts(&self) -> &[String] {
        match self {
            Self::ColumnOrQuery(text) => std::slice::from_ref(text),
            Self::Columns(columns) => columns,
        }
    }

    /// A column whose name has a space goes in a list.
    fn mapping(&self, engine: Engine, arity: usize) -> Result<Mapping, String> {
        match (self, self.texts()) {
            (Self::ColumnOrQuery(text), _) if text.trim().contains(char::is_whitespace) => {
                let query = text.parse().and_then(|query: RowQuery| query.check(engine).map(|()| query));
                query
                    .map(Mapping::Query)
                    .map_err(|error| format!("the query {error}; several columns go in a list"))
            }
            (_, columns) if columns.len() != arity => {
                Err(format!("it names {} column(s), but the cache's key has {arity} part(s)", columns.len()))
            }
            (_, columns) => Ok(Mapping::Columns(columns.iter().map(|name| name.trim().to_owned()).collect())),
        }
    }
}
