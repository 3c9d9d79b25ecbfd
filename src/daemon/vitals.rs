//! The servers' own figures, measured for the metrics and the status page.

use std::sync::Arc;
use std::time::Duration;

use super::view::View;
use crate::duration::unix_millis;
use crate::observe::{History, Meter, OwnTraffic};

const INTERVAL: Duration = Duration::from_secs(5);
const WINDOW: Duration = Duration::from_secs(60);
const FEWEST_LOOKUPS: u64 = 10;
pub(super) const TREND_MILLIS: i64 = 3_600_000;

/// `None` is always "unknown".
#[derive(Clone, Default)]
pub(super) struct Vitals {
    pub hit_rate: Option<f64>,
    pub why_no_hit_rate: Option<String>,
    pub nodes: Vec<NodeVitals>,
    pub databases: Vec<DatabaseVitals>,
}

#[derive(Clone)]
pub(super) struct NodeVitals {
    pub name: String,
    pub is_primary: bool,
    /// `None` while the node is down.
    pub keys: Option<u64>,
    pub memory: Option<u64>,
    pub max_memory: Option<u64>,
}

#[derive(Clone)]
pub(super) struct DatabaseVitals {
    pub name: String,
    pub is_up: bool,
    /// The application's, without ours.
    pub per_second: Option<f64>,
}

#[derive(Clone, Copy)]
pub(super) struct TrendPoint {
    pub millis: i64,
    pub hit_rate: Option<f64>,
    /// Bytes on all primaries.
    pub memory: Option<f64>,
    /// On all databases.
    pub queries_per_second: Option<f64>,
}

impl Vitals {
    fn of(history: &History) -> Self {
        let hit_rate = history.hit_rate(WINDOW, FEWEST_LOOKUPS);
        let nodes = history.nodes.iter().map(|reading| {
            let info = reading.info.as_ref().ok();
            NodeVitals {
                name: reading.node.name().to_owned(),
                is_primary: reading.is_primary,
                keys: info.map(|_| reading.keys()),
                memory: info.and_then(|info| info.counted_memory()),
                max_memory: info.and_then(|info| info.max_memory()),
            }
        });
        let databases = history.databases.iter().map(|(name, load)| DatabaseVitals {
            name: name.clone(),
            is_up: load.error.is_none(),
            per_second: load.queries.rate(INTERVAL * 3).filter(|_| load.error.is_none()),
        });
        Self {
            hit_rate: hit_rate.as_ref().ok().map(|rate| rate.ratio()),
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
            memory: memory.map(|bytes| bytes as f64),
            queries_per_second,
        }
    }
}

pub(super) async fn keep_measuring(traffic: OwnTraffic, view: Arc<View>) {
    let mut meter = Meter::new(traffic, WINDOW);
    // Rates take two readings, so the first few come quickly.
    let mut pause = Duration::from_millis(1250);
    loop {
        let next = tokio::time::Instant::now() + pause;
        meter.read().await;
        view.facts().vitals = Vitals::of(meter.history());
        meter.settle().await;
        let (vitals, now) = (Vitals::of(meter.history()), unix_millis());
        {
            let mut facts = view.facts();
            facts.trend.retain(|point| (0..TREND_MILLIS).contains(&(now - point.millis)));
            facts.trend.push_back(vitals.trend_point(now));
            facts.vitals = vitals;
        }
        tokio::time::sleep_until(next).await;
        pause = (pause * 2).min(INTERVAL);
    }
}
