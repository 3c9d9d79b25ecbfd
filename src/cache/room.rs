//! Keeping new entries from pushing the application's working set out of memory.
//!
//! A node's *space* is what it has free below the fill line, and an hourly allowance above that. A batch is
//! *admitted* as far as it fits. Where a node does not say what its limit is, we write a small *step* at
//! a time, and stop at its first evictions.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use super::budget::Budget;
use super::options::{MemoryLimits, SessionOptions};
use super::outcome::Outcome;
use super::prepared::{Prepared, Ttl, Value, Write};
use super::{Backend, CacheError};
use crate::entry::Stored;
use crate::observe::which_exist;
use crate::store::{Info, Topology};

const WRITES_IN_FLIGHT: u32 = 4;
/// The application is writing too, so a measurement is soon out of date.
const MEASUREMENT_LIFE: Duration = Duration::from_millis(250);
const FAR_FROM_FULL: u64 = 128 << 20;
const EVICTION_WINDOW: Duration = Duration::from_secs(3600);
const SMALLEST_STEP: u64 = 32 << 10;
/// What a run still costs a node after its last measurement: the documents that it saves at its end, and
/// a latency histogram of 24 KiB for each command that the server has not run before.
const CLOSING_BYTES: u64 = 256 << 10;

/// Redis's objects and table entries for a key with a TTL, its tables' growth included.
pub(super) const KEY_OVERHEAD: usize = 128;
const FIELD_OVERHEAD: usize = 64;

/// An estimate that errs high: the allocator rounds sizes up by as much as a quarter.
pub(super) fn memory_of(prepared: &Prepared, write: &Write) -> u64 {
    let fields = if let Value::Hash(fields) = &write.value { fields.len() } else { 0 };
    let bytes = prepared.key(write).len() + prepared.size(write);
    (bytes + bytes / 4 + KEY_OVERHEAD + fields * FIELD_OVERHEAD) as u64
}

pub(super) struct Room {
    backend: Backend,
    limits: MemoryLimits,
    /// Nothing is really written, so what was admitted must be remembered instead of measured.
    dry_run: bool,
    in_flight: Arc<Semaphore>,
    measured: Mutex<Measured>,
    is_full: AtomicBool,
    least_free: AtomicU64,
    /// Some node has a memory limit, or may have one.
    pub is_limited: bool,
    /// The most bytes in one batch, if some node's limit is unknown.
    pub step: Option<usize>,
}

struct Measured {
    at: Instant,
    topology: Arc<Topology>,
    /// One for each shard.
    spaces: Vec<Space>,
}

#[derive(Debug, Clone, Default, PartialEq)]
struct Space {
    /// Bytes below the fill line.
    free: u64,
    free_when_measured: u64,
    /// Bytes that may be written above it in an hour, and how many of those are left.
    hourly: u64,
    evictable: u64,
    /// Something did not fit, and nothing colder may take its place.
    full: bool,
    admitted: u64,
    /// The node does not state its limit, and had evicted this many keys when we began.
    evictions_at_first: Option<u64>,
}

impl Space {
    /// Returns how much of the cost was above the fill line, or `None` if it does not fit.
    fn take(&mut self, cost: u64) -> Option<u64> {
        let above = cost.saturating_sub(self.free);
        self.full |= above > self.evictable;
        if self.full {
            return None;
        }
        (self.free, self.evictable) = (self.free.saturating_sub(cost), self.evictable - above);
        self.admitted += cost;
        Some(above)
    }

    /// Takes in what the node says now.
    fn update(&mut self, info: &Info, database: i64, limits: MemoryLimits, entries_expire: bool) {
        if info.text("maxmemory").is_none() {
            let evictions = info.get("evicted_keys").unwrap_or(0);
            self.full |= *self.evictions_at_first.get_or_insert(evictions) != evictions;
        }
        let Some(most) = info.max_memory() else {
            (self.free, self.hourly) = (u64::MAX, 0);
            return;
        };
        let share = |share: f64| (most as f64 * share) as u64;
        let policy = info.text("maxmemory_policy").unwrap_or_default();
        let can_evict_ours =
            policy.starts_with("allkeys-") || (policy.starts_with("volatile-") && entries_expire);
        let free =
            share(limits.fill_up_to).saturating_sub(info.counted_memory().unwrap_or(most) + CLOSING_BYTES);
        self.free = less_table_growth(free, info.key_count(database).unwrap_or(0));
        self.hourly = if can_evict_ours { share(limits.evict_per_hour) } else { 0 };
    }
}

