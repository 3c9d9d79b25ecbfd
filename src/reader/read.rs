//! A get, up to the point where the database is needed.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::entries::{Held, Wanted};
use super::fill::Loader;
use super::local::Remembered;
use super::{Answer, BoxError, Outcome, ReadError, Reader, Shared};
use crate::duration::unix_millis;
use crate::entry::Id;
use crate::store::{Failure, StoreError};

/// One get.
pub(super) struct Request {
    pub wanted: Wanted,
    /// Which numbered copy it reads.
    pub copy: usize,
    pub generation: u64,
    started: Instant,
    remembered: Option<Arc<Remembered>>,
}

impl Reader {
    /// The value for an id: from memory, from Redis, or else from `load`, which returns `None` if
    /// there is no such row. In a cache with an envelope, values are JSON.
    ///
    /// `load` is `'static` because an expired envelope is rebuilt after this call has returned.
    pub async fn get<L, F, V, E>(&self, id: impl Into<Id>, load: L) -> Result<Answer, ReadError>
    where
        L: FnOnce() -> F + Send + 'static,
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
        V: Into<Bytes>,
        E: Into<BoxError>,
    {
        let started = Instant::now();
        let loader = || -> Loader {
            Box::pin(async { load().await.map(|value| value.map(Into::into)).map_err(Into::into) })
        };
        let answer = match self.0.request(id.into(), started) {
            Ok(request) => self.answer(&request, loader).await,
            Err(error) => Err(error),
        };
        let metrics = &self.0.metrics;
        answer.as_ref().map_or(&metrics.errors, |answer| metrics.outcome(answer.outcome)).increment();
        metrics.latency.record(started.elapsed());
        answer
    }

    async fn answer(&self, request: &Request, loader: impl FnOnce() -> Loader) -> Result<Answer, ReadError> {
        let (shared, wanted) = (&*self.0, &request.wanted);
        let hot = shared.hot.note_read(&wanted.key);
        if hot && let Some(answer) = shared.hot_answer(request) {
            return Ok(answer);
        }
        if shared.filter.as_ref().and_then(|filter| filter.mirror_allows(wanted.id.as_ref())) == Some(false) {
            return Ok(Answer { value: None, outcome: Outcome::Filtered });
        }
        // The rarer paths are boxed, so that a hit does not pay for the size of their state.
        if hot && let Some(answer) = Box::pin(shared.split_answer(request)).await {
            return Ok(answer);
        }
        match shared.redis(shared.entries.read(wanted, request.copy)).await {
            Some(Held::Value { data, expiry }) => Ok(shared.keep(request, Some(data), expiry, Outcome::Hit)),
            Some(Held::Expired { data, expiry, .. }) => {
                self.rebuild_later(request, loader);
                Ok(shared.keep(request, Some(data), Some(expiry), Outcome::Expired))
            }
            Some(Held::Marker) => Ok(Box::pin(shared.marker_answer(request)).await),
            Some(Held::Nothing | Held::Unreadable(_)) => Box::pin(shared.miss(request, loader())).await,
            None => match shared.stale_answer(request) {
                Some(answer) => Ok(answer),
                None => Box::pin(shared.load_or_degrade(request, loader())).await,
            },
        }
    }
}

impl Shared {
    pub(super) fn wanted(&self, id: Id) -> Result<Wanted, ReadError> {
        let settings = self.layout.settings();
        if id.as_ref().parts().count() != self.layout.arity() {
            return Err(ReadError::BadId("it needs one part for each placeholder of the key"));
        }
        // An id from a URL must not reach the keys of another family.
        if !settings.colons_in_ids && id.as_ref().parts().any(|part| part.contains(&b':')) {
            return Err(ReadError::BadId("it has a colon, and the cache does not set colons_in_ids"));
        }
        Ok(Wanted { key: settings.key.render(id.as_ref()), id })
    }

    fn request(&self, id: Id, started: Instant) -> Result<Request, ReadError> {
        let wanted = self.wanted(id)?;
        Ok(Request {
            copy: self.layout.settings().copies.map_or(0, |copies| fastrand::usize(..copies)),
            generation: self.local.generation(&wanted.key),
            remembered: self.local.get(&wanted.key),
            started,
            wanted,
        })
    }

