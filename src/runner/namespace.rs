//! Telling two configurations apart when they use one namespace in one Redis.
//!
//! Each daemon announces its jobs, with a *claim* on each name: what it works on under that name, and
//! since when. Where claims on a name differ, the earliest keeps the name, and a job with other work
//! takes `NAME@DIGEST` as its id. So both run, each with its own leases and reports, and both are told.
//! The same happens for a moment while several hosts change over to a new key or query.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Lease, NamedJob};
use crate::store::{Script, Store, StoreError};
use crate::text::printable_line;

const KEY: &str = "daemons:v1";
/// An announcement that is not repeated for this long is a dead daemon's.
const LIFE: Duration = Duration::from_secs(7);

/// Each field is a daemon's, and holds the server's time, a space and its announcement. It stores our
/// announcement if there is one, and returns the time and the live fields.
static EXCHANGE: Script = Script::new(
    "local time = redis.call('TIME')
    local now, live, all = time[1] * 1000 + math.floor(time[2] / 1000), {}, lookup('HKEYS', KEYS[1])
    for at = 1, #all do
      local made, announcement = string.match(lookup('HGET', KEYS[1], all[at]), '^(%d+) (.*)$')
      if made and math.abs(now - made) < tonumber(ARGV[1]) then
        live[#live + 1], live[#live + 2] = all[at], announcement
      elseif ARGV[2] then
        redis.call('HDEL', KEYS[1], all[at])
      end
    end
    if ARGV[2] then
      redis.call('HSET', KEYS[1], ARGV[2], string.format('%.0f ', now) .. ARGV[3])
      redis.call('PEXPIRE', KEYS[1], ARGV[1])
    end
    return {now, live}",
);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Claim {
    /// By the server's clock. It comes first, so that the earliest claim is the least.
    since_millis: i64,
    work: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Announcement {
    host: String,
    claims: BTreeMap<String, Claim>,
}

/// The daemons that are running in a namespace.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Neighbours {
    others: Vec<Announcement>,
    /// This process's own claims, if it is a daemon.
    own: BTreeMap<String, Claim>,
}

/// Each job's work, by its name.
pub type Works = BTreeMap<String, u64>;

/// A job that every host runs, as alerts is, speaks for the whole configuration.
pub(super) fn works(jobs: &[NamedJob]) -> Works {
    let whole = jobs.iter().fold(0u64, |sum, job| sum.wrapping_add(job.work));
    let work = |job: &NamedJob| if job.job.lease() == Lease::None { whole } else { job.work };
    jobs.iter().map(|job| (job.name.clone(), work(job))).collect()
}

async fn exchange(
    store: &Store,
    own: Option<(&str, String)>,
) -> Result<(i64, HashMap<String, Announcement>), StoreError> {
    let (now, live): (i64, HashMap<String, String>) =
        store.eval(&EXCHANGE, &[store.own_key(KEY)], (LIFE.as_millis() as u64, own)).await?;
    let parse = |(field, json): (String, String)| Some((field, serde_json::from_str(&json).ok()?));
    Ok((now, live.into_iter().filter_map(parse).collect()))
}

impl Neighbours {
    /// For a command, which announces nothing and writes nothing.
    pub async fn ask(store: &Store) -> Result<Self, StoreError> {
        Ok(Self { others: exchange(store, None).await?.1.into_values().collect(), own: BTreeMap::new() })
    }

    /// Whether another daemon has a job with this id.
    pub fn has_job(&self, id: &str) -> bool {
        let name = id.split_once('@').map_or(id, |(name, _)| name);
        self.others.iter().any(|other| other.claims.contains_key(name))
    }

    /// What to tell the operator, if a daemon in the namespace has other jobs than these.
    pub fn conflict(&self, jobs: &[NamedJob], namespace: &str) -> Option<String> {
        self.conflict_with(&works(jobs), namespace)
    }

    pub fn conflict_with(&self, ours: &Works, namespace: &str) -> Option<String> {
        let differs = |other: &&Announcement| {
            !other.claims.iter().map(|(name, claim)| (name, &claim.work)).eq(ours.iter())
        };
        let other = self.others.iter().filter(differs).min_by_key(|other| &other.host)?;
        Some(printable_line(&format!(
            "the daemon on {} uses the namespace {namespace:?} with another configuration, so pauses, \
             silences and caches of the same name are shared; unless it is about to be reloaded with \
             this one, give each its own [redis] namespace",
            other.host
        )))
    }

    pub(super) fn assign_ids(&self, jobs: &mut [NamedJob], works: &Works) {
        for job in jobs {
            job.identity.id = self.id_of(&job.name, works[&job.name]);
        }
    }

    fn id_of(&self, name: &str, work: u64) -> String {
        // Our own claim is void once a reload has changed the work.
        let own = self.own.get(name).filter(|claim| claim.work == work);
        match self.others.iter().filter_map(|other| other.claims.get(name)).chain(own).min() {
            Some(earliest) if earliest.work != work => format!("{name}@{work:016x}"),
            _ => name.to_owned(),
        }
    }
}

/// A daemon's side of it.
pub struct Announcer {
    /// The same after a restart, so that a daemon never meets its own last life.
    field: String,
    own: Announcement,
    /// Remembered, because a flush removes the announcements but not the daemons.
    heard: BTreeMap<String, (Announcement, Instant)>,
    /// When our own announcement was last found missing.
    emptied: Instant,
}

impl Announcer {
    pub fn new(host: &str, installation: u64) -> Self {
        let own = Announcement { host: host.to_owned(), claims: BTreeMap::new() };
        Self { field: format!("{installation:016x}"), own, heard: BTreeMap::new(), emptied: Instant::now() }
    }

    /// Call it every two seconds. A server that takes no writes is still listened to.
    pub async fn announce(&mut self, store: &Store, works: &Works) -> Result<(), StoreError> {
        self.own.claims.retain(|name, claim| works.get(name) == Some(&claim.work));
        if self.own.claims.len() < works.len() {
            let since_millis = self.listen(store, None).await?;
            for (name, &work) in works {
                self.own.claims.entry(name.clone()).or_insert(Claim { since_millis, work });
            }
        }
        let json = serde_json::to_string(&self.own).expect("its keys are text");
        let announced = self.listen(store, Some(json)).await;
        if announced.is_err() {
            self.listen(store, None).await?;
        }
        announced.map(drop)
    }

    async fn listen(&mut self, store: &Store, own: Option<String>) -> Result<i64, StoreError> {
        let (now, mut live) = exchange(store, own.map(|json| (self.field.as_str(), json))).await?;
        // After a flush the others need time to announce themselves again.
        if live.remove(&self.field).is_none() {
            self.emptied = Instant::now();
        }
        let is_complete = self.emptied.elapsed() > LIFE;
        self.heard.retain(|_, (_, heard)| !is_complete && heard.elapsed() < LIFE);
        self.heard.extend(live.into_iter().map(|(field, other)| (field, (other, Instant::now()))));
        Ok(now)
    }

    pub fn neighbours(&self) -> Neighbours {
        let others = self.heard.values().map(|(other, _)| other.clone()).collect();
        Neighbours { others, own: self.own.claims.clone() }
    }

    pub async fn withdraw(&self, store: &Store) -> Result<(), StoreError> {
        let key = store.own_key(KEY);
        store.run(&key, redis::cmd("HDEL").arg(&key).arg(&self.field).take()).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claims(since_millis: i64, work: u64) -> BTreeMap<String, Claim> {
        [("warmup".to_owned(), Claim { since_millis, work })].into()
    }

    #[test]
    fn the_earliest_claim_keeps_a_name() {
        let among = |theirs, own| Neighbours {
            others: vec![Announcement { claims: theirs, ..Default::default() }],
            own,
        };
        assert_eq!(among(claims(20, 2), claims(10, 1)).id_of("warmup", 1), "warmup");
        assert_eq!(among(claims(10, 1), claims(20, 2)).id_of("warmup", 2), "warmup@0000000000000002");
        assert_eq!(
            among(claims(10, 1), claims(20, 1)).id_of("warmup", 1),
            "warmup",
            "the same work is shared"
        );
        assert_eq!(among(claims(20, 1), claims(10, 1)).id_of("warmup", 3), "warmup@0000000000000003");
        assert_eq!(Neighbours::default().id_of("warmup", 3), "warmup");
    }
}
