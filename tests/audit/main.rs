//! Auditing the keyspace and smoothing its cliffs, on real servers.

#[path = "../support/mod.rs"]
mod support;

mod report;
mod smoothing;

use serde_json::Value;
use support::{Project, Redis};

fn project(url: &str, settings: &str) -> Project {
    let project = Project::new(url, "");
    project.job("audit", &format!("kind = 'audit'\n{settings}"));
    project
}

/// Runs Lua for `id` from 1 to `count`, which is far quicker than sending each command.
fn fill(redis: &Redis, count: u64, lua: &str) {
    for first in (1..=count).step_by(20_000) {
        let script = format!("for id = {first}, {} do {lua} end", count.min(first + 19_999));
        redis.run(&["EVAL", &script, "0"]);
    }
}

/// The element of one of the report's lists that has this name.
#[track_caller]
fn find<'a>(list: &'a Value, field: &str, name: &str) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|element| element[field] == name);
    found.unwrap_or_else(|| panic!("no {name} in {list}"))
}

fn all<'a>(list: &'a Value, field: &str) -> Vec<&'a Value> {
    list.as_array().unwrap().iter().map(|element| &element[field]).collect()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}
