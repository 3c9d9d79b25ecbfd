//! Taking what is due from the tracker to the cache, and the outcomes back.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::task::JoinSet;

use super::plan::Role;
use super::refresher::{Refresher, Scope};
use crate::cache::{ById, CacheError, Filled, Outcome};
use crate::duration::unix_millis;
use crate::entry::Ids;
use crate::task::joined;

/// Enough to keep Redis at work while some wait for the database.
const LANES: usize = 4;
/// So many of the most overdue are rebuilt in the order of their ids. Larger windows gain little.
const WINDOW: u64 = 250_000;

/// Ids from the tracker, which go back to it unless their rebuild ends.
struct Taken<'a> {
    refresher: &'a Refresher,
    ids: Ids,
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.refresher.tracker().put_back(&self.ids);
    }
}

impl Refresher {
    /// Rebuilds what is due at `until`, most overdue first. With `None`, also what falls due meanwhile.
    pub async fn rebuild_due(self: &Arc<Self>, scope: &Scope, until: Option<i64>) -> Result<(), CacheError> {
        if let Some(until) = until {
            scope.progress.set_total(self.tracker().due(until).min(scope.allowance.load(Ordering::Relaxed)));
        }
        let mut lanes = JoinSet::new();
        for _ in 0..LANES {
            let (refresher, scope) = (self.clone(), scope.clone());
            lanes.spawn(async move { refresher.lane(&scope, until).await });
        }
        while let Some(ended) = lanes.join_next().await {
            if let Err(error) = joined(std::future::ready(ended)).await {
                lanes.shutdown().await;
                return Err(error);
            }
        }
        Ok(())
    }

    async fn lane(&self, scope: &Scope, until: Option<i64>) -> Result<(), CacheError> {
        loop {
            let mut taken = {
                let mut tracker = self.tracker();
                let window = scope.allowance.load(Ordering::Relaxed).min(WINDOW) as usize;
                // If the clock was set back, entries that have just been rebuilt would be due by `until` again and again.
                let now = until.unwrap_or(i64::MAX).min(unix_millis());
                let ids = tracker.take_due(now, window.min(self.cache.batch_size()), window);
                scope.allowance.fetch_sub(ids.len() as u64, Ordering::Relaxed);
                Taken { refresher: self, ids }
            };
            if taken.ids.is_empty() {
                return Ok(());
            }
            self.rebuild(scope, taken.ids.clone(), self.role()).await?;
            scope.progress.advance(taken.ids.len() as u64);
            taken.ids.clear();
        }
    }

    /// Rebuilds those of the entries that need it, and tells the tracker and the ledger.
    pub async fn rebuild(&self, scope: &Scope, ids: Ids, role: Role) -> Result<ById<Filled>, CacheError> {
        let filled = self.session(scope).await?.fill(ids, self.timing.fill(role, unix_millis())).await;
        match &filled {
            Ok(filled) => self.record(filled, role),
            Err(_) => self.retire_session().await,
        }
        filled
    }

    fn record(&self, filled: &ById<Filled>, role: Role) {
        let (own_role, now) = (self.role(), unix_millis());
        let mut tracker = self.tracker();
        for (id, filled) in filled.iter() {
            // A request does not add to a list.
            if role == own_role || own_role == Role::Scanned || tracker.contains(id) {
                tracker.set(id, self.timing.plan_after(filled, own_role, now));
            }
        }
        drop(tracker);
        let mut ledger = self.ledger();
        for (id, Filled { outcome, before }) in filled.iter() {
            // A survey may have judged it by its ends alone.
            ledger.unreadable +=
                u64::from(role == own_role && before.is_unreadable && before.expiry.is_none());
            match outcome {
                Outcome::Written { .. } => ledger.totals.refreshed += 1,
                Outcome::Removed => ledger.totals.removed += 1,
                Outcome::Conflict => ledger.totals.conflicts += 1,
                Outcome::Deferred => ledger.totals.deferred += 1,
                Outcome::Withheld(why) => ledger.last_withholding = why,
                Outcome::Rejected(why) => ledger.last_rejection = Some(format!("id {id}: {why}")),
                Outcome::Unchanged | Outcome::NoRow | Outcome::NoRoom => {}
            }
        }
    }
}
