//! What becomes of the entries of some ids: each is left, removed, rebuilt, or made to expire sooner.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;

use super::kept::Kept;
use super::settings::Follow;
use crate::cache::{CacheError, Disagreeing, Fill, Outcome, Session, SessionOptions};
use crate::entry::{Id, IdRef, Ids, OnMiss};
use crate::mutex::lock;
use crate::runner::Services;

/// A removal is never wrong, so it does not wait longer than this to learn whether it is needed.
const TIME_TO_COMPARE: Duration = Duration::from_millis(250);
const TIME_TO_REBUILD: Duration = Duration::from_secs(5);
/// An entry is *contended* if the application changed it, or held its lock, while we were rebuilding it.
pub(super) const TRIES_FOR_CONTENDED: u32 = 5;
const IDS_IN_A_REFILL: usize = 200;
const OPAQUE: &str = "their values cannot be compared or rebuilt; run verify to see why";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Care {
    /// Reads rows first, so as to leave an entry that is right.
    pub compares: bool,
    /// Many entries are going at once, so the hottest are rebuilt.
    pub is_burst: bool,
}

#[derive(Debug, Default)]
pub(super) struct Mended {
    /// Removed or rebuilt.
    pub invalidated: u64,
    /// They must stay present, and another try may rebuild them.
    pub contended: Ids,
    /// They must stay present, and cannot be rebuilt for this reason.
    pub unmended: Option<(u64, String)>,
}

pub(super) struct Mender<'a> {
    job: &'a Follow,
    services: &'a Services,
    pub kept: Kept,
    session: Mutex<Option<Arc<Session>>>,
    /// Removed entries that the application is to fill again. They are no more than the kept ids.
    to_refill: Mutex<BTreeSet<Id>>,
    has_refills: Notify,
}

impl<'a> Mender<'a> {
    pub fn new(job: &'a Follow, services: &'a Services) -> Self {
        Self {
            job,
            services,
            kept: Kept::default(),
            session: Mutex::default(),
            to_refill: Mutex::default(),
            has_refills: Notify::new(),
        }
    }

    /// Whether an absent entry is loaded, so that removing one is safe.
    pub fn may_remove(&self) -> bool {
        self.job.cache.layout.settings().on_miss == OnMiss::Loads
    }

    pub async fn session(&self) -> Result<Arc<Session>, CacheError> {
        if let Some(session) = &*lock(&self.session) {
            return Ok(session.clone());
        }
        let session =
            Session::open(&self.services.backend(), &self.job.cache, SessionOptions::default()).await?;
        Ok(lock(&self.session).insert(session).clone())
    }

    /// Why second reads of our writes are still owed, if any are.
    pub async fn finish(&self) -> Option<String> {
        let session = lock(&self.session).take()?;
        session.finish().await.shortfall()
    }

    /// For ids whose rows have changed.
    pub async fn mend(&self, ids: Ids, care: Care) -> Result<Mended, CacheError> {
        if self.job.cache.is_opaque() && self.may_remove() {
            return self.remove_and_refill(ids, care.is_burst).await;
        }
        let (kept, others) = self.split(ids, care.is_burst).await;
        let others =
            if care.compares { self.not_known_right(others, TIME_TO_COMPARE).await? } else { others };
        let removed = self.remove(&others).await?;
        let mended = self.rebuild(self.not_known_right(kept, TIME_TO_REBUILD).await?).await?;
        Ok(Mended { invalidated: removed + mended.invalidated, ..mended })
    }

    /// An application fills at its own pace, which must not hold up the removals. So that is left to
    /// [`Self::refill`].
    async fn remove_and_refill(&self, ids: Ids, is_burst: bool) -> Result<Mended, CacheError> {
        let (kept, _) = self.split(ids.clone(), is_burst).await;
        let held = self.held(kept).await?;
        let invalidated = self.remove(&ids).await?;
        if !held.is_empty() {
            lock(&self.to_refill).extend(held.iter().map(IdRef::to_id));
            self.has_refills.notify_one();
        }
        Ok(Mended { invalidated, ..Mended::default() })
    }

    /// Runs for ever. An entry that it fails to fill is loaded by its next reader.
    pub async fn refill(&self) {
        loop {
            let next: Vec<Id> =
                std::iter::from_fn(|| lock(&self.to_refill).pop_first()).take(IDS_IN_A_REFILL).collect();
            if next.is_empty() {
                self.has_refills.notified().await;
                continue;
            }
            let fill = async {
                self.session().await?.fill(next.iter().map(Id::as_ref).collect(), Fill::Missing).await
            };
            if let Err(error) = fill.await {
                tracing::warn!(cache = self.job.cache.name, "changed entries were not filled again: {error}");
                lock(&self.session).take();
                lock(&self.to_refill).clear();
            }
        }
    }

