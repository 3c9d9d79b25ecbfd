//! The hits and misses that our own commands add to INFO, so that they can be taken out again.
//!
//! Bit lookups are left out: the hit rate discounts all of those, whoever sends them.

use std::sync::atomic::{AtomicU64, Ordering};

use redis::{Arg, Cmd, Value};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Lookups {
    pub hits: u64,
    pub misses: u64,
}

impl Lookups {
    fn note(&mut self, found: bool) {
        self.hits += u64::from(found);
        self.misses += u64::from(!found);
    }

    /// Counts what this reply shows. A script's reply loses the counts that it carries.
    pub(super) fn count(&mut self, command: &Cmd, reply: &mut Value) {
        let Some(Arg::Simple(name)) = command.args_iter().next() else { return };
        match (name, &mut *reply) {
            (b"SET", _) => {}
            (b"EVALSHA", Value::Array(items)) => {
                if let [Value::Int(hits), Value::Int(misses), ..] = items[..] {
                    self.hits += hits as u64;
                    self.misses += misses as u64;
                    *reply = items.get_mut(2).map(std::mem::take).unwrap_or_default();
                }
            }
            (b"MGET", Value::Array(items)) => items.iter().for_each(|item| self.note(*item != Value::Nil)),
            (b"EXISTS", Value::Int(found)) => {
                self.hits += *found as u64;
                self.misses += (command.args_iter().len() as u64 - 1).saturating_sub(*found as u64);
            }
            (_, Value::ServerError(error)) if error.code() != "WRONGTYPE" => {}
            (b"TTL" | b"PTTL" | b"EXPIRETIME" | b"PEXPIRETIME", reply) => self.note(*reply != Value::Int(-2)),
            (b"TYPE", reply) => self.note(!matches!(reply, Value::SimpleString(name) if name == "none")),
            (b"GET" | b"GETEX" | b"HGET" | b"OBJECT" | b"DUMP", reply) => self.note(*reply != Value::Nil),
            (
                b"STRLEN" | b"GETRANGE" | b"BITCOUNT" | b"HGETALL" | b"HMGET" | b"HKEYS" | b"HVALS" | b"HLEN"
                | b"HRANDFIELD" | b"SCARD" | b"SMEMBERS" | b"SRANDMEMBER" | b"LLEN" | b"LRANGE" | b"ZCARD"
                | b"ZRANGE" | b"XLEN",
                reply,
            ) => self.note(!is_empty(reply)),
            _ => {}
        }
    }
}

fn is_empty(reply: &Value) -> bool {
    match reply {
        Value::Nil | Value::Int(0) => true,
        Value::BulkString(bytes) => bytes.is_empty(),
        Value::Array(items) | Value::Set(items) => items.iter().all(|item| *item == Value::Nil),
        Value::Map(pairs) => pairs.is_empty(),
        _ => false,
    }
}

#[derive(Default)]
pub(super) struct LookupTotals {
    hits: AtomicU64,
    misses: AtomicU64,
}

impl LookupTotals {
    pub fn add(&self, lookups: Lookups) {
        self.hits.fetch_add(lookups.hits, Ordering::Relaxed);
        self.misses.fetch_add(lookups.misses, Ordering::Relaxed);
    }

    pub fn read(&self) -> Lookups {
        Lookups { hits: self.hits.load(Ordering::Relaxed), misses: self.misses.load(Ordering::Relaxed) }
    }
}
