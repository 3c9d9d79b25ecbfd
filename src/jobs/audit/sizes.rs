//! Sizes that hold for skewed collections, without one long command.
//!
//! MEMORY USAGE extrapolates from a collection's first elements. Each element takes some bytes, so
//! a small result proves that there were no more elements than samples, and is exact.

use std::time::Instant;

use redis::cmd;

use super::walk::{FIRST_SAMPLES, Key, Walk, command};
use crate::store::{StoreError, decode};

const LEAST_BYTES_AN_ELEMENT: u64 = 16;
const EXACT_AT_FIRST: u64 = FIRST_SAMPLES * LEAST_BYTES_AN_ELEMENT;
/// What a server walks in a few milliseconds.
const MOST_SAMPLES: u64 = 30_000;
const MOST_FIELDS_READ: u64 = 1_000_000;
const FIELDS_A_PAGE: u64 = 200;

/// Whether and until when large hashes may be read.
#[derive(Debug, Clone, Copy)]
pub struct HashAccess {
    /// The server has CLIENT NO-TOUCH, so reading a key does not heat it.
    pub is_harmless: bool,
    pub deadline: Option<Instant>,
}

impl HashAccess {
    pub fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() > deadline)
    }
}

/// Corrects the sizes that may be extrapolated.
pub async fn refine(walk: &mut Walk<'_>, keys: &mut [Key], access: HashAccess) -> Result<(), StoreError> {
    let doubtful: Vec<&mut Key> = keys.iter_mut().filter(|key| key.bytes > Some(EXACT_AT_FIRST)).collect();
    let questions: Vec<_> = doubtful.iter().map(|key| command(&[b"TYPE", &key.name])).collect();
    let kinds = walk.ask(questions).await?.into_iter().map(|kind| decode::<String>(kind).unwrap_or_default());
    let mut collections: Vec<_> =
        doubtful.into_iter().zip(kinds).filter(|(_, kind)| kind != "string").collect();
    collections.iter_mut().for_each(|(key, _)| key.is_estimated = true);

    while !collections.is_empty() && !access.is_late() {
        // A server answers a whole pipeline before anyone else, so each holds one command's work.
        let mut elements = 0;
        let fits = collections.iter().take_while(|(key, _)| {
            elements += most_elements(key.bytes);
            elements <= MOST_SAMPLES
        });
        let fitting = fits.count().max(1);
        let group: Vec<_> = collections.drain(..fitting).collect();
        let measure = |key: &Key| cmd("MEMORY").arg(("USAGE", &key.name, "SAMPLES", MOST_SAMPLES)).take();
        let questions: Vec<_> = group.iter().map(|(key, _)| measure(key)).collect();
        for ((key, kind), reply) in group.into_iter().zip(walk.ask(questions).await?) {
            let Ok(bytes) = decode::<u64>(reply) else { continue };
            key.is_estimated = most_elements(key.bytes.min(Some(bytes))) > MOST_SAMPLES;
            key.bytes = Some(bytes);
            if key.is_estimated && access.is_harmless && kind == "hash" {
                check_hash(walk, key, access).await?;
            }
        }
    }
    Ok(())
}

fn most_elements(bytes: Option<u64>) -> u64 {
    bytes.unwrap_or(0) / LEAST_BYTES_AN_ELEMENT
}

/// Reads a hash that has too many fields for MEMORY USAGE, and holds the estimate to its contents.
async fn check_hash(walk: &mut Walk<'_>, key: &mut Key, access: HashAccess) -> Result<(), StoreError> {
    let length = walk.ask([command(&[b"HLEN", &key.name])]).await?.pop().unwrap_or_default();
    let Ok(fields) = decode::<u64>(length) else { return Ok(()) };
    key.is_estimated = fields > MOST_SAMPLES;
    let (mut cursor, mut contents) = (0u64, 0);
    while key.is_estimated && fields <= MOST_FIELDS_READ && !access.is_late() {
        let scan = cmd("HSCAN").arg(&key.name).arg(cursor).arg("COUNT").arg(FIELDS_A_PAGE).take();
        let reply = walk.ask([scan]).await?.pop().unwrap_or_default();
        let Ok((next, parts)) = decode::<(u64, Vec<Vec<u8>>)>(reply) else { break };
        walk.scan.node().count_lookups(crate::store::Lookups { hits: 1, misses: 0 });
        contents += parts.iter().map(|part| part.len() as u64).sum::<u64>();
        cursor = next;
        if cursor == 0 {
            // The bounds are the least and the most that a server adds to the contents.
            key.bytes = key
                .bytes
                .map(|bytes| bytes.clamp(contents + 16 * fields, contents + contents / 4 + 100 * fields));
            break;
        }
    }
    Ok(())
}
