//! What a job asks of the servers, so that it can be checked before the job runs.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{JobError, Services};
use crate::cache::Cache;
use crate::changes::Origin;
use crate::entry::{Ids, Layout};
use crate::ids::{IdsQuery, Ranker, Source};
use crate::state::State;

/// Beyond what every job needs for leases, state and topology.
#[derive(Default)]
pub struct Needs {
    /// In ACL spelling (`get`, `client|tracking`), those in scripts too.
    pub commands: Vec<&'static str>,
    /// Commands that the job uses where it may, and can do without.
    pub optional_commands: Vec<&'static str>,
    /// Glob patterns of keys outside our namespace.
    pub keys: Vec<Vec<u8>>,
    /// Caches that it opens a session on. Their commands and keys need not be listed.
    pub caches: Vec<Arc<Cache>>,
    /// Each query, under the key that sets it.
    pub queries: Vec<(&'static str, IdsQuery)>,
    /// Its ids, hottest first, if it ranks them. Another job's `ids_from` takes them, and the cache
    /// is not ready until the job has said that the top is in.
    pub ranking: Option<Ranker>,
    /// Keys whose eviction the application would notice as wrong answers.
    pub must_not_be_evicted: Vec<Vec<u8>>,
    /// The ids whose entries it keeps present.
    pub list: Option<List>,
    /// The changes that it follows.
    pub changes: Option<Origin>,
    /// The name of a job that follows changes, and what is to be handed the ids that it sees.
    pub new_ids: Option<(String, Arc<dyn NewIds>)>,
}

impl Needs {
    /// Their names, perhaps more than once.
    pub fn databases(&self) -> impl Iterator<Item = &str> {
        let of_queries = self.queries.iter().map(|(_, ids)| &ids.database);
        self.caches
            .iter()
            .filter_map(|cache| cache.database())
            .chain(of_queries)
            .map(|database| database.name())
    }
}

/// Gives the id that another job has at the moment.
pub type IdOfJob = Arc<dyn Fn() -> String + Send + Sync>;

#[derive(Clone)]
pub struct List {
    pub ranker: Ranker,
    /// The warmup whose ranker it is, if it is not the job's own.
    pub warmup: Option<IdOfJob>,
    /// How often it is read again.
    pub every: Duration,
    /// Only so many of its first ids count.
    pub most: usize,
}

impl List {
    pub fn source(&self, state: &State, layout: &Layout) -> Source {
        self.ranker.source(state, &self.warmup.as_ref().map(|id| id()).unwrap_or_default(), layout)
    }
}

pub trait NewIds: Send + Sync {
    /// `job` is the id of the job that asked for them. `false` says that only a pass of it can take them in.
    fn admit<'a>(
        &'a self,
        services: &'a Services,
        job: &'a str,
        ids: &'a Ids,
    ) -> BoxFuture<'a, Result<bool, JobError>>;
}
