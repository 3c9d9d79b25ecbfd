//! Building a job from its file, and the rest of the configuration as the job sees it meanwhile.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::{Findings, IdOfJob, Job, NamedJob, Roster, Schedule};
use crate::cache::Cache;
use crate::database::{Database, Query};
use crate::ids::IdsQuery;
use crate::notify::Channel;
use crate::problem::{Problem, unknown_name};

pub trait KindVisitor {
    fn visit<S: JobSettings>(&mut self);
}

/// A job file, without the keys that every kind has.
pub trait JobSettings: DeserializeOwned + JsonSchema {
    type Findings: Findings;

    const KIND: &'static str;
    /// Whether `run KIND --redis URL` works with no file, on this kind's defaults.
    const NEEDS_NO_FILE: bool = false;
    /// The documents that a job of this kind keeps under its own name. They go when the job does.
    const DOCUMENTS: &'static [&'static str] = &[];

    /// Checks the settings without any I/O.
    fn build(self, setup: &Setup) -> Result<Arc<dyn Job>, Vec<Problem>>;
}

/// The main file's tables. A name maps to `None` where its table has a problem, which has been reported already.
#[derive(Default)]
pub struct Tables {
    pub databases: BTreeMap<String, Option<Database>>,
    pub caches: BTreeMap<String, Option<Arc<Cache>>>,
    pub channels: BTreeMap<String, Option<Channel>>,
    /// The jobs built so far.
    pub jobs: BTreeMap<String, Option<NamedJob>>,
    pub roster: Roster,
}

/// It notes which tables the job asks for, so that a reload restarts the job only if one of them changed.
pub struct Setup<'a> {
    /// The main file's folder, where relative paths start.
    pub base: &'a Path,
    pub schedule: Option<&'a Schedule>,
    /// The job file's `database`.
    pub database: Option<&'a str>,
    /// The job file's `query_timeout`.
    pub query_timeout: Option<Duration>,
    tables: &'a Tables,
    used: RefCell<BTreeSet<String>>,
}

impl<'a> Setup<'a> {
    pub fn new(base: &'a Path, tables: &'a Tables) -> Self {
        Self { base, schedule: None, database: None, query_timeout: None, tables, used: RefCell::default() }
    }

    /// The tables that were asked for, such as `caches.product`.
    pub fn into_used(self) -> BTreeSet<String> {
        self.used.into_inner()
    }

    /// The cache that the key `cache` names.
    pub fn cache(&self, name: &str) -> Result<Arc<Cache>, Vec<Problem>> {
        self.find(&self.tables.caches, "cache", "cache", name)
    }

    pub fn channel(&self, key: &str, name: &str) -> Result<Channel, Vec<Problem>> {
        self.find(&self.tables.channels, key, "channel", name)
    }

    /// Every channel, by name.
    pub fn channels(&self) -> &BTreeMap<String, Option<Channel>> {
        self.used.borrow_mut().extend(self.tables.channels.keys().map(|name| format!("channels.{name}")));
        &self.tables.channels
    }

    pub fn job(&self, key: &str, name: &str) -> Result<NamedJob, Vec<Problem>> {
        self.find(&self.tables.jobs, key, "job", name)
    }

    /// A job's id follows the other daemons' claims, so it is looked up at each use.
    pub fn id_of(&self, name: &str) -> IdOfJob {
        let (roster, name) = (self.roster(), name.to_owned());
        Arc::new(move || roster.job(&name).map(|job| job.id.clone()).unwrap_or_default())
    }

    /// All the jobs, through every reload, for what stands above them.
    pub fn roster(&self) -> Roster {
        self.tables.roster.clone()
    }

    /// The database that the file names, else its cache's, else the only one.
    pub fn database(&self, cache: Option<&Cache>) -> Result<Database, Vec<Problem>> {
        let names: Vec<&str> = self.tables.databases.keys().map(String::as_str).collect();
        match (self.database.or(cache.and_then(Cache::database_of_jobs).map(Database::name)), &names[..]) {
            (Some(name), _) | (None, &[name]) => {
                self.find(&self.tables.databases, "database", "database", name)
            }
            (None, []) => Err(vec![Problem::new("database", "there is no [databases.NAME] table")]),
            (None, _) => {
                Err(vec![Problem::new("database", format!("missing: name one of {}", names.join(", ")))])
            }
        }
    }

    pub fn ids_query(&self, query: Query, cache: Option<&Cache>) -> Result<IdsQuery, Vec<Problem>> {
        let database = self.database(cache)?;
        query
            .check(database.engine())
            .map_err(|error| vec![Problem::new("ids", format!("the query {error}"))])?;
        Ok(IdsQuery { database, query, timeout: self.query_timeout })
    }

    fn find<T: Clone>(
        &self,
        table: &BTreeMap<String, Option<T>>,
        key: &str,
        what: &str,
        name: &str,
    ) -> Result<T, Vec<Problem>> {
        self.used.borrow_mut().insert(format!("{what}s.{name}"));
        match table.get(name) {
            Some(found) => found.clone().ok_or_else(Vec::new),
            None => Err(vec![Problem::new(key, unknown_name(what, name, table.keys().map(String::as_str)))]),
        }
    }
}
