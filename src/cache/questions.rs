//! Questions about a cache that change nothing and need no session.

use std::sync::Arc;

use super::application::presences;
use super::existence::exist;
use super::fetcher::{Fetcher, look_at_some};
use super::look::keys_of;
use super::outcome::ById;
use super::presence::{Content, Presence};
use super::{Cache, CacheError, Found, Table};
use crate::entry::{Id, Ids};
use crate::store::{Store, StoreError};

impl Cache {
    /// It needs only Redis, so it also works while the database is down.
    pub async fn presence(&self, store: &Store, ids: Ids) -> Result<ById<Presence>, StoreError> {
        if self.is_opaque() {
            let answers = presences(store, keys_of(&self.layout, &ids).iter().map(Vec::as_slice)).await?;
            return Ok(ById { ids, answers });
        }
        let (mut rest, mut answers) = (ids.clone(), Vec::with_capacity(ids.len()));
        while !rest.is_empty() {
            let (looked_at, entries) = look_at_some(store, &self.layout, &self.sizes, &mut rest).await?;
            let contents = Content::of_entries(store, &self.layout, &looked_at, &entries).await?;
            answers.extend(contents.chunks(self.layout.copies()).map(Presence::of));
        }
        Ok(ById { ids, answers })
    }

    /// The ids of which a key is absent. It reads no value, and makes no key look hot.
    pub async fn absent(&self, store: &Store, ids: &Ids) -> Result<Ids, StoreError> {
        let present = exist(store, keys_of(&self.layout, ids).iter().map(Vec::as_slice)).await?;
        let each_id = ids.iter().zip(present.chunks(self.layout.copies()));
        Ok(each_id.filter_map(|(id, copies)| copies.contains(&false).then_some(id)).collect())
    }

    /// Those of the keys that name entries of this cache, each with whether it has a row, if that is known.
    pub async fn have_rows<'a>(
        self: &Arc<Self>,
        store: &Store,
        keys: &[&'a [u8]],
    ) -> Result<Vec<(&'a [u8], bool)>, CacheError> {
        if self.is_opaque() {
            return Ok(Vec::new());
        }
        let fetcher = Fetcher { store: store.clone(), table: Table::open(self).await? };
        let kinds = fetcher.table.renderer().id_kinds();
        let (keys, ids): (Vec<&[u8]>, Vec<Id>) =
            keys.iter().filter_map(|&key| Some((key, self.layout.parse_key(key, kinds)?))).unzip();
        let (mut ids, mut found) = (ids.iter().map(Id::as_ref).collect::<Ids>(), Vec::new());
        while !ids.is_empty() {
            found.extend(fetcher.rows(&mut ids).await?.found);
        }
        let known = keys.into_iter().zip(found).filter(|(_, found)| *found != Found::Unclear);
        Ok(known.map(|(key, found)| (key, found != Found::Missing)).collect())
    }
}
