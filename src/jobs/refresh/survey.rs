//! Finding the cache's entries, and reading their expiries into the tracker.
//!
//! A survey that somebody is waiting for goes at *full speed*. One that merely repeats an earlier one goes
//! in the *background*, within the share of Redis's time that all background scans have together, unless Redis has few keys.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};

use super::list::Listed;
use super::refresher::{Refresher, Scope};
use crate::cache::{ById, Presence};
use crate::duration::unix_millis;
use crate::entry::{Id, Ids, Kind};
use crate::ids::{IdsFile, Source};
use crate::observe::{Names, Scan, Urgency};
use crate::runner::{JobError, Options};
use crate::store::{Store, StoreError};
use crate::task::spawn;

const LOOKS_IN_FLIGHT: usize = 4;
/// A scheduled pass leaves a survey that takes longer to the watch.
pub const LONGEST_IN_A_PASS: Duration = Duration::from_secs(2);
/// Such a pass still reads the expiries of the entries that are known, if they are this few.
const MOST_READ_AGAIN: usize = 1000;
/// A survey of this many keys takes a node about 10 ms, which is not worth a wait behind other scans.
const FEW_KEYS: u64 = 10_000;

type IdPages<'a> = BoxStream<'a, Result<Ids, StoreError>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Speed {
    Full,
    Background,
}

/// An empty node gives no count, and neither does one that hides it.
async fn is_small(store: &Store) -> Result<bool, StoreError> {
    let mut most = None;
    for node in store.primaries().await? {
        most = most.max(node.key_count().await?);
    }
    Ok(most.is_some_and(|keys| keys <= FEW_KEYS))
}

impl Refresher {
    pub async fn survey_for_pass(
        &self,
        scope: &Scope,
        kinds: &[Kind],
        options: &Options,
    ) -> Result<(), JobError> {
        let survey = |since, speed| self.survey(scope, kinds, options.ids.clone(), since, speed);
        let (is_first, last_took) = {
            let ledger = self.ledger();
            (ledger.surveyed_millis.is_none(), ledger.survey_time)
        };
        if !options.scheduled || options.recovering {
            return survey(unix_millis(), Speed::Full).await;
        }
        if is_first {
            // The watch starts a survey when the daemon starts. If that is under way, it will do for both.
            return survey(0, Speed::Full).await;
        }
        if last_took < LONGEST_IN_A_PASS {
            match tokio::time::timeout(LONGEST_IN_A_PASS, survey(unix_millis(), Speed::Background)).await {
                Ok(surveyed) => return surveyed,
                Err(_) => self.ledger().survey_time = LONGEST_IN_A_PASS,
            }
        }
        let known = self.tracker().waiting(MOST_READ_AGAIN);
        self.note(&self.cache.presence(&scope.backend.store, known).await?);
        Ok(())
    }

    /// Brings the tracker up to date, unless a survey has begun since `wanted_millis`. One at full speed
    /// takes over from one in the background.
    ///
    /// `given` replaces the list. With no `kinds`, any text counts as an id; a rebuild checks again.
    pub async fn survey(
        &self,
        scope: &Scope,
        kinds: &[Kind],
        given: Option<Arc<IdsFile>>,
        wanted_millis: i64,
        speed: Speed,
    ) -> Result<(), JobError> {
        if speed == Speed::Full {
            self.overtaken.notify_waiters();
        }
        let survey = async {
            let _alone = self.surveying.lock().await;
            let last = self.ledger().surveyed_millis;
            if last.is_some_and(|last| (wanted_millis..=unix_millis()).contains(&last)) {
                return Ok(());
            }
            self.survey_alone(scope, kinds, given, speed).await
        };
        tokio::select! {
            surveyed = survey => surveyed,
            () = self.overtaken.notified(), if speed == Speed::Background => Ok(()),
        }
    }