impl Room {
    /// `None` if the session has no memory limits.
    pub async fn of_session(backend: &Backend, options: SessionOptions) -> Result<Option<Self>, CacheError> {
        let SessionOptions { memory: Some(limits), dry_run, .. } = options else { return Ok(None) };
        let (topology, infos) = ask(backend).await?;
        let unknown = infos.iter().filter(|info| info.text("maxmemory").is_none());
        let step = |info: &Info| {
            ((info.counted_memory().unwrap_or(0) as f64 * limits.evict_per_hour) as u64).max(SMALLEST_STEP)
        };
        Ok(Some(Self {
            is_limited: infos.iter().any(|info| info.get::<u64>("maxmemory") != Some(0)),
            step: unknown.map(|info| step(info) as usize).min(),
            measured: Mutex::new(Measured { at: Instant::now(), topology, spaces: Vec::new() }),
            in_flight: Arc::new(Semaphore::new(WRITES_IN_FLIGHT as usize)),
            backend: backend.clone(),
            is_full: false.into(),
            least_free: 0.into(),
            limits,
            dry_run,
        }))
    }

    /// Takes out of the batch what there is no room for. The permit is held until the rest is written.
    pub async fn admit(&self, prepared: &mut Prepared) -> Result<OwnedSemaphorePermit, CacheError> {
        let measured = &mut *self.measured.lock().await;
        let entries_expire = prepared.writes.iter().all(|write| write.ttl != Ttl::None);
        let may_estimate = !self.dry_run && self.step.is_none() && !measured.spaces.is_empty();
        if may_estimate && measured.at.elapsed() >= MEASUREMENT_LIFE && measured.is_far_from_full() {
            // Waiting for the writes in flight would leave Redis idle, so half of the space is set aside for them.
            self.measure_again(measured, entries_expire).await?;
            if measured.is_far_from_full() {
                measured.spaces.iter_mut().for_each(|space| space.free /= 2);
            } else {
                measured.at -= MEASUREMENT_LIFE;
            }
        }
        if !(may_estimate && measured.at.elapsed() < MEASUREMENT_LIFE && measured.take_if_plenty(prepared)) {
            // With nothing in flight, the servers' figures include all that was admitted.
            drop(self.in_flight.acquire_many(WRITES_IN_FLIGHT).await);
            self.measure_again(measured, entries_expire).await?;
            if self.dry_run || !measured.take_if_plenty(prepared) {
                self.take_out_present(prepared).await?;
                self.take_in_order(measured, prepared).await?;
                self.is_full.store(measured.spaces.iter().all(|space| space.full), Ordering::Relaxed);
            }
        }
        let least_free = measured.spaces.iter().map(|space| space.free).min().filter(|_| self.step.is_none());
        self.least_free.store(least_free.unwrap_or(0), Ordering::Relaxed);
        Ok(self.in_flight.clone().acquire_owned().await.expect("it is never closed"))
    }

    /// Whether there is room for one entry that the application is to write. `unseen` is the bytes of those
    /// admitted before it that the servers' figures may not include yet.
    pub async fn admit_one(
        &self,
        key: &[u8],
        bytes: u64,
        unseen: u64,
        entries_expire: bool,
    ) -> Result<bool, CacheError> {
        if !self.is_limited {
            return Ok(true);
        }
        let measured = &mut *self.measured.lock().await;
        // Sizes are guesses, and a page may fill other keys too, so it measures more often as space runs out.
        let is_half_used = |space: &Space| space.free < space.free_when_measured / 2;
        let is_old = measured.at.elapsed() >= MEASUREMENT_LIFE || measured.spaces.iter().any(is_half_used);
        if is_old || measured.spaces.is_empty() {
            self.measure_again(measured, entries_expire).await?;
            for space in &mut measured.spaces {
                space.free = space.free.saturating_sub(unseen);
                space.free_when_measured = space.free;
            }
        }
        let shard = measured.topology.shard_of(key);
        if let Some(above) = measured.spaces[shard].take(bytes).filter(|above| *above > 0 && !self.dry_run) {
            measured.spaces[shard].full =
                measured.budget(shard).take(&self.backend.state, above).await? < above;
        }
        self.is_full.store(measured.spaces.iter().all(|space| space.full), Ordering::Relaxed);
        Ok(!measured.spaces[shard].full)
    }

    /// The bytes that would fit even if all went to the fullest node, as of the last batch.
    pub fn least_free(&self) -> u64 {
        if self.is_limited { self.least_free.load(Ordering::Relaxed) } else { u64::MAX }
    }

    /// Whether every node has run out of space.
    pub fn is_full(&self) -> bool {
        self.is_full.load(Ordering::Relaxed)
    }

    async fn take_out_present(&self, prepared: &mut Prepared) -> Result<(), CacheError> {
        let keys = Vec::from_iter(prepared.writes.iter().map(|write| prepared.key(write)));
        let mut found = which_exist(&self.backend.store, &keys).await?.into_iter();
        prepared.take_out(|_, write| {
            (found.next() == Some(true) && write.change.seen == Stored::Absent).then_some(Outcome::Unchanged)
        });
        Ok(())
    }