    pub(super) async fn in_time<T>(
        &self,
        step: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let late = |_| Err(StoreError::new(Failure::Unreachable, "no answer in time"));
        let result = tokio::time::timeout(self.options.redis_timeout, step).await.unwrap_or_else(late);
        result.inspect_err(|_| self.metrics.redis_errors.increment())
    }

    /// One step in Redis; `None` if it failed, or if Redis is being left alone.
    pub(super) async fn redis<T>(&self, step: impl Future<Output = Result<T, StoreError>>) -> Option<T> {
        if !self.redis_breaker.admits(Instant::now) {
            return None;
        }
        let result = self.in_time(step).await;
        match &result {
            Err(error) if matches!(error.failure, Failure::Unreachable | Failure::Unavailable) => {
                self.redis_breaker.failed(Instant::now());
            }
            _ => self.redis_breaker.succeeded(),
        }
        result.inspect_err(|error| tracing::debug!(%error, "reading on without Redis")).ok()
    }

    fn hot_answer(&self, request: &Request) -> Option<Answer> {
        let remembered = request.remembered.as_ref()?;
        let fresh = self.local.age(remembered, request.started) < self.options.hot_ttl
            && remembered.expiry.is_none_or(|expiry| expiry > unix_millis());
        fresh.then(|| Answer { value: remembered.value.clone(), outcome: Outcome::Local })
    }

    /// Anything but a live value is left to the source to confirm.
    async fn split_answer(&self, request: &Request) -> Option<Answer> {
        let copy = self.hot.random_copy(&request.wanted.key)?;
        let Held::Value { data, expiry } = self.redis(self.entries.read_key(&copy)).await? else {
            return None;
        };
        Some(self.keep(request, Some(data), expiry, Outcome::Split))
    }

    fn stale_answer(&self, request: &Request) -> Option<Answer> {
        let remembered = self.local.get(&request.wanted.key)?;
        let limit = match remembered.value {
            Some(_) => self.options.stale_ttl,
            None => self.options.stale_ttl.min(self.layout.null_ttl()),
        };
        let usable = self.local.age(&remembered, Instant::now()) < limit;
        usable.then(|| Answer { value: remembered.value.clone(), outcome: Outcome::Stale })
    }

    async fn marker_answer(&self, request: &Request) -> Answer {
        if self.options.sliding_marker_life.is_some() {
            self.redis(self.entries.slide_marker(&request.wanted)).await;
        }
        self.keep(request, None, None, Outcome::Marker)
    }

    /// The filter in Redis is asked only now, so hits cost one round trip and do not heat its key.
    async fn miss(&self, request: &Request, loader: Loader) -> Result<Answer, ReadError> {
        let wanted = &request.wanted;
        if let Some(filter) = &self.filter
            && self.redis(filter.allows_id(wanted.id.as_ref())).await == Some(false)
        {
            return Ok(Answer { value: None, outcome: Outcome::Filtered });
        }
        if self.layout.settings().null_key.is_some()
            && self.redis(self.entries.has_separate_marker(wanted)).await == Some(true)
        {
            return Ok(self.marker_answer(request).await);
        }
        self.load_or_degrade(request, loader).await
    }

    async fn load_or_degrade(&self, request: &Request, loader: Loader) -> Result<Answer, ReadError> {
        match self.shared_load(request, loader).await {
            Ok(answer) => Ok(self.keep(request, answer.value, None, answer.outcome)),
            Err(error) => {
                let default = |value| Answer { value: Some(value), outcome: Outcome::Default };
                self.stale_answer(request)
                    .or_else(|| self.options.default_value.clone().map(default))
                    .ok_or(error)
            }
        }
    }

    /// Remembers an answer. "No such row" is remembered only in a cache that has null markers.
    fn keep(&self, request: &Request, value: Option<Bytes>, expiry: Option<i64>, outcome: Outcome) -> Answer {
        let key = &request.wanted.key;
        match &request.remembered {
            Some(same) if same.value == value && same.expiry == expiry => {
                self.local.confirm(same, request.started)
            }
            _ if value.is_none() && self.layout.null_marker().is_none() => self.local.forget(key),
            _ => self.local.remember(key, value.clone(), expiry, request.started, request.generation),
        }
        Answer { value, outcome }
    }
}
