//! Whether the application keeps a cache's entries under other keys than the settings say.

use std::sync::Arc;

use super::families;
use crate::cache::{Cache, CacheError};
use crate::entry::{CacheSettings, Column, Layout, Stored};
use crate::store::Store;

const ENTRIES_COMPARED: usize = 20;

/// The pattern of other keys, most of whose entries are just what this cache's rows render as.
pub async fn other_key(
    store: &Store,
    cache: &Arc<Cache>,
    known: &[&Layout],
) -> Result<Option<String>, CacheError> {
    let Some((query, database)) = cache.query() else { return Ok(None) };
    let (settings, kinds) = (cache.layout.settings(), cache.id_kinds().await?);
    let names = settings.key.names().iter().zip(&kinds);
    let id: Vec<Column> =
        names.map(|(name, kind)| Column { name: name.clone(), kind: kind.clone() }).collect();
    let mut keys = families::sample_keys(store, None).await?;
    keys.retain(|key| known.iter().all(|layout| layout.parse_key(key, &kinds).is_none()));
    for family in families::group(&keys, &id, &cache.name) {
        let Ok(key) = family.template.parse() else { continue };
        let settings =
            CacheSettings { key, copies: family.copies, uuid_keys: family.has_dashes, ..settings.clone() };
        let Ok(layout) = Layout::new(&settings) else { continue };
        let elsewhere = Arc::new(Cache::new(&cache.name, layout, query.clone(), database.clone()));
        let (entries, fetched) = elsewhere.sample(store, &family.keys, ENTRIES_COMPARED).await?;
        let matches = |(index, stored): &(usize, &Stored)| {
            fetched.row(*index).is_some_and(|row| fetched.renderer.differences(row, stored).is_empty())
        };
        if entries.iter().enumerate().filter(matches).count() * 2 > entries.len() {
            return Ok(Some(family.template));
        }
    }
    Ok(None)
}
