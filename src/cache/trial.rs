//! Trying a cache's query out, for the commands that write or check its settings. None of it changes an entry.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::evidence::{self, Shown};
use super::look::look;
use super::{Cache, CacheError, Fetched, Table};
use crate::entry::{Ids, Kind, Stored};
use crate::state::State;
use crate::store::Store;

impl Cache {
    /// The kind of each part of an id, as the database describes the query.
    pub async fn id_kinds(self: &Arc<Self>) -> Result<Vec<Kind>, CacheError> {
        Ok(Table::open(self).await?.renderer().id_kinds().to_vec())
    }

    /// How many of these ids have a row. It needs no Redis.
    pub async fn count_rows(self: &Arc<Self>, ids: Ids) -> Result<usize, CacheError> {
        let fetched = Table::open(self).await?.read(ids).await?;
        Ok((0..fetched.ids.len()).filter(|&index| fetched.row(index).is_some()).count())
    }

    /// One entry for each id of up to `most` of these keys, and their rows.
    pub async fn sample(
        self: &Arc<Self>,
        store: &Store,
        keys: &[String],
        most: usize,
    ) -> Result<(Vec<Stored>, Fetched), CacheError> {
        let table = Table::open(self).await?;
        let id_of = |key: &String| self.layout.parse_key(key.as_bytes(), table.renderer().id_kinds());
        let ids: BTreeSet<_> = keys.iter().filter_map(id_of).collect();
        let ids: Ids = ids.iter().take(most).map(|id| id.as_ref()).collect();
        let entries = look(store, &self.layout, &ids).await?.into_iter().step_by(self.layout.copies());
        Ok((entries.collect(), table.read(ids).await?))
    }

    /// What the application's entries show, now and as remembered.
    pub async fn examine(self: &Arc<Self>, store: &Store, state: &State) -> Result<Shown, CacheError> {
        evidence::examine(store, state, &Table::open(self).await?, &Ids::default()).await
    }
}
