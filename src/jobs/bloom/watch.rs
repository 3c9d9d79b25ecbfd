//! Between passes: opening a filter that was lost, and adding the table's new rows.
//!
//! A *probe* tests the filter's known ids, and a *poll* asks the database for new rows. Each has its own
//! loop, so that a lost filter is opened even while the database hangs.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::decision::Condition;
use super::record::{Alarm, LatestTail, Record};
use super::remote::Remote;
use super::report::BloomReport;
use super::spec::Bloom;
use super::{live, staging};
use crate::mutex::lock;
use crate::runner::cadence::beats;
use crate::runner::{Ended, JobError, Watch};

/// Of probes and of polls. A key that has gone altogether is noticed sooner.
const PERIOD: Duration = Duration::from_secs(1);
/// How long Redisson's config hash is taken to be unchanged, while the known ids pass.
const CONFIG_LIFE: Duration = Duration::from_secs(30);
/// A pass on another host writes its record this soon after it has replaced the filter.
const RECORD_DELAY: Duration = Duration::from_millis(100);
const REPEAT_FAILURE: Duration = Duration::from_secs(30);

struct Watcher<'a> {
    job: &'a Bloom,
    watch: &'a Watch,
    /// How many of the two loops are failing.
    failing: AtomicUsize,
    /// The filter, when it was looked up, and the time of the record that it goes with.
    found: Mutex<Option<(Remote, Instant, i64)>>,
    /// The time of the record whose known ids the last probe missed.
    lacking: Mutex<Option<i64>>,
}

/// What one poll hands to the next.
#[derive(Default)]
struct Polls {
    /// The observer's number for the server that holds the filter, which a restart or failover changes.
    era: Option<u64>,
    tail: LatestTail,
}

pub(super) async fn run(job: &Bloom, watch: &Watch) -> Result<(), JobError> {
    // The last watch may have ended between noting its call for a pass and making it.
    let alarm = Alarm::known(&watch.services.state, &watch.job).unwrap_or_default();
    if watch.last_pass_millis().is_some_and(|started| started < alarm.pass_millis) {
        watch.ask_for_pass(alarm.pass_millis).await?;
    }
    let watcher =
        Watcher { job, watch, failing: AtomicUsize::new(0), found: None.into(), lacking: None.into() };
    let probing = async {
        let (mut ticks, mut failed, mut reported) = (beats(PERIOD), None, None);
        loop {
            tokio::select! {
                _ = ticks.tick() => {}
                () = watch.services.polls.until_absent(job.keys()) => *lock(&watcher.found) = None,
            }
            watcher.post_change(watcher.probe(&mut reported).await, &mut failed).await;
        }
    };
    let polling = async {
        let (mut ticks, mut failed, mut polls) = (beats(PERIOD), None, Polls::default());
        loop {
            ticks.tick().await;
            watcher.post_change(watcher.poll(&mut polls).await, &mut failed).await;
        }
    };
    watch.stop.run_until_cancelled(futures_util::future::join(probing, polling)).await;
    Ok(())
}

