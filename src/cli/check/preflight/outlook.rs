//! A job's *outlook*: whether these servers let it run, and what it must do without.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Finding, JobNeeds, Level};
use crate::store::Info;

/// What is lost without an optional command. Those that only make us faster or quieter are left out.
const WITHOUT_COMMAND: [(&str, &str); 7] = [
    ("monitor", "no MONITOR, so traffic is not sampled and keys are named only by other means"),
    ("wait", "no WAIT, so MONITOR is not used"),
    ("config|get", "no CONFIG, so only the settings that INFO shows are checked"),
    ("memory|usage", "no MEMORY, so keys have no sizes"),
    ("client|tracking", "no CLIENT TRACKING, so split copies poll their source"),
    ("publish", "no PUBLISH, so readers and other hosts are not told at once"),
    ("client|no-touch", "no CLIENT NO-TOUCH, so its reads make entries look recently used"),
];

/// The kinds of job that need a field of INFO, and what they lose without it.
const WITHOUT_FIELD: [(&str, &[&str], &str); 6] = [
    (
        "maxmemory",
        &["warmup"],
        "the memory limit is unknown, so it stops at the first evictions; set maxmemory under [redis]",
    ),
    ("maxmemory", &["alerts", "audit"], "the memory limit is unknown; set maxmemory under [redis]"),
    ("used_memory", &["warmup", "alerts", "audit"], "memory use is unknown"),
    ("evicted_keys", &["warmup", "alerts"], "evictions are unknown"),
    ("keyspace_hits", &["alerts"], "the server's hit rate is unknown"),
    (
        "uptime_in_seconds",
        &["warmup", "bloom", "refresh"],
        "a restart or a flush shows only by keys that go missing",
    ),
];

/// What the primaries have in common.
pub struct Server {
    pub refuses: BTreeSet<&'static str>,
    pub infos: Vec<Info>,
    /// Not a cluster, and yet it refuses keys of several slots.
    pub is_sharded_endpoint: bool,
    pub has_unreached_replicas: bool,
    pub shows_hot_keys: bool,
}

#[derive(Debug, Clone, Serialize)]
pub struct Outlook {
    pub job: String,
    pub can_run: bool,
    /// Why it cannot, or else what it does without.
    pub notes: Vec<String>,
}

impl Outlook {
    pub(super) fn of(job: &JobNeeds, server: Option<&Server>, findings: &[Finding]) -> Self {
        let caches = job.needs.caches.iter();
        let mut subjects: BTreeSet<String> =
            job.needs.databases().map(|name| format!("database {name}")).collect();
        subjects
            .extend(caches.map(|cache| format!("cache {}", cache.name)).chain([format!("job {}", job.name)]));
        let stops_it = |finding: &&Finding| match finding.subject.starts_with("redis") {
            true => {
                finding.needed_by.is_empty()
                    || finding
                        .needed_by
                        .iter()
                        .any(|name| *name == job.name || name == super::acl::Demand::DAEMON)
            }
            false => subjects.contains(&finding.subject),
        };
        let problems = findings.iter().filter(|finding| finding.level == Level::Problem).filter(stops_it);
        let causes: BTreeSet<String> =
            problems.map(|finding| format!("see the problem with {}", finding.subject)).collect();
        let can_run = causes.is_empty();
        let notes = match server {
            Some(server) if can_run => losses(job, server),
            _ => causes.into_iter().collect(),
        };
        Self { job: job.name.clone(), can_run, notes }
    }
}

fn losses(job: &JobNeeds, server: &Server) -> Vec<String> {
    let is_refused =
        |command| job.needs.optional_commands.contains(command) && server.refuses.contains(command);
    let is_absent = |field| server.infos.iter().any(|info| info.text(field).is_none());
    let commands = WITHOUT_COMMAND.iter().filter(|(command, _)| is_refused(command)).map(|(_, loss)| *loss);
    let fields =
        WITHOUT_FIELD.iter().filter(|(field, kinds, _)| kinds.contains(&job.kind) && is_absent(field));
    let others = [
        (!server.shows_hot_keys && job.kind == "hotkeys", "no method is allowed, so hot keys are unknown"),
        (
            server.is_sharded_endpoint && !job.needs.caches.is_empty(),
            "keys of several slots are refused, so it sends one at a time",
        ),
        (
            server.has_unreached_replicas && ["hotkeys", "alerts"].contains(&job.kind),
            "reads on replicas are not counted",
        ),
    ];
    let others = others.into_iter().filter(|(holds, _)| *holds).map(|(_, loss)| loss);
    commands.chain(fields.map(|(.., loss)| *loss)).chain(others).map(str::to_owned).collect()
}
