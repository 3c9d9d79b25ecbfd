//! What must outlive a flush or a restart.
//!
//! A *document* is a typed value about one *subject*, such as a job. A *local* document is only in this
//! host's state *folder*. A *shared* one is also in the *mirror*, a hash in Redis, and has a *revision*:
//! the highest wins wherever it is found. So a daemon that remembers a pause puts it back into an
//! emptied Redis, and the other hosts pick it up from there.

mod document;
mod folder;
mod mirror;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use futures_util::future::join_all;

pub use document::{Document, Encoded, Unreadable};
pub use folder::{Folder, user_folder};

use crate::duration::unix_millis;
use crate::mutex::lock;
use crate::store::{Store, StoreError};
use document::name_of;
use mirror::Mirror;

#[derive(Debug, thiserror::Error)]
pub enum StateError {
    #[error("cannot keep {name} in the state folder ({folder}) or in {redis}")]
    NotKept { name: String, folder: std::io::Error, redis: StoreError },
    #[error("cannot change the state {0}: {1}")]
    Unreadable(String, Unreadable),
    #[error("cannot change the state {0}: other processes keep changing it")]
    Contended(String),
}

/// How often a change is worked out again after another process got in first.
const UPDATE_TRIES: usize = 50;

/// Hosts remove a document one after another. Each refuses it for this long, or they would keep giving it back to each other.
const REMOVAL_LASTS: Duration = Duration::from_secs(30);

/// A document may have half a megabyte, and one reply should not keep Redis for long.
const DOCUMENTS_IN_A_READ: usize = 16;

/// Marks the files of shared documents among the folder's others.
const SHARED: &str = "shared.";

#[derive(Clone)]
pub struct State {
    folder: Folder,
    mirror: Mirror,
    memory: Arc<Mutex<Memory>>,
    changes: tokio::sync::watch::Sender<()>,
    writable: bool,
}

/// All by a document's name.
#[derive(Default)]
struct Memory {
    /// They stand in when the folder is full or read-only.
    documents: HashMap<String, Arc<Encoded>>,
    /// The changes of one document that this process makes take turns.
    turns: HashMap<String, Arc<tokio::sync::Mutex<()>>>,
    /// The revisions that were removed lately, and when.
    removed: HashMap<String, (i64, Instant)>,
    /// Those from [`State::put_later`].
    unsent: HashSet<String>,
}

impl State {
    pub fn new(folder: Folder, store: &Store) -> Self {
        let mirror = Mirror::new(store.with_patience(Duration::ZERO));
        Self { folder, mirror, memory: Arc::default(), changes: Default::default(), writable: true }
    }

    /// A view that changes neither the folder nor Redis.
    pub fn read_only(&self) -> Self {
        Self { folder: self.folder.read_only(), writable: false, ..self.clone() }
    }

    /// Takes over what another handle remembers, which may be all there is of it.
    pub fn inherit(&mut self, other: &Self) {
        self.memory = other.memory.clone();
    }

    /// Signals each time that this process learns of a new revision of any shared document.
    pub fn changes(&self) -> tokio::sync::watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// For what only this host needs.
    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    /// The newest revision on any host, or this host's while Redis is down.
    pub async fn get<T: Document>(&self, subject: &str) -> Option<T> {
        self.catch_up(&name_of::<T>(subject)).await;
        self.known(subject)
    }

    /// The revision last seen by this process, without any I/O. [`Self::sync`] keeps it current.
    pub fn known<T: Document>(&self, subject: &str) -> Option<T> {
        let name = name_of::<T>(subject);
        self.remembered(&name)?.decode_once(&name).ok()
    }

    /// When this process saw the known revision replace another, by this host's clock.
    pub fn changed_millis<T: Document>(&self, subject: &str) -> Option<i64> {
        self.remembered(&name_of::<T>(subject))?.changed_millis
    }

