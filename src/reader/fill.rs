//! Running a loader: once in this process, once among all processes, in time, and not while it fails.
//!
//! A *flight* is one load that the callers in this process share. Its leader needs the *claim*, a lock in Redis.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::entries::{Held, Wanted};
use super::lock::retry_pause;
use super::shared::{Request, Shared};
use super::{Answer, BoxError, Outcome, ReadError, Rebuild};
use crate::store::{Lock, Store};

/// The caller's loader, which does nothing until it is polled.
pub(super) type Loader = BoxFuture<'static, Result<Option<Bytes>, BoxError>>;

/// The right to write one entry. An invalidation takes it away.
struct Claim {
    lock: Lock,
    key: Vec<u8>,
    holder: String,
}

impl Claim {
    async fn stands(&self, store: &Store) -> bool {
        Lock::holder(store, &self.key).await.is_ok_and(|holder| holder.as_ref() == Some(&self.holder))
    }
}

enum Turn {
    Ours(Claim),
    /// Someone else's load has ended.
    Answered(Option<Bytes>),
    /// Redis is down, or the holder takes too long.
    Unclaimed,
}

impl Shared {
    pub(super) fn rebuild_later(self: &Arc<Self>, request: &Request, loader: impl FnOnce() -> Loader) {
        if !self.rebuilds.entry_by_ref(&request.wanted.key).or_insert(()).is_fresh() {
            return;
        }
        let (shared, wanted, copy, loader) = (self.clone(), request.wanted.clone(), request.copy, loader());
        tokio::spawn(async move {
            if let Rebuild::Daemon(cache) = &shared.options.rebuild {
                shared.redis(shared.entries.request_refresh(cache, &wanted)).await;
            } else if let Some(Some(claim)) = shared.claim(&wanted).await {
                // A failure is in the metrics, and the old value stays.
                let _ = shared.fill(&wanted, copy, claim, loader).await;
            }
        });
    }

    /// If the caller that leads a flight is cancelled, one of the others takes over with its own loader.
    pub(super) async fn shared_load(&self, request: &Request, loader: Loader) -> Result<Answer, ReadError> {
        let flight = self.flights.entry((request.wanted.key.clone(), request.generation));
        let flight = flight.or_insert_with(self.locked_load(&request.wanted, request.copy, loader)).await;
        let led = flight.is_fresh();
        flight
            .into_value()
            .map(|answer| if led { answer } else { Answer { outcome: Outcome::Shared, ..answer } })
    }

    async fn locked_load(&self, wanted: &Wanted, copy: usize, loader: Loader) -> Result<Answer, ReadError> {
        let turn = match self.claim(wanted).await {
            Some(Some(claim)) => Turn::Ours(claim),
            Some(None) => {
                let started = Instant::now();
                let turn = self.wait_for_holder(wanted, copy, started).await;
                self.metrics.lock.waits.record(started.elapsed());
                turn
            }
            None => Turn::Unclaimed,
        };
        match turn {
            Turn::Ours(claim) => self.fill(wanted, copy, claim, loader).await,
            Turn::Answered(value) => Ok(Answer { value, outcome: Outcome::Shared }),
            // Without the lock an invalidation could not be noticed, so nothing is written.
            Turn::Unclaimed => Ok(Answer { value: self.load(loader).await?, outcome: Outcome::Loaded }),
        }
    }

    /// `None` if Redis failed; `Some(None)` if someone else has the lock.
    async fn claim(&self, wanted: &Wanted) -> Option<Option<Claim>> {
        let (key, holder) = (self.entries.lock_key(wanted), format!("reader-{:016x}", fastrand::u64(..)));
        let lock =
            self.redis(Lock::acquire(&self.entries.store, &key, &holder, self.options.lock_life)).await?;
        Some(lock.map(|lock| Claim { lock, key, holder }).inspect(|_| self.metrics.lock.acquired.increment()))
    }

    async fn wait_for_holder(&self, wanted: &Wanted, copy: usize, started: Instant) -> Turn {
        while let Some(left) = self.options.lock_wait.checked_sub(started.elapsed()) {
            tokio::time::sleep(retry_pause(started.elapsed()).min(left + Duration::from_millis(1))).await;
            match self.read_again(wanted, copy).await {
                Some(Held::Value { data, .. }) => return Turn::Answered(Some(data)),
                Some(Held::Marker) => return Turn::Answered(None),
                Some(_) => {}
                None => return Turn::Unclaimed,
            }
            match self.claim(wanted).await {
                Some(Some(claim)) => return Turn::Ours(claim),
                Some(None) => {}
                None => return Turn::Unclaimed,
            }
        }
        self.metrics.lock.timeouts.increment();
        Turn::Unclaimed
    }

    async fn read_again(&self, wanted: &Wanted, copy: usize) -> Option<Held> {
        self.redis(async {
            Ok(match self.entries.read(wanted, copy).await? {
                Held::Nothing if self.entries.has_separate_marker(wanted).await? => Held::Marker,
                held => held,
            })
        })
        .await
    }

    /// Looks once more, since the last holder may just have finished, then loads and writes.
    async fn fill(
        &self,
        wanted: &Wanted,
        copy: usize,
        claim: Claim,
        loader: Loader,
    ) -> Result<Answer, ReadError> {
        let held = match self.read_again(wanted, copy).await.unwrap_or(Held::Nothing) {
            Held::Value { data, .. } => return Ok(Answer { value: Some(data), outcome: Outcome::Shared }),
            Held::Marker => return Ok(Answer { value: None, outcome: Outcome::Shared }),
            held => held,
        };
        let value = self.load(loader).await?;

        // In a task of its own, so that neither a time limit nor a caller who goes away can come
        // between the write and the check that follows it.
        let (entries, wanted, loaded) = (self.entries.clone(), wanted.clone(), value.clone());
        let write = tokio::spawn(async move {
            if claim.stands(&entries.store).await {
                let written = entries.write(&wanted, loaded.as_ref(), held.outdated()).await?;
                if !claim.stands(&entries.store).await {
                    entries.retract(written).await?;
                }
            }
            claim.lock.release().await;
            Ok(())
        });
        self.redis(async { write.await.unwrap_or(Ok(())) }).await;
        Ok(Answer { value, outcome: Outcome::Loaded })
    }

    async fn load(&self, loader: Loader) -> Result<Option<Bytes>, ReadError> {
        let (started, metrics) = (Instant::now(), &self.metrics);
        if !self.loader_breaker.admits(|| started) {
            metrics.loads_refused.increment();
            return Err(ReadError::CircuitOpen);
        }
        let loaded = tokio::time::timeout(self.options.load_timeout, loader).await;
        metrics.loads.record(started.elapsed());
        let (counter, error) = match loaded {
            Ok(Ok(value)) => {
                self.loader_breaker.succeeded();
                return Ok(value);
            }
            Ok(Err(error)) => (&metrics.load_failures, ReadError::Loader(Arc::new(error))),
            Err(_) => (&metrics.load_timeouts, ReadError::TimedOut),
        };
        counter.increment();
        self.loader_breaker.failed(Instant::now());
        Err(error)
    }
}