    /// Admits hottest first, and spends the allowances on what goes above the fill lines.
    async fn take_in_order(
        &self,
        measured: &mut Measured,
        prepared: &mut Prepared,
    ) -> Result<(), CacheError> {
        let mut evicting = vec![0; measured.spaces.len()];
        prepared.take_out(|prepared, write| {
            let shard = measured.topology.shard_of(prepared.key(write));
            let above = measured.spaces[shard].take(memory_of(prepared, write));
            above.map(|above| evicting[shard] += above).is_none().then_some(Outcome::NoRoom)
        });
        for (shard, bytes) in
            evicting.into_iter().enumerate().filter(|(_, bytes)| *bytes > 0 && !self.dry_run)
        {
            // Another host may have spent it since we measured.
            if measured.budget(shard).take(&self.backend.state, bytes).await? < bytes {
                measured.spaces[shard].full = true;
                prepared.take_out(|prepared, write| {
                    (measured.topology.shard_of(prepared.key(write)) == shard).then_some(Outcome::NoRoom)
                });
            }
        }
        Ok(())
    }

    async fn measure_again(&self, measured: &mut Measured, entries_expire: bool) -> Result<(), CacheError> {
        let (topology, infos) = ask(&self.backend).await?;
        if measured.spaces.len() != infos.len() {
            measured.spaces = vec![Space::default(); infos.len()];
        }
        measured.topology = topology;
        for (shard, info) in infos.iter().enumerate() {
            measured.spaces[shard].update(
                info,
                self.backend.store.database_number(),
                self.limits,
                entries_expire,
            );
            let budget = measured.budget(shard);
            let left = if budget.limit > 0 { budget.left(&self.backend.state).await } else { 0 };
            let space = &mut measured.spaces[shard];
            let pretended = if self.dry_run { space.admitted } else { 0 };
            space.evictable = left.saturating_sub(pretended.saturating_sub(space.free));
            space.free = space.free.saturating_sub(pretended);
        }
        measured.at = Instant::now();
        Ok(())
    }
}

async fn ask(Backend { store, .. }: &Backend) -> Result<(Arc<Topology>, Vec<Info>), CacheError> {
    let read = async |topology: Arc<Topology>| {
        let infos = topology.shards().iter().map(|shard| shard.primary.info("memory keyspace stats"));
        let infos = try_join_all(infos).await?;
        Ok((topology, infos))
    };
    match read(store.topology().await?).await {
        Err(_) => read(store.rediscover().await?).await,
        answered => answered,
    }
}

impl Measured {
    fn is_far_from_full(&self) -> bool {
        self.spaces.iter().all(|space| space.free > FAR_FROM_FULL)
    }

    fn budget(&self, shard: usize) -> Budget {
        // By slot, which a failover does not change.
        let name = format!("eviction.{}", self.topology.shards()[shard].slots[0].start());
        Budget { name, limit: self.spaces[shard].hourly, window: EVICTION_WINDOW }
    }

    /// Admits the whole batch if it needs at most half of what each node has free.
    fn take_if_plenty(&mut self, prepared: &Prepared) -> bool {
        let mut costs = vec![0; self.spaces.len()];
        for write in &prepared.writes {
            costs[self.topology.shard_of(prepared.key(write))] += memory_of(prepared, write);
        }
        let plenty =
            self.spaces.iter().zip(&costs).all(|(space, &cost)| !space.full && cost <= space.free / 2);
        if plenty {
            self.spaces.iter_mut().zip(costs).for_each(|(space, cost)| _ = space.take(cost));
        }
        plenty
    }
}

/// At a power of two, Redis doubles its tables of keys and of expiries in one step.
fn less_table_growth(free: u64, keys: u64) -> u64 {
    const BYTES_A_KEY: u64 = 2 * 2 * 8;
    let threshold = keys.next_power_of_two();
    let before_growth = (threshold - keys) * KEY_OVERHEAD as u64;
    if before_growth < free { free.saturating_sub(threshold * BYTES_A_KEY) } else { free }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn updated(mut space: Space, info: &str, entries_expire: bool) -> Space {
        let limits = MemoryLimits { fill_up_to: 0.9, evict_per_hour: 0.01 };
        space.update(&Info::parse(info), 0, limits, entries_expire);
        space
    }

    #[test]
    fn only_a_policy_that_can_evict_our_entries_gives_an_allowance() {
        let limits = |policy, entries_expire| {
            let info = format!("used_memory:8000000\nmaxmemory:10000000\nmaxmemory_policy:{policy}");
            let space = updated(Space::default(), &info, entries_expire);
            (space.free, space.hourly)
        };
        let free = 1_000_000 - CLOSING_BYTES - 32;
        assert_eq!(limits("noeviction", true), (free, 0));
        assert_eq!(limits("volatile-lru", false), (free, 0));
        assert_eq!(limits("volatile-lru", true), (free, 100_000));
        assert_eq!(limits("allkeys-lfu", false), (free, 100_000));
    }

    #[test]
    fn a_node_that_states_no_limit_is_full_at_its_first_evictions() {
        let space = updated(updated(Space::default(), "evicted_keys:7", true), "evicted_keys:7", true);
        assert!(!space.full);
        assert!(updated(space, "evicted_keys:8", true).full);
    }

    #[test]
    fn a_small_cold_entry_does_not_jump_the_queue() {
        let mut space = Space { free: 100, evictable: 50, ..Space::default() };
        assert_eq!([120, 40, 1].map(|cost| space.take(cost)), [Some(20), None, None]);
    }
}
