//! A running reader of changes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{Changes, Origin, Position, Way, log, mysql, polling, postgres};
use crate::database::{Cause, DatabaseError};
use crate::task::joined;

/// It reads only a few batches ahead of its consumer. Dropping it closes its connections.
pub struct Feed {
    origin: Origin,
    changes: mpsc::Receiver<Changes>,
    /// It ends only with an error.
    task: Option<AbortOnDropHandle<Result<(), Cause>>>,
    confirmed_lsn: Arc<AtomicU64>,
}

impl Feed {
    /// Goes on from `stored` if the server still can. Otherwise it starts at the present, and the first
    /// changes have a gap. `follower` tells this reader from others of the same database, on every host.
    pub fn open(origin: &Origin, follower: &str, stored: Option<Position>) -> Self {
        let ((sender, changes), confirmed_lsn) = (mpsc::channel(1), Arc::<AtomicU64>::default());
        let task =
            tokio::spawn(read(origin.clone(), follower.to_owned(), stored, confirmed_lsn.clone(), sender));
        Self { origin: origin.clone(), changes, task: Some(AbortOnDropHandle::new(task)), confirmed_lsn }
    }

    /// While all is well it answers at least once a second. After an error, open another feed.
    pub async fn next(&mut self) -> Result<Changes, DatabaseError> {
        if let Some(changes) = self.changes.recv().await {
            return Ok(changes);
        }
        let ended = match &mut self.task {
            Some(task) => joined(task).await,
            None => Ok(()),
        };
        self.task = None;
        Err(self.origin.error(ended.err().unwrap_or(Cause::Unreachable("the feed has ended".into()))))
    }

    /// Lets the server forget its log up to a position that has been stored.
    pub fn confirm(&self, position: &Position) {
        if let Position::Postgres { lsn, .. } = position {
            self.confirmed_lsn.store(*lsn, Ordering::Relaxed);
        }
    }
}

async fn read(
    origin: Origin,
    follower: String,
    stored: Option<Position>,
    confirmed_lsn: Arc<AtomicU64>,
    out: mpsc::Sender<Changes>,
) -> Result<(), Cause> {
    let database = &origin.database;
    database.require_primary().await?;
    match &origin.way {
        Way::Postgres { publication, tables } => {
            let opened =
                postgres::Stream::open(database, publication, tables, &follower, stored, confirmed_lsn);
            log::follow(Box::pin(opened).await?, &origin, tables, out).await
        }
        Way::Binlog { tables } => {
            log::follow(Box::pin(mysql::Stream::open(database, tables, stored)).await?, &origin, tables, out)
                .await
        }
        Way::Polling { query, every } => polling::follow(&origin, query, *every, stored, out).await,
    }
}
