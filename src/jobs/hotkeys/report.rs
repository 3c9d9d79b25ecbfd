//! The report of the hotkeys job.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::format::{count, table};
use crate::runner::{Findings, Gauge};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct HotkeysReport {
    /// Hottest first.
    pub keys: Vec<HotKey>,
    pub nodes: Vec<NodeLoad>,
    /// The busiest primary's operations over the primaries' mean: 1 is even.
    pub skew: Option<f64>,
    pub commands: Vec<CommandLoad>,
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// The best that each node permits.
    #[default]
    Auto,
    /// HOTKEYS, in Redis 8.6 and later. Its rates are estimates.
    Native,
    /// Short bursts of MONITOR.
    Monitor,
    /// LFU counters, which are history rather than rates.
    Lfu,
}

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Native => "native",
            Self::Monitor => "monitor",
            Self::Lfu => "lfu",
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct HotKey {
    pub key: String,
    pub node: String,
    pub method: Method,
    /// Of all uses of keys, from 0 to 1.
    pub share: f64,
    /// Reads and writes, those of its copies included.
    pub per_second: Option<f64>,
    pub writes_per_second: Option<f64>,
    /// The figures are worked out from costs or counters, not from counted requests.
    pub estimated: bool,
    pub lfu_counter: Option<u8>,
    pub exists: Option<bool>,
    /// Over the threshold, or not yet cooled.
    pub hot: bool,
    pub split: bool,
    /// Copies that cacheopsd keeps.
    pub copies: usize,
    /// The application's own `KEY:0`, `KEY:1`… that were seen.
    pub numbered_copies: usize,
    /// Why a hot key under the split prefixes has no copies.
    pub not_split: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct NodeLoad {
    pub node: String,
    pub replica: bool,
    /// `None` if its keys could not be sampled.
    pub method: Option<Method>,
    pub per_second: Option<f64>,
    pub share: Option<f64>,
    pub note: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct CommandLoad {
    pub command: String,
    pub per_second: f64,
    pub mean_micros: f64,
    /// The percentiles are the worst node's, since its statistics were last reset.
    pub p50_micros: Option<f64>,
    pub p99_micros: Option<f64>,
    pub p999_micros: Option<f64>,
}

fn rate(per_second: Option<f64>) -> String {
    per_second.map_or("-".into(), |rate| count(rate.round() as u64))
}

fn percent(share: Option<f64>) -> String {
    share.map_or("-".into(), crate::format::percent)
}

impl HotKey {
    fn shown_rate(&self) -> String {
        let mark = if self.estimated && self.per_second.is_some() { "~" } else { "" };
        format!("{mark}{}", rate(self.per_second))
    }

    fn remarks(&self) -> String {
        let remarks = [
            self.hot.then(|| "hot".to_owned()),
            (self.exists == Some(false)).then(|| "does not exist".to_owned()),
            self.lfu_counter.map(|counter| format!("history, counter {counter}")),
            self.split.then(|| format!("split into {} copies", self.copies)),
            (self.numbered_copies > 0).then(|| format!("{} numbered copies", self.numbered_copies)),
            self.not_split.as_ref().map(|why| format!("not split: {why}")),
        ];
        remarks.into_iter().flatten().collect::<Vec<_>>().join("; ")
    }
}

impl HotkeysReport {
    /// Whether any node's keys were sampled, so that an empty list means something.
    pub fn is_measured(&self) -> bool {
        self.nodes.iter().any(|node| node.method.is_some())
    }

    /// Whether `hot` means something: LFU counters give no rates.
    pub fn has_rates(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.method, Some(Method::Native | Method::Monitor)))
    }

    fn counted(&self, test: impl Fn(&HotKey) -> bool) -> u64 {
        self.keys.iter().filter(|key| test(key)).count() as u64
    }
}

impl Findings for HotkeysReport {
    fn summary(&self) -> String {
        match self.keys.first() {
            None if self.is_measured() => "no hot keys".into(),
            None => "hot keys unknown".into(),
            Some(top) if top.per_second.is_none() => format!("{} has been used most", top.key),
            Some(top) => format!(
                "{} hot, {} split; the busiest key is {}, at {}/s ({})",
                self.counted(|key| key.hot),
                self.counted(|key| key.split),
                top.key,
                top.shown_rate(),
                percent(Some(top.share)),
            ),
        }
    }

    fn describe(&self) -> String {
        let keys = self.keys.iter().map(|key| {
            let (writes, share) = (rate(key.writes_per_second), percent(Some(key.share)));
            [
                key.key.clone(),
                key.shown_rate(),
                writes,
                share,
                key.node.clone(),
                key.method.name().into(),
                key.remarks(),
            ]
        });
        let nodes = self.nodes.iter().map(|node| {
            [
                node.node.clone(),
                if node.replica { "replica" } else { "primary" }.into(),
                rate(node.per_second),
                percent(node.share),
                node.method.map_or("none", Method::name).into(),
                node.note.clone().unwrap_or_default(),
            ]
        });
        let micros = |micros: Option<f64>| micros.map_or("-".into(), |micros| format!("{micros:.1} µs"));
        let commands = self.commands.iter().map(|command| {
            let times =
                [Some(command.mean_micros), command.p50_micros, command.p99_micros, command.p999_micros];
            [command.command.clone(), rate(Some(command.per_second))]
                .into_iter()
                .chain(times.map(micros))
                .collect::<Vec<_>>()
        });
        let skew =
            self.skew.map(|skew| format!("Skew: the busiest primary has {skew:.2} times the mean load.\n"));
        let sections = [
            (!self.keys.is_empty())
                .then(|| table(&["KEY", "USES/S", "WRITES/S", "SHARE", "NODE", "METHOD", ""], keys)),
            Some(table(&["NODE", "ROLE", "OPS/S", "SHARE", "METHOD", ""], nodes) + &skew.unwrap_or_default()),
            (!self.commands.is_empty())
                .then(|| table(&["COMMAND", "CALLS/S", "MEAN", "P50", "P99", "P99.9"], commands)),
            (!self.notes.is_empty()).then(|| self.notes.join("\n") + "\n"),
        ];
        sections.into_iter().flatten().collect::<Vec<_>>().join("\n")
    }

    /// By rank rather than by name, so that the series stay few while keys come and go.
    fn gauges(&self) -> Vec<Gauge> {
        let mut gauges = Vec::new();
        if self.has_rates() {
            gauges.push(Gauge::items("hot", self.counted(|key| key.hot)));
            gauges.push(Gauge::items("split", self.counted(|key| key.split)));
        }
        for (key, rank) in self.keys.iter().zip(1..=10) {
            let gauge = |name, help, value| Gauge::new(name, help, value).label("rank", rank.to_string());
            if let Some(rate) = key.per_second {
                gauges.push(gauge(
                    "hot_key_uses_per_second",
                    "Reads and writes of the key of this rank",
                    rate,
                ));
                gauges.push(gauge(
                    "hot_key_share_ratio",
                    "The share of all uses that the key of this rank has",
                    key.share,
                ));
            }
        }
        gauges.extend(self.skew.map(|skew| {
            Gauge::new("load_skew_ratio", "The busiest primary's operations over the mean", skew)
        }));
        gauges
    }
}
