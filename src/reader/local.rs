//! The last answers that this process saw: for hot keys, and for when Redis or the loader fails.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::quality::RandomState;

const GENERATIONS: usize = 1024;

pub struct Local {
    answers: moka::sync::Cache<Vec<u8>, Arc<Remembered>, RandomState>,
    /// Counts invalidations. Keys share these, which at worst costs a local answer or a shared load.
    generations: Box<[AtomicU64]>,
    hasher: RandomState,
    epoch: Instant,
}

pub struct Remembered {
    pub value: Option<Bytes>,
    /// An envelope's expiry in Unix milliseconds.
    pub expiry: Option<i64>,
    /// Microseconds from the epoch to the start of the last read that gave this answer.
    confirmed: AtomicU64,
}

impl Local {
    pub fn new(entries: u64, bytes: u64) -> Self {
        // One weight keeps both limits: no answer weighs less than its share of the bytes.
        let share = (bytes / entries.max(1)).max(1);
        let weigh = move |key: &Vec<u8>, answer: &Arc<Remembered>| {
            let size = key.len() + answer.value.as_ref().map_or(0, Bytes::len);
            u32::try_from(share.max(size as u64)).unwrap_or(u32::MAX)
        };
        let answers = moka::sync::Cache::builder()
            .max_capacity(bytes.min(entries.saturating_mul(share)))
            .weigher(weigh);
        Self {
            answers: answers.build_with_hasher(RandomState::default()),
            generations: (0..GENERATIONS).map(|_| AtomicU64::new(0)).collect(),
            hasher: RandomState::default(),
            epoch: Instant::now(),
        }
    }

    fn counter(&self, key: &[u8]) -> &AtomicU64 {
        &self.generations[self.hasher.hash_one(key) as usize % GENERATIONS]
    }

    fn micros(&self, at: Instant) -> u64 {
        at.duration_since(self.epoch).as_micros() as u64
    }

    /// Changes whenever the key is invalidated in this process.
    pub fn generation(&self, key: &[u8]) -> u64 {
        self.counter(key).load(SeqCst)
    }

    pub fn get(&self, key: &[u8]) -> Option<Arc<Remembered>> {
        self.answers.get(key)
    }

    pub fn age(&self, answer: &Remembered, now: Instant) -> Duration {
        Duration::from_micros(self.micros(now).saturating_sub(answer.confirmed.load(Relaxed)))
    }

    /// Notes that an answer still held at this time.
    pub fn confirm(&self, answer: &Remembered, at: Instant) {
        answer.confirmed.store(self.micros(at), Relaxed);
    }

    /// Keeps the answer of a read that began at this time and generation, unless it has been invalidated since.
    pub fn remember(
        &self,
        key: &[u8],
        value: Option<Bytes>,
        expiry: Option<i64>,
        at: Instant,
        generation: u64,
    ) {
        if self.generation(key) != generation {
            return;
        }
        let confirmed = AtomicU64::new(self.micros(at));
        self.answers.insert(key.to_vec(), Arc::new(Remembered { value, expiry, confirmed }));
        if self.generation(key) != generation {
            self.forget(key);
        }
    }

    pub fn forget(&self, key: &[u8]) {
        self.answers.invalidate(key);
    }

    pub fn invalidate(&self, key: &[u8]) {
        self.counter(key).fetch_add(1, SeqCst);
        self.forget(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held_after_filling(entries: u64, bytes: u64, size: usize) -> u64 {
        let local = Local::new(entries, bytes);
        for key in 0..1000u32 {
            local.remember(&key.to_le_bytes(), Some(vec![0; size].into()), None, Instant::now(), 0);
        }
        local.answers.run_pending_tasks();
        local.answers.entry_count()
    }

    #[test]
    fn both_limits_hold() {
        assert_eq!(held_after_filling(100, 1 << 20, 10), 100);
        assert_eq!(held_after_filling(100, 10_000, 996), 10);
        assert_eq!(held_after_filling(0, 1 << 20, 10), 0);
    }

    #[test]
    fn a_read_from_before_an_invalidation_is_not_kept() {
        let local = Local::new(10, 1 << 20);
        let generation = local.generation(b"k");
        local.invalidate(b"k");
        local.remember(b"k", Some("old".into()), None, Instant::now(), generation);
        assert!(local.get(b"k").is_none());
    }
}
