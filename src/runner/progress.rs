//! How far a pass has got, for whoever wants to draw it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Clone, Default)]
pub struct Progress {
    done: Arc<AtomicU64>,
    total: Arc<AtomicU64>,
}

impl Progress {
    pub fn advance(&self, items: u64) {
        self.done.fetch_add(items, Ordering::Relaxed);
    }

    pub fn set_total(&self, items: u64) {
        self.total.store(items, Ordering::Relaxed);
    }

    /// Items done, and how many there are if that is known yet.
    pub fn read(&self) -> (u64, Option<u64>) {
        let [done, total] = [&self.done, &self.total].map(|count| count.load(Ordering::Relaxed));
        (done, (total > 0).then_some(total))
    }
}
