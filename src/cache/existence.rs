//! Questions about keys that read no value, and so make no key look hot.

use std::slice::Chunks;

use super::look::each;
use crate::store::{Batch, Store, StoreError, decode};

const KEYS_IN_A_COMMAND: usize = 100;
/// For fewer keys, a sample's round trip costs more than it saves.
const FEWEST_TO_SAMPLE: usize = 4 * KEYS_IN_A_COMMAND;
/// What Redis needs for a short string, beyond its key and its value.
const STRING_OVERHEAD: usize = 100;

/// Whether each key is there.
pub async fn exist(store: &Store, keys: impl Iterator<Item = &[u8]>) -> Result<Vec<bool>, StoreError> {
    let keys: Vec<&[u8]> = keys.collect();
    ask(store, &keys, Sample::of(store, &keys).await?).await
}

/// Like [`exist`], but if a sample of many keys finds none, it takes all of them for absent.
pub(super) async fn seem_to_exist(store: &Store, keys: &[&[u8]]) -> Result<Vec<bool>, StoreError> {
    match Sample::of(store, keys).await? {
        Sample::AllAbsent => Ok(vec![false; keys.len()]),
        sample => ask(store, keys, sample).await,
    }
}

/// Whether each key surely holds more than a string of this length. `None` for a key that is absent.
pub async fn are_longer_than(
    store: &Store,
    keys: &[&[u8]],
    length: usize,
) -> Result<Vec<Option<bool>>, StoreError> {
    let mut batch = Batch::with_capacity(keys.len());
    for key in keys {
        batch.push(key, redis::cmd("MEMORY").arg("USAGE").arg(key).arg("SAMPLES").arg(1).take());
    }
    let is_longer = |(key, size): (&&[u8], _)| match decode::<Option<usize>>(size) {
        Ok(size) => size.map(|size| size > key.len() + length + STRING_OVERHEAD),
        // Some hosts deny the command.
        Err(_) => Some(false),
    };
    Ok(keys.iter().zip(store.send(batch).await?.values).map(is_longer).collect())
}

#[derive(PartialEq)]
enum Sample {
    AllAbsent,
    AllPresent,
    MixedOrNotTaken,
}

impl Sample {
    async fn of(store: &Store, keys: &[&[u8]]) -> Result<Self, StoreError> {
        if keys.len() < FEWEST_TO_SAMPLE {
            return Ok(Self::MixedOrNotTaken);
        }
        let spread: Vec<&[u8]> = keys.iter().copied().step_by(keys.len() / KEYS_IN_A_COMMAND).collect();
        let groups = spread.chunks(if store.keeps_slots_apart().await? { 1 } else { spread.len() });
        Ok(match count(store, groups).await?.iter().sum::<usize>() {
            0 => Self::AllAbsent,
            found if found == spread.len() => Self::AllPresent,
            _ => Self::MixedOrNotTaken,
        })
    }
}

/// EXISTS with many keys gives only their count, which is the whole answer if it is all or none.
async fn ask(store: &Store, keys: &[&[u8]], sample: Sample) -> Result<Vec<bool>, StoreError> {
    let mut answers = Vec::with_capacity(keys.len());
    if sample == Sample::MixedOrNotTaken || store.keeps_slots_apart().await? {
        answers.resize(keys.len(), None);
    } else {
        let groups = keys.chunks(KEYS_IN_A_COMMAND);
        for (group, found) in groups.clone().zip(count(store, groups).await?) {
            let answer = (found == 0 || found == group.len()).then_some(found > 0);
            answers.extend(std::iter::repeat_n(answer, group.len()));
        }
    }
    let open = keys.iter().zip(&answers).filter(|(_, answer)| answer.is_none()).map(|(key, _)| *key);
    let mut singles = store.send(each("EXISTS", open)).await?.decode::<bool>()?.into_iter();
    Ok(answers.into_iter().map(|answer| answer.or_else(|| singles.next()) == Some(true)).collect())
}

async fn count(store: &Store, groups: Chunks<'_, &[u8]>) -> Result<Vec<usize>, StoreError> {
    let mut batch = Batch::default();
    groups.for_each(|group| batch.push(group[0], redis::cmd("EXISTS").arg(group).take()));
    store.send(batch).await?.decode()
}
