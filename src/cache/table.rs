//! Reading a cache's rows from the primary, matched to the ids that were asked for.
//!
//! A row usually spells its id as it was asked for. A *stranger* is one that does not, as when a
//! lax collation answers `Alice` with the row of `alice`. The database then says whose row it is.

use std::sync::Arc;
use std::time::Instant;

use foldhash::{HashMap, HashSet};

use super::{Cache, CacheError, Fetched, Found};
use crate::database::{Cause, Database, DatabaseError, Lane, RowQuery};
use crate::entry::{Column, EntryError, IdRef, Ids, Kind, Renderer, Rows, fold_sorted_set};

/// How many rows that were read before are read again at once, to learn which ids they answer.
const RESPELT_AT_ONCE: usize = 100;

#[derive(Clone)]
pub struct Table {
    cache: Arc<Cache>,
    query: RowQuery,
    database: Database,
    columns: Arc<[Column]>,
    renderer: Arc<Renderer>,
}

impl Table {
    /// Refuses a replica, and a query that lacks a column which the settings name.
    pub async fn open(cache: &Arc<Cache>) -> Result<Self, CacheError> {
        Self::open_on(cache, Database::clone).await
    }

    /// Like [`Self::open`], with a connection that other work cannot take.
    pub async fn open_for_second_reads(cache: &Arc<Cache>) -> Result<Self, CacheError> {
        Self::open_on(cache, |database| second_reads_lane(cache, database)).await
    }

    async fn open_on(
        cache: &Arc<Cache>,
        lane: impl FnOnce(&Database) -> Database,
    ) -> Result<Self, CacheError> {
        let (query, database) = cache.query().ok_or_else(|| CacheError::Opaque(cache.name.clone()))?;
        let (query, database) = (query.clone(), lane(database));
        database.require_primary().await?;
        let columns = database.describe(&query).await?;
        Ok(Self { renderer: bind(cache, &columns)?, cache: cache.clone(), query, database, columns })
    }

    /// The same table, with a connection that other work cannot take.
    pub fn for_second_reads(&self) -> Self {
        Self { database: second_reads_lane(&self.cache, &self.database), ..self.clone() }
    }

    pub fn cache(&self) -> &Arc<Cache> {
        &self.cache
    }

    pub fn renderer(&self) -> &Arc<Renderer> {
        &self.renderer
    }

    pub async fn read(&self, ids: Ids) -> Result<Fetched, CacheError> {
        Ok(self.read_within(ids, usize::MAX).await?.0)
    }

    /// Reads the first ids, as many as fit in `max_bytes` of rows but at least one. Returns the others too.
    pub async fn read_within(&self, mut ids: Ids, max_bytes: usize) -> Result<(Fetched, Ids), CacheError> {
        if self.query.arity() == 0 {
            return Ok((self.read_the_one_entry(ids).await?, Ids::default()));
        }
        let mut unread = Ids::default();
        let (rows, unconvertible) = loop {
            let max_bytes = if ids.len() > 1 { max_bytes } else { usize::MAX };
            match self.database.convertible_rows(&self.query, &ids, self.renderer.id_kinds(), max_bytes).await
            {
                Err(DatabaseError { cause: Cause::TooLarge { rows_read }, .. }) => {
                    // The rows came in any order, so the first ids' may be larger than those that were read.
                    let keep = (rows_read.min(ids.len()) / 2).max(1);
                    unread = ids.iter().skip(keep).chain(unread.iter()).collect();
                    ids = ids.iter().take(keep).collect();
                }
                rows => break rows?,
            }
        };
        let (read_at, renderer) = (Instant::now(), self.renderer_of(&rows)?);
        let found = if unconvertible.is_empty() {
            self.match_up(&ids, &rows, &renderer).await?
        } else {
            let left_out: HashSet<IdRef> = unconvertible.iter().collect();
            let others = ids.iter().filter(|id| !left_out.contains(id)).collect();
            let mut found = self.match_up(&others, &rows, &renderer).await?.into_iter();
            ids.iter()
                .filter_map(
                    |id| if left_out.contains(&id) { Some(Found::Unconvertible) } else { found.next() },
                )
                .collect()
        };
        Ok((Fetched { ids, found, rows, renderer, read_at }, unread))
    }

