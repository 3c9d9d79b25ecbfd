//! The daemon's list of hot keys, and the names of their copies.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};
use std::time::Duration;

use foldhash::HashMap;
use redis::cmd;

use crate::store::{Store, StoreError};

/// An old list does no harm: a copy that has been withdrawn is a miss, which falls back to its source.
const POLL: Duration = Duration::from_secs(1);
/// Local answers hide a key's reads from the daemon, which then withdraws it. Dropping it here too
/// would send the whole load back to Redis, so it is kept while it has this many reads between polls.
const STILL_BUSY: u64 = 100;

pub struct HotKeys {
    store: Store,
    list: Vec<u8>,
    keys: RwLock<HashMap<Vec<u8>, HotKey>>,
}

#[derive(Default)]
struct HotKey {
    copies: Vec<Vec<u8>>,
    reads: AtomicU64,
}

impl HotKeys {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), list: store.own_key("hot"), keys: RwLock::default() }
    }

    /// Keeps the list current, for ever.
    pub async fn follow(self: Arc<Self>) {
        loop {
            if let Ok(listed) = self.store.run(&self.list, cmd("HGETALL").arg(&self.list).take()).await {
                self.replace(listed);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    fn replace(&self, listed: Vec<(Vec<u8>, Vec<u8>)>) {
        let mut keys = self.keys.write().unwrap_or_else(PoisonError::into_inner);
        keys.retain(|_, hot| std::mem::take(hot).reads.into_inner() >= STILL_BUSY);
        for (key, names) in listed {
            keys.entry(key).or_default().copies = parse_names(&names);
        }
    }

    /// Returns whether the key is hot.
    pub fn note_read(&self, key: &[u8]) -> bool {
        self.keys().get(key).map(|hot| hot.reads.fetch_add(1, Relaxed)).is_some()
    }

    pub fn random_copy(&self, key: &[u8]) -> Option<Vec<u8>> {
        fastrand::choice(&self.keys().get(key)?.copies).cloned()
    }

    /// The copies that Redis lists now, and those that this process may still be reading.
    pub async fn current_copies(&self, key: &[u8]) -> Result<Vec<Vec<u8>>, StoreError> {
        let listed = match self.store.run(&self.list, cmd("HGET").arg(&self.list).arg(key).take()).await {
            // A user who may not read the list reads no copies.
            Err(error) if error.is_refusal() => None,
            listed => listed?,
        };
        let mut names = listed.map(|names: Vec<u8>| parse_names(&names)).unwrap_or_default();
        names.extend(self.keys().get(key).into_iter().flat_map(|hot| hot.copies.clone()));
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }

    fn keys(&self) -> RwLockReadGuard<'_, HashMap<Vec<u8>, HotKey>> {
        self.keys.read().unwrap_or_else(PoisonError::into_inner)
    }
}

fn parse_names(json: &[u8]) -> Vec<Vec<u8>> {
    let names: Vec<String> = serde_json::from_slice(json).unwrap_or_default();
    names.into_iter().map(String::into_bytes).collect()
}
