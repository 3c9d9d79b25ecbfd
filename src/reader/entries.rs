//! A cache's keys in Redis: reading, writing and removing entries and null markers.

use std::sync::Mutex;
use std::time::Duration;

use bytes::Bytes;
use redis::{Value, cmd};

use crate::duration::unix_millis;
use crate::entry::{Id, Layout, Lifetimes};
use crate::mutex::lock;
use crate::store::{Batch, Script, Store, StoreError};

/// ARGV: the value; its TTL, or 0; and optionally the one value that may be replaced.
static WRITE: Script = Script::new(
    "local ttl = ARGV[2] ~= '0' and {'PX', ARGV[2]} or {}
     if ARGV[3] and lookup('GET', KEYS[1]) == ARGV[3] then redis.call('SET', KEYS[1], ARGV[1], unpack(ttl))
     else redis.call('SET', KEYS[1], ARGV[1], 'NX', unpack(ttl)) end
     return 1",
);
static REMOVE_IF: Script = Script::new(
    "if lookup('GET', KEYS[1]) ~= ARGV[1] then return 0 end return redis.call('UNLINK', KEYS[1])",
);
static EXTEND_IF: Script = Script::new(
    "if lookup('GET', KEYS[1]) ~= ARGV[1] then return 0 end return redis.call('PEXPIRE', KEYS[1], ARGV[2])",
);

/// An id, and its key without any copy's number.
#[derive(Clone)]
pub struct Wanted {
    pub id: Id,
    pub key: Vec<u8>,
}

/// What a key holds.
pub enum Held {
    Nothing,
    Marker,
    Value {
        data: Bytes,
        expiry: Option<i64>,
    },
    Expired {
        data: Bytes,
        expiry: i64,
        whole: Bytes,
    },
    /// Not an envelope, where there should be one.
    Unreadable(Bytes),
}

impl Held {
    /// The bytes that a load may replace.
    pub fn outdated(&self) -> Option<&Bytes> {
        match self {
            Self::Expired { whole, .. } | Self::Unreadable(whole) => Some(whole),
            Self::Nothing | Self::Marker | Self::Value { .. } => None,
        }
    }
}

/// Keys and the bytes that were offered to them.
pub type Written = Vec<(Vec<u8>, Bytes)>;

pub struct Entries {
    pub store: Store,
    layout: Layout,
    marker_life: Option<Duration>,
    lifetimes: Mutex<Lifetimes>,
}

impl Entries {
    pub fn new(store: Store, layout: Layout, marker_life: Option<Duration>) -> Self {
        Self { lifetimes: Mutex::new(layout.lifetimes(fastrand::u64(..))), store, layout, marker_life }
    }

    pub fn lock_key(&self, wanted: &Wanted) -> Vec<u8> {
        self.layout.lock_key(wanted.id.as_ref()).unwrap_or_else(|| self.own_key("load:v1:", wanted))
    }

    /// Lives as long as the marker may, so its TTL is the marker's remaining allowance.
    fn marker_life_key(&self, wanted: &Wanted) -> Vec<u8> {
        self.own_key("marker-life:v1:", wanted)
    }

    fn own_key(&self, kind: &str, wanted: &Wanted) -> Vec<u8> {
        [self.store.namespace().as_bytes(), kind.as_bytes(), &wanted.key].concat()
    }

    fn copy_keys(&self, wanted: &Wanted) -> impl Iterator<Item = Vec<u8>> {
        (0..self.layout.copies()).map(|copy| self.layout.key(wanted.id.as_ref(), copy))
    }

    fn marker_keys(&self, wanted: &Wanted) -> Vec<Vec<u8>> {
        self.layout
            .null_key(wanted.id.as_ref())
            .map_or_else(|| self.copy_keys(wanted).collect(), |key| vec![key])
    }

    /// Reads the entry, or one numbered copy of it.
    pub async fn read(&self, wanted: &Wanted, copy: usize) -> Result<Held, StoreError> {
        match self.layout.settings().copies {
            None => self.read_key(&wanted.key).await,
            Some(_) => self.read_key(&self.layout.key(wanted.id.as_ref(), copy)).await,
        }
    }

    pub async fn read_key(&self, key: &[u8]) -> Result<Held, StoreError> {
        let Some(whole) = self.get(key).await?.map(Bytes::from) else { return Ok(Held::Nothing) };
        if self.layout.is_null_marker(&whole) {
            return Ok(Held::Marker);
        }
        if !self.layout.has_envelope() {
            return Ok(Held::Value { data: whole, expiry: None });
        }
        Ok(match self.layout.open_envelope(&whole).map(|(data, expiry)| (whole.slice_ref(data), expiry)) {
            Some((data, expiry)) if expiry > unix_millis() => Held::Value { data, expiry: Some(expiry) },
            Some((data, expiry)) => Held::Expired { data, expiry, whole },
            None => Held::Unreadable(whole),
        })
    }

