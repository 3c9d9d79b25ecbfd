//! Replacing large strings by WATCH and MULTI. A script would be ten times as slow, because Lua hashes
//! every byte of the value that was seen, the one that is there and the new one.
//!
//! A *transaction* begins before the look. If none of its keys has been touched by the time of the write,
//! each still holds what was seen. Otherwise it writes nothing, and the scripts compare key by key.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Pipeline, Value as Reply};

use super::Cache;
use super::look::keys_of;
use crate::entry::Ids;
use crate::mutex::lock;
use crate::store::{Node, Store};

/// Below these, a script costs less than a further round trip.
const SMALLEST_ENTRY: usize = 2048;
const FEWEST_BYTES: usize = 64 * 1024;
/// The time that Redis needs for a WATCH grows with the square of its keys.
const MOST_KEYS: usize = 512;

/// The connections of one session's transactions. Each serves one at a time.
#[derive(Default)]
pub(super) struct Transactions {
    idle: Mutex<Vec<(Node, MultiplexedConnection)>>,
    is_refused: AtomicBool,
}

/// Dropping it closes the connection, which ends the watch.
pub(super) struct Transaction {
    pool: Arc<Transactions>,
    node: Node,
    connection: MultiplexedConnection,
}

pub(super) enum Commit {
    /// For each command, whether it found its key.
    Done(Vec<bool>),
    Aborted,
    Unanswered,
}

impl Transactions {
    /// `None` if it is not worth it or cannot be had. An outage is left for the look to meet.
    pub async fn begin(self: &Arc<Self>, store: &Store, cache: &Cache, ids: &Ids) -> Option<Transaction> {
        let Cache { layout, sizes, .. } = cache;
        let (size, keys) = (sizes.entry.load(Ordering::Relaxed), ids.len() * layout.copies());
        let is_worth_it = size >= SMALLEST_ENTRY && size * keys >= FEWEST_BYTES && keys <= MOST_KEYS;
        if !is_worth_it
            || layout.is_hash()
            || self.is_refused.load(Ordering::Relaxed)
            || store.keeps_slots_apart().await.ok()?
        {
            return None;
        }
        let node = store.primaries().await.ok()?.pop()?;
        let idle = lock(&self.idle).pop().filter(|(known, _)| *known == node);
        let mut connection = match idle {
            Some((_, connection)) => connection,
            None => node.dedicated(AsyncConnectionConfig::new(), false).await.ok()?,
        };
        // No write is sent until MULTI is known to be accepted, since without it they would have no condition.
        let mut opening = redis::pipe();
        opening.cmd("WATCH").arg(keys_of(layout, ids)).cmd("MULTI");
        let replies = connection.send_packed_commands(&opening, 0, opening.len()).await.ok()?;
        if replies != [Reply::Okay, Reply::Okay] {
            self.is_refused.store(true, Ordering::Relaxed);
            return None;
        }
        Some(Transaction { pool: self.clone(), node, connection })
    }
}

impl Transaction {
    /// `writes` are SETs of watched keys.
    pub async fn commit(mut self, mut writes: Pipeline) -> Commit {
        writes.cmd("EXEC");
        let Ok(mut replies) = self.connection.send_packed_commands(&writes, 0, writes.len()).await else {
            return Commit::Unanswered;
        };
        let commit = match replies.pop() {
            Some(Reply::Array(set)) if set.len() == replies.len() => {
                Commit::Done(set.iter().map(|reply| *reply == Reply::Okay).collect())
            }
            Some(Reply::Nil) => Commit::Aborted,
            // Whatever is wrong, the scripts will meet it and say so.
            _ => {
                self.pool.is_refused.store(true, Ordering::Relaxed);
                return Commit::Unanswered;
            }
        };
        lock(&self.pool.idle).push((self.node, self.connection));
        commit
    }
}
