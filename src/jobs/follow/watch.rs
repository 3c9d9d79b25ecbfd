//! Between passes: following the feed, the rechecks and the bookkeeping, each in a loop of its own.

use std::time::Duration;

use futures_util::TryFutureExt;
use tokio::time::{Instant, sleep};

use super::books::Books;
use super::filters::Filters;
use super::mender::{Care, Mended, Mender, TRIES_FOR_CONTENDED};
use super::rechecks::{Recheck, Rechecks};
use super::settings::Follow;
use crate::backoff::Backoff;
use crate::changes::{Changes, Feed, Gap, Position, Way};
use crate::database::DatabaseError;
use crate::entry::Ids;
use crate::runner::cadence::beats;
use crate::runner::{JobError, Watch};

const RETRIES: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(3) };
/// A feed that lasts this long ends a run of failures.
const STEADY: Duration = Duration::from_secs(5);
/// After so many refusals at one position, we go on from the present instead.
const TRIES_AT_A_POSITION: u32 = 5;
const LISTS_EVERY: Duration = Duration::from_secs(5);
/// More changes than this within a second are a burst.
const CALM_CHANGES: usize = 100;
/// When more ids than this arrive at once, their entries are removed without comparing, so as to keep up.
const MOST_COMPARED: usize = 100;

struct Watcher<'a> {
    job: &'a Follow,
    watch: &'a Watch,
    mender: Mender<'a>,
    filters: Filters<'a>,
    rechecks: Rechecks,
    books: Books<'a>,
}

pub(super) async fn run(job: &Follow, watch: &Watch) -> Result<(), JobError> {
    let books = Books::open(job, watch).await;
    let (mender, filters) = (Mender::new(job, &watch.services), Filters::new(job, watch));
    let watcher = Watcher { job, watch, mender, filters, rechecks: Rechecks::default(), books };
    let lists = async {
        let mut ticks = beats(LISTS_EVERY);
        loop {
            ticks.tick().await;
            watcher.mender.kept.renew_lists(job, &watch.services).await;
        }
    };
    let all = async {
        tokio::join!(
            watcher.keep_following(),
            watcher.recheck(),
            watcher.books.keep(),
            watcher.mender.refill(),
            lists
        )
    };
    watch.stop.run_until_cancelled(all).await;
    Ok(())
}

impl Watcher<'_> {
    fn settle(&self) -> Duration {
        self.job.cache.layout.settings().settle.0
    }

    async fn keep_following(&self) {
        let (mut position, mut failures) = (self.books.stored(), 0);
        loop {
            let (opened, had) = (Instant::now(), position.clone());
            let (error, has_run) = self.follow(&mut position).await;
            failures = if opened.elapsed() > STEADY { 0 } else { failures + 1 };
            self.books.note_failure(Some(error.to_string()));
            // Polling cannot tell whether the server that comes back has all that the old one had.
            if has_run && matches!(self.job.origin.way, Way::Polling { .. }) {
                self.books.note_gap(Gap::Restart);
            }
            // What the server cannot send now, it will not send next time either.
            if !error.is_transient() && position == had && failures >= TRIES_AT_A_POSITION {
                position = None;
            }
            sleep(RETRIES.wait(failures)).await;
        }
    }

    /// Runs one feed until it fails. Also returns whether it gave anything.
    async fn follow(&self, position: &mut Option<Position>) -> (DatabaseError, bool) {
        let follower = format!("{}:{}", self.watch.services.store.namespace(), self.watch.job);
        let (mut feed, mut has_run) = (Feed::open(&self.job.origin, &follower, position.clone()), false);
        let (mut second_began, mut in_second, mut was_burst) = (Instant::now(), 0, false);
        loop {
            let Changes { ids, rows, gap, position: reached, complete_millis } = match feed.next().await {
                Ok(changes) => changes,
                Err(error) => return (error, has_run),
            };
            if !std::mem::replace(&mut has_run, true) {
                tracing::info!(job = self.watch.name(), "following by {}", self.job.origin.way.name());
                self.books.note_failure(None);
            }
            gap.into_iter().for_each(|gap| self.books.note_gap(gap));
            if second_began.elapsed() > Duration::from_secs(1) {
                (second_began, was_burst, in_second) =
                    (Instant::now(), in_second > CALM_CHANGES && !ids.is_empty(), 0);
            }
            in_second += ids.len();
            let care = Care {
                compares: ids.len() <= MOST_COMPARED,
                is_burst: was_burst || in_second > CALM_CHANGES,
            };
            if !ids.is_empty() || gap.is_some() {
                let add = self.insist(|| self.filters.add(&ids, gap.is_some()));
                tokio::join!(add, self.mend(&ids, care));
            }
            self.books.note_changes(rows, complete_millis);
            self.books.stored().iter().for_each(|stored| feed.confirm(stored));
            if !ids.is_empty() || (reached.is_some() && reached != *position) {
                *position = reached.clone().or(position.take());
                self.rechecks
                    .add(Recheck { ids, is_burst: care.is_burst, position: reached }, self.settle())
                    .await;
            }
        }
    }

    async fn recheck(&self) {
        loop {
            let Recheck { mut ids, is_burst, position } = self.rechecks.next().await;
            for tries in 0..TRIES_FOR_CONTENDED {
                if tries > 0 && !ids.is_empty() {
                    sleep(RETRIES.wait(tries - 1)).await;
                }
                ids = self.mend(&ids, Care { compares: true, is_burst }).await;
            }
            if !ids.is_empty() {
                self.note(self.insist(|| self.mender.give_up(ids.clone()).err_into()).await);
            }
            position.into_iter().for_each(|position| self.books.note_position(position));
        }
    }

    /// Returns the ids that were contended.
    async fn mend(&self, ids: &Ids, care: Care) -> Ids {
        if ids.is_empty() {
            return Ids::default();
        }
        self.note(self.insist(|| self.mender.mend(ids.clone(), care).err_into()).await)
    }

    fn note(&self, Mended { invalidated, contended, unmended }: Mended) -> Ids {
        self.books.note_invalidated(invalidated);
        if let Some((_, why)) = unmended {
            self.books.note_unmended(why);
        }
        contended
    }

    /// Tries until an outage is over. After any other error the work is left to a sweep.
    async fn insist<T: Default, F: Future<Output = Result<T, JobError>>>(&self, work: impl Fn() -> F) -> T {
        let mut failures = 0;
        let result = loop {
            match work().await {
                Err(error) if error.is_transient() => self.books.note_failure(Some(error.to_string())),
                result => break result,
            }
            sleep(RETRIES.wait(failures)).await;
            failures += 1;
        };
        if failures > 0 {
            self.books.note_failure(None);
        }
        result.inspect_err(|error| self.books.note_unmended(error.to_string())).unwrap_or_default()
    }
}
