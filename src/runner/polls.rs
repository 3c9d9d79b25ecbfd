//! Waiting for a key to come or go. All who wait share one command, however many jobs there are.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::cadence::until_beat;
use crate::mutex::lock;
use crate::observe::which_exist;
use crate::store::Store;

const UNTIL_PRESENT: Duration = Duration::from_millis(100);
const UNTIL_ABSENT: Duration = Duration::from_millis(500);
/// One shard that hangs must not keep those waiting whose keys are on another.
const TIME_LIMIT: Duration = Duration::from_millis(500);

/// Clones share the polls. A wait also ends when Redis fails to answer, so that the caller meets the error
/// in its own command. It never ends before the next beat, so a loop around it does not spin.
#[derive(Clone)]
pub struct Polls {
    present: Arc<Poll>,
    absent: Arc<Poll>,
}

struct Poll {
    store: Store,
    period: Duration,
    /// Whether a wait ends with a key that exists, or with one that does not.
    awaits_presence: bool,
    /// `None` while no task is polling.
    waits: Mutex<Option<Vec<Wait>>>,
}

struct Wait {
    keys: Vec<Vec<u8>>,
    /// Dropping it ends the wait.
    end: oneshot::Sender<()>,
}

impl Polls {
    pub(super) fn new(store: &Store) -> Self {
        let poll = |period, awaits_presence| {
            let store = store.with_patience(Duration::ZERO);
            Arc::new(Poll { store, period, awaits_presence, waits: Mutex::default() })
        };
        Self { present: poll(UNTIL_PRESENT, true), absent: poll(UNTIL_ABSENT, false) }
    }

    pub async fn until_present(&self, key: &[u8]) {
        self.present.wait(vec![key.to_vec()]).await;
    }

    /// Until any one of the keys is.
    pub async fn until_absent(&self, keys: Vec<Vec<u8>>) {
        self.absent.wait(keys).await;
    }
}

impl Poll {
    async fn wait(self: &Arc<Self>, keys: Vec<Vec<u8>>) {
        let (end, ended) = oneshot::channel();
        let start = || {
            tokio::spawn(self.clone().keep_polling());
            Vec::new()
        };
        lock(&self.waits).get_or_insert_with(start).push(Wait { keys, end });
        let _ = ended.await;
    }

    async fn keep_polling(self: Arc<Self>) {
        let mut waits: Vec<Wait> = Vec::new();
        loop {
            sleep(until_beat(self.period)).await;
            {
                let mut new = lock(&self.waits);
                waits.extend(new.iter_mut().flat_map(std::mem::take));
                waits.retain(|wait| !wait.end.is_closed());
                if waits.is_empty() {
                    *new = None;
                    return;
                }
            }
            let keys: Vec<&Vec<u8>> = waits.iter().flat_map(|wait| &wait.keys).collect();
            let Ok(Ok(answers)) = timeout(TIME_LIMIT, which_exist(&self.store, &keys)).await else {
                waits.clear();
                continue;
            };
            let mut answers = &answers[..];
            waits.retain(|wait| {
                answers.split_off(..wait.keys.len()).is_some_and(|own| !own.contains(&self.awaits_presence))
            });
        }
    }
}
