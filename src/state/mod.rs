//! What must outlive a flush: versioned documents in the state folder, mirrored in Redis.
//!
//! A document has a revision, and the highest wins wherever it is found. So a daemon that remembers
//! a pause puts it back into an emptied Redis, and the other hosts pick it up from there.

mod folder;
mod mirror;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use folder::{Folder, user_folder};

use crate::duration::unix_millis;
use crate::mutex::lock;
use crate::store::{Store, StoreError};
use mirror::Mirror;

/// A type that is stored. Raise `VERSION` when old documents need a migration.
pub trait Versioned: Serialize + DeserializeOwned {
    const VERSION: u32;
}

#[derive(Debug, thiserror::Error)]
#[error("cannot keep {name} in the state folder ({folder}) or in {redis}")]
pub struct StateError {
    name: String,
    folder: std::io::Error,
    redis: StoreError,
}

/// The stored form, the same in a file and in Redis.
#[derive(Serialize, Deserialize)]
pub struct Document {
    version: u32,
    revision: i64,
    value: Box<RawValue>,
}

impl Document {
    pub fn of<T: Versioned>(value: &T, revision: i64) -> Self {
        let value = serde_json::value::to_raw_value(value).expect("stored types have only text keys");
        Self { version: T::VERSION, revision, value }
    }

    pub fn parse(name: &str, bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).inspect_err(|_| tracing::warn!("ignoring damaged state: {name}")).ok()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("its value is already JSON")
    }

    pub fn value<T: Versioned>(&self, name: &str) -> Option<T> {
        let value =
            (self.version == T::VERSION).then(|| serde_json::from_str(self.value.get()).ok()).flatten();
        if value.is_none() {
            tracing::warn!("ignoring state that this release cannot read: {name}, version {}", self.version);
        }
        value
    }
}

/// Marks the files of shared documents among the folder's others.
const SHARED: &str = "shared.";

#[derive(Clone)]
pub struct State {
    folder: Folder,
    mirror: Mirror,
    /// Stands in when the folder is full or read-only.
    memory: Arc<Mutex<HashMap<String, Arc<Document>>>>,
    writable: bool,
}

impl State {
    pub fn new(folder: Folder, store: &Store) -> Self {
        let mirror = Mirror::new(store.with_patience(Duration::ZERO));
        Self { folder, mirror, memory: Arc::default(), writable: true }
    }

    /// A view that changes neither the folder nor Redis.
    pub fn read_only(&self) -> Self {
        Self { folder: self.folder.read_only(), writable: false, ..self.clone() }
    }

    /// Takes over what another handle remembers, which may be all there is of it.
    pub fn inherit(&mut self, other: &Self) {
        self.memory = other.memory.clone();
    }

    /// For what only this host needs.
    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    /// The newest version on any host, or this host's while Redis is down.
    pub async fn get<T: Versioned>(&self, name: &str) -> Option<T> {
        self.read_file(name);
        let _ = self.exchange(name).await;
        self.known(name)
    }

    /// The version last seen by this process, without any I/O. [`Self::sync`] keeps it current.
    pub fn known<T: Versioned>(&self, name: &str) -> Option<T> {
        let document = self.memory().get(name).cloned()?;
        document.value(name)
    }

    /// Replaces a document. `Ok(false)` means that Redis did not take it, so only this host has it yet.
    pub async fn put<T: Versioned>(&self, name: &str, value: &T) -> Result<bool, StateError> {
        // A revision follows the clock, but must also beat that of a host whose clock is ahead.
        self.read_file(name);
        let document = Document::of(value, unix_millis().max(self.revision(name) + 1));
        let mut saved = self.adopt(name, document);
        if !self.writable {
            return Ok(false);
        }
        let mut mirrored = self.offer(name).await;
        if let Ok(Some(higher)) = mirrored {
            saved = self.adopt(name, Document::of(value, higher + 1));
            mirrored = self.offer(name).await;
        }
        match (saved, mirrored) {
            (Err(folder), Err(redis)) => Err(StateError { name: name.to_owned(), folder, redis }),
            (_, mirrored) => Ok(mirrored.is_ok()),
        }
    }

    /// Brings the folder, this process and Redis to the newest version of every document.
    pub async fn sync(&self) -> Result<(), StoreError> {
        for file in self.folder.changed(SHARED) {
            self.read_file(&file[SHARED.len()..]);
        }
        let mirrored = self.mirror.revisions().await?;
        let names: BTreeSet<String> = self.memory().keys().chain(mirrored.keys()).cloned().collect();
        for name in names {
            if mirrored.get(&name) != Some(&self.revision(&name)) {
                self.exchange(&name).await?;
            }
        }
        Ok(())
    }

    /// Gives the newer side's version to the other.
    async fn exchange(&self, name: &str) -> Result<(), StoreError> {
        let ours = self.revision(name);
        match self.mirror.fetch(name, ours).await? {
            (_, Some(newer)) => drop(self.adopt(name, newer)),
            // A full Redis cannot take it, which is no reason to stop reading the others.
            (theirs, None) if theirs < ours && self.writable => drop(self.offer(name).await),
            _ => {}
        }
        Ok(())
    }

    /// Returns the revision that Redis has instead, if it is no lower than ours.
    async fn offer(&self, name: &str) -> Result<Option<i64>, StoreError> {
        let Some(document) = self.memory().get(name).cloned() else { return Ok(None) };
        self.mirror.offer(name, &document).await
    }

    fn read_file(&self, name: &str) {
        if let Some(document) = self.folder.read(&format!("{SHARED}{name}")) {
            self.remember(name, document);
        }
    }

    fn adopt(&self, name: &str, document: Document) -> std::io::Result<()> {
        match self.remember(name, document) {
            Some(document) => self.folder.write(&format!("{SHARED}{name}"), &document),
            None => Ok(()),
        }
    }

    fn remember(&self, name: &str, document: Document) -> Option<Arc<Document>> {
        let mut memory = self.memory();
        if memory.get(name).is_some_and(|known| known.revision >= document.revision) {
            return None;
        }
        let document = Arc::new(document);
        memory.insert(name.to_owned(), document.clone());
        Some(document)
    }

    fn revision(&self, name: &str) -> i64 {
        self.memory().get(name).map_or(0, |document| document.revision)
    }

    fn memory(&self) -> MutexGuard<'_, HashMap<String, Arc<Document>>> {
        lock(&self.memory)
    }
}
