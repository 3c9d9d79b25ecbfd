//! Lifetimes that keep entries written together from expiring together.

use std::time::Duration;

/// 2^64 divided by the golden ratio. Each step lands in the largest gap that the earlier ones left,
/// so any run of lifetimes covers the range evenly, where random ones would clump.
const GOLDEN_STEP: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Debug, Clone)]
pub struct Lifetimes {
    shortest_millis: u64,
    choices: u64,
    position: u64,
}

impl Lifetimes {
    /// Whole milliseconds from `ttl - jitter` to `ttl + jitter`, and never zero.
    pub fn new(ttl: Duration, jitter: Duration, seed: u64) -> Self {
        let shortest_millis = (ttl.saturating_sub(jitter).as_millis() as u64).max(1);
        let longest_millis = ((ttl + jitter).as_millis() as u64).max(shortest_millis);
        Self {
            shortest_millis,
            choices: longest_millis - shortest_millis + 1,
            position: xxhash_rust::xxh3::xxh3_64(&seed.to_le_bytes()),
        }
    }

    #[inline]
    pub fn next_lifetime(&mut self) -> Duration {
        self.position = self.position.wrapping_add(GOLDEN_STEP);
        let extra = (u128::from(self.position) * u128::from(self.choices)) >> 64;
        Duration::from_millis(self.shortest_millis + extra as u64)
    }
}
