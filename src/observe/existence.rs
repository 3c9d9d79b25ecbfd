//! Which of many keys exist, in very few commands while the answer is the same for most of them.
//!
//! EXISTS heats no key. With many keys it gives only their count, which is the whole answer if it is all or
//! none. So keys are asked about in *groups*, and a group that is mixed is asked about again in parts.

use redis::cmd;

use crate::store::{Batch, Store, StoreError};

const KEYS_IN_A_GROUP: usize = 100;
/// For fewer keys, a sample's round trip costs more than it saves.
const FEWEST_TO_SAMPLE: usize = 4 * KEYS_IN_A_GROUP;
/// A group with fewer odd keys than this is split into as many parts, and any other into single keys.
const PARTS: usize = 4;

/// One answer for each key.
pub async fn which_exist<K: AsRef<[u8]>>(store: &Store, keys: &[K]) -> Result<Vec<bool>, StoreError> {
    ask(store, keys, Sample::of(store, keys).await?).await
}

/// Like [`which_exist`], but if a sample of many keys finds none, it takes all of them for absent.
pub async fn seem_to_exist<K: AsRef<[u8]>>(store: &Store, keys: &[K]) -> Result<Vec<bool>, StoreError> {
    match Sample::of(store, keys).await? {
        Sample::AllAbsent => Ok(vec![false; keys.len()]),
        sample => ask(store, keys, sample).await,
    }
}

#[derive(PartialEq)]
enum Sample {
    NotTaken,
    AllAbsent,
    AllPresent,
    Mixed,
}

impl Sample {
    async fn of<K: AsRef<[u8]>>(store: &Store, keys: &[K]) -> Result<Self, StoreError> {
        if keys.len() < FEWEST_TO_SAMPLE {
            return Ok(Self::NotTaken);
        }
        let spread: Vec<&K> = keys.iter().step_by(keys.len() / KEYS_IN_A_GROUP).collect();
        let size = if store.keeps_slots_apart().await? { 1 } else { spread.len() };
        Ok(match count(store, &Vec::from_iter(spread.chunks(size))).await?.iter().sum::<usize>() {
            0 => Self::AllAbsent,
            found if found == spread.len() => Self::AllPresent,
            _ => Self::Mixed,
        })
    }
}

async fn ask<K: AsRef<[u8]>>(store: &Store, keys: &[K], sample: Sample) -> Result<Vec<bool>, StoreError> {
    let one_by_one = keys.len() < 2 || sample == Sample::Mixed || store.keeps_slots_apart().await?;
    let parts = |start: usize, length: usize, size: usize| {
        (start..start + length).step_by(size).map(move |first| first..(first + size).min(start + length))
    };
    let mut groups = Vec::from_iter(parts(0, keys.len(), if one_by_one { 1 } else { KEYS_IN_A_GROUP }));
    let mut answers = vec![false; keys.len()];
    while !groups.is_empty() {
        let asked: Vec<&[K]> = groups.iter().map(|group| &keys[group.clone()]).collect();
        let counts = count(store, &asked).await?;
        for (group, found) in std::mem::take(&mut groups).into_iter().zip(counts) {
            match found.min(group.len().saturating_sub(found)) {
                0 => answers[group].fill(found > 0),
                1..PARTS => groups.extend(parts(group.start, group.len(), group.len().div_ceil(PARTS))),
                _ => groups.extend(parts(group.start, group.len(), 1)),
            }
        }
    }
    Ok(answers)
}

async fn count<K: AsRef<[u8]>>(store: &Store, groups: &[&[K]]) -> Result<Vec<usize>, StoreError> {
    let mut batch = Batch::with_capacity(groups.len());
    for group in groups {
        let mut exists = cmd("EXISTS");
        group.iter().for_each(|key| _ = exists.arg(key.as_ref()));
        batch.push(group[0].as_ref(), exists);
    }
    store.send(batch).await?.decode()
}
