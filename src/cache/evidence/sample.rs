//! Finding some entries that the application wrote, and setting them beside their rows.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::try_join_all;
use redis::cmd;

use super::memory::Observation;
use super::own::OwnEntries;
use crate::cache::look::look;
use crate::cache::{CacheError, Table};
use crate::duration::unix_millis;
use crate::entry::{Id, IdRef, Ids, Layout, Shape, Stored};
use crate::observe::Scan;
use crate::store::{Batch, Node, Store, StoreError};

const WANTED_ENTRIES: usize = 30;
/// Of the ids that the caller expects to be cached, and of those whose keys we have written before.
const MOST_TRIED: usize = 100;
/// So that large values do not add up.
const READ_TOGETHER: usize = 32;
const MOST_SCANNED: u64 = 50_000;

struct Entry {
    id: Id,
    key: Vec<u8>,
    stored: Stored,
}

/// With `or_own`, our own entries stand in where the application has none, but only to show another shape.
pub async fn observe(
    store: &Store,
    table: &Table,
    own: &OwnEntries,
    likely: &Ids,
    or_own: bool,
) -> Result<Observation, CacheError> {
    let layout = &table.cache().layout;
    let mut entries = find_entries(store, table, own, likely).await?;
    let key_ttl = key_ttl(store, layout, &entries).await?;
    let are_own = or_own && entries.is_empty();
    if are_own {
        entries = find_entries(store, table, &OwnEntries::default(), likely).await?;
    }
    // Rows that have no entry show what we would write into an empty cache.
    let spare = likely.iter().take(WANTED_ENTRIES.saturating_sub(entries.len()));
    let fetched = table.read(entries.iter().map(|entry| entry.id.as_ref()).chain(spare).collect()).await?;
    let renderer = &fetched.renderer;
    let samples: Vec<_> =
        entries.iter().enumerate().map(|(at, entry)| (&entry.stored, fetched.row(at))).collect();
    let shape = match renderer.shape_of(&samples) {
        Shape::Same(_) if are_own => Shape::Unknown,
        shape => shape,
    };
    Ok(Observation {
        other_fields: match shape {
            Shape::Other(_) => renderer.fields_of_other_shape(&samples),
            _ => BTreeSet::new(),
        },
        shape,
        may_hold_own: !own.is_complete(unix_millis()),
        key_ttl,
        key: layout.settings().key.to_string(),
        our_fields: renderer.field_names().cloned().collect(),
        our_outline: renderer.outline_of_rows((0..fetched.ids.len()).filter_map(|at| fetched.row(at))),
    })
}

async fn find_entries(
    store: &Store,
    table: &Table,
    own: &OwnEntries,
    likely: &Ids,
) -> Result<Vec<Entry>, StoreError> {
    let (layout, now) = (&table.cache().layout, unix_millis());
    let keys = |id: IdRef<'_>| (0..layout.copies()).map(|copy| layout.key(id, copy)).collect::<Vec<_>>();
    let primaries = store.primaries().await?;
    let scanned = try_join_all(primaries.iter().map(|node| scan(node, table, own))).await?;
    let likely = likely.iter().filter(|id| keys(*id).iter().any(|key| own.tracks(key, now))).take(MOST_TRIED);
    let mut met = BTreeSet::new();
    let candidates: Vec<IdRef> =
        scanned.iter().flatten().map(Id::as_ref).chain(likely).filter(|id| met.insert(*id)).collect();

    let mut entries = Vec::new();
    for ids in candidates.chunks(READ_TOGETHER) {
        let mut found = look(store, layout, &ids.iter().copied().collect()).await?.into_iter();
        for &id in ids {
            let copies: Vec<_> = keys(id).into_iter().zip(found.by_ref()).collect();
            let theirs = copies.into_iter().find(|(key, stored)| {
                let is_marker = matches!(stored, Stored::Text(text) if layout.is_null_marker(text));
                *stored != Stored::Absent && !is_marker && own.tracks(key, now) && !own.is_own(key, stored)
            });
            entries.extend(theirs.map(|(key, stored)| Entry { id: id.to_id(), key, stored }));
        }
        if entries.len() >= WANTED_ENTRIES {
            break;
        }
    }
    Ok(entries)
}

/// The ids of tracked keys. Those that we never wrote come first; the application may have replaced the others.
async fn scan(node: &Node, table: &Table, own: &OwnEntries) -> Result<Vec<Id>, StoreError> {
    let (layout, now) = (&table.cache().layout, unix_millis());
    let mut scan = Scan::of(node).matching(layout.glob()).up_to(MOST_SCANNED);
    let (mut foreign, mut written) = (Vec::new(), Vec::new());
    while foreign.len() < WANTED_ENTRIES
        && let Some(keys) = scan.next_page().await?
    {
        for key in keys.iter().filter(|key| own.tracks(key, now)) {
            let ids = if own.has_written(key) { &mut written } else { &mut foreign };
            ids.extend(layout.parse_key(key, table.renderer().id_kinds()));
        }
    }
    fastrand::shuffle(&mut written);
    Ok(foreign.into_iter().take(MOST_TRIED).chain(written.into_iter().take(MOST_TRIED)).collect())
}

/// The Redis TTL that the envelopes were given, if most have one. The outer `None` means that there are none.
async fn key_ttl(
    store: &Store,
    layout: &Layout,
    entries: &[Entry],
) -> Result<Option<Option<Duration>>, StoreError> {
    let (mut batch, mut ages, ttl) = (Batch::default(), Vec::new(), layout.ttl().as_millis() as i64);
    for Entry { key, stored, .. } in entries {
        let Stored::Text(value) = stored else { continue };
        let Some(expiry) = layout.expiry_of(value) else { continue };
        ages.push((ttl - (expiry - unix_millis())).clamp(0, ttl));
        batch.push(key, cmd("PTTL").arg(key).take());
    }
    if ages.is_empty() {
        return Ok(None);
    }
    let left = store.send(batch).await?.decode::<i64>()?;
    let given: Vec<u64> =
        left.iter().zip(ages).filter(|(left, _)| **left > 0).map(|(left, age)| (left + age) as u64).collect();
    let lasting = left.iter().filter(|left| **left == -1).count();
    let longest =
        given.iter().max().filter(|_| given.len() >= lasting).map(|millis| Duration::from_millis(*millis));
    Ok((lasting + given.len() > 0).then_some(longest))
}
