//! Reading entries and rows in batches of a bounded size, however large the next ones turn out to be.

use std::sync::atomic::Ordering;

use super::look::look;
use super::sizes::{MOST_KEYS, Sizes, USUAL_BYTES};
use super::{CacheError, Fetched, Table};
use crate::entry::{Ids, Layout, Stored};
use crate::store::{Store, StoreError};

/// A batch whose entries or rows pass this is cut short.
const MOST_BYTES: usize = 2 * USUAL_BYTES;
/// Redis sends all that it is asked for, so this bounds what an unexpected run of large values costs.
const KEYS_IN_A_ROUND_TRIP: usize = 200;

/// Takes up to this many ids off the front.
pub(super) fn take_front(ids: &mut Ids, most: usize) -> Ids {
    if ids.len() <= most {
        return std::mem::take(ids);
    }
    let (mut front, mut rest) = (Ids::default(), Ids::default());
    let position = ids.copy_some(0, most, &mut front);
    ids.copy_some(position, usize::MAX, &mut rest);
    *ids = rest;
    front
}

fn put_back(mut front: Ids, ids: &mut Ids) {
    if !front.is_empty() {
        front.extend(ids.iter());
        *ids = front;
    }
}

/// Takes as many ids off the front as their entries allow, and returns them with those entries.
pub(super) async fn look_at_some(
    store: &Store,
    layout: &Layout,
    sizes: &Sizes,
    ids: &mut Ids,
) -> Result<(Ids, Vec<Stored>), StoreError> {
    let (copies, mut entries, mut bytes, mut position) = (layout.copies(), Vec::new(), 0, 0);
    while entries.len() < (ids.len() * copies).min(MOST_KEYS) && bytes < MOST_BYTES {
        let (mut asked, most) = (Ids::default(), KEYS_IN_A_ROUND_TRIP.div_ceil(copies));
        position = ids.copy_some(position, sizes.ids_to_look_at(copies).min(most), &mut asked);
        let found = look(store, layout, &asked).await?;
        sizes.entry.store(found.iter().map(size).sum::<usize>() / found.len(), Ordering::Relaxed);
        for (place, entry) in found.into_iter().enumerate() {
            if bytes >= MOST_BYTES && place.is_multiple_of(copies) {
                break;
            }
            bytes += size(&entry);
            entries.push(entry);
        }
    }
    Ok((take_front(ids, entries.len() / copies), entries))
}

fn size(stored: &Stored) -> usize {
    size_of::<Stored>() + stored.byte_size()
}

/// Each method takes one batch off the front of `ids`, so its caller repeats it until they are empty.
#[derive(Clone)]
pub(super) struct Fetcher {
    pub store: Store,
    pub table: Table,
}

impl Fetcher {
    pub fn layout(&self) -> &Layout {
        &self.table.cache().layout
    }

    pub async fn entries(&self, ids: &mut Ids) -> Result<(Ids, Vec<Stored>), StoreError> {
        look_at_some(&self.store, self.layout(), &self.table.cache().sizes, ids).await
    }

    pub async fn rows(&self, ids: &mut Ids) -> Result<Fetched, CacheError> {
        self.rows_within(ids, usize::MAX).await
    }

    pub async fn rows_within(&self, ids: &mut Ids, most_bytes: usize) -> Result<Fetched, CacheError> {
        let (sizes, copies) = (&self.table.cache().sizes, self.layout().copies());
        // Callers cut their batches by an earlier estimate, and a few ids more are not worth a second query.
        let usual = sizes.ids_to_read(copies);
        let asked = take_front(ids, if ids.len() > usual + usual / 2 { usual } else { ids.len() });
        let (fetched, unread) = self.table.read_within(asked, most_bytes.min(MOST_BYTES) / copies).await?;
        put_back(unread, ids);
        if let Some(size) = fetched.rows.byte_size().checked_div(fetched.rows.len()) {
            sizes.row.store(size.max(1), Ordering::Relaxed);
        }
        Ok(fetched)
    }

    /// Entries, and their rows as read just afterwards.
    pub async fn both(&self, ids: &mut Ids) -> Result<(Vec<Stored>, Fetched), CacheError> {
        let (mut looked_at, mut entries) = self.entries(ids).await?;
        let fetched = self.rows(&mut looked_at).await?;
        put_back(looked_at, ids);
        entries.truncate(fetched.ids.len() * self.layout().copies());
        Ok((entries, fetched))
    }
}
