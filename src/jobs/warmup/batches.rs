//! Cutting the ids into batches: the top first, then as large as their rows allow, at the set rate.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep_until, timeout};

use super::TOP;
use crate::entry::{Ids, Rows};

const MOST_KEYS: usize = 2000;
const MOST_BYTES: usize = 1024 * 1024;
/// How long a batch waits to be filled, so that ids already read are not held up by a slow query.
const LINGER: Duration = Duration::from_millis(50);

/// The size of a row lately; 0 until one has been seen.
#[derive(Clone, Default)]
pub(super) struct RowSize(Arc<AtomicUsize>);

impl RowSize {
    pub fn note(&self, rows: &Rows) {
        if let Some(size) = rows.byte_size().checked_div(rows.len()) {
            self.0.store(size.max(1), Ordering::Relaxed);
        }
    }
}

pub(super) struct Batches {
    blocks: UnboundedReceiver<Ids>,
    block: Ids,
    /// How far `block` has been read.
    position: usize,
    taken: usize,
    row_size: RowSize,
    copies: usize,
    rate: Option<u32>,
    next_start: Instant,
}

impl Batches {
    pub fn new(blocks: UnboundedReceiver<Ids>, row_size: RowSize, copies: usize, rate: Option<u32>) -> Self {
        Self {
            blocks,
            block: Ids::default(),
            position: 0,
            taken: 0,
            row_size,
            copies,
            rate,
            next_start: Instant::now(),
        }
    }

    /// Whether the hottest ids have all been handed out.
    pub fn is_past_the_top(&self) -> bool {
        self.taken >= TOP
    }

    /// `None` at the end of the ids.
    pub async fn next(&mut self) -> Option<Ids> {
        let size = batch_size(self.taken, self.row_size.0.load(Ordering::Relaxed), self.copies, self.rate);
        let mut batch = Ids::default();
        loop {
            self.position = self.block.copy_some(self.position, size - batch.len(), &mut batch);
            if batch.len() == size {
                break;
            }
            let more = if batch.is_empty() {
                Ok(self.blocks.recv().await)
            } else {
                timeout(LINGER, self.blocks.recv()).await
            };
            let Ok(Some(block)) = more else { break };
            (self.block, self.position) = (block, 0);
        }
        self.taken += batch.len();
        if let Some(rate) = self.rate.filter(|_| !batch.is_empty()) {
            sleep_until(self.next_start).await;
            // Time lost to a slow server is not made up in a burst.
            self.next_start =
                self.next_start.max(Instant::now() - LINGER) + Duration::from_secs(batch.len() as u64) / rate;
        }
        (!batch.is_empty()).then_some(batch)
    }
}

fn batch_size(taken: usize, row_size: usize, copies: usize, rate: Option<u32>) -> usize {
    let by_rows = MOST_BYTES.checked_div(row_size * copies).map_or(TOP, |rows| rows.min(MOST_KEYS / copies));
    let by_rank = if taken < TOP { TOP - taken } else { usize::MAX };
    let by_rate = rate.map_or(usize::MAX, |rate| rate as usize / 10);
    by_rows.min(by_rank).min(by_rate).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_end_at_the_top_and_shrink_for_large_rows() {
        assert_eq!(batch_size(0, 0, 1, None), TOP);
        assert_eq!(batch_size(90, 200, 1, None), 10);
        assert_eq!(batch_size(100, 200, 1, None), MOST_KEYS);
        assert_eq!(batch_size(100, 20_000, 1, None), 52);
        assert_eq!(batch_size(100, 200, 10, None), 200);
        assert_eq!(batch_size(100, 200, 1, Some(5)), 1);
    }
}
