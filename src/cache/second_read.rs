//! The second read: finding rows that changed around our write, and taking their entries back.
//!
//! The application may change a row just after we read it. If it commits before our second read, we see
//! the change and take the entry back. If it sends its DEL after our write, that removes the entry. There
//! remains a transaction that sent its DEL before our write and is still open at the second read. Unless
//! the database shows that there is none, the record stays in the journal for a later read.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::task::TaskTracker;

use super::fetcher::Fetcher;
use super::journal::{Journal, RecordName};
use super::outcome::{Action, Outcome};
use super::prepared::{Change, Prepared, Terms};
use super::record::{Digests, Record, Stage};
use super::removal::take_out_unproven;
use super::writer::{self, Owed};
use super::{Backend, Cache, CacheError, Fetched, Found, Table, commands, evidence};
use crate::backoff::Backoff;
use crate::database::OpenTransactions;
use crate::duration::unix_millis;
use crate::entry::{Id, IdRef, Ids, OnMiss, Stored};
use crate::mutex::lock;
use crate::task::joined;

/// How long a second read waits out an outage before it is left to the journal.
const PATIENCE: Duration = Duration::from_secs(3);
const RETRIES: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_millis(500) };
const CORRECTION_ROUNDS: usize = 5;
/// How long a list of the open transactions may take. It is asked for that much before it is needed.
const LISTING_TIME: Duration = Duration::from_millis(250);

/// What the second reads did.
#[derive(Debug, Default)]
pub struct Retractions {
    /// Ids whose entries were deleted or corrected.
    pub retracted: u64,
    /// Ids left to the journal, and the first reason.
    unread: u64,
    error: Option<CacheError>,
}

impl Retractions {
    /// What to tell the operator, if any second read is still owed.
    pub fn shortfall(&self) -> Option<String> {
        let Self { unread, error: Some(error), .. } = self else { return None };
        Some(format!(
            "{unread} entries await their second read, which the next run or a daemon makes: {error}"
        ))
    }
}

/// Digests of the entries that a record covers, and of the columns from which they were written.
pub(super) struct Ours {
    entries: HashSet<u32>,
    columns: Vec<u32>,
}

pub(super) struct SecondReads {
    pub backend: Backend,
    pub fetcher: Fetcher,
    dry_run: bool,
    tasks: TaskTracker,
    report: Mutex<Retractions>,
}

impl SecondReads {
    pub fn new(backend: &Backend, table: &Table, dry_run: bool) -> Arc<Self> {
        let (fetcher, tasks) =
            (Fetcher { store: backend.store.clone(), table: table.for_second_reads() }, TaskTracker::new());
        tasks.close();
        Arc::new(Self { backend: backend.clone(), fetcher, dry_run, tasks, report: Mutex::default() })
    }

    fn cache(&self) -> &Cache {
        self.fetcher.table.cache()
    }

    pub async fn wait(&self) {
        self.tasks.wait().await;
    }

    pub fn take_report(&self) -> Retractions {
        std::mem::take(&mut *lock(&self.report))
    }

