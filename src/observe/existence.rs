//! Which of many keys exist, in very few commands while the answer is the same for most of them.

use std::collections::BTreeMap;

use redis::cmd;

use crate::store::{Batch, Store, StoreError, slot_of};

/// This keeps a command well under a millisecond.
const KEYS_IN_A_COMMAND: usize = 1000;
/// How many parts a group is split into when only some of its keys exist.
const PARTS: usize = 4;

/// One answer for each key. It heats none of them.
///
/// EXISTS only counts its keys, so a group that is neither all there nor all absent is asked about again in
/// parts. In a cluster, only keys of one slot share a command.
pub async fn which_exist<K: AsRef<[u8]>>(store: &Store, keys: &[K]) -> Result<Vec<bool>, StoreError> {
    let is_by_slot = keys.len() > 1 && store.keeps_slots_apart().await?;
    let mut places_by_slot: BTreeMap<u16, Vec<usize>> = BTreeMap::new();
    for (place, key) in keys.iter().enumerate() {
        places_by_slot.entry(if is_by_slot { slot_of(key.as_ref()) } else { 0 }).or_default().push(place);
    }
    let mut groups: Vec<&[usize]> =
        places_by_slot.values().flat_map(|places| places.chunks(KEYS_IN_A_COMMAND)).collect();
    let mut answers = vec![false; keys.len()];
    while !groups.is_empty() {
        let mut batch = Batch::with_capacity(groups.len());
        for group in &groups {
            let mut exists = cmd("EXISTS");
            group.iter().for_each(|&place| _ = exists.arg(keys[place].as_ref()));
            batch.push(keys[group[0]].as_ref(), exists);
        }
        let counts = store.send(batch).await?.decode::<usize>()?;
        for (group, count) in std::mem::take(&mut groups).into_iter().zip(counts) {
            if count >= group.len() {
                group.iter().for_each(|&place| answers[place] = true);
            } else if count > 0 {
                groups.extend(group.chunks(group.len().div_ceil(PARTS)));
            }
        }
    }
    Ok(answers)
}
