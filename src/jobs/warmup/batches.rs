//! Cutting the ranking into batches: the top first, then as large as their rows allow, at the set rate.
//!
//! A database finds rows about three times as fast when their ids are close together. So the ranking is taken
//! in *windows*, and each window is sorted by id before it is cut. The windows are small where the ids are hot.

use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep_until, timeout};

use crate::entry::Ids;

/// How many of the hottest ids make a cache ready for traffic.
const TOP: usize = 100;
/// How long a batch waits to be filled, so that ids already read are not held up by a slow query.
const LINGER: Duration = Duration::from_millis(50);
/// A window has up to this many times the ids of all those before it.
const WINDOW_GROWTH: usize = 8;
/// Larger windows gain little more, and this many batches take a second or two.
const MOST_BATCHES_IN_A_WINDOW: usize = 256;

/// What the cache can take now, in ids.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub batch: usize,
    pub sorted: usize,
}

#[derive(Default)]
struct Cursor {
    ids: Ids,
    position: usize,
}

impl Cursor {
    /// Moves ids to `out` until that has `size`, and tells whether there were enough.
    fn top_up(&mut self, out: &mut Ids, size: usize) -> bool {
        self.position = self.ids.copy_some(self.position, size.saturating_sub(out.len()), out);
        out.len() >= size
    }
}

pub(super) struct Batches {
    blocks: UnboundedReceiver<Ids>,
    block: Cursor,
    window: Cursor,
    taken: usize,
    rate: Option<u32>,
    next_start: Instant,
}

impl Batches {
    pub fn new(blocks: UnboundedReceiver<Ids>, rate: Option<u32>) -> Self {
        let (block, window) = Default::default();
        Self { blocks, block, window, taken: 0, rate, next_start: Instant::now() }
    }

    /// Whether the hottest ids have all been handed out.
    pub fn is_past_the_top(&self) -> bool {
        self.taken >= TOP
    }

    /// `None` at the end of the ids.
    pub async fn next(&mut self, limits: Limits) -> Option<Ids> {
        let (size, mut batch) = (batch_size(self.taken, limits.batch, self.rate), Ids::default());
        self.window.top_up(&mut batch, size);
        if batch.is_empty() {
            let ids = self.next_window(size, window_size(self.taken, size, limits.sorted, self.rate)).await;
            self.window = Cursor { ids: if ids.len() > size { ids.sorted() } else { ids }, position: 0 };
            self.window.top_up(&mut batch, size);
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

    /// Waits a moment for enough ids to make a batch, and beyond that takes only those that have come.
    async fn next_window(&mut self, batch: usize, most: usize) -> Ids {
        let mut window = Ids::default();
        while !self.block.top_up(&mut window, most) {
            let more = match window.len() {
                0 => self.blocks.recv().await,
                few if few < batch => timeout(LINGER, self.blocks.recv()).await.unwrap_or(None),
                _ => self.blocks.try_recv().ok(),
            };
            let Some(ids) = more else { break };
            self.block = Cursor { ids, position: 0 };
        }
        window
    }
}

fn batch_size(taken: usize, by_rows: usize, rate: Option<u32>) -> usize {
    let by_rank = if taken < TOP { TOP - taken } else { usize::MAX };
    let by_rate = rate.map_or(usize::MAX, |rate| rate as usize / 10);
    by_rows.min(by_rank).min(by_rate).max(1)
}

/// A whole number of batches, and at least one.
fn window_size(taken: usize, batch: usize, sorted: usize, rate: Option<u32>) -> usize {
    let by_rank = if taken < TOP { 0 } else { taken * WINDOW_GROWTH };
    let by_rate = rate.map_or(usize::MAX, |rate| rate as usize);
    (by_rank.min(by_rate).min(sorted) / batch).clamp(1, MOST_BATCHES_IN_A_WINDOW) * batch
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry::Id;

    #[test]
    fn batches_end_at_the_top_and_follow_the_rate() {
        assert_eq!(batch_size(0, 2000, None), TOP);
        assert_eq!(batch_size(90, 2000, None), 10);
        assert_eq!(batch_size(100, 2000, None), 2000);
        assert_eq!(batch_size(100, 2000, Some(5)), 1);
    }

    /// The order in which a ranking from 50,000 down to 1 is handed out.
    async fn order(limits: Limits) -> Vec<u64> {
        let (sender, blocks) = tokio::sync::mpsc::unbounded_channel();
        let ranking: Vec<Id> = (1..=50_000u64).rev().map(Id::from).collect();
        ranking.chunks(777).for_each(|ids| sender.send(ids.iter().map(Id::as_ref).collect()).unwrap());
        drop(sender);
        let (mut batches, mut order) = (Batches::new(blocks, None), Vec::new());
        while let Some(batch) = batches.next(limits).await {
            assert!(batch.len() <= limits.batch);
            order.extend(batch.iter().map(|id| id.to_text().parse::<u64>().unwrap()));
        }
        order
    }

    #[tokio::test]
    async fn windows_are_sorted_and_grow_down_the_ranking() {
        let windows = [(49_901..=50_000), (49_101..=49_900), (41_901..=49_100)].map(Vec::from_iter);
        let mut order = order(Limits { batch: 100, sorted: usize::MAX }).await;
        assert!(order[..TOP].iter().eq(windows[0].iter().rev()));
        assert_eq!(order[TOP..8100], windows[1..].concat());
        order.sort_unstable();
        assert!(order.into_iter().eq(1..=50_000));
    }

    #[tokio::test]
    async fn where_room_is_short_the_order_is_the_rankings() {
        assert!(order(Limits { batch: 100, sorted: 150 }).await.into_iter().eq((1..=50_000).rev()));
    }
}
