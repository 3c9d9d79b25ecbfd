//! The records whose rows are still to be read again, kept in the state folder and in Redis.

use std::collections::BTreeSet;
use std::time::Duration;

use redis::cmd;

use super::Backend;
use super::record::Record;
use crate::duration::unix_millis;
use crate::observe::{in_time, which_exist};
use crate::state::{Encoded, Unreadable};
use crate::store::{Store, StoreError};

/// `MILLIS-RANDOM`: a record's age is known without reading it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct RecordName(String);

impl RecordName {
    pub fn new() -> Self {
        Self(format!("{}-{:016x}", unix_millis(), fastrand::u64(..)))
    }

    /// A record from the future was made before the clock was set back, and is as old.
    pub fn age(&self) -> Duration {
        let made: i64 = self.0.split('-').next().and_then(|millis| millis.parse().ok()).unwrap_or(0);
        Duration::from_millis(unix_millis().abs_diff(made))
    }
}

fn key_of(store: &Store, cache: &str) -> Vec<u8> {
    store.own_key(&format!("journal:{cache}"))
}

impl Backend {
    /// Whether each of these caches may have records. It takes one command for all while none has.
    pub async fn have_journals(&self, caches: &[&str]) -> Vec<bool> {
        let store = self.store.with_patience(Duration::ZERO);
        let keys: Vec<Vec<u8>> = caches.iter().map(|cache| key_of(&store, cache)).collect();
        let mirrored = in_time(which_exist(&store, &keys)).await.unwrap_or_else(|_| vec![true; keys.len()]);
        let subjects = self.state.folder().subjects::<Record>();
        let local: BTreeSet<&str> = subjects.iter().filter_map(|it| Some(it.rsplit_once('/')?.0)).collect();
        caches.iter().zip(mirrored).map(|(cache, is_mirrored)| is_mirrored || local.contains(cache)).collect()
    }
}

pub(super) struct Journal<'a> {
    backend: &'a Backend,
    key: Vec<u8>,
    subject_prefix: String,
}

impl<'a> Journal<'a> {
    pub fn new(backend: &'a Backend, cache: &str) -> Self {
        Self { backend, key: key_of(&backend.store, cache), subject_prefix: format!("{cache}/") }
    }

    /// Either copy will do: the folder outlives an eviction, and Redis outlives this host.
    pub async fn put(&self, name: &RecordName, record: &Record) -> Result<(), StoreError> {
        let saved = self.backend.state.folder().save(&self.subject(name), record);
        let add = cmd("HSET").arg(&self.key).arg(&name.0).arg(Encoded::of(record, 0).to_bytes()).take();
        match self.backend.store.run::<()>(&self.key, add).await {
            Err(error) if saved.is_err() => Err(error),
            _ => Ok(()),
        }
    }

    /// A copy that cannot be removed only costs a needless read.
    pub async fn remove(&self, name: &RecordName) {
        self.backend.state.folder().remove::<Record>(&self.subject(name));
        let store = self.backend.store.with_patience(Duration::ZERO);
        let _ = store.run::<()>(&self.key, cmd("HDEL").arg(&self.key).arg(&name.0).take()).await;
    }

    pub async fn names(&self) -> Result<BTreeSet<RecordName>, StoreError> {
        let Backend { store, state, .. } = self.backend;
        let mirrored: Vec<String> = store.run(&self.key, cmd("HKEYS").arg(&self.key).take()).await?;
        let subjects = state.folder().subjects::<Record>();
        let local = subjects.iter().filter_map(|subject| subject.strip_prefix(&self.subject_prefix));
        Ok(mirrored.into_iter().chain(local.map(str::to_owned)).map(RecordName).collect())
    }

    /// `None` only if it has been removed. It is unreadable if it has a copy, but none that can be read.
    pub async fn read(&self, name: &RecordName) -> Result<Option<Result<Record, Unreadable>>, StoreError> {
        let Backend { store, state, .. } = self.backend;
        let local = state.folder().try_load(&self.subject(name)).transpose();
        if let Some(Ok(_)) = local {
            return Ok(local);
        }
        let bytes: Option<Vec<u8>> =
            store.run(&self.key, cmd("HGET").arg(&self.key).arg(&name.0).take()).await?;
        Ok(bytes.map(|bytes| Encoded::parse(&bytes)?.decode()).or(local))
    }

    fn subject(&self, name: &RecordName) -> String {
        format!("{}{}", self.subject_prefix, name.0)
    }
}
