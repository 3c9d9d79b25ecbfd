//! Telling entries from null markers, before their ids are remembered.
//!
//! An application that caches "no such row" turns a flood of absent ids into hits.

use crate::cache::are_longer_than;
use crate::entry::{Layout, marker_setting};
use crate::store::{Batch, Store, StoreError, decode};

/// More than any null marker has.
const BYTES_READ: usize = 256;

/// Whether each key holds an entry. Only a value short enough to be a marker is read, since that makes the
/// key look used.
pub(super) async fn are_entries(
    store: &Store,
    layout: &Layout,
    keys: &[&[u8]],
) -> Result<Vec<bool>, StoreError> {
    let longest = layout.null_marker().map_or(0, <[u8]>::len).max(64);
    let (are_long, mut starts) = (are_longer_than(store, keys, longest).await?, Batch::default());
    for (key, _) in keys.iter().zip(&are_long).filter(|(_, is_long)| **is_long == Some(false)) {
        starts.push(key, redis::cmd("GETRANGE").arg(key).arg(0).arg(BYTES_READ.max(longest)).take());
    }
    let starts = if starts.is_empty() { Vec::new() } else { store.send(starts).await?.values };
    // An error is a key of another type, or a command that we may not use.
    let mut read = starts
        .into_iter()
        .map(|start| !decode::<Vec<u8>>(start).is_ok_and(|start| is_marker(layout, &start)));
    Ok(are_long
        .into_iter()
        .map(|is_long| is_long.is_some_and(|is_long| is_long || read.next() == Some(true)))
        .collect())
}

fn is_marker(layout: &Layout, value: &[u8]) -> bool {
    match layout.null_marker() {
        Some(_) => value.is_empty() || layout.is_null_marker(value),
        None => is_common_marker(value),
    }
}

/// The settings of a cache that the application fills need not name its marker.
fn is_common_marker(value: &[u8]) -> bool {
    let is_pickled_none = matches!(value.strip_prefix(b"!").unwrap_or(value), [0x80, 2..=5, b'N', b'.']);
    let is_keyvs_null = value.starts_with(br#"{"value":null"#);
    is_pickled_none
        || is_keyvs_null
        || [&b"N;"[..], b"b:0;"].contains(&value)
        || marker_setting(value).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_frameworks_nulls_are_markers_and_their_values_are_not() {
        for marker in
            [&b"\x80\x05N."[..], b"!\x80\x05N.", br#"{"value":null,"expires":1}"#, b"N;", b"null", b""]
        {
            assert!(is_common_marker(marker), "{}", marker.escape_ascii());
        }
        for value in [&b"\x80\x05K\x07."[..], br#"{"value":0}"#, b"i:0;", b"0", b"Nancy"] {
            assert!(!is_common_marker(value), "{}", value.escape_ascii());
        }
    }
}
