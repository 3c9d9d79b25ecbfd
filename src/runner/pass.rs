//! What a pass or a watch is handed, and what it hands back.

use std::sync::Mutex;
use std::time::Instant;

use tokio_util::sync::CancellationToken;

use super::{Details, Identity, JobError, Outcome, Progress, Report, Services, Top};
use crate::duration::unix_millis;
use crate::ids::IdsFile;
use crate::mutex::lock;

/// How one pass differs from a scheduled one. A job ignores what makes no sense for it.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Write nothing at all.
    pub dry_run: bool,
    pub limit: Option<u64>,
    /// The file given to `--ids`.
    pub ids: Option<std::sync::Arc<IdsFile>>,
    /// Replace a filter instead of merging into it.
    pub replace: bool,
    pub show_values: bool,
    /// There is no configuration, only `--redis`: write nothing at all.
    pub unconfigured: bool,
    /// The daemon started it.
    pub scheduled: bool,
    /// The cache has just gone cold, and the database is at its busiest.
    pub recovering: bool,
}

impl Options {
    pub fn writes_nothing(&self) -> bool {
        self.dry_run || self.unconfigured
    }
}

pub struct Pass {
    /// The job's id, which is the subject of its documents.
    pub job: String,
    pub services: Services,
    pub options: Options,
    /// Cancelled by a signal, the time limit, a pause or a lost lease.
    pub stop: CancellationToken,
    pub time_limit: std::time::Duration,
    /// For a pass that nobody waits for: when half of its time limit, or of its schedule's period, is up.
    pub unhurried_until: Option<tokio::time::Instant>,
    pub progress: Progress,
    pub(super) named: Identity,
    /// The last loss of the cache that was known when the pass began.
    pub(super) loss_seen: i64,
    pub(super) start: Mutex<Start>,
}

#[derive(Clone, Copy)]
pub(super) struct Start {
    pub millis: i64,
    pub instant: Instant,
}

impl Start {
    pub fn now() -> Self {
        Self { millis: unix_millis(), instant: Instant::now() }
    }
}

impl Pass {
    /// Says that the work begins afresh, so that this pass answers all that has asked for one until now.
    pub fn start_over(&self) {
        *lock(&self.start) = Start::now();
    }

    /// What the job's watch last posted, on any host.
    pub fn watch_report(&self) -> Option<Report> {
        self.services.board().watch(&self.named)
    }

    /// Says that the hottest entries are in, under these keys, so the cache may take traffic.
    pub async fn declare_ready(&self, keys: &[Vec<u8>]) {
        if let Err(error) =
            self.services.state.put(&self.job, &Top::new(&self.named, self.loss_seen, keys)).await
        {
            tracing::warn!(job = self.job, "{error}");
        }
    }
}

pub struct Ended {
    pub details: Details,
    pub outcome: Outcome,
    pub message: Option<String>,
    /// Whether the daemon should try again before the schedule comes round.
    pub retry: bool,
}

impl Ended {
    pub fn ok(details: impl Into<Details>) -> Self {
        Self { details: details.into(), outcome: Outcome::Ok, message: None, retry: false }
    }

    /// Stopped short by something that a retry would meet again: a budget, a bad row.
    pub fn partial(details: impl Into<Details>, why: impl ToString) -> Self {
        Self { outcome: Outcome::Partial, message: Some(why.to_string()), ..Self::ok(details) }
    }

    /// Cut short by `stop` or an outage; it is retried.
    pub fn interrupted(details: impl Into<Details>, why: impl ToString) -> Self {
        Self { retry: true, ..Self::partial(details, why) }
    }

    /// A failure that still has findings to show; it is retried.
    pub fn failed(details: impl Into<Details>, why: impl ToString) -> Self {
        Self { outcome: Outcome::Failed, ..Self::interrupted(details, why) }
    }
}

pub struct Watch {
    /// The job's id, which is the subject of its documents.
    pub job: String,
    pub(super) named: Identity,
    pub services: Services,
    /// Cancelled by a signal, a reload, a pause or a lost lease.
    pub stop: CancellationToken,
}

impl Watch {
    /// Puts the watch's present findings on the board. It writes a file, so post every few seconds or
    /// upon a change.
    pub async fn post(&self, ended: Ended) {
        self.post_outcome(ended.outcome, ended.message, Some(ended.details));
    }

    /// Has the daemon start a pass at this time, whatever the schedule says.
    pub async fn ask_for_pass(&self, at_millis: i64) -> Result<(), JobError> {
        self.ask_for_pass_of(&self.named, at_millis).await
    }

    /// The same for another job.
    pub async fn ask_for_pass_of(&self, job: &Identity, at_millis: i64) -> Result<(), JobError> {
        Ok(self.services.board().post_wish(&job.id, at_millis).await?)
    }

    /// The job's name, as its file and other jobs have it.
    pub fn name(&self) -> &str {
        &self.named.name
    }

    /// What this or an earlier watch last posted, on any host.
    pub fn last_report(&self) -> Option<Report> {
        self.services.board().watch(&self.named)
    }

    /// When the job's last whole pass started, on any host.
    pub fn last_pass_millis(&self) -> Option<i64> {
        self.services.board().pass(&self.named).map(|last| last.report.started_millis)
    }

    pub(super) fn post_outcome(&self, outcome: Outcome, message: Option<String>, details: Option<Details>) {
        let report = Report { details, ..Report::new(&self.named, &self.services.host, outcome, message) };
        self.services.board().post_watch(&self.named, &report);
    }
}
