//! `/metrics`. Whatever is unknown is left out rather than shown as zero.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::registry::Registry;

pub(super) use prometheus_text::CONTENT_TYPE;

use super::view::Facts;
use super::vitals::Vitals;
use crate::runner::{Gauge, JobStatus, Outcome, Report};

type Series = BTreeMap<Vec<(&'static str, String)>, f64>;

/// By name, with its help. A name that ends in `_total` is a counter.
#[derive(Debug, Default)]
struct Samples(BTreeMap<&'static str, (&'static str, Series)>);

impl Samples {
    /// A later sample replaces an earlier one of the same series.
    fn add(&mut self, Gauge { name, help, labels, value }: Gauge) {
        self.0.entry(name).or_insert((help, Series::new())).1.insert(labels, value);
    }

    /// Each row has a name, a value if that is known, and a help.
    fn add_known(
        &mut self,
        labels: &[(&'static str, &str)],
        rows: &[(&'static str, Option<f64>, &'static str)],
    ) {
        let labels = Vec::from_iter(labels.iter().map(|&(label, text)| (label, text.to_owned())));
        for &(name, value, help) in rows {
            value.into_iter().for_each(|value| self.add(Gauge { name, help, labels: labels.clone(), value }));
        }
    }
}

impl Collector for Samples {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, (help, series)) in &self.0 {
            let counter = name.strip_suffix("_total");
            let kind = if counter.is_some() { MetricType::Counter } else { MetricType::Gauge };
            let mut family = encoder.encode_descriptor(counter.unwrap_or(name), help, None, kind)?;
            for (labels, &value) in series {
                match (counter, labels.is_empty()) {
                    (Some(_), _) => ConstCounter::new(value).encode(family.encode_family(labels)?)?,
                    (None, false) => family.encode_family(labels)?.encode_gauge(&value)?,
                    (None, true) => family.encode_gauge(&value)?,
                }
            }
        }
        Ok(())
    }
}

fn flag(is_so: bool) -> Option<f64> {
    Some(u8::from(is_so).into())
}

fn seconds(millis: Option<i64>) -> Option<f64> {
    Some(millis? as f64 / 1000.0)
}

pub(super) fn render(facts: &Facts) -> Result<String, fmt::Error> {
    let mut samples = Samples::default();
    add_process(&mut samples, facts);
    add_servers(&mut samples, &facts.vitals);
    for status in JobStatus::of_all(&facts.roster, &facts.services) {
        add_job(&mut samples, facts, &status);
    }
    let mut registry = Registry::with_prefix("cacheopsd");
    registry.register_collector(Box::new(samples));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).map(|()| text)
}

#[rustfmt::skip]
fn add_process(samples: &mut Samples, facts: &Facts) {
    let (folder, loss) = (facts.services.state.folder(), facts.services.last_loss());
    samples.add_known(&[("version", env!("CARGO_PKG_VERSION"))], &[("build_info", Some(1.0), "The running version")]);
    samples.add_known(&[], &[
        ("config_last_reload_successful", flag(facts.reload_refusal.is_none()), "0 while a reload has been refused"),
        ("state_folder_writable", flag(!folder.is_failing()), "0 if the last write to the state folder failed"),
        ("ready", flag(facts.reasons_not_ready().is_empty()), "1 while /readyz answers 200"),
        ("namespace_conflict", flag(facts.namespace_conflict.is_some()),
            "1 while a daemon with another configuration uses the same namespace"),
        ("redis_up", flag(facts.redis_trouble.is_none()), "1 while every primary answers"),
        ("cache_last_loss_timestamp_seconds", seconds(Some(loss.noticed_millis)),
            "When Redis last lost data; 0 if it never has"),
        ("redis_hit_ratio", facts.vitals.hit_rate,
            "The application's hit rate over the last minute, server-wide, without filter lookups and our own reads"),
    ]);
}

#[rustfmt::skip]
fn add_servers(samples: &mut Samples, vitals: &Vitals) {
    for cache in &vitals.caches {
        samples.add_known(&[("cache", &cache.name)], &[
            ("cache_hit_ratio", cache.hit_rate.as_ref().ok().copied(),
                "The cache's hit rate over the last minute, from sampled traffic"),
            ("cache_lookups_per_second", cache.lookups_per_second, "The application's lookups in the cache"),
        ]);
    }
    let number = |count: Option<u64>| Some(count? as f64);
    for node in &vitals.nodes {
        samples.add_known(&[("node", &node.name)], &[
            ("redis_node_up", flag(node.is_up), "1 while the node answers"),
            ("redis_keys", number(node.keys), "Keys in all database numbers"),
            ("redis_memory_used_bytes", number(node.memory), "Memory that counts towards maxmemory"),
            ("redis_memory_max_bytes", number(node.max_memory), "maxmemory, where it is set"),
        ]);
    }
    for database in &vitals.databases {
        samples.add_known(&[("database", &database.name)], &[
            ("database_up", flag(database.is_up), "1 while the database answers"),
            ("database_queries_per_second", database.per_second, "The server's own count, less our queries"),
        ]);
    }
}

#[rustfmt::skip]
fn add_job(samples: &mut Samples, facts: &Facts, status: &JobStatus) {
    let JobStatus { job, last, watch, .. } = status;
    // `job` is the label that Prometheus gives to a scrape target.
    let label = ("job_name", job.name.as_str());
    let runs = facts.runs.get(&job.name).cloned().unwrap_or_default();
    for outcome in [Outcome::Ok, Outcome::Partial, Outcome::Failed] {
        let count = runs.by_outcome.get(&outcome).map_or(0.0, |&count| count as f64);
        let row = ("job_runs_total", Some(count), "Passes that this daemon has run");
        samples.add_known(&[label, ("outcome", outcome.name())], &[row]);
    }
    let (running, report) = (facts.running.get(&job.name), last.as_ref().map(|last| &last.report));
    let is_ok = |report: &Report| flag(report.outcome == Outcome::Ok);
    samples.add_known(&[label], &[
        ("job_run_seconds_total", Some(runs.seconds), "Time that this daemon has spent in passes"),
        ("job_running", flag(running.is_some()), "1 while this daemon runs a pass"),
        ("job_running_since_timestamp_seconds", seconds(running.map(|pass| pass.started_millis)),
            "When this daemon's running pass began"),
        ("job_running_items", running.map(|pass| pass.progress.read().0 as f64),
            "How many items that pass has got through"),
        ("job_paused", flag(status.paused), "1 while the job is paused"),
        ("job_last_run_ok", report.and_then(is_ok), "1 if the last pass on any host ended ok"),
        ("job_last_duration_seconds", report.map(|report| report.seconds), "How long the last pass on any host took"),
        ("job_last_run_timestamp_seconds", seconds(report.map(Report::finished_millis)),
            "When the last pass on any host ended"),
        ("job_last_success_timestamp_seconds", seconds(last.as_ref().and_then(|last| last.last_success_millis)),
            "When a pass on any host last ended ok"),
        ("job_next_run_timestamp_seconds", seconds(status.due_millis.filter(|&due| due > 0)),
            "When the next pass is due"),
        ("job_watch_ok", watch.as_ref().and_then(is_ok), "1 if the job's watch last reported no trouble"),
    ]);

    let mut reports: Vec<_> = status.reports().collect();
    reports.sort_by_key(|report| report.finished_millis());
    for gauge in reports.iter().flat_map(|report| &report.details).flat_map(|details| details.gauges()) {
        samples.add(gauge.label(label.0, label.1));
    }
}
