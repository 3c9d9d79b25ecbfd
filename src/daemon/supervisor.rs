//! Keeps each scheduled job going, by itself, so that no job waits for another.
//!
//! A job has two *duties*, its passes and its watch. A duty is stopped while the job is paused, and
//! started again when a reload has changed the job.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::context::Context;
use super::{alerting, scheduler};
use crate::alerts::Alerts;
use crate::backoff::Backoff;
use crate::runner::cadence::until_beat;
use crate::runner::{NamedJob, WatchLeases, run_watch};
use crate::task;
use crate::text::printable_line;

const WATCH_RETRY: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(30) };
/// The pause after a watch that ended without an error.
const START_AGAIN: Duration = Duration::from_millis(500);

/// Returns once `stop` is cancelled and every job has stopped.
pub(super) async fn supervise_all(context: Context, stop: CancellationToken) {
    let leases = Arc::new(WatchLeases::new(&context.services));
    tokio::select! {
        () = keep_a_task_for_each(&context, &leases, &stop) => {}
        never = leases.keep() => match never {},
    }
    let _ = timeout(Duration::from_secs(1), leases.exchange()).await;
}

/// A job's task ends by itself once the job is no longer scheduled.
async fn keep_a_task_for_each(context: &Context, leases: &Arc<WatchLeases>, stop: &CancellationToken) {
    let (mut changes, mut tasks, mut running) = (context.roster.changes(), JoinSet::new(), HashSet::new());
    while !stop.is_cancelled() {
        let lineup = context.roster.lineup();
        for job in lineup.jobs.iter().filter(|job| job.schedule.is_some() && running.insert(job.name.clone()))
        {
            let (name, leases) = (job.name.clone(), leases.clone());
            let watching = move |context, job, stop| keep_watching(context, job, leases.clone(), stop);
            let passes = task::spawn(keep_up(context.clone(), name.clone(), stop.clone(), run_passes));
            let watch = task::spawn(keep_up(context.clone(), name.clone(), stop.clone(), watching));
            tasks.spawn(async {
                tokio::join!(passes, watch);
                name
            });
        }
        tokio::select! {
            Some(ended) = tasks.join_next() => drop(running.take(&ended.expect("a supervised task panicked"))),
            _ = changes.changed() => {}
            () = stop.cancelled() => {}
        }
    }
    tasks.join_all().await;
}

/// Does one duty of a job for as long as the job is scheduled.
async fn keep_up<F: Future<Output = ()>>(
    context: Context,
    name: String,
    stop: CancellationToken,
    duty: impl Fn(Context, NamedJob, CancellationToken) -> F,
) {
    while let Some(job) = context.scheduled_job(&name).filter(|_| !stop.is_cancelled()) {
        let (was_paused, interrupt) = (context.services.is_paused(&name), stop.child_token());
        let is_outdated = || {
            context.services.is_paused(&name) != was_paused
                || context.scheduled_job(&name).is_none_or(|now| !now.is_same(&job))
        };
        let interrupt_when_outdated = async {
            stop.run_until_cancelled(context.until(is_outdated)).await;
            interrupt.cancel();
        };
        let work = async {
            if !was_paused {
                duty(context.clone(), job.clone(), interrupt.clone()).await;
            }
        };
        tokio::join!(work, interrupt_when_outdated);
    }
}

async fn run_passes(context: Context, job: NamedJob, stop: CancellationToken) {
    match job.downcast::<Alerts>() {
        Some(_) => alerting::keep_evaluating(&context, &job, &stop).await,
        None => scheduler::run_when_due(&context, &job, &stop).await,
    }
}

async fn keep_watching(context: Context, job: NamedJob, leases: Arc<WatchLeases>, stop: CancellationToken) {
    let (services, mut failures) = (&context.services, 0);
    while !stop.is_cancelled() {
        let started = Instant::now();
        let Some(result) = run_watch(&job, services, &leases, &stop).await else { return };
        if result.is_ok() || started.elapsed() > WATCH_RETRY.longest {
            failures = 0;
        }
        let mut pause = until_beat(START_AGAIN);
        if let Err(message) = result {
            tracing::error!(
                job = job.name,
                "its watch failed, and starts again shortly: {}",
                printable_line(&message)
            );
            pause = WATCH_RETRY.wait(failures);
            failures += 1;
        }
        // After a loss the watch has work to do, whatever made it fail before.
        let loss = services.last_loss().noticed_millis;
        tokio::select! {
            () = sleep(pause) => {}
            () = context.until(|| services.last_loss().noticed_millis != loss) => {}
            () = stop.cancelled() => {}
        }
    }
}
