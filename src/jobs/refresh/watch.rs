//! Between passes: the timers, the applications' requests, and entries that must not stay missing.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join5};
use tokio::time::{sleep, timeout};

use super::refresher::{Refresher, Scope};
use super::report::RefreshReport;
use super::requests;
use super::survey::Speed;
use crate::backoff::Backoff;
use crate::cache::keys_of;
use crate::duration::unix_millis;
use crate::entry::OnMiss;
use crate::mutex::lock;
use crate::runner::cadence::until_beat;
use crate::runner::{Ended, JobError, Watch};

/// For requests that a process took just before it died.
const ABANDONED_POLL: Duration = Duration::from_secs(30);
/// The pause between polls keeps them to half a percent of Redis's time, but an entry must be back within 2 s.
const PRESENCE_POLL: RangeInclusive<Duration> = Duration::from_millis(500)..=Duration::from_millis(1200);
const SURVEY_POLL: Duration = Duration::from_secs(1);
/// A timer that is set earlier than all others is noticed within this long.
const LONGEST_NAP: Duration = Duration::from_millis(200);
/// How long the timers wait for the first survey.
const LONGEST_HEAD_START: Duration = Duration::from_secs(2);
const HEAD_START_POLL: Duration = Duration::from_millis(20);
const RETRIES: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(8) };
const POST_EVERY: Duration = Duration::from_secs(2);
const POST_UNCHANGED_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
enum Duty {
    Timers,
    Requests,
    Presence,
    Survey,
}

struct Watcher<'a> {
    refresher: &'a Arc<Refresher>,
    watch: &'a Watch,
    scope: Scope,
    /// For each duty, the error that it is backing off from.
    troubles: Mutex<[Option<String>; 4]>,
    /// The start of the last pass that a survey here has answered.
    followed_millis: Mutex<Option<i64>>,
}

pub async fn run(refresher: &Arc<Refresher>, watch: &Watch) -> Result<(), JobError> {
    let allowance = Arc::new(u64::MAX.into());
    let scope = Scope {
        backend: watch.services.backend(),
        scans: watch.services.scans.clone(),
        dry_run: false,
        allowance,
        progress: Default::default(),
    };
    let watcher =
        Watcher { refresher, watch, scope, troubles: Mutex::default(), followed_millis: Mutex::default() };
    let duties = join5(
        async {
            watcher.give_first_survey_a_head_start().await;
            watcher.repeat(Duty::Timers).await
        },
        watcher.repeat(Duty::Requests),
        watcher.repeat(Duty::Presence),
        watcher.repeat(Duty::Survey),
        watcher.keep_posting(),
    );
    watch.stop.run_until_cancelled(duties).await;
    Ok(())
}

