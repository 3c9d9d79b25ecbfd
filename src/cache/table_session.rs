//! A session of a cache that is filled from its rows, by the guarded write.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{OnceCell, Semaphore};
use tokio_util::sync::CancellationToken;

use super::fetcher::{Fetcher, take_front};
use super::options::{EXAMPLES, SessionOptions, Tally};
use super::outcome::{Action, Outcome};
use super::prepared::{Change, Prepared, Terms};
use super::removal::take_out_unproven;
use super::replay::replay_before_writing;
use super::room::{KEY_OVERHEAD, Room, memory_of};
use super::second_read::{Retractions, SecondReads};
use super::sizes::{MOST_KEYS, USUAL_BYTES};
use super::transaction::{Transaction, Transactions};
use super::turn::{Turn, Turns};
use super::{Backend, Cache, CacheError, Fetched, Table, commands, evidence};
use crate::duration::unix_millis;
use crate::entry::{IdRef, Ids, Kind, Lifetimes, Stored};
use crate::mutex::lock;
use crate::observe::which_exist;

/// For [`Fill::Missing`], whose caller keeps more batches under way so that Redis is never idle.
const READS_IN_FLIGHT: usize = 2;
/// Keys share a TTL only once each second of the jitter range has this many groups of them.
const GROUPS_PER_SECOND: u64 = 8;

/// One cache, with the query's columns as they were when it was opened. After an error, open another.
pub struct TableSession {
    pub(super) backend: Backend,
    pub(super) fetcher: Fetcher,
    pub(super) second_reads: Arc<SecondReads>,
    pub(super) dry_run: bool,
    room: Option<Room>,
    lifetimes: Mutex<Lifetimes>,
    written: Mutex<Tally>,
    has_msetex: OnceCell<bool>,
    has_set_if_equal: OnceCell<bool>,
    pub(super) evidence_checked: OnceCell<()>,
    pub(super) reads: Semaphore,
    pub(super) transactions: Arc<Transactions>,
    turns: Turns,
    pub(super) stop: CancellationToken,
}

/// Rows, and how long their query took.
pub(super) struct Read {
    pub fetched: Fetched,
    pub took: Duration,
    pub transaction: Option<Transaction>,
}

impl TableSession {
    /// Changes nothing yet.
    pub async fn open(
        backend: &Backend,
        cache: &Arc<Cache>,
        options: SessionOptions,
    ) -> Result<Arc<Self>, CacheError> {
        backend.store.topology().await?;
        let table = Table::open(cache).await?;
        let room = Room::of_session(backend, options).await?;
        Ok(Arc::new(Self {
            backend: backend.clone(),
            second_reads: SecondReads::new(backend, &table, options.dry_run),
            fetcher: Fetcher { store: backend.store.clone(), table },
            dry_run: options.dry_run,
            room,
            lifetimes: Mutex::new(cache.layout.lifetimes(fastrand::u64(..))),
            written: Mutex::default(),
            has_msetex: OnceCell::new(),
            has_set_if_equal: OnceCell::new(),
            evidence_checked: OnceCell::new(),
            reads: Semaphore::new(READS_IN_FLIGHT),
            transactions: Arc::default(),
            turns: Turns::default(),
            stop: CancellationToken::new(),
        }))
    }

    /// The kind of each part of an id.
    pub fn id_kinds(&self) -> &[Kind] {
        self.fetcher.table.renderer().id_kinds()
    }

    pub(super) fn batch_size(&self) -> usize {
        let (sizes, copies) = (&self.fetcher.table.cache().sizes, self.fetcher.layout().copies());
        let by_step = self.step().map(|bytes| bytes / ((2 * sizes.row() + 2 * KEY_OVERHEAD) * copies));
        // A warm cache has no rows read, and so never learns their size. Rows are read in parts anyway.
        let by_rows = if sizes.row() == 0 { MOST_KEYS / copies } else { sizes.ids_to_read(copies) };
        by_rows.min(by_step.unwrap_or(usize::MAX)).max(1)
    }

    /// A quarter of what is free, since the batches under way, larger rows and the application need room too.
    pub(super) fn ids_sure_to_fit(&self) -> usize {
        let Tally { bytes, keys, .. } = *lock(&self.written);
        let each =
            bytes.checked_div(keys).unwrap_or(USUAL_BYTES as u64) * self.fetcher.layout().copies() as u64;
        (self.room.as_ref().map_or(u64::MAX, Room::least_free) / 4 / each) as usize
    }

    fn step(&self) -> Option<usize> {
        self.room.as_ref()?.step
    }

    /// Makes the reads that earlier runs left in the journal. Every pass that writes starts with it.
    pub async fn recover(&self) -> Result<(), CacheError> {
        if self.dry_run { Ok(()) } else { replay_before_writing(&self.second_reads).await }
    }

    pub(super) async fn check_evidence(&self) -> Result<(), CacheError> {
        self.key_ttl(&Ids::default()).await.map(drop)
    }

    async fn key_ttl(&self, about_to_write: &Ids) -> Result<Option<Duration>, CacheError> {
        let (Backend { store, state, .. }, table) = (&self.backend, &self.fetcher.table);
        Ok(evidence::permit(store, state, table, about_to_write).await?.key_ttl)
    }

