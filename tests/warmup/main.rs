//! The warmup job and the guarded write, through the real binary.

#[path = "../support/mod.rs"]
mod support;

mod errors;
mod memory;
mod races;
mod servers;
mod warm;
mod writing;

use serde_json::Value;

/// `written`, `present`, `missing` and `retracted`.
#[track_caller]
fn counts(report: &Value) -> [u64; 4] {
    ["written", "present", "missing", "retracted"].map(|name| report[name].as_u64().unwrap())
}
