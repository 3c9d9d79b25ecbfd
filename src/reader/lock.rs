//! The store's lock, made re-entrant and able to span independent servers.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;

use super::{LockMetrics, SetupError};
use crate::mutex::lock;
use crate::store::{Failure, Lock, Store, StoreError};

/// A short, growing and uneven pause, so that a quick holder is noticed at once and rivals fall out of step.
pub(super) fn retry_pause(waited: Duration) -> Duration {
    let pause = (waited / 10).clamp(Duration::from_millis(4), Duration::from_millis(100));
    pause.mul_f64(0.5 + fastrand::f64() / 2.0)
}

/// One party that takes locks. It may take a lock again that it already holds.
///
/// With several independent servers, a lock is held while a majority of them hold it (Redlock).
/// Redis can lose a lock, so use it to save work, and not as the only guard of correctness.
pub struct LockOwner {
    stores: Vec<Store>,
    name: String,
    life: Duration,
    held: Mutex<HashMap<Vec<u8>, Weak<Majority>>>,
    metrics: Arc<LockMetrics>,
}

struct Majority {
    locks: Vec<Lock>,
    needed: usize,
}

/// The lock is renewed until the last of its owner's guards is dropped or released.
#[must_use = "dropping the guard releases the lock"]
pub struct LockGuard(Arc<Majority>);

impl LockOwner {
    /// `name` is what others see as the holder. `life` is how long a lock outlives an owner that dies.
    pub fn new(stores: &[Store], name: &str, life: Duration) -> Result<Self, SetupError> {
        let addresses: HashSet<_> = stores.iter().map(Store::address).collect();
        SetupError::check([
            (stores.is_empty(), "stores", "there must be at least one"),
            (addresses.len() < stores.len(), "stores", "they must be different servers"),
            (life < Duration::from_millis(10), "life", "must be at least 10 ms"),
        ])?;
        Ok(Self {
            stores: stores.iter().map(|store| store.with_patience(Duration::ZERO)).collect(),
            name: name.to_owned(),
            life,
            held: Mutex::default(),
            metrics: Arc::default(),
        })
    }

    /// A rival of this owner, for another task or request, with the same servers and metrics.
    pub fn another(&self) -> Self {
        Self {
            stores: self.stores.clone(),
            name: self.name.clone(),
            life: self.life,
            held: Mutex::default(),
            metrics: self.metrics.clone(),
        }
    }

    /// Live counters, shared with its rivals.
    pub fn metrics(&self) -> &LockMetrics {
        &self.metrics
    }

    /// `None` if another owner has the lock. An error if too few servers answer to make a majority.
    pub async fn try_lock(&self, key: impl AsRef<[u8]>) -> Result<Option<LockGuard>, StoreError> {
        let key = key.as_ref();
        let again = lock(&self.held).get(key).and_then(Weak::upgrade).map(LockGuard);
        if let Some(guard) = again.filter(|guard| !guard.is_lost()) {
            return Ok(Some(guard));
        }

        // A server that hangs may take up only a small part of the lock's life.
        let attempts = self.stores.iter().map(|store| async {
            let attempt =
                tokio::time::timeout(self.life / 5, Lock::acquire(store, key, &self.name, self.life));
            attempt.await.unwrap_or_else(|_| Err(StoreError::new(Failure::Unreachable, "no answer in time")))
        });
        let (mut locks, mut errors) = (Vec::new(), Vec::new());
        for attempt in join_all(attempts).await {
            attempt.map_or_else(|error| errors.push(error), |lock| locks.extend(lock));
        }
        let needed = self.stores.len() / 2 + 1;
        let guard = LockGuard(Arc::new(Majority { locks, needed }));
        if guard.is_lost() {
            guard.release().await;
            return if self.stores.len() - errors.len() < needed { Err(errors.remove(0)) } else { Ok(None) };
        }
        self.metrics.acquired.increment();
        let mut held = lock(&self.held);
        held.retain(|_, majority| majority.strong_count() > 0);
        held.insert(key.to_vec(), Arc::downgrade(&guard.0));
        Ok(Some(guard))
    }

    /// Waits for the lock; `None` if another owner still has it after `wait`.
    pub async fn lock(&self, key: impl AsRef<[u8]>, wait: Duration) -> Result<Option<LockGuard>, StoreError> {
        let started = Instant::now();
        let mut guard = self.try_lock(&key).await?;
        if guard.is_some() {
            return Ok(guard);
        }
        while let (None, Some(left)) = (&guard, wait.checked_sub(started.elapsed())) {
            tokio::time::sleep(retry_pause(started.elapsed()).min(left)).await;
            guard = self.try_lock(&key).await?;
        }
        self.metrics.waits.record(started.elapsed());
        if guard.is_none() {
            self.metrics.timeouts.increment();
        }
        Ok(guard)
    }
}

impl LockGuard {
    /// Whether too few servers still hold the lock. Work under it should then stop.
    pub fn is_lost(&self) -> bool {
        self.0.locks.iter().filter(|lock| !lock.lost().is_cancelled()).count() < self.0.needed
    }

    /// Ends when the lock is lost.
    pub async fn lost(&self) {
        let mut losses: FuturesUnordered<_> =
            self.0.locks.iter().map(|lock| lock.lost().cancelled()).collect();
        while !self.is_lost() {
            losses.next().await;
        }
    }

    /// Like dropping it, but if it is the last guard this waits until the servers have let go.
    pub async fn release(self) {
        if let Some(majority) = Arc::into_inner(self.0) {
            join_all(majority.locks.into_iter().map(Lock::release)).await;
        }
    }
}