    /// Replaces a document, whatever it held. `Ok(false)` means that Redis did not take it, so only
    /// this host has it yet.
    pub async fn put<T: Document>(&self, subject: &str, value: &T) -> Result<bool, StateError> {
        let name = name_of::<T>(subject);
        let mut saved = self.adopt_next(&name, value);
        if !self.writable {
            return Ok(false);
        }
        let mut mirrored = self.offer(&name).await;
        if let Ok(Some(higher)) = mirrored {
            saved = self.adopt(&name, Encoded::of(value, higher + 1));
            mirrored = self.offer(&name).await;
        }
        kept(name, saved, mirrored.map(drop))
    }

    /// The same, but Redis gets it with the next [`Self::sync`], in one command for all such documents.
    /// It is for those that only one host writes at a time.
    pub fn put_later<T: Document>(&self, subject: &str, value: &T) {
        let name = name_of::<T>(subject);
        // The folder reports its own failures.
        let _ = self.adopt_next(&name, value);
        self.memory().unsent.insert(name);
    }

    /// Changes a document without losing a change that another process makes at the same time.
    ///
    /// `change` is given the newest value, and is called again if that was overtaken. It returns `None`
    /// to leave the document as it is. The result is as for [`Self::put`].
    pub async fn update<T: Document>(
        &self,
        subject: &str,
        mut change: impl FnMut(Option<T>) -> Option<T>,
    ) -> Result<bool, StateError> {
        let name = name_of::<T>(subject);
        let turn = self.memory().turns.entry(name.clone()).or_default().clone();
        let _alone = turn.lock().await;
        for _ in 0..UPDATE_TRIES {
            self.catch_up(&name).await;
            let seen = self.remembered(&name);
            let base = seen.as_ref().map_or(0, |seen| seen.revision);
            let value = match seen.map(|seen| seen.decode_once(&name)) {
                Some(Err(later @ Unreadable::Later(_))) => return Err(StateError::Unreadable(name, later)),
                decoded => decoded.and_then(Result::ok),
            };
            let Some(value) = change(value) else { return Ok(true) };
            let document = Encoded::of(&value, unix_millis().max(base + 1));
            if !self.writable {
                self.remember(&name, document);
                return Ok(false);
            }
            match self.mirror.offer(&name, &document, base).await {
                Ok(Some(_)) => tokio::time::sleep(Duration::from_millis(fastrand::u64(..10))).await,
                mirrored => {
                    let saved = self.adopt(&name, document);
                    return kept(name, saved, mirrored.map(drop));
                }
            }
        }
        Err(StateError::Contended(name))
    }

    /// When each subject of these kinds of document last had one written, as of the last [`Self::sync`].
    pub fn subjects(&self, kinds: &[&str]) -> HashMap<String, i64> {
        let mut subjects = HashMap::new();
        for (name, document) in &self.memory().documents {
            if let Some((_, subject)) = name.split_once('.').filter(|(kind, _)| kinds.contains(kind)) {
                let newest = subjects.entry(subject.to_owned()).or_insert(document.revision);
                *newest = document.revision.max(*newest);
            }
        }
        subjects
    }

    /// Removes a subject's documents of these kinds, local and shared. A host that still has one puts it back.
    pub async fn remove(&self, kinds: &[&str], subject: &str) -> Result<(), StoreError> {
        for name in kinds.iter().filter(|_| self.writable).map(|kind| format!("{kind}.{subject}")) {
            {
                let mut memory = self.memory();
                let revision = memory.documents.remove(&name).map_or(0, |document| document.revision);
                memory.removed.insert(name.clone(), (revision, Instant::now()));
            }
            self.folder.remove_file(&name);
            self.folder.remove_file(&format!("{SHARED}{name}"));
            self.mirror.remove(&name).await?;
        }
        Ok(())
    }

    /// Brings the folder, this process and Redis to the newest revision of every document.
    pub async fn sync(&self) -> Result<(), StoreError> {
        for file in self.folder.changed(SHARED) {
            self.read_file(&file[SHARED.len()..]);
        }
        self.exchange(self.mirror.revisions().await?, |_| true).await
    }

