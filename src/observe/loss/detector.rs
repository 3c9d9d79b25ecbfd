//! Sighting every shard, and keeping its canary and its landmarks.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use redis::cmd;
use serde::{Deserialize, Serialize};

use super::sighting::{Canary, Sighting, Survivors, Tally, Upheaval, cause_of_loss};
use crate::mutex::lock;
use crate::observe::nodes::within;
use crate::observe::scan::{Names, Scan};
use crate::state::Document;
use crate::store::{Batch, Node, Store, StoreError, Topology, decode};

/// The oldest are always kept, since a flush takes them, and the newest, since a failover takes those.
const MOST_WRITTEN: usize = 512;
const LANDMARKS_FOUND: usize = 32;
/// Landmarks expire like any key, so they are found anew this often.
const LANDMARK_LIFE: Duration = Duration::from_secs(10);

/// The last sighting of each shard. The daemon saves it, to find a loss while it was down too.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sightings(Vec<ShardSighting>);

impl Document for Sightings {
    const NAME: &'static str = "sightings";
    const VERSION: u32 = 1;
}

#[derive(Clone, Serialize, Deserialize)]
struct ShardSighting {
    /// The shard's first.
    slot: u16,
    sighting: Sighting,
    /// The last loss that had been announced by then.
    loss_seen: i64,
    /// The canary's value, or nothing if there was none. The first release did not store it.
    #[serde(default)]
    canary: Option<String>,
    #[serde(skip)]
    landmarks: Option<(Instant, Arc<Names>)>,
    #[serde(skip)]
    era: u64,
}

impl Sightings {
    /// Records the last loss that has been announced. A shard that is down may yet come back with another.
    pub fn set_loss_seen(&mut self, noticed_millis: i64) {
        self.0.iter_mut().for_each(|shard| shard.loss_seen = noticed_millis);
    }

    pub fn loss_seen(&self) -> Option<i64> {
        self.0.first().map(|shard| shard.loss_seen)
    }

    /// Whether saving these in place of the others would change what a later check finds.
    pub fn differ_from(&self, others: &Self) -> bool {
        let identity = |it: &ShardSighting| (it.slot, it.sighting.canary(), it.canary.clone(), it.loss_seen);
        !self.0.iter().map(identity).eq(others.0.iter().map(identity))
    }

    /// A number for each shard's first slot, which changes when the shard changes hands or loses data.
    pub(in crate::observe) fn eras(&self) -> Vec<(u16, u64)> {
        self.0.iter().map(|shard| (shard.slot, shard.era)).collect()
    }

    /// The last sighting of this shard's primary, or of the one that it replaced.
    fn of_shard(&self, topology: &Topology, index: usize) -> Option<&ShardSighting> {
        let place = |seen: &ShardSighting| {
            topology.shards().iter().position(|shard| shard.primary.name() == seen.sighting.node)
        };
        let replaced =
            |seen: &&ShardSighting| topology.shard_of_slot(seen.slot) == index && place(seen).is_none();
        self.0.iter().find(|seen| place(seen) == Some(index)).or_else(|| self.0.iter().find(replaced))
    }
}

/// It reads as "flush of 10.0.0.1:6379".
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LostData {
    pub node: String,
    pub cause: Upheaval,
}

impl fmt::Display for LostData {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} of {}", self.cause.name(), self.node)
    }
}

/// What one check found.
#[derive(Debug, Default)]
pub struct Checked {
    /// On the first shard that has lost data.
    pub lost: Option<LostData>,
    /// Why some shard could not be checked. The next check makes up for it.
    pub error: Option<StoreError>,
}

pub struct LossDetector {
    store: Store,
    /// For each shard, so that one that hangs does not hide another's loss.
    time_limit: Option<Duration>,
    places_canaries: bool,
    sightings: Sightings,
    topology: Option<Arc<Topology>>,
    written: Mutex<Names>,
}

