//! Conditional writes, as the fewest commands that the server and its topology allow.

use redis::{Cmd, RedisWrite, ToRedisArgs, Value as Reply};

use super::prepared::{Prepared, Terms, Ttl, Value, Write};
use super::transaction::{Commit, Transaction};
use crate::entry::{HashFields, Stored};
use crate::store::{Batch, Failure, Script, Store, StoreError, decode};

/// For each key the arguments are: what was seen, what to store, and the TTL in milliseconds (0 for
/// none, -1 to keep it). The first two are each `-1` (nothing), `0` and a string, or a number of fields
/// and those. The last argument is `zset` if the fields are a sorted set's members, each after its score.
static SWAP: Script = Script::new(
    "local at, swapped, sorted = 1, {}, ARGV[#ARGV] == 'zset'
    for index, key in ipairs(KEYS) do
      local seen, same = ARGV[at], false
      if seen == '0' then
        same = lookup('MGET', key)[1] == ARGV[at + 1]
        at = at + 2
      elseif seen == '-1' then
        same = lookup('EXISTS', key) == 0
        at = at + 1
      elseif sorted then
        same = lookup('TYPE', key).ok == 'zset' and lookup('ZCARD', key) == tonumber(seen)
        for score = at + 1, at + 2 * seen, 2 do
          same = same and tonumber(lookup('ZSCORE', key, ARGV[score + 1]) or '') == tonumber(ARGV[score])
        end
        at = at + 1 + 2 * seen
      else
        same = lookup('TYPE', key).ok == 'hash' and lookup('HLEN', key) == tonumber(seen)
        for field = at + 1, at + 2 * seen, 2 do
          same = same and lookup('HGET', key, ARGV[field]) == ARGV[field + 1]
        end
        at = at + 1 + 2 * seen
      end
      local new, first = ARGV[at], at + 1
      at = first + (new == '0' and 1 or new == '-1' and 0 or 2 * new)
      local ttl = ARGV[at]
      if same and ttl == '-1' then
        local left = lookup('PTTL', key)
        ttl = left < 0 and '0' or string.format('%.0f', math.max(left, 1))
      end
      if not same then
      elseif new == '0' and ttl == '0' then redis.call('SET', key, ARGV[first])
      elseif new == '0' then redis.call('SET', key, ARGV[first], 'PX', ttl)
      else
        if seen ~= '-1' then redis.call('UNLINK', key) end
        if new == '-1' then
        elseif sorted then redis.call('ZADD', key, unpack(ARGV, first, at - 1))
        else redis.call('HSET', key, unpack(ARGV, first, at - 1)) end
        if ttl ~= '0' then redis.call('PEXPIRE', key, ttl) end
      end
      at = at + 1
      swapped[index] = same and 1 or 0
    end
    return swapped",
);

/// The same for strings that replace strings and keep their deadlines, in fewer calls. For each key the
/// arguments are what was seen, how many of its bytes stay, and what follows them. It answers 1 if all were swapped.
static SWAP_IN_PLACE: Script = Script::new(
    "local KEYS, ARGV, swapped, all, patches = KEYS, ARGV, {}, true, true
    local found = redis.call('MGET', unpack(KEYS))
    for index = 1, #KEYS do
      local old, kept, rest = found[index], ARGV[3 * index - 1], ARGV[3 * index]
      if old then hits = hits + 1 else misses = misses + 1 end
      swapped[index] = 1
      if old ~= ARGV[3 * index - 2] then
        swapped[index], all = 0, false
      elseif kept == '0' then
        redis.call('SET', KEYS[index], rest, 'KEEPTTL')
      else
        patches = patches and redis.pcall('SETRANGE', KEYS[index], kept, rest) == #old
        if not patches then redis.call('SET', KEYS[index], string.sub(old, 1, kept) .. rest, 'KEEPTTL') end
      end
    end
    return all and 1 or swapped",
);

/// Together these keep one command below a millisecond.
const MOST_KEYS: usize = 64;
const MOST_BYTES: usize = 256 * 1024;
/// A script needs as long for one field of a hash as for this many bytes.
const FIELD_BYTES: usize = 128;
/// An envelope ends in its expiry. While its row stays the same, nothing before these last bytes changes.
const EXPIRY_BYTES: usize = 32;

pub(super) struct Sent {
    /// For each write: whether its condition held, or why the server refused it.
    pub applied: Vec<Result<bool, StoreError>>,
    /// A write that reads as refused may have been applied by an earlier try.
    pub uncertain: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    SetIfAbsent,
    SetIfEqual,
    Swap,
    SwapInPlace,
}

impl Write {
    fn form(&self, terms: &Terms) -> Form {
        match (&self.change.seen, &self.value) {
            (Stored::Absent, Value::Text(_)) => Form::SetIfAbsent,
            (Stored::Text(_), Value::Text(_)) if terms.has_set_if_equal => Form::SetIfEqual,
            (Stored::Text(_), Value::Text(_)) if self.ttl == Ttl::Kept => Form::SwapInPlace,
            _ => Form::Swap,
        }
    }
}

