//! Real servers and the real binary, shared by every test binary and the benchmarks.
//!
//! Everything here blocks, panics on failure, and ends its processes when it is dropped.

// Each test binary uses a different part.
#![allow(dead_code, unused_imports)]

mod cluster;
pub mod crowd;
mod inbox;
mod installation;
mod load;
mod process;
mod project;
mod proxy;
mod sentinel;
mod server;
pub mod shop;
pub mod sql;
mod stand_in;
mod tls;

use std::time::{Duration, Instant};

pub use cacheopsd::internals::drill::server::Port;
pub use cluster::{Cluster, slot_of};
pub use inbox::{Inbox, Mood};
pub use installation::Installation;
pub use load::Load;
pub use process::{Output, Process, Signal, memory_of, signal};
pub use project::{Daemon, Project, Response};
pub use proxy::Proxy;
pub use sentinel::Sentinels;
pub use server::{Redis, command, redis_tool};
pub use stand_in::{StandIn, Words};
pub use tls::{Certificates, TlsRedis};

/// Long enough for a heavily loaded machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        std::thread::sleep(next_pause(what, started));
    }
}

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Like [`wait_until`], but lets the test's other tasks run meanwhile.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !condition().await {
        tokio::time::sleep(next_pause(what, started)).await;
    }
}

#[track_caller]
fn next_pause(what: &str, started: Instant) -> Duration {
    assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
    (started.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(50))
}
