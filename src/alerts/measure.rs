//! Gives each rule its measurements. Pure.

use std::collections::HashMap;

use super::diagnosis::{Missed, penetration_share};
use super::lifecycle::{Episodes, Measured};
use super::metric::{Measurement, Metric, Value};
use super::report::ChannelReport;
use super::rules::Rule;
use super::{other_jobs, servers};
use crate::cache::evidence::Refusal;
use crate::format::percent;
use crate::observe::{DatabaseLoad, History, HitRates, NodeReading};
use crate::runner::JobStatus;
use crate::text::printable;

/// Everything that was found out in one pass.
pub struct Facts<'a> {
    pub history: &'a History,
    /// `None` where the job may not use MONITOR.
    pub hit_rates: Option<&'a HitRates>,
    /// Every configured cache.
    pub refusals: Vec<(String, Option<Refusal>)>,
    /// The configured address of Redis.
    pub address: String,
    pub sampled: Vec<Missed>,
    /// The other jobs that are scheduled and not paused.
    pub jobs: Vec<JobStatus>,
    /// For each of them, since when it has been among those.
    pub watched_since: &'a HashMap<String, i64>,
    /// Those that are late only because they are still running.
    pub running: Vec<String>,
    pub channels: Vec<ChannelReport>,
    pub started: i64,
    pub now: i64,
}

impl Facts<'_> {
    pub fn measure<'r>(&self, rule: &'r Rule, episodes: &Episodes) -> Measured<'r> {
        let mut measurements = self.read(rule, episodes);
        if measurements.is_empty() {
            let what = rule.metric.subject_label().replace("job_name", "scheduled job of that kind");
            measurements.push(Measurement::new(Value::NotApplicable, format!("There is no {what}")));
        }
        // A daemon that started after a replica went has never heard of it.
        let may_lack_a_replica = rule.metric == Metric::ReplicaLink
            && self.now - self.started < NodeReading::REMEMBERED.as_millis() as i64;
        let lacks_nodes = rule.metric.subject_label() == "node" && self.history.unreachable.is_some();
        Measured { rule, measurements, is_incomplete: may_lack_a_replica || lacks_nodes }
    }

    fn read(&self, rule: &Rule, episodes: &Episodes) -> Vec<Measurement> {
        use Metric::*;
        let (history, now) = (self.history, self.now);
        let level = |subject: Option<&str>| episodes.frozen_level(rule, subject, now);
        match rule.metric {
            HitRate => match self.hit_rates.filter(|_| self.obstacle().is_none()) {
                _ if self.refusals.is_empty() => {
                    vec![servers::server_wide_hit_rate(rule, history, "no cache is configured")]
                }
                Some(rates) => rates
                    .of_caches(rule.window, rule.minimum)
                    .iter()
                    .map(|rate| servers::hit_rate(rate, history))
                    .collect(),
                None => {
                    let why = format!("caches cannot be sampled: {}", self.obstacle().unwrap_or_default());
                    vec![servers::server_wide_hit_rate(rule, history, &why)]
                }
            },
            ShapeRefused => {
                self.refusals.iter().map(|(cache, refusal)| shape_refused(cache, refusal.as_ref())).collect()
            }
            PenetrationShare => vec![penetration_share(&self.sampled).map_or_else(
                || Measurement::unknown("too few misses were sampled"),
                |share| {
                    Measurement::measured(
                        share,
                        format!("{} of misses are for ids that do not exist", percent(share)),
                    )
                },
            )],
            Memory | MemoryUsed => servers::each_node(history, |node| {
                node.is_primary.then(|| servers::memory(rule, history, node))
            }),
            Evictions | EvictionSurge => {
                let rate = || servers::rate(rule, &history.evicted, level(None), "keys evicted a second");
                vec![servers::summed(history, "evicted_keys", rate)]
            }
            RejectedConnections => {
                vec![servers::summed(history, "rejected_connections", || {
                    servers::rejected_connections(rule, history)
                })]
            }
            NodeDown => servers::nodes_down(history, &self.address),
            ReplicaLink => servers::replica_links(history),
            Unmeasured => vec![servers::unmeasured(history)],
            DatabaseQps | DatabaseSurge => {
                self.each_database(|name, load| servers::database_load(rule, name, load, level(Some(name))))
            }
            DatabaseDown => self.each_database(|name, load| {
                let trouble =
                    load.error.as_ref().map(|error| format!("Database {name} does not answer ({error})"));
                Measurement::flag(trouble, format!("Database {name} answers"))
            }),
            JobFailing => self.each_job(|status| Some(other_jobs::failing(status, now))),
            JobOverdue => self.each_job(|status| {
                let lateness = other_jobs::lateness(status, self.watched_since[&status.job.name], now);
                Some(other_jobs::overdue(status, lateness, self.running.contains(&status.job.name)))
            }),
            HotKey | FilterLost | FilterOverfull | RefreshBacklog | FollowLag | StaleEntries
            | ExpiryCliff => self.each_job(|status| other_jobs::findings(rule, status, now)),
            ChannelFailing => self.channels.iter().map(channel_failing).collect(),
        }
    }

    /// Why traffic cannot be sampled, if it cannot.
    pub fn obstacle(&self) -> Option<String> {
        self.hit_rates.map_or(Some("sample_misses is off".to_owned()), |rates| rates.obstacle(self.history))
    }

    fn each_database(&self, read: impl Fn(&str, &DatabaseLoad) -> Measurement) -> Vec<Measurement> {
        self.history.databases.iter().map(|(name, load)| read(name, load).about(name)).collect()
    }

    fn each_job(&self, read: impl Fn(&JobStatus) -> Option<Measurement>) -> Vec<Measurement> {
        let measure = |status: &JobStatus| {
            Some(Measurement {
                databases: status.job.needs.databases().map(str::to_owned).collect(),
                ..read(status)?.about(&status.job.name)
            })
        };
        self.jobs.iter().filter_map(measure).collect()
    }
}

fn shape_refused(cache: &str, refusal: Option<&Refusal>) -> Measurement {
    let trouble = refusal.map(|refusal| {
        let difference = printable(refusal.difference.as_bytes());
        format!("Cache {cache} is not being written, because the application's entries have another shape: {difference}")
    });
    Measurement::flag(trouble, format!("Nothing keeps cache {cache} from being written")).about(cache)
}

fn channel_failing(ChannelReport { channel, waiting, error, .. }: &ChannelReport) -> Measurement {
    let trouble = error.as_ref().map(|error| format!("Channel {channel} has {waiting} waiting: {error}"));
    Measurement::flag(trouble, format!("Channel {channel} has refused nothing")).about(channel)
}