/// Whether the server can give several new keys one TTL in one command.
pub(super) async fn has_msetex(store: &Store) -> Result<bool, StoreError> {
    // XX on a key that never exists writes nothing.
    let key = store.own_key("probe");
    match store.run::<bool>(&key, redis::cmd("MSETEX").arg(1).arg(&key).arg("").arg("XX").take()).await {
        Err(error) if error.failure == Failure::Unreachable => Err(error),
        reply => Ok(reply.is_ok()),
    }
}

/// Whether every primary has `SET IFEQ`, as Redis does from 8.4 and Valkey from 8.1.
pub(super) async fn has_set_if_equal(store: &Store) -> Result<bool, StoreError> {
    let mut probes = Batch::default();
    for shard in store.topology().await?.shards() {
        // The key never exists, so a server that understands writes nothing.
        let key = store.own_key_in_slot("probe", *shard.slots[0].start());
        probes.push(&key, redis::cmd("SET").arg((&key, "", "IFEQ", "-", "PX", 1)).take());
    }
    Ok(store.send(probes).await?.values.iter().all(|reply| *reply == Reply::Nil))
}

pub(super) async fn send(store: &Store, prepared: &mut Prepared) -> Result<Sent, StoreError> {
    let keeps_slots_apart = store.keeps_slots_apart().await?;
    let mut sent = Sent { applied: vec![Ok(false); prepared.writes.len()], uncertain: false };
    let places = match prepared.transaction.take() {
        Some(transaction) => sent.by_transaction(transaction, prepared).await,
        None => (0..prepared.writes.len()).collect(),
    };
    let limits = |form| match form {
        _ if keeps_slots_apart => 1,
        Form::SetIfAbsent => prepared.terms.ttl_sharing.clamp(1, MOST_KEYS),
        Form::SetIfEqual => 1,
        Form::Swap | Form::SwapInPlace => MOST_KEYS,
    };
    let refused = sent.in_groups(store, prepared, &places, limits).await?;
    if !refused.is_empty() {
        sent.in_groups(store, prepared, &refused, |_| 1).await?;
    }
    Ok(sent)
}

/// A *place* is an index into [`Prepared::writes`].
impl Sent {
    /// Sends the strings that replace strings. Returns the places that are left.
    async fn by_transaction(&mut self, transaction: Transaction, prepared: &Prepared) -> Vec<usize> {
        let (mut sets, mut taken, mut left) = (redis::pipe(), Vec::new(), Vec::new());
        for (place, write) in prepared.writes.iter().enumerate() {
            let (Stored::Text(_), Value::Text(value)) = (&write.change.seen, &write.value) else {
                left.push(place);
                continue;
            };
            // Before Redis 6.2.5, a watched key could expire unnoticed.
            sets.cmd("SET").arg(prepared.key(write)).arg(prepared.bytes(value)).arg("XX").arg(write.ttl);
            taken.push(place);
        }
        match transaction.commit(sets).await {
            Commit::Done(found) => {
                taken.into_iter().zip(found).for_each(|(place, found)| self.applied[place] = Ok(found));
                return left;
            }
            Commit::Aborted => {}
            Commit::Unanswered => self.uncertain = true,
        }
        (0..prepared.writes.len()).collect()
    }

    /// Returns the places in each MSETEX that was refused, which is all or nothing.
    async fn in_groups(
        &mut self,
        store: &Store,
        prepared: &Prepared,
        mut places: &[usize],
        most_keys: impl Fn(Form) -> usize,
    ) -> Result<Vec<usize>, StoreError> {
        let writes: Vec<&Write> = places.iter().map(|&place| &prepared.writes[place]).collect();
        let (mut batch, mut rest) = (Batch::with_capacity(writes.len()), &writes[..]);
        let mut sizes = Vec::with_capacity(writes.len());
        while let Some(first) = rest.first() {
            let mut bytes = 0;
            let fits = |write: &&&Write| {
                bytes += work(prepared, write);
                write.form(&prepared.terms) == first.form(&prepared.terms) && bytes <= MOST_BYTES
            };
            let size =
                rest.iter().take(most_keys(first.form(&prepared.terms))).take_while(fits).count().max(1);
            push_command(&mut batch, prepared, &rest[..size]);
            sizes.push(size);
            rest = &rest[size..];
        }

        let (replies, mut refused) = (store.send(batch).await?, Vec::new());
        self.uncertain |= replies.resent;
        for (reply, size) in replies.values.into_iter().zip(sizes) {
            let group;
            (group, places) = places.split_at(size);
            let applied = match reply {
                Reply::Array(swapped) if swapped.len() == size => {
                    group.iter().zip(swapped).for_each(|(&place, reply)| self.applied[place] = decode(reply));
                    continue;
                }
                Reply::Okay => Ok(true),
                // The application has put something else in the place of the string that was seen.
                Reply::ServerError(error) if size == 1 && error.code() == "WRONGTYPE" => Ok(false),
                reply => decode::<bool>(reply),
            };
            if size > 1 && matches!(applied, Ok(false)) {
                refused.extend(group);
            }
            // A script that fails keeps what it had written until then.
            self.uncertain |= applied.is_err();
            group.iter().for_each(|&place| self.applied[place] = applied.clone());
        }
        Ok(refused)
    }
}