    /// Writes the batch and starts its second read. Once begun, both happen even if the caller is dropped.
    pub fn write(
        self: &Arc<Self>,
        mut prepared: Prepared,
    ) -> BoxFuture<'static, Result<Prepared, CacheError>> {
        if self.dry_run || prepared.writes.is_empty() {
            prepared.note_applied(std::iter::repeat(true));
            return std::future::ready(Ok(prepared)).boxed();
        }
        let this = self.clone();
        let write = self.backend.cleanup.spawn(self.tasks.track_future(async move {
            let (owed, sent) = writer::write(&this.backend, this.cache(), &mut prepared).await;
            if let Some(owed) = owed {
                this.backend.cleanup.spawn(this.tasks.track_future(this.clone().follow_up(owed)));
            }
            sent.map(|()| prepared)
        }));
        joined(write).boxed()
    }

    async fn follow_up(self: Arc<Self>, Owed { name, record, may_land_later }: Owed) {
        let journal = Journal::new(&self.backend, &self.cache().name);
        match self.read_when_due(&record).await {
            Ok(_) if may_land_later => {}
            Ok(Some(open)) if open.is_empty() => journal.remove(&name).await,
            // If this fails, the record stays as it was, and is taken for that of a writer that died.
            Ok(open) => drop(journal.put(&name, &Record { stage: Stage::ReadTwice(open), ..record }).await),
            Err(error) => {
                let mut report = lock(&self.report);
                report.unread += record.ids.len() as u64;
                report.error.get_or_insert(error);
            }
        }
        lock(&self.cache().records).own.remove(&name);
    }

    /// Returns the transactions that may yet commit a change whose DEL we undid.
    async fn read_when_due(
        self: &Arc<Self>,
        record: &Record,
    ) -> Result<Option<OpenTransactions>, CacheError> {
        if record.ids.is_empty() {
            return Ok(Some(OpenTransactions::default()));
        }
        let due = Instant::now() + self.cache().layout.settings().settle.0;
        let still_open = async {
            let at_the_write = self.open_transactions().await?;
            if !at_the_write.is_empty() {
                sleep_until(due - LISTING_TIME).await;
                if self.open_transactions().await.is_some_and(|now| at_the_write.have_ended(&now)) {
                    return Some(OpenTransactions::default());
                }
            }
            Some(at_the_write)
        };
        let still_open = timeout_at(due + 2 * LISTING_TIME, still_open).await.unwrap_or(None);
        sleep_until(due).await;

        let (_running, started) = (self.cache().backlog.begin_second_read(), Instant::now());
        for retries in 0.. {
            match self.read_again(record).await {
                Err(error) if error.is_transient() && started.elapsed() < PATIENCE => {
                    sleep(RETRIES.wait(retries)).await
                }
                Err(error) => return Err(error),
                Ok(()) => break,
            }
        }
        Ok(still_open)
    }

    /// `None` if the database cannot say.
    pub async fn open_transactions(&self) -> Option<OpenTransactions> {
        self.cache().database()?.open_transactions().await.ok().flatten()
    }

    /// Takes back the record's entries whose rows have changed.
    pub async fn read_again(self: &Arc<Self>, record: &Record) -> Result<(), CacheError> {
        let ours = record.entries.as_ref().map(|entries| {
            LazyLock::new(|| Ours {
                entries: entries.0.iter().copied().collect(),
                columns: record.columns.0.clone(),
            })
        });
        let (mut ids, mut digests) = (record.ids.clone(), record.rows.0.iter());
        let (mut changed, mut retracted) = (BTreeSet::new(), HashSet::new());
        while !ids.is_empty() {
            let fetched = self.fetcher.rows(&mut ids).await?;
            let has_changed =
                |(index, _): &(usize, IdRef)| digests.next() != Some(&Digests::of_row(&fetched, *index));
            let (places, found): (Vec<usize>, Ids) =
                fetched.ids.iter().enumerate().filter(has_changed).unzip();
            changed.extend(found.iter().map(IdRef::to_id));
            if let Some(ours) = ours.as_ref().filter(|_| !found.is_empty()) {
                retracted.extend(self.delete_ours(fetched, found, &places, ours).await?);
            }
        }
        if changed.is_empty() {
            return Ok(());
        }
        let outcomes = self.invalidate(changed.iter().map(Id::as_ref).collect(), ours.as_deref()).await?;
        let is_retracted = |outcome: &Outcome| matches!(outcome, Outcome::Written { .. } | Outcome::Removed);
        retracted
            .extend(outcomes.iter().filter(|(_, outcome)| is_retracted(outcome)).map(|(id, _)| id.clone()));
        lock(&self.report).retracted += retracted.len() as u64;
        outcomes.into_values().try_for_each(|outcome| match outcome {
            Outcome::Conflict | Outcome::Deferred => Err(CacheError::Contended),
            Outcome::Withheld(why) => Err(CacheError::Withheld(why)),
            _ => Ok(()),
        })
    }

    /// Where a miss loads, the rows in hand are enough to delete what we wrote, without waiting for another
    /// query. `changed` are the ids at these `places` of `fetched`. Returns those that lost an entry.
    async fn delete_ours(
        self: &Arc<Self>,
        fetched: Fetched,
        mut changed: Ids,
        places: &[usize],
        ours: &Ours,
    ) -> Result<Vec<Id>, CacheError> {
        let layout = &self.cache().layout;
        if layout.settings().on_miss != OnMiss::Loads {
            return Ok(Vec::new());
        }
        let mut entries = vec![Stored::Absent; fetched.ids.len() * layout.copies()];
        let keys = places.iter().flat_map(|place| place * layout.copies()..(place + 1) * layout.copies());
        // One batch of entries, which bounds the memory. Any others wait for the query.
        keys.zip(self.fetcher.entries(&mut changed).await?.1).for_each(|(key, entry)| entries[key] = entry);
        let wrong = wrong_entries(&fetched, entries, Some(ours), &mut Record::default());
        let deleted = self.correct(fetched, wrong).await?;
        let outcomes = deleted.fetched.ids.iter().zip(&deleted.outcomes);
        Ok(outcomes.filter(|(_, outcome)| **outcome == Outcome::Removed).map(|(id, _)| id.to_id()).collect())
    }

    /// Leaves no entry of these ids that disagrees with its row.
    ///
    /// An entry that is not among `ours` may have been set inside a transaction that has not committed yet.
    /// Unless there is none, it goes into the journal instead. With no `ours`, nothing does.
    async fn invalidate(
        self: &Arc<Self>,
        mut ids: Ids,
        ours: Option<&Ours>,
    ) -> Result<HashMap<Id, Outcome>, CacheError> {
        let (mut outcomes, mut doubted) = (HashMap::new(), Record::default());
        for _ in 0..CORRECTION_ROUNDS {
            let mut again = Ids::default();
            while !ids.is_empty() {
                let (entries, fetched) = self.fetcher.both(&mut ids).await?;
                self.remove_null_keys(&fetched).await?;
                let wrong = wrong_entries(&fetched, entries, ours, &mut doubted);
                let corrected = self.correct(fetched, wrong).await?;
                for (id, outcome) in corrected.fetched.ids.iter().zip(&corrected.outcomes) {
                    again.extend(matches!(outcome, Outcome::Conflict | Outcome::Deferred).then_some(id));
                    outcomes.insert(id.to_id(), outcome.clone());
                }
            }
            ids = again;
        }
        if !doubted.ids.is_empty() {
            doubted.stage = Stage::Doubted(self.open_transactions().await);
            Journal::new(&self.backend, &self.cache().name).put(&RecordName::new(), &doubted).await?;
        }
        Ok(outcomes)
    }

    async fn remove_null_keys(&self, fetched: &Fetched) -> Result<(), CacheError> {
        let existing = fetched
            .ids
            .iter()
            .zip(&fetched.found)
            .filter(|(_, found)| **found != Found::Missing && !self.dry_run);
        Ok(self.cache().remove_null_keys(&self.backend.store, &existing.map(|(id, _)| id).collect()).await?)
    }

    /// Where a miss loads, a deletion is never wrong, so it needs neither proof nor a second read. Elsewhere
    /// a miss would read as "no such row", so the entry is written again, like any other.
    async fn correct(self: &Arc<Self>, fetched: Fetched, wrong: Vec<Change>) -> Result<Prepared, CacheError> {
        let layout = &self.cache().layout;
        if layout.settings().on_miss == OnMiss::Loads {
            let mut prepared = Prepared::deleting(fetched, wrong);
            if self.dry_run || prepared.writes.is_empty() {
                return self.write(prepared).await;
            }
            let applied = commands::send(&self.backend.store, &mut prepared).await?.applied;
            prepared.note_applied(applied.into_iter().collect::<Result<Vec<bool>, _>>()?);
            return Ok(prepared);
        }
        let mut terms = Terms { keeps_deadlines: true, rows_are_changing: true, ..Terms::default() };
        if !wrong.is_empty() {
            let Backend { store, state, .. } = &self.backend;
            terms.key_ttl = evidence::permit(store, state, &self.fetcher.table, &fetched.ids).await?.key_ttl;
        }
        let mut lifetimes = layout.lifetimes(fastrand::u64(..));
        let mut prepared = Prepared::new(fetched, wrong, terms, || lifetimes.next_lifetime(), unix_millis());
        take_out_unproven(&self.fetcher, &self.backend.state, &mut prepared).await?;
        self.write(prepared).await
    }
}

