//! The *vitals* are the servers' latest figures, for the metrics and the status page. The *trend* is the
//! last hour of them.

use std::time::{Duration, Instant};

use crate::backoff::Backoff;
use crate::duration::unix_millis;
use crate::observe::{History, HitRates, Observer};

const INTERVAL: Duration = Duration::from_secs(5);
const WINDOW: Duration = Duration::from_secs(60);
const FEWEST_LOOKUPS: u64 = 10;
pub(super) const TREND_MILLIS: i64 = 3_600_000;

/// `None` is always "unknown".
#[derive(Clone, Default)]
pub(super) struct Vitals {
    /// When `hit_rate` and `nodes` were measured.
    pub measured_millis: Option<i64>,
    /// Server-wide.
    pub hit_rate: Option<f64>,
    pub why_no_hit_rate: Option<String>,
    pub caches: Vec<CacheVitals>,
    pub nodes: Vec<NodeVitals>,
    pub databases: Vec<DatabaseVitals>,
}

#[derive(Clone)]
pub(super) struct CacheVitals {
    pub name: String,
    /// Or why it is unknown.
    pub hit_rate: Result<f64, String>,
    pub lookups_per_second: Option<f64>,
    pub measured_millis: Option<i64>,
}

#[derive(Clone)]
pub(super) struct NodeVitals {
    pub name: String,
    pub is_primary: bool,
    pub is_up: bool,
    pub keys: Option<u64>,
    pub memory: Option<u64>,
    pub max_memory: Option<u64>,
    /// INFO says that there is no `maxmemory`.
    pub has_no_limit: bool,
}

#[derive(Clone)]
pub(super) struct DatabaseVitals {
    pub name: String,
    pub is_up: bool,
    /// The application's, without ours.
    pub per_second: Option<f64>,
    pub measured_millis: Option<i64>,
}

#[derive(Clone)]
pub(super) struct TrendPoint {
    pub millis: i64,
    pub hit_rate: Option<f64>,
    /// The hit rate of each cache that had one.
    pub caches: Vec<(String, f64)>,
    /// Bytes on all primaries.
    pub memory: Option<f64>,
    /// On all databases.
    pub queries_per_second: Option<f64>,
}

impl Vitals {
    fn of(history: &History, caches: Vec<CacheVitals>) -> Self {
        let hit_rate = history.hit_rate(WINDOW, FEWEST_LOOKUPS);
        let nodes = history.nodes.iter().map(|reading| {
            let info = reading.info.as_ref().ok();
            NodeVitals {
                name: reading.node.name().to_owned(),
                is_primary: reading.is_primary,
                is_up: reading.info.as_ref().map_or_else(|error| error.is_refusal(), |_| true),
                keys: reading.keys(),
                memory: info.and_then(|info| info.counted_memory()),
                max_memory: info.and_then(|info| info.max_memory()),
                has_no_limit: info.is_some_and(|info| info.get("maxmemory") == Some(0)),
            }
        });
        let databases = history.databases.iter().map(|(name, load)| DatabaseVitals {
            name: name.clone(),
            is_up: load.error.is_none(),
            per_second: load.queries.rate(INTERVAL * 3).filter(|_| load.error.is_none()),
            measured_millis: load.read.map(millis_of),
        });
        Self {
            hit_rate: hit_rate.as_ref().ok().map(|rate| rate.ratio()),
            measured_millis: history.redis_read.map(millis_of),
            caches,
            why_no_hit_rate: hit_rate.err(),
            nodes: nodes.collect(),
            databases: databases.collect(),
        }
    }

    fn trend_point(&self, millis: i64) -> TrendPoint {
        let primaries = self.nodes.iter().filter(|node| node.is_primary);
        let memory = primaries.map(|node| node.memory).sum::<Option<u64>>().filter(|&bytes| bytes > 0);
        let queries_per_second =
            self.databases.iter().filter_map(|database| database.per_second).reduce(|sum, rate| sum + rate);
        TrendPoint {
            millis,
            hit_rate: self.hit_rate,
            caches: self
                .caches
                .iter()
                .filter_map(|cache| Some((cache.name.clone(), *cache.hit_rate.as_ref().ok()?)))
                .collect(),
            memory: memory.map(|bytes| bytes as f64),
            queries_per_second,
        }
    }
}

fn millis_of(time: Instant) -> i64 {
    unix_millis() - time.elapsed().as_millis() as i64
}

fn caches(observer: &Observer, history: &History, hit_rates: Option<&HitRates>) -> Vec<CacheVitals> {
    let obstacle = hit_rates.map_or(Some("sample_misses is off".to_owned()), |rates| rates.obstacle(history));
    if let Some(why) =
        obstacle.or(history.redis_error().filter(|error| error.is_transient()).map(ToString::to_string))
    {
        let unknown = |name: &str| CacheVitals {
            name: name.to_owned(),
            hit_rate: Err(why.clone()),
            lookups_per_second: None,
            measured_millis: None,
        };
        return observer.sampler().caches().names().into_iter().map(unknown).collect();
    }
    let rates = hit_rates.into_iter().flat_map(|rates| rates.of_caches(WINDOW, FEWEST_LOOKUPS));
    let vitals = rates.map(|rate| CacheVitals {
        name: rate.name,
        hit_rate: rate.hit_rate,
        lookups_per_second: rate.lookups_per_second,
        measured_millis: rate.measured.map(millis_of),
    });
    vitals.collect()
}

/// Hands `show` each new set of vitals, and with the second of each pair a point for the trend.
pub(super) async fn keep_measuring(
    observer: &Observer,
    may_sample: impl Fn() -> bool,
    show: impl Fn(Vitals, Option<TrendPoint>),
) {
    let mut hit_rates = None;
    // Rates take two readings, so the first few come quickly.
    let (pauses, mut taken) = (Backoff { first: Duration::from_millis(1250), longest: INTERVAL }, 0);
    loop {
        let pause = pauses.wait(taken);
        let next = tokio::time::Instant::now() + pause;
        let wanted = may_sample() && !observer.sampler().caches().is_empty();
        // The old one goes only now, so that sampling never stops in between.
        drop(std::mem::replace(&mut hit_rates, wanted.then(|| observer.hit_rates())));
        let vitals = |history: &History| Vitals::of(history, caches(observer, history, hit_rates.as_ref()));
        // The alerts may just have taken a reading.
        show(vitals(&*observer.measure(pause / 2).await), None);
        let complete = vitals(&*observer.wait_for_others().await);
        let point = complete.trend_point(unix_millis());
        show(complete, Some(point));
        tokio::time::sleep_until(next).await;
        taken = taken.saturating_add(1);
    }
}
