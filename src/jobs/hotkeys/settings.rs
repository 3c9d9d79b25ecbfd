//! The settings of the hotkeys job.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::report::Method;
use crate::duration::Period;
use crate::observe::folding::Prefixes;
use crate::problem::Problem;

/// Half of the threshold must exceed our own polls and renewals, which some methods count as uses.
const LOWEST_SPLIT_RATE: u64 = 200;
const READS_FOR_EACH_COPY: u64 = 10;

/// Finds the keys that are hot now, and can spread them over the shards.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    /// How keys are sampled.
    pub method: Method,
    /// How long each pass measures. Default 500ms with HOTKEYS, and otherwise 800ms.
    pub window: Option<Period>,
    /// How many keys the report lists, besides those that are hot.
    pub top: usize,
    /// The uses a second from which a key is hot.
    pub above: u64,
    /// How long a hot key must stay under half of its threshold before it is withdrawn.
    pub cool_down: Period,
    /// Whether hot keys are listed in `cacheops:hot`. Only one job for each Redis may do so.
    pub publish: bool,
    /// Also use MONITOR where the server cannot end a burst by itself, as on replicas. A daemon that
    /// freezes in such a burst makes the server's memory grow without limit.
    pub monitor_replicas: bool,
    /// Keep copies of hot string values on every shard.
    pub split: Option<SplitSettings>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            method: Method::Auto,
            window: None,
            top: 16,
            above: 1000,
            cool_down: Period::seconds(30),
            publish: true,
            monitor_replicas: false,
            split: None,
        }
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SplitSettings {
    /// Only keys that start with one of these are split. Required.
    pub prefixes: Prefixes,
    /// The reads a second from which a key is split.
    pub above: u64,
    /// Copies of each key, rounded up so that every shard holds as many.
    pub copies: usize,
    /// The most keys that are split at once.
    pub max_keys: usize,
    /// Larger values are not split.
    pub max_value_bytes: usize,
}

impl Default for SplitSettings {
    fn default() -> Self {
        Self {
            prefixes: Prefixes::default(),
            above: 1000,
            copies: 10,
            max_keys: 16,
            max_value_bytes: 256 * 1024,
        }
    }
}

impl Settings {
    /// HOTKEYS misses no command, so it has seen as many in less time than MONITOR's bursts.
    pub fn window(&self, method: Method) -> Duration {
        let default = Duration::from_millis(if method == Method::Native { 500 } else { 800 });
        self.window.map_or(default, |window| window.0)
    }

    pub fn problems(&self) -> Vec<Problem> {
        let (window, splits) = (self.window(self.method).as_millis(), self.split.is_some());
        let mut problems = Problem::of_broken([
            (!(100..=10_000).contains(&window), "window", "it must be from 100ms to 10s"),
            (!(1..=100).contains(&self.top), "top", "it must be from 1 to 100"),
            (self.above == 0, "above", "it must be above zero"),
            (splits && !self.publish, "publish", "readers find copies in cacheops:hot, so [split] needs it"),
            (splits && self.method == Method::Lfu, "method", "lfu gives no rates, so [split] cannot use it"),
        ]);
        problems.extend(
            self.split.iter().flat_map(SplitSettings::problems).map(|problem| problem.under("split")),
        );
        problems
    }
}

impl SplitSettings {
    fn problems(&self) -> impl Iterator<Item = Problem> {
        let lowest = LOWEST_SPLIT_RATE.max(READS_FOR_EACH_COPY * self.copies.min(100) as u64);
        let (too_low, bytes) =
            (format!("with this many copies it must be at least {lowest}"), self.max_value_bytes);
        self.prefixes.problem().into_iter().chain(Problem::of_broken([
            (!(2..=100).contains(&self.copies), "copies", "it must be from 2 to 100"),
            (self.above < lowest, "above", too_low.as_str()),
            (!(1..=64).contains(&self.max_keys), "max_keys", "it must be from 1 to 64"),
            (!(1..=1 << 20).contains(&bytes), "max_value_bytes", "it must be from 1 to 1048576"),
        ]))
    }
}
