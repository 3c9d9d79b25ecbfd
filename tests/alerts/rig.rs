//! A daemon that evaluates quickly, the webhook that it tells, and an application to watch.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use redis::Connection;
use serde_json::Value;

use crate::fake::Fake;
use crate::support::{Daemon, Project, Redis, wait_for};

/// A rule that fires for as long as the server has a `maxmemory`, so that a test can switch it.
pub const SWITCH: &str = "[rules.switch]\nmetric = 'memory_used'\nabove = 0.0\n";

pub fn switch(redis: &Redis, on: bool) {
    redis.run(&["CONFIG", "SET", "maxmemory", if on { "1gb" } else { "0" }]);
}

pub fn project(redis: &Redis, oncall: &Fake, tables: &str, job: &str) -> Project {
    let project = Project::new(&redis.url(), &format!("[channels.oncall]\n{}{tables}", oncall.settings()));
    project.job("alerts", &format!("kind = 'alerts'\nevery = '200ms'\n{job}"));
    project
}

pub fn value_of(daemon: &Daemon, rule: &str) -> Option<f64> {
    daemon.metric("cacheopsd_alert_value", &[&format!("rule=\"{rule}\"")])
}

/// Waits until so many of a rule's subjects are in a state.
#[track_caller]
pub fn wait_for_state(daemon: &Daemon, rule: &str, state: &str, subjects: f64) {
    let labels = [format!("rule=\"{rule}\""), format!("state=\"{state}\"")];
    let found =
        || daemon.metric("cacheopsd_alerts", &[&labels[0], &labels[1]]).filter(|found| *found == subjects);
    wait_for(&format!("{subjects} of {rule} to be {state}"), found);
}

/// Waits until the daemons have read INFO from this server several more times.
pub fn wait_for_evaluations(redis: &Redis) {
    let reads = || redis.calls("zrange");
    let before = reads();
    wait_for("more evaluations", || (reads() >= before + 6).then_some(()));
}

pub fn description(alert: &Value) -> &str {
    alert["annotations"]["description"].as_str().unwrap()
}

/// Runs each case on a thread of its own, since they mostly wait.
pub fn side_by_side<T: Send>(cases: impl IntoIterator<Item = T>, test: impl Fn(T) + Sync) {
    std::thread::scope(|scope| cases.into_iter().for_each(|case| drop(scope.spawn(|| test(case)))));
}

/// Repeats a step on a connection of its own until it is dropped.
pub struct Traffic {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Traffic {
    /// The step is given a counter. It ends the traffic by failing, as when the server stops.
    pub fn on(
        redis: &Redis,
        mut step: impl FnMut(&mut Connection, u64) -> redis::RedisResult<()> + Send + 'static,
    ) -> Self {
        let mut connection = redis.connection();
        Self::repeat(move |count| step(&mut connection, count).is_ok())
    }

    pub fn repeat(mut step: impl FnMut(u64) -> bool + Send + 'static) -> Self {
        let stop = Arc::<AtomicBool>::default();
        let stopped = stop.clone();
        let thread = std::thread::spawn(move || {
            for count in 0.. {
                if stopped.load(Ordering::Relaxed) || !step(count) {
                    break;
                }
                std::thread::sleep(Duration::from_millis(2));
            }
        });
        Self { stop, thread: Some(thread) }
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