/// What a write costs the server, in bytes: those that it compares, and those that it stores.
fn work(prepared: &Prepared, write: &Write) -> usize {
    let seen_fields = if let Stored::Hash(fields) = &write.change.seen { fields.len() } else { 0 };
    let new_fields = if let Value::Hash(fields) = &write.value { fields.len() } else { 0 };
    write.change.seen.byte_size() + prepared.size(write) + (seen_fields + new_fields) * FIELD_BYTES
}

fn push_command(batch: &mut Batch, prepared: &Prepared, group: &[&Write]) {
    let first = group[0];
    let form = first.form(&prepared.terms);
    if let (Form::SetIfEqual, Stored::Text(seen), Value::Text(value)) =
        (form, &first.change.seen, &first.value)
    {
        let (key, value) = (prepared.key(first), prepared.bytes(value));
        let mut command = Cmd::with_capacity(7, key.len() + value.len() + seen.len() + 32);
        [b"SET", key, value, b"IFEQ", seen].into_iter().for_each(|argument| command.write_arg(argument));
        command.arg(first.ttl);
        return batch.push(key, command);
    }
    if form != Form::SetIfAbsent {
        let keys: Vec<&[u8]> = group.iter().map(|write| prepared.key(write)).collect();
        let script = if form == Form::Swap { &SWAP } else { &SWAP_IN_PLACE };
        return batch.push_script(script, &keys, SwapArguments(prepared, group));
    }
    let bytes: usize = group.iter().map(|write| prepared.key(write).len() + prepared.size(write)).sum();
    let mut command = Cmd::with_capacity(group.len() * 2 + 5, bytes + 32);
    if group.len() == 1 {
        command.arg("SET");
    } else {
        command.arg("MSETEX").arg(group.len());
    }
    for write in group {
        if let Value::Text(value) = &write.value {
            command.write_arg(prepared.key(write));
            command.write_arg(prepared.bytes(value));
        }
    }
    command.arg("NX");
    command.arg(first.ttl);
    batch.push(prepared.key(first), command);
}

/// As the last arguments of SET.
impl ToRedisArgs for Ttl {
    fn write_redis_args<W: ?Sized + RedisWrite>(&self, out: &mut W) {
        match self {
            Self::None => {}
            Self::Kept => out.write_arg(b"KEEPTTL"),
            Self::Of(ttl) => ("PX", ttl.as_millis() as u64).write_redis_args(out),
        }
    }
}

struct SwapArguments<'a>(&'a Prepared, &'a [&'a Write]);

impl ToRedisArgs for SwapArguments<'_> {
    fn write_redis_args<W: ?Sized + RedisWrite>(&self, out: &mut W) {
        let text = |out: &mut W, text: &[u8]| {
            out.write_arg(b"0");
            out.write_arg(text);
        };
        let (is_sorted_set, has_envelope) = (self.0.layout().is_sorted_set(), self.0.layout().has_envelope());
        let hash = |out: &mut W, fields: &HashFields| {
            fields.len().write_redis_args(out);
            for (name, value) in fields {
                let pair = if is_sorted_set { [value, name] } else { [name, value] };
                pair.into_iter().for_each(|text| out.write_arg(text));
            }
        };
        for write in self.1 {
            if let (Form::SwapInPlace, Stored::Text(seen), Value::Text(value)) =
                (write.form(&self.0.terms), &write.change.seen, &write.value)
            {
                let (new, data) = (self.0.bytes(value), seen.len().saturating_sub(EXPIRY_BYTES));
                let is_renewal = has_envelope && new.len() == seen.len() && new[..data] == seen[..data];
                let kept = if is_renewal { data } else { 0 };
                out.write_arg(seen);
                kept.write_redis_args(out);
                out.write_arg(&new[kept..]);
                continue;
            }
            match &write.change.seen {
                Stored::Text(seen) => text(out, seen),
                Stored::Hash(fields) => hash(out, fields),
                Stored::Absent | Stored::Other(_) => out.write_arg(b"-1"),
            }
            match &write.value {
                Value::Text(value) => text(out, self.0.bytes(value)),
                Value::Hash(fields) => hash(out, fields),
                Value::Removal => out.write_arg(b"-1"),
            }
            match write.ttl {
                Ttl::None => out.write_arg(b"0"),
                Ttl::Kept => out.write_arg(b"-1"),
                Ttl::Of(ttl) => (ttl.as_millis() as u64).write_redis_args(out),
            }
        }
        if is_sorted_set {
            out.write_arg(b"zset");
        }
    }
}
