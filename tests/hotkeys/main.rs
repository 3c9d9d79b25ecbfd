//! Finding hot keys and splitting them, on real servers.

#[path = "../support/mod.rs"]
mod support;

mod detection;
mod monitor;
mod splitting;

use serde_json::Value;
use support::{Project, wait_for};

fn project(url: &str, settings: &str) -> Project {
    let project = Project::new(url, "");
    project.job("hotkeys", &format!("kind = 'hotkeys'\n{settings}"));
    project
}

fn names(report: &Value) -> Vec<&str> {
    report["keys"].as_array().unwrap().iter().map(|key| key["key"].as_str().unwrap()).collect()
}

/// Null if the key is not listed.
fn entry<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["keys"].as_array().unwrap().iter().find(|key| key["key"] == name).unwrap_or(&Value::Null)
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}

/// Runs passes until one satisfies `is_settled`. On a loaded machine a window can miss the traffic.
#[track_caller]
fn report_when(project: &Project, is_settled: impl Fn(&Value) -> bool) -> Value {
    wait_for("a report that shows the load", || {
        let report = project.report("hotkeys");
        println!("{report}");
        is_settled(&report).then_some(report)
    })
}
