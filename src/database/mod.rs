//! SQL: three drivers, one kind of row. Every statement is read-only and has a time limit.
//!
//! A [`Database`] is one `[databases.NAME]` table, and its [`Engine`] the kind of server. A *read*
//! asks for the rows of some ids, and a *scan* streams a query's whole result in *blocks*. A *probe*
//! is a question of our own about the server. A [`Lane`] is work that has a connection set aside.

mod address;
mod catalog;
mod driver;
mod error;
mod handle;
mod login;
mod parameters;
mod pinned;
mod pool;
mod read;
mod scan;
mod server;
mod settings;
mod sql;
mod transactions;
mod tunnel;

pub use error::{Cause, DatabaseError};
pub use handle::Database;
pub use login::Login;
pub use parameters::TlsMode;
pub use pool::Lane;
pub use server::{QueryCount, QueryUnit};
pub use settings::DatabaseSettings;
pub(crate) use sql::text_literal;
pub use sql::{CursorQuery, Query, QueryError, RowQuery};
pub use transactions::OpenTransactions;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Engine {
    Postgres,
    /// MariaDB too.
    MySql,
    Sqlite,
}

impl Engine {
    pub const ALL: [Self; 3] = [Self::Postgres, Self::MySql, Self::Sqlite];
}