/// The changes that would make each entry agree with its row. Those that are not ours go into `doubted`.
fn wrong_entries(
    fetched: &Fetched,
    entries: Vec<Stored>,
    ours: Option<&Ours>,
    doubted: &mut Record,
) -> Vec<Change> {
    let (layout, ids) = (fetched.renderer.layout(), fetched.ids.iter().collect::<Vec<IdRef>>());
    let columns = Digests::of_columns(fetched);
    let was_migrated = ours.is_some_and(|ours| ours.columns.iter().any(|&then| then != columns));
    let judge = |(place, seen): (usize, Stored)| {
        let (index, copy) = (place / layout.copies(), place % layout.copies());
        let digest = Digests::of_entry(&layout.key(ids[index], copy), &seen);
        let is_ours = ours.map(|ours| ours.entries.contains(&digest));
        let is_marker = matches!(&seen, Stored::Text(text) if layout.null_marker() == Some(text));
        let action = match (&seen, fetched.row(index)) {
            (Stored::Absent | Stored::Other(_), _) => return None,
            (_, None) if is_marker => return None,
            (_, None) => Action::Remove,
            (_, Some(_)) if is_marker => Action::Put,
            // The application may render the same data in its own way.
            (_, Some(row)) => {
                let mut differences = fetched.renderer.differences(row, &seen);
                // A column that came or went since the write makes no entry stale.
                differences.retain(|it| !was_migrated || (it.expected.is_some() && it.found.is_some()));
                let is_stale = differences.iter().any(|it| is_ours == Some(true) || !it.is_of_rendering());
                is_stale.then_some(Action::Put)?
            }
        };
        if is_ours == Some(false) {
            doubted.ids.push(ids[index]);
            doubted.columns.0 = ours.map_or(Vec::new(), |ours| ours.columns.clone());
            doubted.rows.0.push(Digests::UNKNOWN_ROW);
            doubted.entries.get_or_insert_default().0.push(digest);
            return None;
        }
        Some(Change { index, copy, seen, action })
    };
    entries.into_iter().enumerate().filter_map(judge).collect()
}