impl Watcher<'_> {
    /// `failed` is when this loop's present failure was last posted.
    async fn post_change(&self, result: Result<(), JobError>, failed: &mut Option<Instant>) {
        match result {
            Ok(()) if failed.take().is_some() && self.failing.fetch_sub(1, Ordering::Relaxed) == 1 => {
                self.watch.post(Ended::ok(self.report())).await;
            }
            Err(error) if failed.is_none_or(|posted| posted.elapsed() > REPEAT_FAILURE) => {
                if failed.replace(Instant::now()).is_none() {
                    self.failing.fetch_add(1, Ordering::Relaxed);
                }
                tracing::warn!(job = self.watch.job, "its watch cannot go on yet: {error}");
                self.watch.post(Ended::failed(self.report(), error)).await;
            }
            _ => {}
        }
    }

    fn report(&self) -> BloomReport {
        let Watch { services, job: id, .. } = self.watch;
        let Some(record) = Record::known(self.job, &services.state, id) else {
            return BloomReport::default();
        };
        let lost_millis = Alarm::known(&services.state, id).and_then(|alarm| alarm.lost_millis);
        BloomReport { open: lost_millis > Some(record.made_millis), lost_millis, ..record.report }
    }

    /// `None` until a pass has shown that writing to this key with these settings is right.
    async fn filter(&self) -> Result<Option<(Remote, Record)>, JobError> {
        let Watch { services, job: id, .. } = self.watch;
        let Some(record) = Record::known(self.job, &services.state, id) else { return Ok(None) };
        let is_current =
            |found: &(_, Instant, i64)| found.1.elapsed() < CONFIG_LIFE && found.2 == record.made_millis;
        if let Some((live, ..)) = lock(&self.found).clone().filter(is_current) {
            return Ok(Some((live, record)));
        }
        let (live, Some(record)) = live::find(self.job, &services.store, Some(record)).await? else {
            return Ok(None);
        };
        live::ensure_config(self.job, &live).await?;
        *lock(&self.found) = Some((live.clone(), Instant::now(), record.made_millis));
        Ok(Some((live, record)))
    }

    /// A filter that seems to be someone else's calls for one pass, not one at each probe. So `reported`
    /// keeps the time of the record with which that last happened.
    async fn probe(&self, reported: &mut Option<i64>) -> Result<(), JobError> {
        let (job, Watch { services, job: id, .. }) = (self.job, self.watch);
        let Some((live, record)) = self.filter().await? else { return Ok(()) };
        if record.successor_millis.is_some() {
            // A key that nobody reads would be the first that a full cache evicts.
            staging::successor_of(&live).contains(&[Vec::new()]).await?;
        }
        let is_whole = live::has_known_ids(job, &live, &record).await?;
        *lock(&self.lacking) = (!is_whole && !record.known_ids.is_empty()).then_some(record.made_millis);
        if is_whole {
            return Ok(());
        }
        // The application may have made it anew with another geometry.
        *lock(&self.found) = None;
        let Some((live, record)) = self.filter().await? else { return Ok(()) };
        if live::condition(job, &live, Some(&record)).await? == Condition::Holding {
            return Ok(());
        }
        sleep(RECORD_DELAY).await;
        let record = Record::fetch(job, &services.state, id).await.unwrap_or(record);
        match live::condition(job, &live, Some(&record)).await? {
            Condition::Lost => {
                let opened = live::open(&live, services).await;
                tracing::warn!(job = id, "the filter was lost; a pass will rebuild it");
                Alarm::raise(self.watch, true).await?;
                self.watch.post(Ended::ok(self.report())).await;
                opened
            }
            Condition::Foreign if reported.replace(record.made_millis) != Some(record.made_millis) => {
                tracing::warn!(job = id, "the filter lacks rows that it had; a pass will test it");
                Alarm::raise(self.watch, false).await
            }
            _ => Ok(()),
        }
    }

    async fn poll(&self, polls: &mut Polls) -> Result<(), JobError> {
        // A promoted replica or a restored snapshot has the known ids, but may lack the latest adds.
        if let Some(era) = self.watch.services.observer.era_of(self.job.settings.key.as_bytes()).await {
            if polls.era.is_some_and(|before| before != era) {
                polls.tail = LatestTail::default();
                Alarm::raise(self.watch, false).await?;
            }
            polls.era = Some(era);
        }
        if self.job.settings.new_ids.is_none() {
            return Ok(());
        }
        let Some((live, record)) = self.filter().await? else { return Ok(()) };
        let live = live.guarded_by(self.job.recipe.items(record.known_ids.iter())?);
        // Until a pass has mended it, there is no use in asking the database.
        if *lock(&self.lacking) == Some(record.made_millis) {
            return Ok(());
        }
        match polls.tail.after(record).catch_up(self.job, &live).await {
            // The probe deals with it.
            Err(JobError::FilterLost) => Ok(()),
            result => result,
        }
    }
}
