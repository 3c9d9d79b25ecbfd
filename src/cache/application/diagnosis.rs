//! Naming the likely cause when an application answers and yet no entry appears.

use std::time::Duration;

use futures_util::TryStreamExt;

use super::reply::Reply;
use crate::entry::Id;
use crate::observe::{Scan, which_exist};
use crate::store::{Store, StoreError};
use crate::text::{glob_literal, printable};

const MOST_SCANNED: u64 = 200_000;
const MOST_CANDIDATES: usize = 200;
const TIME_TO_SEARCH: Duration = Duration::from_secs(2);

pub(super) const UNEXPLAINED: &str = "the application may keep it under another key, or in another Redis or \
    database number, or a local cache in its process or a CDN may have answered";

/// `ids` are the last that stayed absent, and `reply` is the last one's.
pub(super) async fn likely_cause(store: &Store, reply: &Reply, ids: &[Id]) -> String {
    // A shop's every page may have a login form, so another key is the stronger sign.
    if reply.is_success()
        && let Ok(Ok(Some(key))) = tokio::time::timeout(TIME_TO_SEARCH, other_key(store, ids)).await
    {
        return format!("the application seems to keep them under another key, {key}");
    }
    reply.fault().unwrap_or_else(|| UNEXPLAINED.to_owned())
}

/// A pattern under which every one of the ids has a key.
async fn other_key(store: &Store, ids: &[Id]) -> Result<Option<String>, StoreError> {
    let texts: Vec<&[u8]> = ids.iter().map(|id| id.as_ref().as_bytes()).collect();
    let Some(rarest) = texts.iter().max_by_key(|text| text.len()).filter(|_| texts.len() > 1) else {
        return Ok(None);
    };
    let glob = [b"*", &glob_literal(rarest)[..], b"*"].concat();
    let mut pages = Scan::of_primaries(store, |scan| scan.matching(glob.clone()).up_to(MOST_SCANNED)).await?;
    let mut tried = 0;
    while let Some(keys) = pages.try_next().await? {
        let foreign = keys.iter().filter(|key| !key.starts_with(store.namespace().as_bytes()));
        let candidates: Vec<_> = foreign.flat_map(|key| around(key, rarest)).collect();
        for (before, after) in candidates {
            let keys: Vec<Vec<u8>> = texts.iter().map(|text| [before, text, after].concat()).collect();
            if !which_exist(store, &keys).await?.contains(&false) {
                return Ok(Some(format!("{}{{id}}{}", printable(before), printable(after))));
            }
            tried += 1;
            if tried == MOST_CANDIDATES {
                return Ok(None);
            }
        }
    }
    Ok(None)
}

/// What precedes and follows each place where the id stands in the key as a whole word.
fn around<'a>(key: &'a [u8], id: &'a [u8]) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
    let is_edge = |byte: Option<&u8>| !byte.is_some_and(u8::is_ascii_alphanumeric);
    let places = memchr::memmem::find_iter(key, id).map(move |at| (&key[..at], &key[at + id.len()..]));
    places.filter(move |(before, after)| is_edge(before.last()) && is_edge(after.first()))
}
