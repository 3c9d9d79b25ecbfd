//! A *look* reads what Redis holds for some ids.

use redis::{Cmd, Value};

use crate::entry::{Envelope, HashFields, Ids, Layout, MOST_MEMBERS, Stored, score_text};
use crate::store::{Batch, Script, Store, StoreError, decode};

/// Reads a key of any type. A hash with more fields than any row has is not read, since that would block.
static LOOK: Script = Script::new(
    "local kind = lookup('TYPE', KEYS[1]).ok
    if kind == 'string' then return {kind, lookup('GET', KEYS[1])} end
    if kind ~= 'hash' then return {kind, false} end
    if lookup('HLEN', KEYS[1]) > 2000 then return {'hash of over 2,000 fields', false} end
    return {kind, lookup('HGETALL', KEYS[1])}",
);

/// The argument is the most members to read.
static LOOK_AT_SORTED_SET: Script = Script::new(
    "local kind = lookup('TYPE', KEYS[1]).ok
    if kind == 'string' then return {kind, lookup('GET', KEYS[1])} end
    if kind ~= 'zset' then return {kind, false} end
    if lookup('ZCARD', KEYS[1]) > tonumber(ARGV[1]) then return {'zset of over 2,000 members', false} end
    return {kind, lookup('ZRANGE', KEYS[1], 0, -1, 'WITHSCORES')}",
);

const KEYS_IN_A_COMMAND: usize = 100;

/// Each id's entry; with `copies`, that many in a row for each id.
pub async fn look(store: &Store, layout: &Layout, ids: &Ids) -> Result<Vec<Stored>, StoreError> {
    let keys = keys_of(layout, ids);
    if layout.is_hash() {
        return look_at_any(store, layout, keys.iter()).await;
    }
    let keeps_slots_apart = store.keeps_slots_apart().await?;
    let in_groups = |name: &str, keys: &[&Vec<u8>]| {
        let mut batch = Batch::default();
        for group in keys.chunks(if keeps_slots_apart { 1 } else { KEYS_IN_A_COMMAND }) {
            batch.push(group[0], redis::cmd(name).arg(group).take());
        }
        batch
    };
    let groups =
        store.send(in_groups("MGET", &keys.iter().collect::<Vec<_>>())).await?.decode::<Vec<Value>>()?;
    let text = |value| if let Value::BulkString(text) = value { Stored::Text(text) } else { Stored::Absent };
    let mut stored: Vec<Stored> = groups.into_iter().flatten().map(text).collect();

    // MGET gives nothing for a key of another type too.
    let (places, absent): (Vec<usize>, Vec<_>) =
        keys.iter().enumerate().filter(|(place, _)| stored[*place] == Stored::Absent).unzip();
    if !absent.is_empty()
        && store.send(in_groups("EXISTS", &absent)).await?.decode::<u64>()?.iter().any(|&found| found > 0)
    {
        let found = look_at_any(store, layout, absent.into_iter()).await?;
        places.into_iter().zip(found).for_each(|(place, found)| stored[place] = found);
    }
    Ok(stored)
}

/// The expiry of each key's envelope, where its first and last bytes show it.
pub(super) async fn expiries_at_the_ends(
    store: &Store,
    envelope: &Envelope,
    keys: &[Vec<u8>],
) -> Result<Vec<Option<i64>>, StoreError> {
    let ((start, end), mut batch) = (envelope.ends(), Batch::with_capacity(2 * keys.len()));
    for key in keys {
        batch.push(key, redis::cmd("GETRANGE").arg(key).arg(0).arg(start - 1).take());
        batch.push(key, redis::cmd("GETRANGE").arg(key).arg(-(end as i64)).arg(-1).take());
    }
    let expiry = |ends: &[Value]| match ends {
        [Value::BulkString(start), Value::BulkString(end)] => envelope.expiry_at_the_end(start, end),
        _ => None,
    };
    Ok(store.send(batch).await?.values.chunks(2).map(expiry).collect())
}

pub fn keys_of(layout: &Layout, ids: &Ids) -> Vec<Vec<u8>> {
    ids.iter().flat_map(|id| (0..layout.copies()).map(move |copy| layout.key(id, copy))).collect()
}

/// The same command for each key.
pub(super) fn each<'a>(name: &str, keys: impl Iterator<Item = &'a [u8]>) -> Batch {
    let mut batch = Batch::with_capacity(keys.size_hint().0);
    for key in keys {
        let mut command = Cmd::with_capacity(2, name.len() + key.len());
        command.arg(name).arg(key);
        batch.push(key, command);
    }
    batch
}

async fn look_at_any(
    store: &Store,
    layout: &Layout,
    keys: impl Iterator<Item = &Vec<u8>>,
) -> Result<Vec<Stored>, StoreError> {
    let mut batch = Batch::default();
    let is_sorted_set = layout.is_sorted_set();
    let script = if is_sorted_set { &LOOK_AT_SORTED_SET } else { &LOOK };
    keys.for_each(|key| batch.push_script(script, &[key], MOST_MEMBERS));
    let read = |reply| {
        let (kind, value): (String, Value) = decode(reply)?;
        Ok(match kind.as_str() {
            "none" => Stored::Absent,
            "string" => Stored::Text(decode(value)?),
            "hash" if !is_sorted_set => Stored::Hash(decode(value)?),
            "zset" if is_sorted_set => {
                let respell = |(member, score): (_, Vec<u8>)| (member, score_text(&score).unwrap_or(score));
                Stored::Hash(decode::<HashFields>(value)?.into_iter().map(respell).collect())
            }
            _ => Stored::Other(kind),
        })
    };
    store.send(batch).await?.values.into_iter().map(read).collect()
}