    /// For a key with no placeholder, whose one id is empty. The query's whole answer is that id's.
    async fn read_the_one_entry(&self, ids: Ids) -> Result<Fetched, CacheError> {
        let (layout, refuse) =
            (&self.cache.layout, |error| CacheError::Entry { cache: self.cache.name.clone(), error });
        // Columns may be left out of the value, so the limit on that is no exact limit on the answer.
        let max_bytes = 2 * layout.settings().max_value_size.as_u64() as usize;
        let rows = match self.database.rows_within(&self.query, &ids, &[], max_bytes).await {
            Err(DatabaseError { cause: Cause::TooLarge { .. }, .. }) => {
                return Err(refuse(EntryError::AnswerTooLarge));
            }
            rows => rows?,
        };
        let (read_at, renderer) = (Instant::now(), self.renderer_of(&rows)?);
        let rows = if layout.is_sorted_set() { fold_sorted_set(&rows).map_err(refuse)? } else { rows };
        let found = match rows.len() {
            0 => Found::Missing,
            1 => Found::Row(0),
            _ => Found::Several,
        };
        Ok(Fetched { found: vec![found; ids.len()], ids, rows, renderer, read_at })
    }

    fn renderer_of(&self, rows: &Rows) -> Result<Arc<Renderer>, CacheError> {
        if *rows.columns() == self.columns {
            Ok(self.renderer.clone())
        } else {
            bind(&self.cache, rows.columns())
        }
    }

    async fn match_up(&self, ids: &Ids, rows: &Rows, renderer: &Renderer) -> Result<Vec<Found>, CacheError> {
        let mut row_ids = Ids::default();
        let numbers: Vec<usize> =
            (0..rows.len()).filter(|&row| renderer.push_id(rows.get(row), &mut row_ids).is_ok()).collect();
        if row_ids == *ids && is_rising(ids) {
            return Ok(numbers.into_iter().map(Found::Row).collect());
        }
        let by_id = index(row_ids.iter().zip(numbers), rows.len());
        let mut found: Vec<Found> =
            ids.iter().map(|id| by_id.get(&id).copied().unwrap_or(Found::Missing)).collect();
        if rows.is_empty() || !found.contains(&Found::Missing) {
            return Ok(found);
        }
        let kinds = renderer.id_kinds();
        let has_stranger = has_stranger(ids, &row_ids, kinds);
        let (missing, outcomes): (Vec<IdRef>, Vec<&mut Found>) =
            ids.iter().zip(&mut found).filter(|(_, found)| **found == Found::Missing).unzip();
        if kinds.iter().all(|kind| matches!(kind, Kind::Integer | Kind::Uuid | Kind::Binary)) {
            // These have one spelling, so a stranger means that the query compares another column.
            if has_stranger {
                outcomes.into_iter().for_each(|found| *found = Found::Unclear);
            }
        } else if has_stranger || self.any_has_a_row(&missing, kinds, rows.byte_size()).await? {
            let mut outcomes = outcomes.into_iter();
            for ids in missing.chunks(RESPELT_AT_ONCE) {
                let answers = self.database.rows_of_each(&self.query, ids, kinds).await?;
                if !answers.columns().starts_with(rows.columns()) {
                    return Err(CacheError::ColumnsChanged);
                }
                let respelt = respell(ids.len(), &answers, renderer, &by_id);
                respelt.into_iter().zip(&mut outcomes).for_each(|(respelt, found)| *found = respelt);
            }
        }
        Ok(found)
    }

