//! One cache: reading its entries, filling it, and invalidating it.
//!
//! An id's *entry* is what Redis holds for its *row*, under one key or several copies. Callers open a
//! [`Session`], hand it ids, and get an [`Outcome`] for each. Everything else stays inside.
//!
//! With `fill_url` the application makes the entries, and we only ask it to (see `application`). Otherwise
//! we write them. An application's DEL of an absent key leaves no trace, so no condition can protect a write to one.
//! Hence the *guarded write*:
//!
//! 1. Find the keys that are absent, or *look* at the entries that are to be replaced. Then read the rows.
//! 2. Put a *record* of the batch in the *journal*. Write each key only if it still holds what was seen.
//! 3. After the setting `settle`, make the *second read* of the rows, and take back what has changed.
//! 4. If a transaction may have been open all that time, keep the record for a *later read*.

mod application;
mod backend;
mod backlog;
mod budget;
mod commands;
mod compare;
mod error;
pub mod evidence;
mod existence;
mod fetched;
mod fetcher;
mod fill;
mod handle;
mod invalidate;
mod journal;
mod judge;
mod look;
mod options;
mod outcome;
mod prepared;
mod presence;
mod questions;
mod record;
mod removal;
mod replay;
mod room;
mod second_read;
mod session;
mod sizes;
mod table;
mod table_session;
mod transaction;
mod trial;
mod turn;
mod writer;

pub use application::{Application, Gates, Probe};
pub use backend::Backend;
pub use compare::Suspects;
pub use error::CacheError;
pub use existence::are_longer_than;
pub use fetched::{Fetched, Found};
pub use handle::Cache;
pub use invalidate::Disagreeing;
pub use judge::{Judgement, Verdict};
pub use look::keys_of;
pub use options::{MemoryLimits, SessionOptions};
pub use outcome::{ById, Fill, Filled, Outcome};
pub use prepared::Example;
pub use presence::Presence;
pub use replay::replay_journal;
pub use session::Session;
pub use table::Table;
pub use table_session::TableSession;

/// What a session sends, in ACL spelling.
pub const COMMANDS: &[&str] = &[
    "exists", "get", "hdel", "hget", "hgetall", "hkeys", "hlen", "hset", "mget", "pexpire", "pttl", "scan",
    "set", "type", "unlink",
];