    /// The same for one document, as far as Redis answers.
    async fn catch_up(&self, name: &str) {
        self.read_file(name);
        if let Ok(revision) = self.mirror.revision(name).await {
            let _ = self.exchange([(name.to_owned(), revision)].into(), |other| other == name).await;
        }
    }

    /// Gives each side the revisions that are newer on the other. `mirrored` has those of Redis, for the
    /// names that are `covered`.
    async fn exchange(
        &self,
        mut mirrored: HashMap<String, i64>,
        is_covered: impl Fn(&str) -> bool,
    ) -> Result<(), StoreError> {
        let (mut overwrites, mut offers) = (Vec::new(), Vec::new());
        {
            let Memory { documents, unsent, .. } = &mut *self.memory();
            for (name, ours) in documents.iter().filter(|(name, _)| self.writable && is_covered(name)) {
                match (mirrored.get(name) < Some(&ours.revision), unsent.remove(name)) {
                    (true, true) => overwrites.push((name.clone(), ours.clone())),
                    (true, false) => offers.push(name.clone()),
                    (false, _) => {}
                }
            }
            mirrored.retain(|name, theirs| *theirs > documents.get(name).map_or(0, |ours| ours.revision));
        }
        // A full Redis cannot take them, which is no reason not to read the others.
        let _ = self.mirror.overwrite(&overwrites).await;
        join_all(offers.iter().map(|name| self.offer(name))).await;
        for names in Vec::from_iter(mirrored.into_keys()).chunks(DOCUMENTS_IN_A_READ) {
            for (name, newer) in names.iter().zip(self.mirror.documents(names).await?) {
                let _ = newer.map(|newer| self.adopt(name, newer));
            }
        }
        Ok(())
    }

    /// Returns the revision that Redis has instead, if it is no lower than ours.
    async fn offer(&self, name: &str) -> Result<Option<i64>, StoreError> {
        let Some(document) = self.remembered(name) else { return Ok(None) };
        self.mirror.offer(name, &document, document.revision - 1).await
    }

    fn read_file(&self, name: &str) {
        if let Some(document) = self.folder.read(&format!("{SHARED}{name}")) {
            self.remember(name, document);
        }
    }

    /// A revision follows the clock, but must also beat that of a host whose clock is ahead.
    fn adopt_next<T: Document>(&self, name: &str, value: &T) -> std::io::Result<()> {
        self.read_file(name);
        self.adopt(name, Encoded::of(value, unix_millis().max(self.revision(name) + 1)))
    }

    fn adopt(&self, name: &str, document: Encoded) -> std::io::Result<()> {
        match self.remember(name, document) {
            Some(document) => self.folder.write(&format!("{SHARED}{name}"), &document),
            None => Ok(()),
        }
    }

    fn remember(&self, name: &str, mut document: Encoded) -> Option<Arc<Encoded>> {
        let Memory { documents, removed, .. } = &mut *self.memory();
        removed.retain(|_, (_, when)| when.elapsed() < REMOVAL_LASTS);
        let known = documents.get(name).map(|known| known.revision);
        if known.max(removed.get(name).map(|(revision, _)| *revision)) >= Some(document.revision) {
            return None;
        }
        document.changed_millis = known.map(|_| unix_millis());
        let document = Arc::new(document);
        documents.insert(name.to_owned(), document.clone());
        self.changes.send_replace(());
        Some(document)
    }

    fn remembered(&self, name: &str) -> Option<Arc<Encoded>> {
        self.memory().documents.get(name).cloned()
    }

    fn revision(&self, name: &str) -> i64 {
        self.memory().documents.get(name).map_or(0, |document| document.revision)
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        lock(&self.memory)
    }
}

/// One of the two copies is enough.
fn kept(
    name: String,
    saved: std::io::Result<()>,
    mirrored: Result<(), StoreError>,
) -> Result<bool, StateError> {
    match (saved, mirrored) {
        (Err(folder), Err(redis)) => Err(StateError::NotKept { name, folder, redis }),
        (_, mirrored) => Ok(mirrored.is_ok()),
    }
}
