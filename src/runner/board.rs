//! Each job's latest reports, shared by all hosts.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::{Details, Identity, Outcome, Report};
use crate::backoff::Backoff;
use crate::state::{Document, State, StateError};

/// A job's last whole pass, and what follows from it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Posting<D = Details> {
    pub report: Report<D>,
    pub last_success_millis: Option<i64>,
    /// Passes in a row that failed or were cut short.
    pub failures: u32,
    /// When to try again, if that is worth doing before the schedule comes round.
    pub retry_millis: Option<i64>,
    /// The last loss of the cache that was known when the pass began.
    pub loss_seen: i64,
}

impl Posting {
    /// The posting that follows `previous`. Without `retry`, the next pass waits for the schedule.
    pub fn after(previous: Option<&Self>, report: Report, retry: Option<Backoff>, loss_seen: i64) -> Self {
        let (finished, earlier) =
            (report.finished_millis(), previous.map_or(0, |previous| previous.failures));
        let failures = retry.map_or(0, |_| earlier.saturating_add(1));
        let retry_millis = retry.map(|retry| finished + retry.wait(earlier).as_millis() as i64);
        let succeeded = (report.outcome == Outcome::Ok).then_some(finished);
        let last_success_millis = succeeded.or(previous.and_then(|previous| previous.last_success_millis));
        Self { report, last_success_millis, failures, retry_millis, loss_seen }
    }
}

impl<D> Posting<D> {
    fn with_report<E>(&self, report: Report<E>) -> Posting<E> {
        let Self { last_success_millis, failures, retry_millis, loss_seen, .. } = *self;
        Posting { report, last_success_millis, failures, retry_millis, loss_seen }
    }
}

/// Findings as they are stored: `{"KIND": {…}}`. Only the job's kind can read them, and does so once.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct StoredDetails {
    by_kind: Arc<BTreeMap<String, serde_json::Value>>,
    #[serde(skip)]
    read: Arc<OnceLock<Option<Details>>>,
}

pub(super) type StoredPosting = Posting<StoredDetails>;
pub(super) type StoredReport = Report<StoredDetails>;

impl Document for StoredPosting {
    const NAME: &'static str = "pass";
    const VERSION: u32 = 1;
}

impl Document for StoredReport {
    const NAME: &'static str = "watch";
    const VERSION: u32 = 1;
}

impl StoredReport {
    fn of(report: &Report) -> Self {
        report.with_details(report.details.as_ref().map(|details| StoredDetails {
            by_kind: Arc::new([(report.kind.clone(), details.to_json_without_values())].into()),
            read: Arc::default(),
        }))
    }

    /// `None` if it is about other work than the job now does.
    fn read(&self, job: &Identity) -> Option<Report> {
        let is_about_job = self.kind == job.kind.name && self.work.is_none_or(|work| work == job.work);
        let read = |stored: &StoredDetails| {
            stored.read.get_or_init(|| (job.kind.read)(stored.by_kind.get(job.kind.name)?)).clone()
        };
        is_about_job.then(|| self.with_details(self.details.as_ref().and_then(read)))
    }
}

/// A watch's call for a pass, whatever the schedule says.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Wish {
    pass_millis: i64,
}

impl Document for Wish {
    const NAME: &'static str = "wish";
    const VERSION: u32 = 1;
}

/// What it says is as of the last [`State::sync`].
#[derive(Clone)]
pub struct Board(State);

impl Board {
    pub fn new(state: &State) -> Self {
        Self(state.clone())
    }

    pub fn pass(&self, job: &Identity) -> Option<Posting> {
        let stored: StoredPosting = self.0.known(&job.id)?;
        Some(stored.with_report(stored.report.read(job)?))
    }

    /// When this process heard of the job's last pass, unless that was the first that it heard of.
    pub(super) fn pass_heard_millis(&self, job: &Identity) -> Option<i64> {
        self.0.changed_millis::<StoredPosting>(&job.id)
    }

    pub fn watch(&self, job: &Identity) -> Option<Report> {
        self.0.known::<StoredReport>(&job.id)?.read(job)
    }

    /// When the job's watch last wanted a pass to start.
    pub(super) fn wish_millis(&self, job: &Identity) -> Option<i64> {
        self.0.known(&job.id).map(|Wish { pass_millis }| pass_millis)
    }

    pub(super) async fn post_wish(&self, job_id: &str, pass_millis: i64) -> Result<(), StateError> {
        self.0.put(job_id, &Wish { pass_millis }).await.map(drop)
    }

    pub(super) async fn post_pass(&self, job: &Identity, posting: &Posting) {
        if let Err(error) = self.0.put(&job.id, &posting.with_report(StoredReport::of(&posting.report))).await
        {
            tracing::warn!(job = job.name, "{error}");
        }
    }

    pub(super) fn post_watch(&self, job: &Identity, report: &Report) {
        self.0.put_later(&job.id, &StoredReport::of(report));
    }
}
