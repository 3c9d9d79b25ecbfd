//! One connection to any of the engines.
//!
//! A *session* is one engine's connection with our settings on it. It learns a statement's
//! [`Description`] without running it, and puts the rows of one that it runs into a [`Sink`].

mod common;
mod description;
mod mysql;
mod postgres;
mod sink;
mod sqlite;

use std::sync::Arc;
use std::time::Duration;

pub(super) use common::Context;
pub(super) use description::Description;
pub(super) use sink::Sink;

use super::Cause;
use super::address::Address;

/// After an error that does not [blame an id](Cause::may_be_an_ids_fault), or a dropped call, it must not be used again.
pub(super) enum Connection {
    Postgres(postgres::Session),
    MySql(mysql::Session),
    Sqlite(sqlite::Session),
}

impl Connection {
    pub async fn open(context: &Arc<Context>) -> Result<Self, Cause> {
        Ok(match &context.address {
            Address::Postgres(options) => Self::Postgres(postgres::Session::open(options, context).await?),
            Address::MySql(options) => Self::MySql(mysql::Session::open(options, context).await?),
            Address::Sqlite(file) => Self::Sqlite(sqlite::Session::open(file, context).await?),
        })
    }

    /// Prepares the statement without running it. The servers refuse to prepare more than one.
    pub async fn describe(&mut self, sql: &str, limit: Duration) -> Result<Description, Cause> {
        match self {
            Self::Postgres(session) => session.describe(sql, limit).await,
            Self::MySql(session) => session.describe(sql, limit).await,
            Self::Sqlite(session) => session.describe(sql, limit).await,
        }
    }

    /// Runs the statement in a new snapshot, in one round trip.
    pub async fn read(&mut self, sql: &str, limit: Duration, sink: &mut Sink) -> Result<(), Cause> {
        match self {
            Self::Postgres(session) => session.read(sql, limit, sink).await,
            Self::MySql(session) => session.read(sql, limit, sink).await,
            Self::Sqlite(session) => session.read(sql, limit, sink).await,
        }
    }

    /// Like `read`, at less cost for each row and more for the statement. [`Self::cancel`] finds it by `tag`.
    pub async fn export(
        &mut self,
        sql: &str,
        tag: &str,
        limit: Duration,
        sink: &mut Sink,
    ) -> Result<(), Cause> {
        match self {
            Self::Postgres(session) => session.copy(sql, tag, limit, sink).await,
            _ => self.read(&format!("{tag} {sql}"), limit, sink).await,
        }
    }

    /// Ends another connection's export. A tag, unlike a process id, cannot name a stranger's query
    /// when a proxy leads this connection to another server.
    pub async fn cancel(&mut self, tag: &str, limit: Duration) -> Result<(), Cause> {
        match self {
            Self::Postgres(session) => session.cancel(tag, limit).await,
            Self::MySql(session) => session.cancel(tag, limit).await,
            // Dropping the export does it.
            Self::Sqlite(_) => Ok(()),
        }
    }

    /// Runs a statement of our own, and gives the last cell of each row.
    pub async fn ask(&mut self, sql: &str, limit: Duration) -> Result<Vec<String>, Cause> {
        match self {
            Self::Postgres(session) => session.ask(sql, limit).await,
            Self::MySql(session) => session.ask(sql, limit).await,
            Self::Sqlite(session) => session.ask(sql, limit).await,
        }
    }

    /// Says goodbye, which keeps "aborted connection" out of the server's log.
    pub async fn close(self) {
        use sqlx::Connection;
        let _ = match self {
            Self::Postgres(session) => session.connection.close().await,
            Self::MySql(session) => session.connection.close().await,
            Self::Sqlite(_) => Ok(()),
        };
    }
}