    pub(super) fn is_full(&self) -> bool {
        self.room.as_ref().is_some_and(Room::is_full)
    }

    pub(super) fn written(&self) -> Tally {
        lock(&self.written).clone()
    }

    /// Waits for the second reads begun so far, and reports on those since the last report.
    pub async fn finish(&self) -> Retractions {
        self.second_reads.wait().await;
        evidence::save(&self.backend.state, self.fetcher.table.cache()).await;
        self.second_reads.take_report()
    }

    /// The id `hot:1` has no row, but `product:hot:1` belongs to another family of keys.
    pub(super) fn is_of_this_cache(&self, id: IdRef<'_>) -> bool {
        let layout = self.fetcher.layout();
        layout.parse_key(&layout.key(id, 0), self.id_kinds()) == Some(id.to_id())
    }

    pub(super) async fn read(&self, ids: &mut Ids) -> Result<Read, CacheError> {
        self.fetcher.table.cache().backlog.wait_to_read().await;
        let (started, most) = (Instant::now(), self.step().map_or(usize::MAX, |_| self.batch_size()));
        let mut asked = take_front(ids, most);
        let fetched = self.fetcher.rows_within(&mut asked, self.step().unwrap_or(usize::MAX)).await?;
        asked.extend(ids.iter());
        *ids = asked;
        Ok(Read { fetched, took: started.elapsed(), transaction: None })
    }

    /// Passes the changes through every safeguard and sends what is left. Returns each id's outcome.
    pub(super) async fn write(
        &self,
        Read { fetched, took, transaction }: Read,
        changes: Vec<Change>,
        mut terms: Terms,
        turn: Turn,
    ) -> Result<Vec<Outcome>, CacheError> {
        if !Arc::ptr_eq(&fetched.renderer, self.fetcher.table.renderer()) {
            return Err(CacheError::ColumnsChanged);
        }
        if !changes.is_empty() {
            terms.key_ttl = self.key_ttl(&fetched.ids).await?;
        }
        if !self.dry_run && changes.iter().any(|change| matches!(change.seen, Stored::Text(_))) {
            let probe = || commands::has_set_if_equal(&self.backend.store);
            terms.has_set_if_equal = *self.has_set_if_equal.get_or_try_init(probe).await?;
        }
        let mut lifetimes = {
            let mut spread = lock(&self.lifetimes);
            changes.iter().map(|_| spread.next_lifetime()).collect::<Vec<_>>().into_iter()
        };
        let mut prepared =
            Prepared::new(fetched, changes, terms, || lifetimes.next().unwrap_or_default(), unix_millis());
        prepared.transaction = transaction;
        self.defer_to_locks(&mut prepared).await?;
        take_out_unproven(&self.fetcher, &self.backend.state, &mut prepared).await?;
        if !self.dry_run && prepared.writes.iter().any(|write| prepared.needs_second_read(write)) {
            let slack = self.fetcher.layout().settings().settle.0 / 10;
            self.fetcher.table.cache().backlog.wait_to_write(took, slack).await;
        }
        let _admitted = match &self.room {
            Some(room) => Some(room.admit(&mut prepared).await?),
            None => None,
        };
        drop(turn);
        let prepared = self.second_reads.write(prepared).await?;
        self.count(&prepared);
        Ok(prepared.outcomes)
    }

    async fn defer_to_locks(&self, prepared: &mut Prepared) -> Result<(), CacheError> {
        let locks: Vec<Vec<u8>> =
            prepared.fetched.ids.iter().map_while(|id| prepared.layout().lock_key(id)).collect();
        if !locks.is_empty() && !prepared.writes.is_empty() {
            let locked = which_exist(&self.backend.store, &locks).await?;
            let outcome = if prepared.terms.yields { Outcome::Unchanged } else { Outcome::Deferred };
            prepared.take_out(|_, write| locked[write.change.index].then(|| outcome.clone()));
        }
        Ok(())
    }

    fn count(&self, prepared: &Prepared) {
        let mut written = lock(&self.written);
        for write in prepared.writes.iter().filter(|write| write.change.action == Action::Put) {
            if !write.is_applied {
                written.refused_keys += 1;
                continue;
            }
            written.keys += 1;
            written.bytes += memory_of(prepared, write);
            if self.dry_run && written.examples.len() < EXAMPLES {
                written.examples.push(prepared.example(write));
            }
        }
    }

    pub(super) async fn ttl_sharing(&self) -> Result<usize, CacheError> {
        let seconds = (self.fetcher.layout().jitter().as_secs() * 2).max(1);
        let sharing = match &*lock(&self.written) {
            // Where the application has much of the cache already, groups would mostly be refused.
            written if self.dry_run || written.refused_keys * 100 > written.keys => 1,
            written => (written.keys / (seconds * GROUPS_PER_SECOND)) as usize,
        };
        let probe = || commands::has_msetex(&self.backend.store);
        Ok(if sharing > 1 && *self.has_msetex.get_or_try_init(probe).await? { sharing } else { 1 })
    }

    pub(super) fn take_turn(&self) -> Turn {
        self.room.as_ref().map(|_| self.turns.take()).unwrap_or_default()
    }
}
