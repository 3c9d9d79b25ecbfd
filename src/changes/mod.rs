//! Which rows of a database have changed, as the ids of a cache's entries.
//!
//! An [`Origin`] says where changes come from: PostgreSQL's or MySQL's *log*, or *polling* a query. Opening
//! it gives a [`Feed`] of [`Changes`], each of which a new query already sees. A [`Position`] is where a
//! later feed can go on from. A [`Gap`] says that rows may have changed whose ids will never come. A
//! *survey* is the question, asked once a second, of where the log ends and whether it is still the right one.

mod advice;
mod batch;
mod bytes;
mod feed;
mod inspection;
mod log;
mod lookup;
mod mysql;
mod origin;
mod polling;
mod postgres;

use serde::{Deserialize, Serialize};

pub use advice::{Advice, Severity};
pub use feed::Feed;
pub use origin::{Mapping, Origin, Table, Way};

use crate::entry::Ids;

/// A bounded part of what has changed. A large transaction comes in many.
#[derive(Debug, Default)]
pub struct Changes {
    /// One can come more than once.
    pub ids: Ids,
    /// The changed rows behind them.
    pub rows: u64,
    pub gap: Option<Gap>,
    /// A feed that is opened here repeats nothing that must follow these changes, but may repeat them.
    pub position: Option<Position>,
    /// Whatever was committed before this Unix time has now come, or is covered by a gap.
    pub complete_millis: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Position {
    Postgres {
        /// The cluster and its timeline.
        server: String,
        /// A digest of the tables' definitions, because no change to those is in the log.
        catalog: u64,
        lsn: u64,
    },
    Binlog {
        server: String,
        file: String,
        /// When the file was begun. After RESET MASTER another one has the same name.
        begun: u32,
        offset: u32,
    },
    /// `None` is before every row.
    Cursor(Option<String>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gap {
    Start,
    Restart,
    Failover,
    Purged,
    Truncate,
    Definition,
    Statement,
    NoIds,
    Undecodable,
    LateCommit,
    /// Raised by the consumer, as is the next.
    Redis,
    Unapplied,
}

impl Gap {
    /// For metrics.
    pub fn name(self) -> &'static str {
        self.words().0
    }

    pub fn explanation(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Start => ("start", "there was no position to go on from"),
            Self::Restart => ("restart", "the database or the connection to it was restarted"),
            Self::Failover => ("failover", "another server has taken over"),
            Self::Purged => ("purged", "the server no longer has the log from our position"),
            Self::Truncate => ("truncate", "a table was truncated"),
            Self::Definition => ("definition", "a table or the publication was altered"),
            Self::Statement => ("statement", "the binlog has a statement in place of its rows"),
            Self::NoIds => ("no_ids", "a change came without its ids"),
            Self::Undecodable => ("undecodable", "an event could not be decoded"),
            Self::LateCommit => {
                ("late_commit", "a transaction stayed open for longer than polling looks back")
            }
            Self::Redis => {
                ("redis", "Redis restarted, failed over or lost data, so entries that we removed may be back")
            }
            Self::Unapplied => ("unapplied", "a change could not be applied to the cache"),
        }
    }
}