    /// With `alice` and `Alice` in one batch, the one row has no stranger's id and yet answers both.
    async fn any_has_a_row(
        &self,
        ids: &[IdRef<'_>],
        kinds: &[Kind],
        max_bytes: usize,
    ) -> Result<bool, DatabaseError> {
        match self.database.rows_within(&self.query, &ids.iter().copied().collect(), kinds, max_bytes).await {
            Err(DatabaseError { cause: Cause::TooLarge { .. }, .. }) => Ok(true),
            rows => Ok(!rows?.is_empty()),
        }
    }
}

fn second_reads_lane(cache: &Cache, database: &Database) -> Database {
    database.in_lane(Lane::SecondReads(cache.name.clone()))
}

fn bind(cache: &Cache, columns: &[Column]) -> Result<Arc<Renderer>, CacheError> {
    cache
        .layout
        .bind(columns)
        .map(Arc::new)
        .map_err(|error| CacheError::Entry { cache: cache.name.clone(), error })
}

fn index<'a>(rows: impl Iterator<Item = (IdRef<'a>, usize)>, count: usize) -> HashMap<IdRef<'a>, Found> {
    let mut by_id = HashMap::with_capacity_and_hasher(count, Default::default());
    for (id, row) in rows {
        by_id.entry(id).and_modify(|found| *found = Found::Several).or_insert(Found::Row(row));
    }
    by_id
}

/// An index gives a sorted batch's rows in its order. Ids that rise cannot repeat, so each then has one row.
fn is_rising(ids: &Ids) -> bool {
    ids.iter().is_sorted_by(|a, b| (a.as_bytes().len(), a) < (b.as_bytes().len(), b))
}

/// Integer ids may be read as a range, so a row that lies between them is no stranger.
fn has_stranger(asked: &Ids, returned: &Ids, kinds: &[Kind]) -> bool {
    let number = |id: IdRef| {
        str::from_utf8(id.as_bytes()).ok()?.parse::<i64>().ok().filter(|_| kinds == [Kind::Integer])
    };
    let range = asked.iter().filter_map(number).min().zip(asked.iter().filter_map(number).max());
    let is_in_range =
        |id| number(id).zip(range).is_some_and(|(id, (lowest, highest))| (lowest..=highest).contains(&id));
    let asked: HashSet<IdRef> = asked.iter().collect();
    returned.iter().any(|id| !is_in_range(id) && !asked.contains(&id))
}

/// For each of `count` ids, the row of the first read that [`Database::rows_of_each`] gave for it.
fn respell(count: usize, answers: &Rows, renderer: &Renderer, by_id: &HashMap<IdRef, Found>) -> Vec<Found> {
    let mut found = vec![Found::Missing; count];
    for (number, row) in answers.iter().enumerate() {
        let place = answers.id_text(number, answers.columns().len() - 1);
        let Some(found) = place.and_then(|place| found.get_mut(place.parse::<usize>().ok()?)) else {
            return vec![Found::Unclear; count];
        };
        let mut spelling = Ids::default();
        let _ = renderer.push_id(row, &mut spelling);
        // A row that the first read lacks is newer than the others, or has no usable id.
        let first = spelling.iter().find_map(|id| by_id.get(&id).copied()).unwrap_or(Found::Unclear);
        *found = if *found == Found::Missing { first } else { Found::Several };
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry::Id;

    #[test]
    fn a_row_between_integer_ids_is_no_stranger_but_a_row_beyond_them_is() {
        let list = |ids: [u64; 2]| ids.map(Id::from).iter().map(Id::as_ref).collect::<Ids>();
        assert!(!has_stranger(&list([10, 20]), &list([15, 20]), &[Kind::Integer]));
        assert!(has_stranger(&list([10, 20]), &list([21, 20]), &[Kind::Integer]));
        assert!(has_stranger(&list([10, 20]), &list([15, 20]), &[Kind::Text]));
    }
}
