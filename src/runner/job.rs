//! What each kind of job provides.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{Ended, Identity, JobError, Kind, Needs, Pass, Schedule, Watch};

/// Who may run a job at the same time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lease {
    /// One host, and none if the lease cannot be written.
    Required,
    /// One host, but a lease that cannot be written is done without. For jobs that only read.
    Preferred,
    /// Every host.
    None,
}

/// The same value serves every pass and the watch, until a reload changes the job's settings.
pub trait Job: Any + Send + Sync {
    /// Once `pass.stop` is cancelled it should soon end as partial; if it does not, it is dropped.
    fn pass<'a>(&'a self, pass: &'a Pass) -> BoxFuture<'a, Result<Ended, JobError>>;

    /// What the daemon keeps going between passes, until `watch.stop` is cancelled.
    /// It is started again after an error. The future must do nothing until it is polled.
    fn watch<'a>(&'a self, _watch: &'a Watch) -> Option<BoxFuture<'a, Result<(), JobError>>> {
        None
    }

    fn lease(&self) -> Lease {
        Lease::Required
    }

    /// Whether a cold cache calls for a pass at once.
    fn fills_cache(&self) -> bool {
        false
    }

    /// It is asked once, and kept as [`NamedJob::needs`].
    fn needs(&self) -> Needs;
}

/// One file of the jobs folder. It also serves as its [`Identity`].
#[derive(Clone)]
pub struct NamedJob {
    pub(super) identity: Identity,
    /// `None` runs by hand only.
    pub schedule: Option<Schedule>,
    pub time_limit: Duration,
    pub job: Arc<dyn Job>,
    pub needs: Arc<Needs>,
}

impl std::ops::Deref for NamedJob {
    type Target = Identity;

    fn deref(&self) -> &Identity {
        &self.identity
    }
}

impl NamedJob {
    pub fn new(
        name: &str,
        kind: Kind,
        schedule: Option<Schedule>,
        time_limit: Duration,
        job: Arc<dyn Job>,
    ) -> Self {
        let needs = job.needs();
        let caches: Vec<u64> = needs.caches.iter().map(|cache| cache.fingerprint()).collect();
        let described = serde_json::json!([kind.name, caches, needs.keys]).to_string();
        let work = xxhash_rust::xxh3::xxh3_64(described.as_bytes());
        let identity = Identity { name: name.to_owned(), id: name.to_owned(), kind, work };
        Self { identity, schedule, time_limit, job, needs: needs.into() }
    }

    /// The job as its own kind has it, if it is of that kind.
    pub fn downcast<T: Job>(&self) -> Option<&T> {
        (&*self.job as &dyn Any).downcast_ref()
    }

    /// Whether what runs for the one can go on running for the other.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.job, &other.job) && self.id == other.id
    }
}
