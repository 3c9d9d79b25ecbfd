//! The changes that await their recheck, in the order in which they came.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use crate::changes::Position;
use crate::entry::Ids;
use crate::mutex::lock;

/// Above this the feed waits, so that memory does not grow with a transaction or with `settle`.
const MOST_BYTES: usize = 16 << 20;
const IDS_AT_ONCE: usize = 4096;
/// Rechecks that fall due within this time of each other are made together.
const GATHERING: Duration = Duration::from_millis(20);

#[derive(Debug, Default)]
pub(super) struct Recheck {
    pub ids: Ids,
    pub is_burst: bool,
    /// It may be stored once this recheck has been made.
    pub position: Option<Position>,
}

impl Recheck {
    fn size(&self) -> usize {
        2 * (size_of::<Self>() + self.ids.byte_size())
    }
}

#[derive(Default)]
pub(super) struct Rechecks {
    /// With their size in all.
    waiting: Mutex<(VecDeque<(Instant, Recheck)>, usize)>,
    added: Notify,
    taken: Notify,
}

impl Rechecks {
    pub async fn add(&self, recheck: Recheck, settle: Duration) {
        let due = Instant::now() + settle;
        while lock(&self.waiting).1 > MOST_BYTES {
            self.taken.notified().await;
        }
        let (rechecks, bytes) = &mut *lock(&self.waiting);
        *bytes += recheck.size();
        rechecks.push_back((due, recheck));
        self.added.notify_one();
    }

    /// Waits for the next that are due, and gives them as one.
    pub async fn next(&self) -> Recheck {
        let due = loop {
            let first = lock(&self.waiting).0.front().map(|(due, _)| *due);
            match first {
                Some(due) => break due,
                None => self.added.notified().await,
            }
        };
        sleep_until(due + GATHERING).await;
        let ((rechecks, bytes), now, mut all) =
            (&mut *lock(&self.waiting), Instant::now(), Recheck::default());
        while all.ids.len() < IDS_AT_ONCE
            && let Some((_, recheck)) = rechecks.pop_front_if(|(due, _)| *due <= now)
        {
            *bytes -= recheck.size();
            all.ids.extend(recheck.ids.iter());
            all.is_burst |= recheck.is_burst;
            all.position = recheck.position.or(all.position);
        }
        self.taken.notify_one();
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SETTLE: Duration = Duration::from_secs(1);

    fn recheck(id: &str, cursor: Option<&str>) -> Recheck {
        let mut ids = Ids::default();
        ids.push_parts([id]);
        Recheck { ids, is_burst: false, position: cursor.map(|cursor| Position::Cursor(Some(cursor.into()))) }
    }

    #[tokio::test(start_paused = true)]
    async fn a_position_comes_only_with_the_rechecks_before_it_and_never_before_settle() {
        let (rechecks, started) = (Rechecks::default(), Instant::now());
        rechecks.add(recheck("1", Some("a")), SETTLE).await;
        rechecks.add(recheck("2", None), SETTLE).await;
        tokio::time::sleep(SETTLE / 2).await;
        rechecks.add(recheck("3", Some("b")), SETTLE).await;
        let first = rechecks.next().await;
        assert!(started.elapsed() >= SETTLE);
        assert_eq!((first.ids.len(), first.position), (2, recheck("", Some("a")).position));
        assert_eq!(rechecks.next().await.position, recheck("", Some("b")).position);
        assert!(started.elapsed() >= SETTLE * 3 / 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_queue_holds_the_feed_back_until_a_recheck_is_made() {
        let (rechecks, started) = (Rechecks::default(), Instant::now());
        rechecks.add(recheck(&"x".repeat(MOST_BYTES), None), SETTLE).await;
        let added = async {
            rechecks.add(recheck("2", None), SETTLE).await;
            started.elapsed()
        };
        assert!(tokio::join!(added, rechecks.next()).0 >= SETTLE);
    }
}
