//! The *inquiry* is what only the page asks of Redis: which passes other processes are running, and whether the keys that
//! jobs keep for good are still there. A paused job has no watch that would notice.
//!
//! A pass's lease says who runs it. A daemon also leaves its pass's progress in a key that expires.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use redis::cmd;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::duration::unix_millis;
use crate::observe::which_exist;
use crate::runner::cadence::until_beat;
use crate::runner::{JobStatus, LEASE_LIFE, Lease, NamedJob, Progress, Services, pass_lease};
use crate::store::{Lock, StoreError};

const INTERVAL: Duration = Duration::from_secs(1);
/// Dozens of scans in the background can stand still for a long time.
const TELL_UNCHANGED_EVERY: Duration = Duration::from_secs(10);
/// While nobody has the page open, only the passes that are due are asked about.
const VISIT_LASTS: Duration = Duration::from_secs(60);

/// A pass that this process is running.
#[derive(Clone)]
pub(in crate::daemon) struct Running {
    pub started_millis: i64,
    pub progress: Progress,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct PassUnderWay {
    pub host: String,
    /// `None` for a run by hand, which tells only who runs it.
    pub started_millis: Option<i64>,
    pub done: u64,
    pub total: Option<u64>,
}

impl PassUnderWay {
    pub fn of(running: &Running, host: &str) -> Self {
        let (done, total) = running.progress.read();
        Self { host: host.to_owned(), started_millis: Some(running.started_millis), done, total }
    }
}

/// What was last seen, by job.
#[derive(Default)]
pub(in crate::daemon) struct Inquiry {
    visited: Option<Instant>,
    passes: HashMap<String, PassUnderWay>,
    /// When a key was found missing; `None` if all were there.
    lacking_keys: HashMap<String, Option<i64>>,
}

impl Inquiry {
    pub(super) fn note_visit(&mut self) {
        self.visited = Some(Instant::now());
    }

    pub(super) fn pass_elsewhere(&self, job: &NamedJob) -> Option<PassUnderWay> {
        self.passes.get(&job.name).cloned()
    }

    /// What was seen before `since_millis` does not count: a pass may have mended it.
    pub(super) fn lacks_keys(&self, job: &NamedJob, since_millis: i64) -> bool {
        self.lacking_keys.get(&job.name).is_some_and(|&seen| seen > Some(since_millis))
    }

    pub fn is_visited(&self) -> bool {
        self.visited.is_some_and(|visited| visited.elapsed() < VISIT_LASTS)
    }

    /// Waits for the next beat, and asks. What Redis does not answer in time is not known. `running` names the jobs
    /// whose passes are this process's own.
    pub async fn next(services: &Services, jobs: &[NamedJob], running: &[String], is_visited: bool) -> Self {
        sleep(until_beat(INTERVAL)).await;
        let (services, mut seen) = (services.impatient(), Self::default());
        let ask = async {
            let _ = seen
                .find_passes(&services, jobs.iter().filter(|job| !running.contains(&job.name)), is_visited)
                .await;
            if is_visited {
                let _ = seen.find_lacking_keys(&services, jobs).await;
            }
        };
        let _ = timeout(LEASE_LIFE, ask).await;
        seen
    }

    pub fn update(&mut self, seen: Self) {
        self.passes = seen.passes;
        // A key that was gone is not back just because Redis has stopped answering.
        self.lacking_keys.extend(seen.lacking_keys);
    }

    async fn find_passes(
        &mut self,
        services: &Services,
        jobs: impl Iterator<Item = &NamedJob>,
        of_all: bool,
    ) -> Result<(), StoreError> {
        let (store, now) = (&services.store, unix_millis());
        let is_due = |status: &JobStatus| !status.paused && status.due_millis.is_some_and(|due| due <= now);
        let leased = jobs.filter(|job| job.job.lease() != Lease::None);
        let statuses: Vec<JobStatus> = leased
            .map(|job| JobStatus::of(job, services))
            .filter(|status| of_all || is_due(status))
            .collect();
        let leases: Vec<Vec<u8>> = statuses.iter().map(|status| pass_lease(services, &status.job)).collect();
        // Only a job that has a cache or a filter requires EXISTS of the ACL.
        let exist = which_exist(store, &leases).await.unwrap_or_else(|_| vec![true; leases.len()]);
        for ((status, lease), _) in statuses.iter().zip(&leases).zip(exist).filter(|(_, exists)| *exists) {
            let holder = Lock::holder(store, lease).await?;
            let Some(host) = holder.filter(|holder| *holder != *services.host) else { continue };
            let key = progress_key(services, &status.job);
            let told: Option<Vec<u8>> = store.run(&key, cmd("GET").arg(&key).take()).await?;
            let last_started = status.last.as_ref().map(|last| last.report.started_millis);
            let told = told.and_then(|told| serde_json::from_slice::<PassUnderWay>(&told).ok());
            // The key outlives the pass that wrote it.
            let told = told.filter(|told| told.host == host && told.started_millis > last_started);
            self.passes
                .insert(status.job.name.clone(), told.unwrap_or(PassUnderWay { host, ..Default::default() }));
        }
        Ok(())
    }

    async fn find_lacking_keys(&mut self, services: &Services, jobs: &[NamedJob]) -> Result<(), StoreError> {
        let keys: Vec<&Vec<u8>> = jobs.iter().flat_map(|job| &job.needs.must_not_be_evicted).collect();
        let asked_millis = unix_millis();
        let mut exist = which_exist(&services.store, &keys).await?.into_iter();
        for job in jobs {
            let missing =
                exist.by_ref().take(job.needs.must_not_be_evicted.len()).filter(|exists| !exists).count();
            self.lacking_keys.insert(job.name.clone(), (missing > 0).then_some(asked_millis));
        }
        Ok(())
    }
}

fn progress_key(services: &Services, job: &NamedJob) -> Vec<u8> {
    services.store.own_key(&format!("progress:{}", job.id))
}

impl Running {
    /// Tells the other daemons how far the pass has got. One that ends within a second writes nothing.
    pub async fn keep_telling(&self, services: &Services, job: &NamedJob) -> Infallible {
        if job.job.lease() == Lease::None {
            return std::future::pending().await;
        }
        let (store, key) = (services.impatient().store, progress_key(services, job));
        let mut last: Option<(Instant, String)> = None;
        loop {
            sleep(INTERVAL).await;
            let told = serde_json::json!(PassUnderWay::of(self, &services.host)).to_string();
            if last
                .as_ref()
                .is_some_and(|(when, last)| *last == told && when.elapsed() < TELL_UNCHANGED_EVERY)
            {
                continue;
            }
            let set =
                cmd("SET").arg(&key).arg(&told).arg("EX").arg(2 * TELL_UNCHANGED_EVERY.as_secs()).take();
            last = store.run::<()>(&key, set).await.ok().map(|()| (Instant::now(), told));
        }
    }
}
