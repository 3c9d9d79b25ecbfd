//! PostgreSQL's logical replication, through `pgoutput` and a publication.
//!
//! A *slot* makes the server keep its log for us. A *lasting* one lets us resume, and is used only where
//! `max_slot_wal_keep_size` bounds it. A *temporary* one goes with its connection.

mod advice;
mod catalog;
mod client;
mod decode;
mod server;
mod snapshot;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use pgwire_replication::{Lsn, ReplicationEvent};

pub(super) use advice::advice;
use catalog::Catalog;
use client::Client;
use decode::Decoder;
use server::{Server, Slot};

use super::advice::refuse_obstacles;
use super::batch::{Batch, Commit};
use super::log::Log;
use super::{Gap, Position, Table};
use crate::database::{Cause, Database};

/// The log shows no DDL, so every so many surveys read the catalog.
const SURVEYS_PER_CATALOG: u64 = 3;
/// Nothing bounds the log that a temporary slot keeps, so one that stays this far behind is given up.
const LONGEST_BEHIND: Duration = Duration::from_secs(300);
/// A server can be silent for minutes while it decodes. But if so many surveys find that it has sent what
/// has not arrived, the connection hangs.
const MOST_SURVEYS_UNHEARD: u32 = 5;
/// The server takes a moment to notice that the slot's last reader has gone.
const TRIES_FOR_THE_SLOT: usize = 10;
const BETWEEN_TRIES: Duration = Duration::from_millis(100);
/// A flush of whole pages can end inside a record, where no reader ever stands.
const PAGE_BYTES: u64 = 8192;

pub(super) struct Stream {
    client: Client,
    database: Database,
    publication: String,
    tables: Arc<[Table]>,
    lasting_slot: String,
    slot: String,
    server: String,
    catalog: Catalog,
    decoder: Decoder,
    /// The transaction whose changes are arriving.
    xid: Option<u32>,
    lsn: u64,
    /// See [`MOST_SURVEYS_UNHEARD`].
    surveys_unheard: u32,
    confirmed_lsn: Arc<AtomicU64>,
}

impl Stream {
    pub async fn open(
        database: &Database,
        publication: &str,
        tables: &Arc<[Table]>,
        follower: &str,
        stored: Option<Position>,
        confirmed_lsn: Arc<AtomicU64>,
    ) -> Result<(Self, Option<Gap>), Cause> {
        let (catalog, mut state) =
            (Catalog::read(database, publication, tables).await?, Server::ask(database).await?);
        refuse_obstacles(&[advice::of_server(&state), advice::of_tables(&catalog, publication)].concat())?;
        let digest = xxhash_rust::xxh3::xxh3_64(format!("{follower} {}", state.database).as_bytes());
        let lasting_slot = format!("cacheopsd_{digest:016x}");
        for _ in 0..TRIES_FOR_THE_SLOT {
            if state.slot(&lasting_slot).is_some_and(|slot| slot.is_active) {
                tokio::time::sleep(BETWEEN_TRIES).await;
                state = Server::ask(database).await?;
            }
        }
        let found = state.slot(&lasting_slot);
        // A frozen host may still hold it.
        let is_lasting = state.bounds_slots && !found.is_some_and(|slot| slot.is_active);
        let slot = if is_lasting {
            lasting_slot.clone()
        } else {
            format!("{lasting_slot}_{:08x}", fastrand::u32(..))
        };

        let mut client = Client::connect(database, &slot, publication).await?;
        let server = client.server().await?;
        let resumed = resume(stored, &server, catalog.digest(), found.filter(|_| is_lasting));
        let lsn = match resumed {
            Ok(lsn) => lsn,
            Err(_) => {
                if found.is_some_and(|slot| !slot.is_active) {
                    client.run(&format!("DROP_REPLICATION_SLOT {lasting_slot}")).await?;
                }
                client.create_slot(&slot, is_lasting).await?
            }
        };
        client.start().await?;
        let (database, publication, tables) = (database.clone(), publication.to_owned(), tables.clone());
        let decoder = Decoder::default();
        let stream = Self {
            client,
            database,
            publication,
            tables,
            lasting_slot,
            slot,
            server,
            catalog,
            decoder,
            xid: None,
            lsn,
            surveys_unheard: 0,
            confirmed_lsn,
        };
        Ok((stream, resumed.err()))
    }

    fn adopt(&mut self, catalog: Catalog, batch: &mut Batch) -> Result<(), Cause> {
        if catalog != self.catalog {
            refuse_obstacles(&advice::of_tables(&catalog, &self.publication))?;
            batch.note_gap(Gap::Definition);
            self.decoder.rematch(&catalog);
            self.catalog = catalog;
        }
        Ok(())
    }
}

/// The place to go on from, or why there is none.
fn resume(stored: Option<Position>, server: &str, catalog: u64, slot: Option<&Slot>) -> Result<u64, Gap> {
    let Some(Position::Postgres { server: earlier_server, catalog: earlier_catalog, lsn }) = stored else {
        return Err(Gap::Start);
    };
    match slot {
        _ if earlier_server != server => Err(Gap::Failover),
        None => Err(Gap::Restart),
        Some(slot) if slot.is_lost || slot.confirmed.is_none_or(|confirmed| confirmed > lsn) => {
            Err(Gap::Purged)
        }
        Some(_) if earlier_catalog != catalog => Err(Gap::Definition),
        Some(_) => Ok(lsn),
    }
}

