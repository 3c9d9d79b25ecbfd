//! One node, measured by the best method that it permits.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use redis::cmd;

use super::rates::{self, KeyRates, Sample};
use super::report::Method;
use super::settings::Settings;
use super::traffic::{SECTIONS_AFTER, SECTIONS_BEFORE, Traffic};
use crate::observe::sampling::lfu::LfuScan;
use crate::observe::sampling::native::{self, Tracked};
use crate::observe::sampling::{LastRefusal, SampleError, Sampler};
use crate::store::{Batch, Info, Node, Role, Store, StoreError, decode};

/// A command takes the server twice as long while it is sampled. So repeated passes sample this many
/// commands for each second between them or, on a very busy node, this part of the time.
const COMMANDS_A_SECOND: f64 = 2000.0;
const DUTY: f64 = 0.004;
/// The part of the time for which they listen to a node that shows no traffic, or will not tell of it.
const BLIND_DUTY: f64 = 0.02;
/// How much of the server's time a pass by hand may spend on LFU counters.
const LONGEST_LFU_SCAN: Duration = Duration::from_secs(30);
/// Reads a second that a daemon's own polls may cause.
const IDLE_READS: f64 = 50.0;

/// What is kept about a node from pass to pass.
pub struct Probe {
    pub node: Node,
    pub role: Role,
    last_pass: Option<Instant>,
    /// The sampler remembers that of MONITOR.
    native_refusal: LastRefusal,
    lfu_scan: LfuScan,
    /// There are enough polls for one key to be a lock, which HOTKEYS cannot show.
    may_have_locks: bool,
}

/// What one pass found on one node.
pub struct Survey {
    pub node: Node,
    pub role: Role,
    pub traffic: Option<Traffic>,
    /// The error gives each method's reason.
    pub sampled: Result<(Method, KeyRates), String>,
    pub note: Option<String>,
}

impl Survey {
    /// Whether hot keys may have been missed. A replica that serves no reads has none, and one that
    /// we cannot reach is its primary's to judge.
    pub fn is_blind_spot(&self) -> bool {
        self.sampled.is_err()
            && !(self.role == Role::Replica
                && self.traffic.as_ref().is_none_or(|traffic| traffic.reads < IDLE_READS))
    }
}

enum Raw {
    Native(Tracked),
    Monitor(Box<Sample>),
    /// Read after the window, so that our own commands stay out of INFO's view.
    Lfu,
}

impl Probe {
    pub fn new(node: Node, role: Role) -> Self {
        Self {
            node,
            role,
            last_pass: None,
            native_refusal: LastRefusal::default(),
            lfu_scan: LfuScan::default(),
            may_have_locks: false,
        }
    }

    pub async fn measure(
        &mut self,
        store: &Store,
        sampler: &Sampler,
        settings: &Settings,
        scheduled: bool,
    ) -> Survey {
        let rested = self.last_pass.replace(Instant::now()).map(|last| last.elapsed());
        let mut survey = Survey {
            node: self.node.clone(),
            role: self.role,
            traffic: None,
            sampled: Err(String::new()),
            note: None,
        };
        let before = match self.node.info(SECTIONS_BEFORE).await {
            Err(error) if !error.is_refusal() => {
                let uncounted = if self.role == Role::Replica { "; its reads are not counted" } else { "" };
                return Survey { sampled: Err(format!("{error}{uncounted}")), ..survey };
            }
            before => before.unwrap_or_default(),
        };
        let started = Instant::now();

        let mut reasons = Vec::new();
        let (mut raw, mut window) = (None, settings.window(settings.method));
        for method in methods(settings.method, &before, store.database_number(), self.may_have_locks) {
            match self.sample(sampler, method, settings, rested, &before).await {
                Ok(sampled) => {
                    (raw, window) = (Some(sampled), settings.window(method));
                    break;
                }
                Err(error) if error.is_outage() => {
                    return Survey { sampled: Err(error.to_string()), ..survey };
                }
                Err(error) => reasons.push(format!("{}: {error}", method.name())),
            }
        }
        tokio::time::sleep(window.saturating_sub(started.elapsed())).await;
        let after = self.node.info(SECTIONS_AFTER).await.unwrap_or_default();
        survey.traffic = Traffic::between(&before, &after, started.elapsed());

        let traffic = survey.traffic.as_ref();
        let polls = traffic.map_or(0.0, |traffic| traffic.polls);
        self.may_have_locks = settings.split.as_ref().is_some_and(|split| 4.0 * polls >= split.above as f64);
        let sampled = match raw {
            None => return Survey { sampled: Err(reasons.join("; ")), ..survey },
            Some(Raw::Monitor(sample)) => Ok((Method::Monitor, rates::of_monitor(&sample, traffic))),
            Some(Raw::Native(run)) => string_lengths(store, &run)
                .await
                .map(|lengths| {
                    (Method::Native, rates::of_native(&run, traffic, |key| lengths.get(key).copied()))
                })
                .map_err(|error| format!("native: {error}")),
            Some(Raw::Lfu) => {
                let first_budget = if scheduled { window } else { LONGEST_LFU_SCAN };
                let read =
                    self.read_counters(traffic, rested.map_or(first_budget, |rested| rested.mul_f64(DUTY)));
                read.await.map_err(|error| format!("lfu: {error}")).map(|(key_rates, mut notes)| {
                    notes.extend(reasons.iter().map(String::as_str));
                    survey.note = (!notes.is_empty()).then(|| notes.join("; "));
                    (Method::Lfu, key_rates)
                })
            }
        };
        Survey { sampled: sampled.map_err(|last| [reasons, vec![last]].concat().join("; ")), ..survey }
    }

