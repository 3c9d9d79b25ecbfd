//! Questions about a cache that change nothing and need no session.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::application::presences;
use super::fetcher::{Fetcher, look_at_some};
use super::look::{expiries_at_the_ends, keys_of};
use super::outcome::ById;
use super::presence::{Content, Presence};
use super::{Cache, CacheError, Found, Table};
use crate::entry::{Envelope, Id, Ids, Stored};
use crate::observe::which_exist;
use crate::store::{Store, StoreError};

/// From this many bytes, two commands for its ends cost less than reading it.
const LARGE_ENVELOPE: usize = 2048;

impl Cache {
    /// It needs only Redis, so it also works while the database is down. An envelope may be
    /// judged by its ends alone, and prove unreadable when it is filled.
    pub async fn presence(&self, store: &Store, ids: Ids) -> Result<ById<Presence>, StoreError> {
        if self.is_opaque() {
            let answers = presences(store, keys_of(&self.layout, &ids).iter().map(Vec::as_slice)).await?;
            return Ok(ById { ids, answers });
        }
        let (mut unread, mut read) = (ids.clone(), Vec::with_capacity(ids.len()));
        // One look shows how large the entries are.
        if self.sizes.entry.load(Ordering::Relaxed) == 0 && !unread.is_empty() {
            read.extend(self.presence_of_some(store, &mut unread).await?);
        }
        let (mut answers, mut expiries) = (std::mem::take(&mut read), vec![None; unread.len()]);
        if let Some(envelope) = self.envelope_with_telling_ends()
            && self.sizes.entry.load(Ordering::Relaxed) >= LARGE_ENVELOPE
        {
            let of_keys = expiries_at_the_ends(store, envelope, &keys_of(&self.layout, &unread)).await?;
            // `None` is the least, so an id is read whole if any of its copies has to be.
            let earliest = |copies: &[Option<i64>]| copies.iter().copied().min().flatten();
            expiries = of_keys.chunks(self.layout.copies()).map(earliest).collect();
            unread = unread.iter().zip(&expiries).filter_map(|(id, at)| at.is_none().then_some(id)).collect();
        }
        while !unread.is_empty() {
            read.extend(self.presence_of_some(store, &mut unread).await?);
        }
        let mut read = read.into_iter();
        answers.extend(expiries.into_iter().filter_map(|expiry| match expiry {
            Some(_) => Some(Presence { expiry, ..Presence::default() }),
            None => read.next(),
        }));
        Ok(ById { ids, answers })
    }

    /// A null marker may itself look like an envelope.
    fn envelope_with_telling_ends(&self) -> Option<&Envelope> {
        let marker = self.layout.null_marker().unwrap_or_default();
        self.layout.envelope().filter(|envelope| envelope.expiry_at_the_end(marker, marker).is_none())
    }

    /// Of the first ids, which it takes off.
    async fn presence_of_some(&self, store: &Store, ids: &mut Ids) -> Result<Vec<Presence>, StoreError> {
        let (looked_at, entries) = look_at_some(store, &self.layout, &self.sizes, ids).await?;
        let envelope = self.envelope_with_telling_ends();
        let expiry = |stored: &Stored| match stored {
            Stored::Text(value) => envelope?.expiry_at_the_end(value, value),
            _ => None,
        };
        let contents = match entries.iter().map(|stored| expiry(stored).map(Content::Expires)).collect() {
            Some(contents) => contents,
            None => Content::of_entries(store, &self.layout, &looked_at, &entries).await?,
        };
        Ok(contents.chunks(self.layout.copies()).map(Presence::of).collect())
    }

    /// The ids of which a key is absent. It reads no value, and makes no key look hot.
    pub async fn absent(&self, store: &Store, ids: &Ids) -> Result<Ids, StoreError> {
        let present = which_exist(store, &keys_of(&self.layout, ids)).await?;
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
