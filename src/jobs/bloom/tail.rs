//! The *tail* of the table: the rows that it gains after a scan.
//!
//! A *poll* asks `new_ids` for the rows after a *cursor*. The cursor is kept some rows and some seconds
//! behind the newest row, so that a row whose transaction commits late is still found.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Instant;

use foldhash::HashSet;
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::headroom::{Cover, are_dense};
use super::remote::Remote;
use super::settings::Settings;
use super::spec::Bloom;
use crate::database::{CursorQuery, Query};
use crate::entry::{Id, Ids, Kind, Rows};
use crate::filter::Bitmap;
use crate::ids::IdsQuery;
use crate::runner::JobError;

/// How many of the newest rows are looked at.
const NEWEST: usize = 1000;
/// The cursor stays this many rows behind, so that a few outlandish ids do not carry it off.
const ROWS_BEHIND: usize = 100;
const IDS_AT_ONCE: usize = 10_000;

/// Where following the table begins.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Start {
    /// `None` is before every row.
    cursor: Option<String>,
    pub cover: Option<Cover>,
}

/// The newest rows, as they were just before a scan.
pub(super) struct Newest {
    cursor: Option<String>,
    /// In rising order, if the ids come from a counter.
    dense_ids: Option<Vec<i64>>,
}

impl Newest {
    pub async fn read(job: &Bloom) -> Result<Self, JobError> {
        let (query, cursor_column) = match &job.settings.new_ids {
            Some(query) => {
                let (column, kind) = cursor_of(job, query).await?;
                (query.after_all(job.ids.database.engine(), &kind), Some(column))
            }
            None => (job.ids.query.clone(), None),
        };
        let is_counted =
            job.recipe.arity() == 1 && job.ids.database.columns(&query).await?[0].kind == Kind::Integer;
        let by_id = if is_counted { Some(last_cells(job, &query, 0).await?) } else { None };
        let by_cursor = match (cursor_column, &by_id) {
            (None, _) => Vec::new(),
            (Some(0), Some(cells)) => cells.clone(),
            (Some(column), _) => last_cells(job, &query, column).await?,
        };
        let ids =
            by_id.and_then(|cells| cells.iter().rev().map(|cell| cell.as_ref()?.parse().ok()).collect());
        Ok(Self {
            cursor: by_cursor.into_iter().nth(NEWEST - 1).flatten(),
            dense_ids: ids.filter(|ids: &Vec<i64>| are_dense(ids)),
        })
    }

    /// An error if new rows would be rejected for a moment, and the settings do not allow for that.
    pub fn accepted_by(self, settings: &Settings) -> Result<Self, JobError> {
        let is_foreseen = self.dense_ids.is_some() && settings.headroom != Some(0);
        if is_foreseen
            || settings.new_ids_from.is_some()
            || settings.application_adds
            || settings.accept_new_row_delay
        {
            return Ok(self);
        }
        Err(JobError::Refused(
            "the ids are not dense integers with headroom, so a new row would be rejected until the next \
             poll of new_ids; set accept_new_row_delay = true to accept that, or application_adds = true \
             if the application adds it"
                .into(),
        ))
    }

    /// For a table of this many rows.
    pub fn start(&self, job: &Bloom, rows: u64) -> Start {
        let cover = self.dense_ids.as_ref().map(|ids| {
            let capacity = job.target.capacity;
            let room = (capacity.saturating_sub(rows) / 2).max(capacity.max(rows) / 100);
            let headroom = job.settings.headroom.unwrap_or((rows / 10).clamp(1000, 10_000).min(room).max(10));
            Cover::over(ids, rows, headroom)
        });
        Start { cursor: self.cursor.clone(), cover: cover.filter(|cover| cover.headroom > 0) }
    }
}

/// The cursor's column, and its kind.
async fn cursor_of(job: &Bloom, query: &CursorQuery) -> Result<(usize, Kind), JobError> {
    let columns = job.polled_database.columns(&query.after_nothing(job.ids.database.engine())).await?;
    match (job.recipe.arity(), columns.len()) {
        (1, 1) => Ok((0, columns[0].kind.clone())),
        (arity, found) if found > arity => Ok((arity, columns[arity].kind.clone())),
        (arity, _) => {
            Err(JobError::Refused(format!("new_ids needs the id's {arity} columns, then a cursor")))
        }
    }
}

/// The highest cells of one column, in the database's own order, highest first.
async fn last_cells(job: &Bloom, query: &Query, column: usize) -> Result<Vec<Option<String>>, JobError> {
    let query = query.sorted(job.ids.database.engine(), column, Some(NEWEST));
    let blocks: Vec<Rows> = IdsQuery { query, ..job.ids.clone() }.scan().try_collect().await?;
    Ok(blocks.iter().flat_map(|rows| (0..rows.len()).map(|row| rows.id_text(row, column))).collect())
}