impl LossDetector {
    /// Goes on from saved sightings, or from none.
    pub fn resume(store: &Store, sightings: Sightings, time_limit: Option<Duration>) -> Self {
        let (store, written) = (store.clone(), Mutex::default());
        Self { store, time_limit, places_canaries: true, sightings, topology: None, written }
    }

    /// Takes the first sightings, for a pass that calls [`Self::finish`] at its end. It writes
    /// nothing, and goes by landmarks alone where no daemon has placed a canary.
    pub async fn begin(store: &Store) -> Result<Self, StoreError> {
        let mut detector = Self { places_canaries: false, ..Self::resume(store, Sightings::default(), None) };
        detector.check(true).await.error.map_or(Ok(detector), Err)
    }

    /// What has been lost since [`Self::begin`].
    pub async fn finish(&self) -> Result<Option<LostData>, StoreError> {
        let topology = self.store.rediscover().await?;
        let (_, checked) = self.compare(&topology).await;
        checked.error.map_or(Ok(checked.lost), Err)
    }

    /// Tells of keys that were just written. The first for each shard is kept as a landmark.
    pub fn note_written(&self, newest_first: impl Iterator<Item = Vec<u8>>) {
        let Some(topology) = &self.topology else { return };
        let mut written = lock(&self.written);
        let mut unseen = vec![true; topology.shards().len()];
        for key in newest_first {
            if std::mem::take(&mut unseen[topology.shard_of(&key)]) {
                written.push(key);
            }
            if !unseen.contains(&true) {
                break;
            }
        }
        if written.len() > MOST_WRITTEN {
            written.drain(MOST_WRITTEN / 4..MOST_WRITTEN / 2);
        }
    }

    pub fn sightings(&mut self) -> &mut Sightings {
        &mut self.sightings
    }

    /// Finds what has been lost since the last check.
    pub async fn check(&mut self, rediscover: bool) -> Checked {
        let found =
            async { if rediscover { self.store.rediscover().await } else { self.store.topology().await } };
        let topology = match self.in_time(found).await {
            Ok(topology) => topology,
            Err(error) => return Checked { lost: None, error: Some(error) },
        };
        let (sightings, checked) = self.compare(&topology).await;
        (self.sightings, self.topology) = (sightings, Some(topology));
        checked
    }

    async fn compare(&self, topology: &Topology) -> (Sightings, Checked) {
        let shards = (0..topology.shards().len()).map(|index| self.check_shard(topology, index));
        let (mut sightings, mut checked) = (Vec::new(), Checked::default());
        for (index, outcome) in join_all(shards).await.into_iter().enumerate() {
            match outcome {
                Ok((shard, cause)) => {
                    let lost = cause.map(|cause| LostData { node: shard.sighting.node.clone(), cause });
                    checked.lost = checked.lost.or(lost);
                    sightings.push(shard);
                }
                Err(error) => {
                    sightings.extend(self.sightings.of_shard(topology, index).cloned());
                    checked.error = Some(error);
                }
            }
        }
        (Sightings(sightings), checked)
    }

    async fn check_shard(
        &self,
        topology: &Topology,
        index: usize,
    ) -> Result<(ShardSighting, Option<Upheaval>), StoreError> {
        let (shard, before) = (&topology.shards()[index], self.sightings.of_shard(topology, index));
        let slot = *shard.slots[0].start();
        let key = self.store.own_key_in_slot("canary", slot);
        let (sighting, canary) = self.in_time(self.sight(&shard.primary, &key)).await?;
        let upheaval = before.and_then(|before| sighting.upheaval_since(&before.sighting));
        let mut cause = None;
        if let Some(before) = before {
            let canary = before.fate_of_canary(canary.as_deref());
            if upheaval.is_some() || (!sighting.counts_flushes() && canary != Canary::Survived) {
                let written: Names = lock(&self.written)
                    .iter()
                    .filter(|key| topology.shard_of(key) == index)
                    .cloned()
                    .collect();
                let found = before.landmarks.as_ref().map_or(&[][..], |(_, names)| names);
                let (written, found) = (self.tally(&written).await?, self.tally(found).await?);
                cause =
                    cause_of_loss(upheaval, sighting.counts_flushes(), Survivors { canary, written, found });
            }
        }

        // From here on nothing may fail, or the new canary would hide the loss from the next check.
        let canary = self.place_canary(&key, &sighting, canary).await;
        let is_same_era =
            cause.is_none() && matches!(upheaval, None | Some(Upheaval::Flush | Upheaval::Collapse));
        let unchanged = before.filter(|_| is_same_era);
        let landmarks = match unchanged.and_then(|before| before.landmarks.clone()) {
            _ if sighting.counts_flushes() => None,
            Some((at, names)) if at.elapsed() < LANDMARK_LIFE && !names.is_empty() => Some((at, names)),
            _ => self.find_landmarks(&shard.primary).await.map(|names| (Instant::now(), Arc::new(names))),
        };
        let era = unchanged.map_or_else(|| fastrand::u64(..), |before| before.era);
        let loss_seen = before.map_or(0, |before| before.loss_seen);
        Ok((ShardSighting { slot, sighting, loss_seen, canary: Some(canary), landmarks, era }, cause))
    }

