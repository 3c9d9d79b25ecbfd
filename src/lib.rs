//! Keeps an existing application's Redis cache healthy.
//!
//! Applications want [`reader`], which builds with `default-features = false`. [`store`], [`entry`] and
//! [`filter`] hold the few types that it takes. The rest is the `cacheopsd` daemon, and is private;
//! `docs/architecture.md` gives the order in which its modules may import each other.

#![warn(missing_docs)]
// Much of what the reader stands on is there for the daemon.
#![cfg_attr(not(feature = "daemon"), allow(dead_code, unused_imports))]
#![cfg_attr(feature = "internals", allow(missing_docs))]

pub mod entry;
pub mod filter;
pub mod reader;
pub mod store;

mod backoff;
mod duration;
mod mutex;
mod problem;
mod secret;
mod text;

#[cfg(feature = "daemon")]
mod alerts;
#[cfg(feature = "daemon")]
mod cache;
#[cfg(feature = "daemon")]
mod changes;
#[cfg(feature = "daemon")]
mod cli;
#[cfg(feature = "daemon")]
mod config;
#[cfg(feature = "daemon")]
mod daemon;
#[cfg(feature = "daemon")]
mod database;
#[cfg(feature = "daemon")]
mod drill;
#[cfg(feature = "daemon")]
mod format;
#[cfg(feature = "daemon")]
mod ids;
#[cfg(feature = "daemon")]
mod jobs;
#[cfg(feature = "daemon")]
mod notify;
#[cfg(feature = "daemon")]
mod observe;
#[cfg(feature = "daemon")]
mod runner;
#[cfg(feature = "daemon")]
mod state;
#[cfg(feature = "daemon")]
mod task;

#[cfg(feature = "daemon")]
#[doc(hidden)]
pub use cli::main;

/// For this package's own tests and benchmarks. Any of it may change in any release.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    macro_rules! expose {
        ($($module:ident $(:: $hidden:ident)?),*) => {
            $(pub mod $module { pub use crate::$module$(::$hidden)?::*; })*
        };
    }

    expose!(
        cache,
        changes,
        config,
        daemon,
        database,
        drill,
        duration,
        entry::internal,
        filter::internal,
        ids,
        jobs,
        notify,
        observe,
        problem,
        runner,
        state,
        store::internal
    );
}
