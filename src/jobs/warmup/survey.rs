//! How warm Redis itself finds each of a cache's keys, by its LFU counter or else its idle time.

use std::ops::RangeInclusive;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};

use crate::duration::unix_millis;
use crate::observe::Scan;
use crate::observe::sampling::Caches;
use crate::store::{Node, Store, StoreError, decode};

/// Of the server's time, at most, while a survey lasts in the background.
pub(super) const SHARE: f64 = 0.005;
/// A new key's counter is 5, and one read, which may be ours, makes it 6.
const UNUSED_COUNTER: u32 = 6;

/// Keys that are in use, each with a warmth from 0 to 1.
pub(super) type Used = Vec<(Vec<u8>, f32)>;

pub(super) struct Survey {
    pub cache: String,
    pub glob: Vec<u8>,
    pub caches: Arc<Caches>,
    /// When a key may have been touched by us, or its use has been counted already, in Unix milliseconds.
    pub ignored: Vec<RangeInclusive<i64>>,
    /// Nothing better is known, so a key that shows no use counts too, below all others.
    pub takes_all: bool,
    /// Somebody is waiting for it.
    pub is_by_hand: bool,
}

impl Survey {
    pub fn pages(self, store: Store) -> BoxStream<'static, Result<Used, StoreError>> {
        let survey = Arc::new(self);
        let nodes = stream::once(async move { store.primaries().await });
        let of_all =
            move |nodes: Vec<Node>| stream::select_all(nodes.iter().map(|node| survey.clone().of(node)));
        nodes.map_ok(of_all).try_flatten().boxed()
    }

    fn of(self: Arc<Self>, node: &Node) -> BoxStream<'static, Result<Used, StoreError>> {
        let scan = Scan::of(node).matching(self.glob.clone());
        let scan = if self.is_by_hand { scan } else { scan.in_background() };
        let pages = stream::try_unfold((self, scan, None), async |(survey, mut scan, by_counter)| {
            let Some(mut keys) = scan.next_page().await? else { return Ok(None) };
            keys.retain(|key| survey.caches.holding(key).is_some_and(|cache| **cache == survey.cache));
            let (used, by_counter) = match keys.first() {
                None => (Used::new(), by_counter),
                Some(first) => {
                    let node = scan.node().clone();
                    // Only one of the two works under any policy, and INFO may not say which policy it is.
                    let by_counter = match by_counter {
                        Some(known) => known,
                        None => has_counters(&node, first).await,
                    };
                    (scan.beside(0, survey.ask(&node, keys, by_counter)).await?, Some(by_counter))
                }
            };
            Ok(Some((used, (survey, scan, by_counter))))
        });
        pages.boxed()
    }

    async fn ask(&self, node: &Node, keys: Vec<Vec<u8>>, by_counter: bool) -> Result<Used, StoreError> {
        let mut questions = redis::Pipeline::with_capacity(keys.len());
        for key in &keys {
            questions.cmd("OBJECT").arg(if by_counter { "FREQ" } else { "IDLETIME" }).arg(key);
        }
        let (replies, now, mut used) = (node.pipeline(&questions).await?, unix_millis(), Used::new());
        let least = self.takes_all.then_some(0.01);
        for (key, reply) in keys.into_iter().zip(replies) {
            let warmth = match decode::<Option<u32>>(reply) {
                Ok(Some(counter)) if by_counter => warmth_of_counter(counter).or(least),
                Ok(Some(idle)) => warmth_of_idle_time(idle, now, &self.ignored).or(least),
                Err(error) if !error.is_transient() => return Err(error.at(node.name())),
                _ => None,
            };
            used.extend(warmth.map(|warmth| (key, warmth)));
        }
        Ok(used)
    }
}

async fn has_counters(node: &Node, key: &[u8]) -> bool {
    match node.info("memory").await.unwrap_or_default().text("maxmemory_policy") {
        Some(policy) => policy.ends_with("lfu"),
        None => node.query::<u32>(redis::cmd("OBJECT").arg("FREQ").arg(key).take()).await.is_ok(),
    }
}

fn warmth_of_counter(counter: u32) -> Option<f32> {
    let steps = counter.checked_sub(UNUSED_COUNTER).filter(|steps| *steps > 0)? as f32;
    Some(steps / (steps + 10.0))
}

/// Redis counts idle time in whole seconds of its clock, so the touch was up to a second either way.
fn warmth_of_idle_time(seconds: u32, now_millis: i64, ignored: &[RangeInclusive<i64>]) -> Option<f32> {
    let touched = now_millis - i64::from(seconds) * 1000;
    let is_ignored =
        ignored.iter().any(|time| touched + 1000 >= *time.start() && touched - 1100 <= *time.end());
    (!is_ignored).then(|| 1.0 / (1.0 + (seconds as f32).ln_1p()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_touch_that_may_be_ours_gives_no_warmth() {
        let warmth = |idle| warmth_of_idle_time(idle, 100_000, &[0..=20_000, 60_000..=70_000]);
        assert!(warmth(0) > warmth(10) && warmth(10) > warmth(50) && warmth(50).is_some());
        assert_eq!([29, 35, 41, 79, 90].map(warmth), [None; 5]);
        assert_eq!([5, 6].map(warmth_of_counter), [None; 2]);
        assert!(warmth_of_counter(7) < warmth_of_counter(200));
    }
}
