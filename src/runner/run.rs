//! One pass or watch under supervision: its lease, time limit, panics and place on the board.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::pass::Start;
use super::{
    Ended, JobError, LEASE_LIFE, Lease, NamedJob, Options, Outcome, Pass, Posting, Progress, Report,
    Services, Watch, WatchLeases,
};
use crate::backoff::Backoff;
use crate::duration::{Period, unix_millis};
use crate::mutex::lock;
use crate::store::{Lock, StoreError};

/// How long work may go on after it was told to stop.
const GRACE: Duration = Duration::from_secs(10);

/// A watch that has run this long without an error has recovered from any earlier one.
const WATCH_RECOVERY: Duration = Duration::from_secs(5);

const RETRY: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(600) };
/// For an error that waits for a person. They may mend the server and not the settings, so it is still tried.
const SLOW_RETRY: Backoff = Backoff { first: Duration::from_secs(5), ..RETRY };
/// Asking for a lease costs the database nothing.
const LEASE_RETRY: Backoff = Backoff { longest: Duration::from_secs(8), ..RETRY };

/// Why a pass or a watch ended without findings.
struct Breakdown {
    message: String,
    is_transient: bool,
}

pub fn pass_lease(services: &Services, job: &NamedJob) -> Vec<u8> {
    services.store.own_key(&format!("lease:pass:{}", job.id))
}

/// A pass that is about to start.
pub struct Run {
    job: NamedJob,
    pass: Pass,
    lease: Result<Option<Lock>, StoreError>,
}

impl Run {
    /// Takes the job's lease if it needs one. If another process has it, the report says who.
    pub async fn claim(
        job: &NamedJob,
        services: &Services,
        options: Options,
        stop: &CancellationToken,
    ) -> Result<Self, Box<Report>> {
        let mut services = services.clone();
        if options.writes_nothing() {
            services.state = services.state.read_only();
        }
        let wanted =
            if options.writes_nothing() || options.limit.is_some() { Lease::None } else { job.job.lease() };
        let period = job.schedule.as_ref().filter(|_| options.scheduled).and_then(|schedule| {
            let next = schedule.next_after(unix_millis())?;
            Some(Duration::from_millis(schedule.next_after(next)?.abs_diff(next)))
        });
        let pass = Pass {
            unhurried_until: period
                .map(|period| tokio::time::Instant::now() + period.min(job.time_limit) / 2),
            job: job.id.clone(),
            named: job.identity.clone(),
            loss_seen: 0,
            start: Start::now().into(),
            services,
            options,
            stop: stop.child_token(),
            time_limit: job.time_limit,
            progress: Progress::default(),
        };
        let mut run = Self { job: job.clone(), pass, lease: Ok(None) };
        if wanted == Lease::None {
            return Ok(run);
        }

        let Services { store, host, .. } = &run.pass.services;
        let key = pass_lease(&run.pass.services, job);
        match Lock::acquire(store, &key, host, LEASE_LIFE).await {
            Ok(None) => {
                let holder = Lock::holder(store, &key).await.ok().flatten();
                let message = format!("running on {}", holder.as_deref().unwrap_or("another host"));
                return Err(Box::new(Report::new(job, host, Outcome::Skipped, Some(message))));
            }
            Err(_) if wanted == Lease::Preferred => {}
            lease => run.lease = lease,
        }
        Ok(run)
    }

    pub fn progress(&self) -> Progress {
        self.pass.progress.clone()
    }

    pub fn has_lease(&self) -> bool {
        matches!(self.lease, Ok(Some(_)))
    }

    pub fn set_recovering(&mut self, recovering: bool) {
        self.pass.options.recovering = recovering;
    }

    /// Gives the lease back without running.
    pub async fn abandon(self) {
        if let Ok(Some(lease)) = self.lease {
            lease.release().await;
        }
    }

    pub async fn finish(mut self) -> Report {
        let Options { scheduled, unconfigured, .. } = self.pass.options;
        if !scheduled && !unconfigured && self.lease.is_ok() {
            let _ = self.pass.services.state.sync().await;
        }
        self.pass.loss_seen = self.pass.services.last_loss().noticed_millis;
        self.pass.start_over();
        let mut report = Report::new(&self.job, &self.pass.services.host, Outcome::Failed, None);
        let retry;
        (report.message, retry) = match &self.lease {
            Err(error) => (Some(error.to_string()), Some(LEASE_RETRY)),
            Ok(lease) => match self.supervise(lease.as_ref()).await {
                Ok(ended) => {
                    (report.outcome, report.details) = (ended.outcome, Some(ended.details));
                    (ended.message, ended.retry.then_some(RETRY))
                }
                Err(Breakdown { message, is_transient }) => {
                    (Some(message), Some(if is_transient { RETRY } else { SLOW_RETRY }))
                }
            },
        };
        let start = *lock(&self.pass.start);
        (report.started_millis, report.seconds) =
            (start.millis, start.instant.elapsed().as_micros() as f64 / 1e6);
        report.dry_run = self.pass.options.dry_run;

        // Only a whole pass stands in for a scheduled one.
        let Pass { services, options, named: job, loss_seen, .. } = &self.pass;
        if !options.writes_nothing() && options.limit.is_none() && options.ids.is_none() {
            let previous = services.board().pass(job);
            let refilled =
                if retry.is_none() { *loss_seen } else { previous.as_ref().map_or(0, |last| last.loss_seen) };
            let posting = Posting::after(previous.as_ref(), report.clone(), retry, refilled);
            services.board().post_pass(job, &posting).await;
        }
        self.abandon().await;
        report
    }

