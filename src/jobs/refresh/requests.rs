//! Ids that applications add to the set `cacheops:refresh:CACHE`.
//!
//! A request moves to a hash of our own while it is served, and leaves that only afterwards. So a
//! crash loses none, and the same id added again meanwhile is a new request.

use super::plan::Role;
use super::refresher::{Refresher, Scope};
use crate::cache::{CacheError, Outcome};
use crate::entry::{Id, Ids};
use crate::store::{Script, Store, slot_of};

pub const COMMANDS: &[&str] = &["hdel", "hget", "hgetall", "hlen", "hset", "sadd", "srandmember", "srem"];

const BATCH: usize = 200;
/// No id is this long.
const LONGEST_ID: usize = 4096;
/// How many batches a run by hand serves, so that a busy application cannot keep it from ending.
const MOST_BATCHES: usize = 5000;

/// Marks each id with the taker's token, and returns all that are taken, a dead daemon's too.
static TAKE: Script = Script::new(
    "local taken = lookup('HLEN', KEYS[2])
    for _, id in ipairs(lookup('SRANDMEMBER', KEYS[1], math.max(1, ARGV[1] - taken))) do
      if taken >= tonumber(ARGV[1]) then break end
      redis.call('HSET', KEYS[2], id, ARGV[2])
      redis.call('SREM', KEYS[1], id)
      taken = taken + 1
    end
    return taken > 0 and lookup('HGETALL', KEYS[2]) or {}",
);

/// The arguments are an id, its token, and 1 to have it requested again.
static RELEASE: Script = Script::new(
    "for at = 1, #ARGV, 3 do
      if ARGV[at + 2] == '1' then redis.call('SADD', KEYS[1], ARGV[at]) end
      if lookup('HGET', KEYS[2], ARGV[at]) == ARGV[at + 1] then redis.call('HDEL', KEYS[2], ARGV[at]) end
    end",
);

/// The set of requests, and the hash of those that are being served.
pub fn keys(store: &Store, cache: &str) -> [Vec<u8>; 2] {
    let requests = store.own_key(&format!("refresh:{cache}"));
    let taken = store.own_key_in_slot(&format!("refreshing:v1:{cache}"), slot_of(&requests));
    [requests, taken]
}

/// Serves one batch. Returns whether more may be waiting.
pub async fn serve(refresher: &Refresher, scope: &Scope) -> Result<bool, CacheError> {
    let (store, cache) = (&scope.backend.store, &refresher.cache);
    let keys = keys(store, &cache.name);
    let most = cache.batch_size().min(BATCH);
    let taken: Vec<(Vec<u8>, Vec<u8>)> = store.eval(&TAKE, &keys, (most, fastrand::u64(..))).await?;
    if taken.is_empty() {
        return Ok(false);
    }
    let parse = |member: &[u8]| {
        Id::parse(str::from_utf8(member).ok().filter(|text| text.len() <= LONGEST_ID)?, cache.layout.arity())
    };
    let parsed: Vec<Option<Id>> = taken.iter().map(|(member, _)| parse(member)).collect();
    let ids: Ids = parsed.iter().flatten().map(Id::as_ref).collect();
    let filled = refresher.rebuild(scope, ids, Role::Requested).await?;
    let mut outcomes = filled.iter().map(|(_, filled)| &filled.outcome);

    let mut served = 0;
    let mut arguments = Vec::with_capacity(taken.len());
    for ((member, token), id) in taken.iter().zip(&parsed) {
        let outcome = id.as_ref().and_then(|_| outcomes.next());
        let again = matches!(outcome, Some(Outcome::Conflict | Outcome::Deferred));
        served += u64::from(!again);
        arguments.push((member, token, again));
    }
    store.eval::<(), _>(&RELEASE, &keys, arguments).await?;
    refresher.ledger().totals.requested += served;
    Ok(taken.len() >= most && served > 0)
}

pub async fn serve_waiting(refresher: &Refresher, scope: &Scope) -> Result<(), CacheError> {
    for _ in 0..MOST_BATCHES {
        if !serve(refresher, scope).await? {
            break;
        }
    }
    Ok(())
}