impl Watcher<'_> {
    /// Rebuilding entries as a scan finds them slows the scan, and costs the database three times as much as
    /// rebuilding them afterwards in the order of their ids.
    async fn give_first_survey_a_head_start(&self) {
        let end = Instant::now() + LONGEST_HEAD_START;
        while self.refresher.ledger().surveyed_millis.is_none() && Instant::now() < end {
            sleep(HEAD_START_POLL).await;
        }
    }

    async fn repeat(&self, duty: Duty) {
        let mut failures = 0;
        loop {
            let (pause, trouble) = match self.perform(duty).await {
                Ok(pause) => (pause, None),
                Err(error) => (RETRIES.wait(failures), Some(error.to_string())),
            };
            failures = if trouble.is_some() { failures.saturating_add(1) } else { 0 };
            let before = std::mem::replace(&mut lock(&self.troubles)[duty as usize], trouble.clone());
            if let (None, Some(trouble)) = (before, trouble) {
                tracing::warn!(job = self.watch.job, "backing off: {trouble}");
            }
            // Even a sleep of no length waits for the timer's next tick.
            if !pause.is_zero() {
                sleep(pause).await;
            }
        }
    }

    /// Returns how long to pause afterwards.
    fn perform(&self, duty: Duty) -> BoxFuture<'_, Result<Duration, JobError>> {
        match duty {
            Duty::Timers => self.rebuild_due().boxed(),
            Duty::Requests => self.serve_requests().boxed(),
            Duty::Presence => self.find_missing().boxed(),
            Duty::Survey => self.follow_passes().boxed(),
        }
    }

    async fn rebuild_due(&self) -> Result<Duration, JobError> {
        let wait = || self.refresher.tracker().next_wake().map_or(i64::MAX, |wake| wake - unix_millis());
        if wait() <= 0 {
            self.refresher.rebuild_due(&self.scope, None).await?;
        }
        Ok(Duration::from_millis(wait().max(1) as u64).min(until_beat(LONGEST_NAP)))
    }

    async fn serve_requests(&self) -> Result<Duration, JobError> {
        if !requests::serve(self.refresher, &self.scope).await? {
            let [requests, _] = requests::keys(&self.scope.backend.store, &self.refresher.cache.name);
            let _ = timeout(ABANDONED_POLL, self.watch.services.polls.until_present(&requests)).await;
        }
        Ok(Duration::ZERO)
    }

    /// Polls, because that also sees a flush, an eviction and a failover, and needs no server setting.
    async fn find_missing(&self) -> Result<Duration, JobError> {
        let cache = &self.refresher.cache;
        let must_be_present = cache.is_opaque() || cache.layout.settings().on_miss == OnMiss::NotFound;
        let Some(list) = self.refresher.list.as_ref().filter(|_| must_be_present) else {
            return std::future::pending().await;
        };
        let pages = &list.current().unwrap_or_default().pages;
        // A short list shares its poll with other jobs. The wait ends soon, because the list may change.
        if let [page] = &pages[..] {
            let absence = self.watch.services.polls.until_absent(keys_of(&cache.layout, page));
            if timeout(*PRESENCE_POLL.end(), absence).await.is_err() {
                return Ok(Duration::ZERO);
            }
        }
        let started = Instant::now();
        for page in pages {
            let absent = cache.absent(&self.scope.backend.store, page).await?;
            let mut tracker = self.refresher.tracker();
            absent.iter().for_each(|id| tracker.hasten(id));
        }
        let (took, (shortest, longest)) = (started.elapsed(), PRESENCE_POLL.into_inner());
        Ok((took * 200).clamp(shortest, longest).max(took))
    }

    /// A pass may have left its survey to the watch, or have filled the tracker of another host.
    async fn follow_passes(&self) -> Result<Duration, JobError> {
        let (last_pass, followed) =
            (self.watch.last_pass_millis().unwrap_or(0), *lock(&self.followed_millis));
        if followed != Some(last_pass) {
            let session = self.refresher.session(&self.scope).await;
            let kinds = session.as_ref().map_or(&[][..], |session| session.id_kinds());
            let speed = if followed.is_none() { Speed::Full } else { Speed::Background };
            self.refresher.survey(&self.scope, kinds, None, last_pass, speed).await?;
            *lock(&self.followed_millis) = Some(last_pass);
        }
        Ok(until_beat(SURVEY_POLL))
    }

    async fn keep_posting(&self) {
        let mut last: Option<(Instant, RefreshReport, Option<String>)> = None;
        loop {
            sleep(until_beat(POST_EVERY)).await;
            let (report, trouble) =
                (self.refresher.report(), lock(&self.troubles).iter().flatten().next().cloned());
            let is_posted = last.as_ref().is_some_and(|(when, old_report, old_trouble)| {
                when.elapsed() < POST_UNCHANGED_EVERY && (old_report, old_trouble) == (&report, &trouble)
            });
            if is_posted {
                continue;
            }
            last = Some((Instant::now(), report.clone(), trouble.clone()));
            let ended = match (trouble, self.refresher.shortcoming(&report)) {
                (Some(trouble), _) => Ended::failed(report, trouble),
                (None, Some(shortcoming)) => Ended::partial(report, shortcoming),
                (None, None) => Ended::ok(report),
            };
            self.watch.post(ended).await;
        }
    }
}
