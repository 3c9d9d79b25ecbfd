//! Following either kind of log: decode it into batches, wait until each is visible, and hand it on.
//!
//! A *place* is a number that rises along one server's log, and the *head* is the place where the log ends.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::batch::{Batch, Commit};
use super::lookup::Lookup;
use super::{Changes, Gap, Origin, Position, Table};
use crate::backoff::Backoff;
use crate::database::{Cause, Database};
use crate::duration::unix_millis;

const SURVEY_EVERY: Duration = Duration::from_secs(1);
/// Heads that have not been reached are noted up to this many.
const MOST_HEADS: usize = 600;
/// Bounds the queries that a stream of small commits costs the database. Those in between share one.
const BETWEEN_BATCHES: Duration = Duration::from_millis(2);
const UNTIL_VISIBLE: Backoff =
    Backoff { first: Duration::from_millis(1), longest: Duration::from_millis(100) };

pub(super) trait Log: Send {
    type Event: Send;
    type Survey: Send + 'static;
    type Sight: Sight;

    /// It may be dropped without losing an event.
    fn receive(&mut self) -> impl Future<Output = Result<Self::Event, Cause>> + Send;

    fn decode(
        &mut self,
        event: Self::Event,
        batch: &mut Batch,
    ) -> impl Future<Output = Result<(), Cause>> + Send;

    /// Each poll of it makes a survey.
    fn surveys(&mut self) -> BoxStream<'static, Result<Self::Survey, Cause>>;

    /// Returns the head, if the survey found one. Fails if this log should be opened anew. `behind` is the
    /// age of the oldest head that has not been reached.
    fn heed(
        &mut self,
        survey: Self::Survey,
        behind: Duration,
        batch: &mut Batch,
    ) -> Result<Option<u64>, Cause>;

    /// Up to where everything has been decoded.
    fn place(&self) -> u64;

    /// Whether only a part of a transaction has been decoded. It has committed, so the rest is on its way.
    fn is_in_transaction(&self) -> bool;

    fn position(&self) -> Option<Position>;
}

/// What new queries were last found to see.
pub(super) trait Sight: Sized + Send {
    fn ask(database: &Database, commits: &[Commit]) -> impl Future<Output = Result<Self, Cause>> + Send;

    fn shows(&self, commits: &[Commit]) -> bool;
}

/// A client library's work, under a time limit. `cause` translates its errors.
pub(super) async fn within<T, E>(
    limit: Duration,
    cause: fn(E) -> Cause,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, Cause> {
    timeout(limit, work).await.map_err(|_| Cause::Silent(limit))?.map_err(cause)
}

pub(super) async fn follow<L: Log>(
    (log, gap): (L, Option<Gap>),
    origin: &Origin,
    tables: &[Table],
    out: mpsc::Sender<Changes>,
) -> Result<(), Cause> {
    let (sender, batches) = mpsc::channel(1);
    let first = Batch { gap, ..Batch::new(tables.len()) };
    tokio::try_join!(decode(log, first, sender), deliver::<L::Sight>(batches, origin, tables, out)).map(drop)
}

/// A batch goes as soon as no event is waiting, and grows for as long as the next stage is busy. Only a full
/// one splits a transaction, so that the start of a batch update is not taken for a few small changes.
async fn decode<L: Log>(mut log: L, mut batch: Batch, out: mpsc::Sender<Batch>) -> Result<(), Cause> {
    let surveys =
        futures_util::stream::unfold((log.surveys(), Instant::now()), |(mut surveys, due)| async move {
            sleep_until(due).await;
            let (began, next) = (unix_millis(), Instant::now() + SURVEY_EVERY);
            Some((surveys.next().await?.map(|survey| (began, survey)), (surveys, next)))
        });
    let (mut surveys, mut heads) = (surveys.boxed(), VecDeque::<(u64, i64)>::new());
    loop {
        tokio::select! {
            biased;
            event = log.receive(), if !batch.is_full() => {
                batch.events += 1;
                log.decode(event?, &mut batch).await?;
            }
            survey = surveys.try_next() => match survey {
                Ok(Some((began, survey))) => {
                    let behind = heads.front().map_or(0, |(_, since)| began - since).max(0);
                    let head = log.heed(survey, Duration::from_millis(behind as u64), &mut batch)?;
                    heads.extend(head.filter(|_| heads.len() < MOST_HEADS).map(|head| (head, began)));
                }
                // The lag shows it, and the log itself may be well.
                Err(Cause::Busy(_) | Cause::TimedOut) => {}
                ended => return ended.map(drop),
            },
            room = out.reserve(), if batch.is_full() || (batch.has_news() && !log.is_in_transaction()) => {
                let Ok(room) = room else { return Ok(()) };
                batch.position = log.position();
                let next = Batch::new(batch.keys.len());
                room.send(std::mem::replace(&mut batch, next));
            }
        }
        while let Some((_, millis)) = heads.pop_front_if(|(head, _)| *head <= log.place()) {
            batch.complete_millis = Some(millis);
        }
    }
}

/// A log can show a commit before queries do, for as long as a synchronous standby is awaited. An entry
/// that went in that time would be loaded again from the old row.
async fn deliver<S: Sight>(
    mut batches: mpsc::Receiver<Batch>,
    origin: &Origin,
    tables: &[Table],
    out: mpsc::Sender<Changes>,
) -> Result<(), Cause> {
    let mut lookups = Vec::with_capacity(tables.len());
    for table in tables {
        lookups.push(Lookup::prepare(origin, table).await?);
    }
    let (mut sight, mut asked) = (None::<S>, Instant::now());
    while let Some(batch) = batches.recv().await {
        let Batch { keys, rows, commits, gap, position, complete_millis, .. } = batch;
        let mut tries = 0;
        while !commits.is_empty() && !sight.as_ref().is_some_and(|sight| sight.shows(&commits)) {
            if tries > 0 {
                sleep(UNTIL_VISIBLE.wait(tries - 1)).await;
            } else if asked.elapsed() < BETWEEN_BATCHES {
                sleep_until(asked + BETWEEN_BATCHES).await;
            }
            (asked, tries) = (Instant::now(), tries + 1);
            sight = Some(S::ask(&origin.database, &commits).await?);
        }
        let mut changes = Changes { rows, gap, position, complete_millis, ..Changes::default() };
        let mut to_look_up = Vec::new();
        for (keys, lookup) in keys.into_iter().zip(&lookups).filter(|(keys, _)| !keys.is_empty()) {
            match lookup {
                Some(lookup) => to_look_up.push((lookup, keys)),
                None if changes.ids.is_empty() => changes.ids = keys,
                None => changes.ids.extend(keys.iter()),
            }
        }
        for (lookup, keys) in to_look_up {
            let mut blocks = lookup.ids_of(&keys)?;
            while let Some(ids) = blocks.try_next().await? {
                let _ = out.send(Changes { ids, ..Changes::default() }).await;
            }
        }
        let _ = out.send(changes).await;
    }
    Ok(())
}