    async fn supervise(&self, lease: Option<&Lock>) -> Result<Ended, Breakdown> {
        let (job, time_limit) = (&self.job.job, &self.pass.time_limit);
        let out_of_time = async {
            sleep(*time_limit).await;
            format!("the time limit of {} was reached", Period(*time_limit))
        };
        let lost = lease.filter(|_| job.lease() == Lease::Required).map(Lock::lost);
        let (result, cause) = supervised(job.pass(&self.pass), &self.pass.stop, lost, out_of_time).await;
        let explain =
            |message: String| cause.iter().fold(message, |message, cause| format!("{message}: {cause}"));
        match result {
            Ok(ended) => Ok(Ended { message: ended.message.map(explain), ..ended }),
            Err(breakdown) => Err(Breakdown { message: explain(breakdown.message), ..breakdown }),
        }
    }
}

/// Waits for the lease of the job's watch, and keeps that going while it is held. `None` if the job has no watch.
///
/// `Ok` means that it was stopped or lost its lease.
pub async fn run_watch(
    job: &NamedJob,
    services: &Services,
    leases: &WatchLeases,
    stop: &CancellationToken,
) -> Option<Result<(), String>> {
    let watch = Watch {
        job: job.id.clone(),
        named: job.identity.clone(),
        services: services.clone(),
        stop: stop.child_token(),
    };
    let work = job.job.watch(&watch)?;
    let lease = match job.job.lease() {
        Lease::None => None,
        _ => match stop.run_until_cancelled(leases.take(&job.id)).await {
            None => return Some(Ok(())),
            lease => lease,
        },
    };
    tracing::debug!(job = job.name, "its watch starts");
    let started_millis = unix_millis();
    let clear_old_failure = async {
        sleep(WATCH_RECOVERY).await;
        // What this run of the watch has posted itself, it also takes back itself.
        let is_old = |last: &Report| last.outcome != Outcome::Ok && last.started_millis <= started_millis;
        if services.board().watch(job).as_ref().is_some_and(is_old) {
            tracing::info!(job = job.name, "its watch works again");
            watch.post_outcome(Outcome::Ok, None, None);
        }
        std::future::pending().await
    };
    let (result, _) =
        supervised(work, &watch.stop, lease.as_ref().map(|lease| &lease.lost), clear_old_failure).await;
    let result = result.map_err(|breakdown| breakdown.message);
    if let Err(message) = &result {
        watch.post_outcome(Outcome::Failed, Some(message.clone()), None);
    }
    Some(result)
}

/// Runs `work` to its end, a panic, or [`GRACE`] after `stop`. Also returns why it was stopped, if we did that.
async fn supervised<T>(
    work: impl Future<Output = Result<T, JobError>>,
    stop: &CancellationToken,
    lease_lost: Option<&CancellationToken>,
    out_of_time: impl Future<Output = String>,
) -> (Result<T, Breakdown>, Option<String>) {
    let mut cause = None;
    let lost = lease_lost.cloned().unwrap_or_default();
    let overstayed = async {
        cause = tokio::select! {
            () = stop.cancelled() => None,
            () = lost.cancelled() => Some("the lease was lost".to_owned()),
            cause = out_of_time => Some(cause),
        };
        stop.cancel();
        sleep(GRACE).await;
    };
    let result = tokio::select! {
        biased;
        () = overstayed => Err(Breakdown { message: "it did not stop when told to".to_owned(), is_transient: true }),
        result = AssertUnwindSafe(work).catch_unwind() => match result {
            Ok(result) => result.map_err(|error| Breakdown { message: error.to_string(), is_transient: error.is_transient() }),
            Err(_) => Err(Breakdown { message: "it panicked, which is a bug in cacheopsd".to_owned(), is_transient: true }),
        },
    };
    // Ends whatever the job spawned and left behind.
    stop.cancel();
    (result, cause)
}