/// Adds to one filter what the table gains after a [`Start`].
pub(super) struct Tail {
    cover: Option<Cover>,
    /// The cover's ids that the filter may lack.
    owed: Vec<RangeInclusive<i64>>,
    /// The cursor as it stood at each poll within the overlap, and at one before.
    cursors: VecDeque<(Instant, Option<String>)>,
    cursor_column: Option<(usize, Kind)>,
    /// Hashes of the ids that the last poll had, which the next will mostly have again.
    added: HashSet<u64>,
}

impl Tail {
    pub fn new(start: Start) -> Self {
        Self {
            owed: start.cover.iter().flat_map(|cover| cover.runs().to_vec()).collect(),
            cover: start.cover,
            cursors: [(Instant::now(), start.cursor)].into(),
            cursor_column: None,
            added: HashSet::default(),
        }
    }

    /// Adds the headroom, and the rows that one poll of `new_ids` returns.
    pub async fn catch_up(&mut self, job: &Bloom, filter: &Remote) -> Result<(), JobError> {
        self.add_cover(job, filter).await?;
        let Some(query) = &job.settings.new_ids else { return Ok(()) };
        let (column, kind) = match &self.cursor_column {
            Some(known) => known.clone(),
            None => self.cursor_column.insert(cursor_of(job, query).await?).clone(),
        };
        let (engine, began) = (job.ids.database.engine(), Instant::now());
        let query = match &self.cursors[0].1 {
            Some(cursor) => query.after(engine, cursor, &kind),
            None => query.after_all(engine, &kind),
        };
        let mut blocks = job.polled_database.scan(&query.sorted(engine, column, None), job.ids.timeout);
        let (mut seen, mut last_cursors) = (HashSet::default(), VecDeque::new());
        while let Some(rows) = blocks.try_next().await? {
            let ids = job.recipe.ids_of(&rows)?;
            let is_new = |id: &crate::entry::IdRef| {
                let hash = xxhash_rust::xxh3::xxh3_64(id.as_bytes());
                seen.insert(hash) && !self.added.contains(&hash)
            };
            let new: Ids = ids.iter().filter(is_new).collect();
            self.admit(job, filter, &new).await?;
            let last_rows = rows.len().saturating_sub(ROWS_BEHIND + 1)..rows.len();
            last_cursors.extend(last_rows.filter_map(|row| rows.id_text(row, column)));
            last_cursors.drain(..last_cursors.len().saturating_sub(ROWS_BEHIND + 1));
        }
        self.added = seen;
        let behind = last_cursors.pop_front().filter(|_| last_cursors.len() == ROWS_BEHIND);
        self.cursors.push_back((began, behind.or_else(|| self.cursors[0].1.clone())));
        while self.cursors.get(1).is_some_and(|(then, _)| began - *then >= job.settings.overlap.0) {
            self.cursors.pop_front();
        }
        Ok(())
    }

    /// Adds the ids of new rows, wherever they were learned, and keeps the headroom ahead of them.
    pub async fn admit(&mut self, job: &Bloom, filter: &Remote, ids: &Ids) -> Result<(), JobError> {
        filter.add(&job.recipe.items(ids.iter())?).await?;
        let Some(cover) = &mut self.cover else { return Ok(()) };
        for more in ids.iter().filter_map(|id| cover.keep_ahead_of(id.to_text().parse().ok()?)) {
            match self.owed.last_mut() {
                Some(last) if last.end() + 1 == *more.start() => *last = *last.start()..=*more.end(),
                _ => self.owed.push(more),
            }
        }
        self.add_cover(job, filter).await
    }

    /// Sets the cover's bits in a filter that is yet to be uploaded, which saves sending each of them.
    pub fn put_cover_in(&mut self, job: &Bloom, bitmap: &mut Bitmap) {
        let mut inserter = bitmap.inserter();
        self.owed
            .drain(..)
            .flatten()
            .filter_map(|id| item_of(job, id))
            .for_each(|item| inserter.insert(&item));
    }

    async fn add_cover(&mut self, job: &Bloom, filter: &Remote) -> Result<(), JobError> {
        for run in &self.owed {
            for first in run.clone().step_by(IDS_AT_ONCE) {
                let items = (first..=*run.end()).take(IDS_AT_ONCE).filter_map(|id| item_of(job, id));
                filter.add(&items.collect::<Vec<_>>()).await?;
            }
        }
        self.owed.clear();
        Ok(())
    }
}

/// `None` for an id that the encoding cannot hold, which will never be asked for.
fn item_of(job: &Bloom, id: i64) -> Option<Vec<u8>> {
    job.recipe.items([Id::from(id).as_ref()].into_iter()).ok()?.pop()
}
