//! Finding and removing the entries of rows that have changed.
//!
//! An id's *keys* are its entry's copies and its null key. Removing them needs neither the row nor a
//! format, so it serves any cache in which a miss loads.

use std::time::Duration;

use redis::Cmd;

use super::judge::Verdict;
use super::look::each;
use super::session::Way;
use super::{Cache, CacheError, Session, TableSession};
use crate::entry::{Difference, Format, IdRef, Ids};
use crate::observe::which_exist;
use crate::store::{Batch, Script, Store, StoreError};

/// Redis takes well under a millisecond for this many.
const KEYS_IN_A_COMMAND: usize = 500;

/// A key that will go within the spread anyway is left alone, or repeated calls would bunch the expiries.
static SHORTEN: Script = Script::new(
    "local left = lookup('PTTL', KEYS[1])
    if left == -1 or left > tonumber(ARGV[1]) then return redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
    return 0",
);

/// The ids whose keys do not agree with their rows.
#[derive(Debug, Default)]
pub struct Disagreeing {
    pub wrong: Ids,
    /// They hold something that cannot be compared, such as a pickle.
    pub opaque: Ids,
}

impl Cache {
    /// Deletes the ids' keys, whatever they hold, in one round trip. Returns how many entries that was.
    pub async fn remove(&self, store: &Store, ids: &Ids) -> Result<u64, StoreError> {
        let removed: u64 = self.count_with("UNLINK", store, ids).await?.iter().sum();
        Ok(removed.div_ceil(self.layout.copies() as u64))
    }

    /// Deletes only the null markers that have keys of their own.
    pub async fn remove_null_keys(&self, store: &Store, ids: &Ids) -> Result<(), StoreError> {
        let keys: Vec<Vec<u8>> = ids.iter().map_while(|id| self.layout.null_key(id)).collect();
        store.send(each("UNLINK", keys.iter().map(Vec::as_slice))).await?.decode::<()>().map(drop)
    }

    /// Those of the ids that have any key, each once. It reads no value, and makes no key look hot.
    pub async fn held(&self, store: &Store, ids: &Ids) -> Result<Ids, StoreError> {
        // After a batch update nearly all are absent, which a few commands can show.
        if ids.len() > KEYS_IN_A_COMMAND
            && self.count_with("EXISTS", store, ids).await?.iter().all(|found| *found == 0)
        {
            return Ok(Ids::default());
        }
        let mut seen = foldhash::HashSet::default();
        let ids: Vec<IdRef> = ids.iter().filter(|id| seen.insert(*id)).collect();
        let keys: Vec<Vec<u8>> = ids.iter().flat_map(|id| self.keys(*id)).collect();
        let found = which_exist(store, &keys).await?;
        let each_id = ids.iter().zip(found.chunks((keys.len() / ids.len().max(1)).max(1)));
        Ok(each_id.filter_map(|(id, found)| found.contains(&true).then_some(*id)).collect())
    }

    /// Makes the ids' keys expire at random within `spread`. Returns how many entries would have lived longer.
    pub async fn shorten(&self, store: &Store, ids: &Ids, spread: Duration) -> Result<u64, StoreError> {
        let (mut batch, spread) = (Batch::default(), (spread.as_millis() as u64).max(1));
        for key in ids.iter().flat_map(|id| self.keys(id)) {
            batch.push_script(&SHORTEN, &[key], (spread, fastrand::u64(1..=spread)));
        }
        let shortened: u64 = store.send(batch).await?.decode::<u64>()?.iter().sum();
        Ok(shortened.div_ceil(self.layout.copies() as u64))
    }

    fn keys(&self, id: IdRef<'_>) -> impl Iterator<Item = Vec<u8>> {
        (0..self.layout.copies()).map(move |copy| self.layout.key(id, copy)).chain(self.layout.null_key(id))
    }

    /// Sends all the ids' keys to a command that takes many and answers with a count.
    async fn count_with(&self, name: &str, store: &Store, ids: &Ids) -> Result<Vec<u64>, StoreError> {
        let most = if store.keeps_slots_apart().await? { 1 } else { KEYS_IN_A_COMMAND };
        let (mut batch, mut command, mut in_command) = (Batch::default(), Cmd::new(), 0);
        let (mut key, copies) = (Vec::new(), self.layout.copies());
        let mut add = |key: &[u8]| {
            if in_command == 0 {
                command.arg(name);
            }
            command.arg(key);
            in_command = (in_command + 1) % most;
            if in_command == 0 {
                batch.push(key, command.take());
            }
        };
        for id in ids.iter() {
            self.layout.null_key(id).iter().for_each(|key| add(key));
            for copy in 0..copies {
                key.clear();
                self.layout.write_key(id, copy, &mut key);
                add(&key);
            }
        }
        if in_command > 0 {
            batch.push(&key, command);
        }
        store.send(batch).await?.decode()
    }
}

impl Session {
    /// Compares the ids' keys with their rows, and changes nothing.
    pub async fn disagreeing(&self, ids: Ids) -> Result<Disagreeing, CacheError> {
        match &self.way {
            Way::Table(session) => session.disagreeing(ids).await,
            Way::Url(_) => Ok(Disagreeing { wrong: Ids::default(), opaque: ids }),
        }
    }
}

impl TableSession {
    async fn disagreeing(&self, mut ids: Ids) -> Result<Disagreeing, CacheError> {
        let (layout, mut found) = (self.fetcher.layout(), Disagreeing::default());
        while !ids.is_empty() {
            for (id, _, judgement) in self.compare_some(&mut ids).await?.judged() {
                let has_no_fields =
                    judgement.differences.iter().any(|it| it.field == Difference::WHOLE_ENTRY);
                match judgement.verdict {
                    Verdict::Stale if layout.settings().format == Format::Raw => found.wrong.push(id),
                    Verdict::Stale | Verdict::RenderedDifferently if has_no_fields => found.opaque.push(id),
                    Verdict::Unclear => found.opaque.push(id),
                    Verdict::Stale | Verdict::Hiding | Verdict::Orphaned => found.wrong.push(id),
                    Verdict::Absent | Verdict::Matches | Verdict::RenderedDifferently => {}
                }
            }
        }
        Ok(found)
    }
}