    async fn survey_alone(
        &self,
        scope: &Scope,
        kinds: &[Kind],
        given: Option<Arc<IdsFile>>,
        speed: Speed,
    ) -> Result<(), JobError> {
        let (started_millis, layout, store) = (unix_millis(), &self.cache.layout, &scope.backend.store);
        let speed = if speed == Speed::Background && is_small(store).await? { Speed::Full } else { speed };
        let (listed, renewed) = match (given, &self.list) {
            (Some(file), _) => {
                let blocks = Source::File(file).blocks(store, layout, kinds).await?;
                (Some(Arc::new(Listed::read(blocks, self.max_entries).await?)), Ok(()))
            }
            (None, Some(list)) => {
                let renewed = list.renew(&scope.backend, layout).await;
                (Some(list.current().unwrap_or_default()), renewed)
            }
            (None, None) => (None, Ok(())),
        };
        self.ledger().listed = listed.is_some();
        let pages = match &listed {
            Some(listed) => stream::iter(listed.pages.iter().cloned().map(Ok)).boxed(),
            None => self.scan(scope, kinds, speed).await?,
        };
        let (started, mut unreadable, mut untracked) = (Instant::now(), 0, 0);
        self.tracker().begin_survey();
        let mut found = self.look_at(store, pages, speed).await?;
        while let Some(batch) = found.try_next().await? {
            unreadable += batch.iter().filter(|(_, presence)| presence.is_unreadable).count() as u64;
            untracked += self.note(&batch);
        }
        self.tracker().end_survey();

        let mut ledger = self.ledger();
        (ledger.unreadable, ledger.survey_time) = (unreadable, started.elapsed());
        ledger.untracked = untracked + listed.as_ref().map_or(0, |listed| listed.beyond);
        if renewed.is_ok() || listed.as_ref().is_some_and(|old| !old.pages.is_empty()) {
            ledger.surveyed_millis = Some(started_millis);
        }
        Ok(renewed?)
    }

    async fn scan<'a>(
        &'a self,
        scope: &Scope,
        kinds: &'a [Kind],
        speed: Speed,
    ) -> Result<IdPages<'a>, StoreError> {
        let layout = &self.cache.layout;
        let urgency = if speed == Speed::Full { Urgency::Now } else { Urgency::Background };
        let ids_of = move |keys: Names| {
            let ids: Vec<Id> = keys.iter().filter_map(|key| layout.parse_key(key, kinds)).collect();
            // SCAN meets an id once for each copy.
            let tracker = self.tracker();
            ids.iter()
                .map(Id::as_ref)
                .filter(|&id| layout.copies() == 1 || !tracker.is_surveyed(id))
                .collect()
        };
        Ok(scope
            .scans
            .of_primaries(&scope.backend.store, layout.glob(), urgency)
            .await?
            .map_ok(ids_of)
            .boxed())
    }

    async fn look_at<'a>(
        &'a self,
        store: &'a Store,
        pages: IdPages<'a>,
        speed: Speed,
    ) -> Result<BoxStream<'a, Result<ById<Presence>, StoreError>>, StoreError> {
        let pages = pages.try_filter(|ids| std::future::ready(!ids.is_empty())).boxed();
        let look = |ids: Ids| {
            let (cache, store) = (self.cache.clone(), store.clone());
            async move { cache.presence(&store, ids).await }
        };
        if speed == Speed::Full {
            return Ok(pages.map_ok(move |ids| spawn(look(ids))).try_buffered(LOOKS_IN_FLIGHT).boxed());
        }
        // A look goes to every shard, so the first one's allowance stands for all.
        let pace = Scan::of(&store.primaries().await?[0]).in_background();
        let paced = stream::try_unfold((pages, pace), move |(mut pages, mut pace)| async move {
            let Some(ids) = pages.try_next().await? else { return Ok(None) };
            Ok(Some((pace.beside(0, look(ids)).await?, (pages, pace))))
        });
        Ok(paced.boxed())
    }

    /// Returns how many of the ids found no room in the tracker.
    fn note(&self, found: &ById<Presence>) -> u64 {
        let (role, now) = (self.role(), unix_millis());
        let mut tracker = self.tracker();
        let plans = found.iter().filter_map(|(id, &found)| Some((id, self.timing.plan(found, role, now)?)));
        plans.filter(|&(id, plan)| !tracker.note(id, plan)).count() as u64
    }
}