    /// For ids whose entries are known to be wrong.
    pub async fn correct(&self, ids: Ids) -> Result<Mended, CacheError> {
        let (kept, others) = self.split(ids, true).await;
        let (removed, mended) = (self.remove(&others).await?, self.rebuild(kept).await?);
        Ok(Mended { invalidated: removed + mended.invalidated, ..mended })
    }

    /// The last resort for entries that were contended.
    pub async fn give_up(&self, ids: Ids) -> Result<Mended, CacheError> {
        let mut mended = Mended::default();
        self.remove_or_report(&ids, CacheError::Contended.to_string(), &mut mended).await?;
        Ok(mended)
    }

    pub async fn disagreeing(&self, ids: Ids) -> Result<Disagreeing, CacheError> {
        let found = self.session().await?.disagreeing(ids).await;
        found.inspect_err(|_| drop(lock(&self.session).take()))
    }

    async fn split(&self, ids: Ids, with_hottest: bool) -> (Ids, Ids) {
        if !self.may_remove() || self.job.cache.layout.has_envelope() {
            return (ids, Ids::default());
        }
        self.kept.split(self.job, self.services, ids, with_hottest).await
    }

    async fn remove(&self, ids: &Ids) -> Result<u64, CacheError> {
        Ok(if ids.is_empty() { 0 } else { self.job.cache.remove(&self.services.store, ids).await? })
    }

    async fn held(&self, ids: Ids) -> Result<Ids, CacheError> {
        Ok(if ids.is_empty() { ids } else { self.job.cache.held(&self.services.store, &ids).await? })
    }

    /// The ids that have an entry, less those that a comparison shows to be right.
    async fn not_known_right(&self, ids: Ids, patience: Duration) -> Result<Ids, CacheError> {
        let held = self.held(ids).await?;
        if held.is_empty() {
            return Ok(held);
        }
        Ok(match timeout(patience, self.disagreeing(held.clone())).await {
            Ok(Ok(Disagreeing { mut wrong, opaque })) => {
                wrong.extend(opaque.iter());
                wrong
            }
            _ => held,
        })
    }

    /// Through the guarded write. What that will not write is removed, where a miss loads.
    async fn rebuild(&self, ids: Ids) -> Result<Mended, CacheError> {
        let mut mended = Mended::default();
        if ids.is_empty() {
            return Ok(mended);
        }
        if self.may_remove() {
            self.job.cache.remove_null_keys(&self.services.store, &ids).await?;
        }
        let fill = async { self.session().await?.fill(ids.clone(), Fill::All).await };
        let filled = match self.may_remove() {
            true => timeout(TIME_TO_REBUILD, fill).await.unwrap_or(Err(CacheError::TooLate)),
            false => fill.await,
        };
        let (mut left, mut why) = (Ids::default(), String::new());
        match filled.inspect_err(|_| drop(lock(&self.session).take())) {
            Err(error) if error.is_transient() && !self.may_remove() => return Err(error),
            Err(error) => (left, why) = (ids, error.to_string()),
            Ok(filled) => {
                for (id, filled) in filled.iter() {
                    let reason = match &filled.outcome {
                        Outcome::Written { .. } | Outcome::Removed => {
                            mended.invalidated += 1;
                            continue;
                        }
                        Outcome::Conflict | Outcome::Deferred => {
                            mended.contended.push(id);
                            continue;
                        }
                        Outcome::NoRow if !filled.before.is_unreadable => continue,
                        Outcome::Withheld(reason) => reason,
                        Outcome::Rejected(reason) => reason.as_str(),
                        _ => OPAQUE,
                    };
                    left.push(id);
                    reason.clone_into(&mut why);
                }
            }
        }
        self.remove_or_report(&left, why, &mut mended).await?;
        Ok(mended)
    }

    async fn remove_or_report(&self, ids: &Ids, why: String, mended: &mut Mended) -> Result<(), CacheError> {
        if self.may_remove() {
            mended.invalidated += self.remove(ids).await?;
        } else if !ids.is_empty() {
            mended.unmended = Some((ids.len() as u64, why));
        }
        Ok(())
    }
}