    async fn sample(
        &mut self,
        sampler: &Sampler,
        method: Method,
        settings: &Settings,
        rested: Option<Duration>,
        info: &Info,
    ) -> Result<Raw, SampleError> {
        match method {
            Method::Native => {
                self.native_refusal.current().map_or(Ok(()), Err)?;
                let length =
                    time_to_sample(settings.window(method), rested, info.get("instantaneous_ops_per_sec"));
                let run = native::sample(&self.node, length).await;
                run.map(Raw::Native).inspect_err(|error| self.native_refusal.note(error))
            }
            Method::Monitor if self.role == Role::Replica && !settings.monitor_replicas => {
                Err(SampleError::EndlessMonitor)
            }
            Method::Monitor => {
                self.listen(sampler, settings, rested).await.map(|sample| Raw::Monitor(sample.into()))
            }
            Method::Lfu | Method::Auto => Ok(Raw::Lfu),
        }
    }

    /// Until the window is over or, in a repeated pass, until it has had its part of the time since the last.
    async fn listen(
        &self,
        sampler: &Sampler,
        settings: &Settings,
        rested: Option<Duration>,
    ) -> Result<Sample, SampleError> {
        let (window, started) = (settings.window(Method::Monitor), Instant::now());
        let (mut bursts, mut sample) =
            (sampler.subscribe_to(&self.node, settings.monitor_replicas), Sample::new());
        loop {
            sample.add(&*bursts.next().await.burst?);
            let rate = (sample.uses > 0).then(|| sample.commands as f64 / sample.duration.as_secs_f64());
            if sample.duration >= time_to_sample(window, rested, rate) || started.elapsed() >= window {
                return Ok(sample);
            }
        }
    }

    /// Also returns what the counters leave out.
    async fn read_counters(
        &mut self,
        traffic: Option<&Traffic>,
        budget: Duration,
    ) -> Result<(KeyRates, Vec<&'static str>), SampleError> {
        // Counters outlive their load, and an idle server has no hot keys.
        let is_idle = traffic.is_some_and(|traffic| traffic.reads + traffic.writes == 0.0);
        self.lfu_scan.advance(&self.node, if is_idle { Duration::ZERO } else { budget }).await?;
        if is_idle {
            return Ok((KeyRates::default(), vec!["idle"]));
        }
        let gaps = [
            (!self.lfu_scan.is_complete()).then_some("not every key has been scanned yet"),
            self.lfu_scan
                .has_shared_counters
                .then_some("keys that share a small integer's counter are left out"),
        ];
        Ok((rates::of_lfu(&self.lfu_scan), gaps.into_iter().flatten().collect()))
    }
}

/// How long to sample a node that runs `rate` commands a second, if the last pass was `rested` ago.
fn time_to_sample(window: Duration, rested: Option<Duration>, rate: Option<f64>) -> Duration {
    let duty = rate.map_or(BLIND_DUTY, |rate| (COMMANDS_A_SECOND / rate.max(1.0)).max(DUTY));
    rested.map_or(window, |rested| rested.mul_f64(duty).min(window))
}

/// The methods to try, best first.
fn methods(chosen: Method, info: &Info, database: i64, may_have_locks: bool) -> Vec<Method> {
    // HOTKEYS merges the keys of all databases.
    let is_shared = info.names_from("db").any(|name| name != format!("db{database}"));
    match chosen {
        Method::Auto if is_shared || may_have_locks => vec![Method::Monitor, Method::Native, Method::Lfu],
        Method::Auto => vec![Method::Native, Method::Monitor, Method::Lfu],
        only => vec![only],
    }
}

/// 0 for an absent key, and nothing for a key of another type.
async fn string_lengths(store: &Store, run: &Tracked) -> Result<HashMap<Vec<u8>, u64>, StoreError> {
    let mut batch = Batch::with_capacity(run.keys.len());
    for key in run.keys.keys() {
        batch.push(key, cmd("STRLEN").arg(key).take());
    }
    let replies = store.send(batch).await?.values;
    Ok(run
        .keys
        .keys()
        .zip(replies)
        .filter_map(|(key, reply)| Some((key.clone(), decode(reply).ok()?)))
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_passes_sample_a_busy_node_only_briefly() {
        let (window, rested) = (Duration::from_millis(500), Some(Duration::from_secs(5)));
        let times =
            [Some(0.0), Some(40_000.0), Some(2e6), None].map(|rate| time_to_sample(window, rested, rate));
        assert_eq!(times.map(|time| time.as_millis()), [500, 250, 20, 100]);
        assert_eq!(time_to_sample(window, None, Some(2e6)), window);
    }
}