    async fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        let mut get = redis::Cmd::with_capacity(2, key.len() + 3);
        get.arg("GET").arg(key);
        self.store.run(key, get).await
    }

    /// Whether there is a marker under a key of its own.
    pub async fn has_separate_marker(&self, wanted: &Wanted) -> Result<bool, StoreError> {
        let Some(key) = self.layout.null_key(wanted.id.as_ref()) else { return Ok(false) };
        self.store.run(&key, cmd("EXISTS").arg(&key).take()).await
    }

    /// Renews a sliding marker, within its whole life. One that another writer made has no allowance.
    pub async fn slide_marker(&self, wanted: &Wanted) -> Result<(), StoreError> {
        let (Some(_), Some(marker)) = (self.marker_life, self.layout.null_marker()) else { return Ok(()) };
        let life_key = self.marker_life_key(wanted);
        let allowance: i64 = self.store.run(&life_key, cmd("PTTL").arg(&life_key).take()).await?;
        let ttl = allowance.min(self.layout.null_ttl().as_millis() as i64);
        let mut batch = Batch::default();
        for key in self.marker_keys(wanted).iter().filter(|_| ttl > 0) {
            batch.push_script(&EXTEND_IF, &[key], (marker, ttl));
        }
        self.send(batch).await
    }

    /// The value for each copy, with its TTL in milliseconds or 0. `None` if it cannot be cached.
    fn values(&self, data: &Bytes) -> Option<Vec<(Bytes, u64)>> {
        let mut lifetimes = lock(&self.lifetimes);
        let mut next_millis = || lifetimes.next_lifetime().as_millis() as u64;
        let values = if self.layout.has_envelope() {
            let expiry = unix_millis() + next_millis() as i64;
            drop(lifetimes);
            vec![(self.layout.seal(data, expiry)?.into(), 0); self.layout.copies()]
        } else {
            (0..self.layout.copies()).map(|_| (data.clone(), next_millis())).collect::<Vec<(Bytes, u64)>>()
        };
        let value = &values[0].0;
        let fits = value.len() as u64 <= self.layout.settings().max_value_size.as_u64();
        (fits && !self.layout.is_null_marker(value)).then_some(values)
    }

    /// Stores what a loader found, only where there is nothing or the `outdated` bytes.
    pub async fn write(
        &self,
        wanted: &Wanted,
        loaded: Option<&Bytes>,
        outdated: Option<&Bytes>,
    ) -> Result<Written, StoreError> {
        let outdated = outdated.map(|bytes| &bytes[..]);
        let mut batch = Batch::default();
        let writes: Vec<_> = match (loaded, self.layout.null_marker()) {
            (Some(data), _) => self.copy_keys(wanted).zip(self.values(data).unwrap_or_default()).collect(),
            (None, Some(marker)) => {
                if let Some(life) = self.marker_life {
                    let (key, millis) = (self.marker_life_key(wanted), life.as_millis() as u64);
                    batch.push(&key, cmd("SET").arg(&key).arg(1).arg("PX").arg(millis).take());
                }
                let marker = (Bytes::copy_from_slice(marker), self.layout.null_ttl().as_millis() as u64);
                self.marker_keys(wanted).into_iter().map(|key| (key, marker.clone())).collect()
            }
            (None, None) => Vec::new(),
        };
        for (key, (value, ttl)) in &writes {
            batch.push_script(&WRITE, &[key], (&value[..], ttl, outdated));
        }
        if let Some(outdated) = outdated {
            let unreplaced =
                self.copy_keys(wanted).filter(|key| writes.iter().all(|(written, _)| written != key));
            unreplaced.for_each(|key| batch.push_script(&REMOVE_IF, &[key], outdated));
        }
        self.send(batch).await?;
        Ok(writes.into_iter().map(|(key, (value, _))| (key, value)).collect())
    }

    /// Takes back a write, wherever nobody has replaced it.
    pub async fn retract(&self, written: Written) -> Result<(), StoreError> {
        let mut batch = Batch::default();
        written.iter().for_each(|(key, value)| batch.push_script(&REMOVE_IF, &[key], &value[..]));
        self.send(batch).await
    }

    /// The lock goes first. A loader checks its lock after writing, so either it sees that the lock
    /// is gone and retracts, or its write came before the second removal.
    pub async fn remove(&self, wanted: &Wanted) -> Result<(), StoreError> {
        self.unlink([self.lock_key(wanted)]).await?;
        let marker = self.layout.null_key(wanted.id.as_ref());
        self.unlink(self.copy_keys(wanted).chain(marker).collect::<Vec<_>>()).await
    }

    pub async fn unlink(&self, keys: impl IntoIterator<Item = Vec<u8>>) -> Result<(), StoreError> {
        let mut batch = Batch::default();
        keys.into_iter().for_each(|key| batch.push(&key, cmd("UNLINK").arg(&key).take()));
        self.send(batch).await
    }

    pub async fn request_refresh(&self, cache: &str, wanted: &Wanted) -> Result<(), StoreError> {
        let set = self.store.own_key(&format!("refresh:{cache}"));
        self.store.run(&set, cmd("SADD").arg(&set).arg(wanted.id.as_ref().to_text()).take()).await
    }

    async fn send(&self, batch: Batch) -> Result<(), StoreError> {
        self.store.send(batch).await?.decode::<Value>().map(drop)
    }
}
