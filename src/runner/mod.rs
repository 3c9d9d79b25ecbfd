//! What a job is, and the lease and time limit around it.
//!
//! A *pass* is one run of a job, which ends with a *report*. A *watch* is what the daemon keeps going
//! between passes. A *lease* is a lock in Redis that spares other hosts the same work. The *board* has
//! each job's latest reports, for all hosts. The *roster* is what the configuration holds at this
//! moment, and a job's *work* is a digest of what it works on, such as a cache's key, query and shape.
//! Its *needs* are what it asks of the servers and offers to other jobs. *Services* are what every pass and
//! watch is handed. A *poll* is a question that is put to Redis again and again, on a *beat* that all share.

mod board;
pub mod cadence;
mod error;
mod findings;
mod identity;
mod job;
mod loss;
mod namespace;
mod needs;
mod pass;
mod polls;
mod progress;
mod readiness;
mod report;
mod roster;
mod run;
mod sample;
mod schedule;
mod services;
mod setup;
mod status;
mod watch_leases;

pub use board::{Board, Posting};
pub use error::JobError;
pub use findings::{Details, Findings, Gauge, Kind};
pub use identity::Identity;
pub use job::{Job, Lease, NamedJob};
pub use loss::Loss;
pub use namespace::{Announcer, Neighbours};
pub use needs::{IdOfJob, List, Needs, NewIds};
pub use pass::{Ended, Options, Pass, Watch};
pub use polls::Polls;
pub use progress::Progress;
pub use readiness::Top;
pub use report::{Outcome, Report};
pub use roster::{Lineup, Roster};
pub use run::{Run, pass_lease, run_watch};
pub use sample::Sample;
pub use schedule::Schedule;
pub use services::{Inventory, Services};
pub use setup::{JobSettings, KindVisitor, Setup, Tables};
pub use status::JobStatus;
pub use watch_leases::{LEASE_LIFE, WatchLeases};

use crate::state::Document;

/// The documents that the runner keeps about a job of any kind.
pub const DOCUMENTS: [&str; 5] = [
    board::StoredPosting::NAME,
    board::StoredReport::NAME,
    board::Wish::NAME,
    services::Pause::NAME,
    Top::NAME,
];