    async fn sight(&self, primary: &Node, canary: &[u8]) -> Result<(Sighting, Option<String>), StoreError> {
        // In this order, a flush in between cannot pass for one of another database number.
        let sighting = Sighting::of(primary, self.store.database_number()).await?;
        match self.store.run(canary, cmd("GET").arg(canary).take()).await? {
            // If it was that flush which took the canary, the new one must not carry the old count.
            None => Ok((Sighting::of(primary, self.store.database_number()).await?, None)),
            canary => Ok((sighting, canary)),
        }
    }

    /// Returns the value that the canary now has, which is empty if there is none.
    async fn place_canary(&self, key: &[u8], sighting: &Sighting, present: Option<String>) -> String {
        let mut value = sighting.canary();
        if !self.places_canaries
            || present.as_ref().is_some_and(|it| *it == value || !sighting.counts_flushes())
        {
            return present.unwrap_or_default();
        }
        let mut batch = Batch::default();
        if sighting.counts_flushes() {
            batch.push(key, cmd("SET").arg(key).arg(&value).take());
        } else {
            // Without a count, only a value that is never used again shows other daemons that it is new.
            value += &format!(" {}", fastrand::u64(..));
            batch.push(key, cmd("SET").arg(key).arg(&value).arg("NX").take());
        }
        batch.push(key, cmd("GET").arg(key).take());
        let reply =
            self.in_time(self.store.send(batch)).await.ok().and_then(|mut replies| replies.values.pop());
        reply.and_then(|reply| decode(reply).ok()).unwrap_or_default()
    }

    async fn find_landmarks(&self, primary: &Node) -> Option<Names> {
        let mut names = self.in_time(Scan::of(primary).next_page()).await.ok()??;
        names.retain(|name| !name.starts_with(self.store.namespace().as_bytes()));
        names.truncate(LANDMARKS_FOUND);
        Some(names)
    }

    /// Leaves out the keys that the ACL keeps from us.
    async fn tally(&self, keys: &[Vec<u8>]) -> Result<Tally, StoreError> {
        let mut batch = Batch::with_capacity(keys.len());
        keys.iter().for_each(|key| batch.push(key, cmd("EXISTS").arg(key).take()));
        let replies = self.in_time(self.store.send(batch)).await?.values;
        let answers: Vec<bool> = replies.into_iter().filter_map(|reply| decode(reply).ok()).collect();
        let present = answers.iter().filter(|&&exists| exists).count();
        Ok(Tally { present, missing: answers.len() - present })
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
        within(self.time_limit.unwrap_or(Duration::MAX), work).await
    }
}

impl ShardSighting {
    fn fate_of_canary(&self, now: Option<&str>) -> Canary {
        let was = self.canary.clone().unwrap_or_else(|| self.sighting.canary());
        match now {
            Some(now) if now == was => Canary::Survived,
            _ if was.is_empty() => Canary::NeverPlaced,
            Some(_) => Canary::Replaced,
            None => Canary::Gone,
        }
    }
}
