//! The daemon as an operator meets it: real processes, signals and servers.

#[path = "../support/mod.rs"]
mod support;

mod cold;
mod crowd;
mod hosts;
mod idle;
mod panics;
mod reloading;
mod scans;
mod seeing;
mod state;
mod supervision;
mod systemd;
mod upgrade;

use serde_json::Value;

use support::sql::Sql;
use support::{Daemon, Project, shop, wait_until};

const PRODUCTS: usize = 300;

fn database() -> Sql {
    shop::with_products(Sql::sqlite(), PRODUCTS as u64)
}

/// One host's installation, whose warmup is due at start and then not again.
fn host(redis_url: &str, sql: &Sql) -> Project {
    shop::project(redis_url, sql, "settle = '50ms'\n", "every = '1h'\n")
}

/// How many passes of the job this daemon has ended with this outcome.
fn runs(daemon: &Daemon, job: &str, outcome: &str) -> u64 {
    let labels = [format!("job_name={job:?}"), format!("outcome={outcome:?}")];
    daemon.metric("cacheopsd_job_runs_total", &labels.each_ref().map(String::as_str)).unwrap_or(0.0) as u64
}

#[track_caller]
fn wait_for_runs(daemon: &Daemon, job: &str, outcome: &str, least: u64) {
    wait_until(&format!("{least} {outcome} runs of {job}"), || runs(daemon, job, outcome) >= least);
}

/// A job's part of `status --json`.
fn status(project: &Project, job: &str) -> Value {
    let all = project.run(&["status", "--json"]).json();
    all["jobs"].as_array().unwrap().iter().find(|found| found["job"] == job).unwrap().clone()
}

/// Lets the daemon look at Redis several times, for a test that expects nothing to come of it.
fn let_it_look(redis: &support::Redis) {
    let before = redis.calls("get");
    wait_until("the daemon to look again", || redis.calls("get") >= before + 5);
}
