//! Asks the servers whether the configured jobs can run. It writes nothing.
//!
//! The *preflight* is what `check --connect` does. A *finding* is one thing that it has to say, with a
//! *remedy*. A job's *outlook* is what these servers let it do, and what is lost.

mod acl;
mod application;
mod changes;
mod finding;
mod job_needs;
mod outlook;
mod permissions;
mod redis;
mod sql;

use crate::config::Config;
use crate::runner::Neighbours;
use finding::Findings;
pub use finding::{Finding, Level};
use job_needs::JobNeeds;
pub use outlook::Outlook;

#[derive(Debug, Clone)]
pub struct Preflight {
    pub findings: Vec<Finding>,
    /// The command that gives a user `cacheops` what the jobs need, and no more.
    pub acl: String,
    pub outlooks: Vec<Outlook>,
}

impl Preflight {
    pub async fn run(config: &Config) -> Self {
        let jobs: Vec<JobNeeds> = config.jobs.iter().map(JobNeeds::of).collect();
        let mut findings = Findings(warnings(config));
        let redis = redis::check(&config.store, &jobs, &mut findings).await;
        application::check(config, &jobs, &mut findings).await;
        sql::check(config, &jobs, redis.is_usable, &mut findings).await;
        changes::check(&jobs, &mut findings).await;
        if redis.is_usable
            && let Ok(neighbours) = Neighbours::ask(&config.store).await
            && let Some(conflict) = neighbours.conflict(&config.jobs, config.store.namespace())
        {
            let remedy = "set `namespace` under [redis] in one of the two";
            findings.warn("redis", conflict, remedy);
        }
        check_host(config, &mut findings);
        let outlooks = jobs.iter().map(|job| Outlook::of(job, redis.server.as_ref(), &findings.0)).collect();
        Self { findings: findings.0, acl: redis.acl, outlooks }
    }

    pub fn count(&self, level: Level) -> usize {
        self.findings.iter().filter(|finding| finding.level == level).count()
    }
}

/// What is valid in the configuration, and yet unsafe or unfinished. No server is asked.
pub fn warnings(config: &Config) -> Vec<Finding> {
    let mut findings = Findings::default();
    if config.store.has_unchecked_tls() {
        let text = "its certificate is not checked, so another server could pose as it";
        findings.warn("redis", text, "name its certificate or its authority in tls_ca_file under [redis]");
    }
    for cache in config.caches.iter().filter(|cache| cache.layout.settings().guessed) {
        findings.warn(
            &format!("cache {}", cache.name),
            "init only guessed its key and shape, so its jobs have no schedule",
            "compare it with the application, run verify, then remove `guessed` and set `every`",
        );
    }
    application::warn_of_verify(config, &mut findings);
    findings.0
}

fn check_host(config: &Config, findings: &mut Findings) {
    if !config.services().state.folder().is_usable() {
        findings.warn(
            "state folder",
            format!("this user cannot write to {}", config.state_dir.display()),
            "make sure that the daemon's user can, or set state_dir to a folder of its own",
        );
    }
    let raises_alerts = config.jobs.iter().any(|job| job.downcast::<crate::alerts::Alerts>().is_some());
    match config.channels.len() {
        0 if raises_alerts => findings.warn(
            "channels",
            "there is none, so alerts show only on the status page and in the metrics",
            "add a [channels.NAME] table, and try it with `cacheopsd alert test`",
        ),
        0 => {}
        count => findings.ok("channels", format!("{count} configured; `cacheopsd alert test` sends to them")),
    }
}
