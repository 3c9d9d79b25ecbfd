//! Load scenarios that prove the defences, and the demo. All of it runs on private servers.
//!
//! A *scenario* is one way in which a cache fails, run once undefended and once with our jobs. The *stage* is
//! its Redis, database and daemon. The *application* reads the *shop*'s products, and the *figures* are what it saw.

mod application;
pub mod demo;
mod figures;
mod scenarios;
pub mod server;
mod shop;
mod stage;
mod traffic;

pub use figures::{Comparison, Figures, Goal};
pub use scenarios::Scenario;

use crate::config::ConfigError;
use crate::database::DatabaseError;
use crate::entry::EntryError;
use crate::reader::SetupError;
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum DrillError {
    #[error(transparent)]
    Server(#[from] server::ServerError),
    #[error("cannot set up the temporary shop: {0}")]
    Io(#[from] std::io::Error),
    #[error("cannot write the shop's database: {0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Configuration(#[from] ConfigError),
    #[error(transparent)]
    Daemon(#[from] crate::daemon::ListenError),
    #[error(transparent)]
    Setup(#[from] SetupError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Database(#[from] DatabaseError),
    #[error(transparent)]
    Entry(#[from] EntryError),
    #[error("{0}")]
    Job(String),
    #[error("gave up waiting for {0}")]
    TimedOut(&'static str),
}
