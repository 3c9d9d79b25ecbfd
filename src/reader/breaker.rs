//! A circuit breaker.

use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::mutex::lock;

/// Opens after some failures in a row, then lets one call through for each pause until one succeeds.
pub struct Breaker {
    limit: u32,
    pause: Duration,
    failures: AtomicU32,
    next_trial: Mutex<Option<Instant>>,
}

impl Breaker {
    pub fn new(limit: u32, pause: Duration) -> Self {
        Self { limit, pause, failures: AtomicU32::new(0), next_trial: Mutex::new(None) }
    }

    /// Reads the clock only while it is open.
    pub fn admits(&self, now: impl FnOnce() -> Instant) -> bool {
        if self.failures.load(Relaxed) < self.limit {
            return true;
        }
        let now = now();
        let mut next_trial = lock(&self.next_trial);
        let due = next_trial.is_none_or(|at| now >= at);
        if due {
            *next_trial = Some(now + self.pause);
        }
        due
    }

    pub fn succeeded(&self) {
        if self.failures.load(Relaxed) > 0 {
            self.failures.store(0, Relaxed);
        }
    }

    pub fn failed(&self, now: Instant) {
        *lock(&self.next_trial) = Some(now + self.pause);
        if self.failures.load(Relaxed) < self.limit {
            self.failures.fetch_add(1, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opens_after_a_run_of_failures_and_closes_after_one_good_trial() {
        let start = Instant::now();
        let at = |seconds| move || start + Duration::from_secs(seconds);
        let breaker = Breaker::new(2, Duration::from_secs(5));
        breaker.failed(start);
        breaker.succeeded();
        breaker.failed(start);
        assert!(breaker.admits(at(0)));

        breaker.failed(start);
        assert!(!breaker.admits(at(4)));
        assert!(breaker.admits(at(5)));
        assert!(!breaker.admits(at(6)), "one trial at a time");
        assert!(breaker.admits(at(10)), "a trial that never ends does not hold it open");

        breaker.succeeded();
        assert!(breaker.admits(at(10)) && breaker.admits(at(10)));
    }
}