impl Log for Stream {
    type Event = ReplicationEvent;
    type Survey = (Server, Option<Catalog>);
    type Sight = snapshot::Snapshot;

    async fn receive(&mut self) -> Result<ReplicationEvent, Cause> {
        self.client.receive().await
    }

    async fn decode(&mut self, event: ReplicationEvent, batch: &mut Batch) -> Result<(), Cause> {
        self.surveys_unheard = 0;
        match event {
            ReplicationEvent::Begin { xid, .. } => self.xid = Some(xid),
            ReplicationEvent::Commit { end_lsn, .. } => {
                (self.xid, self.lsn) = (None, self.lsn.max(end_lsn.0))
            }
            // Without these, the log of other tables would pile up while ours are quiet.
            ReplicationEvent::KeepAlive { wal_end, .. } if self.xid.is_none() => {
                self.lsn = self.lsn.max(wal_end.0)
            }
            ReplicationEvent::XLogData { data, .. } => {
                let is_followed = self.decoder.decode(&data, &self.catalog, batch);
                if let Some(xid) = self.xid.filter(|_| is_followed) {
                    batch.note_commit(Commit::Xid(xid));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn surveys(&mut self) -> BoxStream<'static, Result<Self::Survey, Cause>> {
        let (database, publication, tables) =
            (self.database.clone(), self.publication.clone(), self.tables.clone());
        let survey = move |number: u64| {
            let (database, publication, tables) = (database.clone(), publication.clone(), tables.clone());
            async move {
                let mut catalog = None;
                if number.is_multiple_of(SURVEYS_PER_CATALOG) {
                    catalog = Some(Catalog::read(&database, &publication, &tables).await?);
                }
                Ok((Server::ask(&database).await?, catalog))
            }
        };
        stream::iter(1..).then(survey).boxed()
    }

    fn heed(
        &mut self,
        (server, catalog): Self::Survey,
        behind: Duration,
        batch: &mut Batch,
    ) -> Result<Option<u64>, Cause> {
        refuse_obstacles(&advice::of_server(&server))?;
        let is_lasting = self.slot == self.lasting_slot;
        let ours = server.slot(&self.slot).filter(|slot| slot.is_active);
        // Nothing is read while the batch is full.
        self.surveys_unheard +=
            u32::from(ours.is_some_and(|slot| slot.has_sent_all) && !behind.is_zero() && !batch.is_full());
        let reason = if ours.is_none() {
            Some("the server that answers queries does not have our replication connection")
        } else if self.surveys_unheard >= MOST_SURVEYS_UNHEARD {
            Some("what the server sends on our replication connection does not arrive")
        } else if is_lasting && !server.bounds_slots {
            Some("max_slot_wal_keep_size no longer bounds our slot")
        } else if !is_lasting && server.slot(&self.lasting_slot).is_some_and(|slot| !slot.is_active) {
            Some("our lasting slot has become free")
        } else {
            (!is_lasting && behind > LONGEST_BEHIND)
                .then_some("we are too far behind to keep the server's log any longer")
        };
        if let Some(reason) = reason {
            return Err(Cause::Unreachable(reason.into()));
        }
        catalog.map_or(Ok(()), |catalog| self.adopt(catalog, batch))?;
        self.client.confirm(Lsn(self.confirmed_lsn.load(Ordering::Relaxed)));
        Ok(Some(server.head).filter(|head| *head <= self.lsn || !head.is_multiple_of(PAGE_BYTES)))
    }

    fn place(&self) -> u64 {
        self.lsn
    }

    fn is_in_transaction(&self) -> bool {
        self.xid.is_some()
    }

    fn position(&self) -> Option<Position> {
        Some(Position::Postgres {
            server: self.server.clone(),
            catalog: self.catalog.digest(),
            lsn: self.lsn,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_resumes_only_where_the_slot_has_all_that_follows_our_position() {
        let stored = || Some(Position::Postgres { server: "a/1".into(), catalog: 7, lsn: 100 });
        let slot = |confirmed, is_lost| Slot { is_lost, confirmed: Some(confirmed), ..Slot::default() };
        assert_eq!(resume(stored(), "a/1", 7, Some(&slot(90, false))), Ok(100));
        assert_eq!(resume(None, "a/1", 7, Some(&slot(90, false))), Err(Gap::Start));
        assert_eq!(resume(stored(), "a/2", 7, Some(&slot(90, false))), Err(Gap::Failover));
        assert_eq!(resume(stored(), "a/1", 8, Some(&slot(90, false))), Err(Gap::Definition));
        assert_eq!(resume(stored(), "a/1", 7, Some(&slot(101, false))), Err(Gap::Purged));
        assert_eq!(resume(stored(), "a/1", 7, Some(&slot(90, true))), Err(Gap::Purged));
        assert_eq!(resume(stored(), "a/1", 7, None), Err(Gap::Restart));
    }
}
