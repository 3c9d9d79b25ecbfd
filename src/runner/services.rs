//! What every pass and watch is given.

use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use tokio_util::task::TaskTracker;

use super::{Board, Loss, Polls};
use crate::cache::{Backend, Cache};
use crate::database::Database;
use crate::mutex::lock;
use crate::observe::{Observer, SharedScans};
use crate::state::{Document, State, StateError};
use crate::store::Store;

/// It outlasts a reload, unless that changes `[redis]` or the state folder. A job gets its own cache
/// and database when it is built, and cannot reach other jobs through this.
#[derive(Clone)]
pub struct Services {
    pub store: Store,
    pub state: State,
    pub observer: Observer,
    pub polls: Polls,
    pub scans: SharedScans,
    /// This process, as other hosts see it.
    pub host: Arc<str>,
    /// Work that must finish even if its pass is dropped. The process waits for it before it exits.
    pub cleanup: TaskTracker,
    inventory: Arc<Mutex<Inventory>>,
}

/// What the configuration has at this moment, besides its jobs.
#[derive(Default)]
pub struct Inventory {
    pub databases: Vec<Database>,
    pub caches: Vec<Arc<Cache>>,
    pub permanent_keys: Vec<Vec<u8>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pause {
    paused: bool,
}

impl Document for Pause {
    const NAME: &'static str = "pause";
    const VERSION: u32 = 1;
}

impl Services {
    pub fn new(store: &Store, state: State) -> Self {
        Self {
            store: store.clone(),
            state,
            observer: Observer::new(store),
            polls: Polls::new(store),
            scans: SharedScans::default(),
            host: format!("{}:{}", gethostname::gethostname().to_string_lossy(), std::process::id()).into(),
            cleanup: TaskTracker::new(),
            inventory: Arc::default(),
        }
    }

    /// Call it at the start and after each reload.
    pub fn configure(&self, inventory: Inventory) {
        let layouts = inventory.caches.iter().map(|cache| (cache.name.clone(), cache.layout.clone()));
        self.observer.configure(inventory.databases.clone(), layouts);
        *lock(&self.inventory) = inventory;
    }

    /// The same, for a command or a probe that would rather fail than wait for Redis to come back.
    pub fn impatient(&self) -> Self {
        Self { store: self.store.with_patience(std::time::Duration::ZERO), ..self.clone() }
    }

    /// Every configured cache, for the jobs that look at the whole keyspace.
    pub fn caches(&self) -> Vec<Arc<Cache>> {
        lock(&self.inventory).caches.clone()
    }

    /// The keys, such as filters, that the configured jobs keep in Redis for good.
    pub fn permanent_keys(&self) -> Vec<Vec<u8>> {
        lock(&self.inventory).permanent_keys.clone()
    }

    pub fn board(&self) -> Board {
        Board::new(&self.state)
    }

    /// Waits for the second reads that are still under way, and leaves the databases politely.
    pub async fn finish(&self) {
        self.cleanup.close();
        self.cleanup.wait().await;
        let databases = lock(&self.inventory).databases.clone();
        futures_util::future::join_all(databases.iter().map(Database::close)).await;
    }

    /// What the guarded write works with.
    pub fn backend(&self) -> Backend {
        Backend { store: self.store.clone(), state: self.state.clone(), cleanup: self.cleanup.clone() }
    }

    /// As of the last [`State::sync`], which the daemon makes twice a second.
    pub fn last_loss(&self) -> Loss {
        self.state.known("").unwrap_or_default()
    }

    /// A pause goes by the job's name, so it holds while hosts change over to new settings.
    pub fn is_paused(&self, name: &str) -> bool {
        self.state.known(name).is_some_and(|Pause { paused }| paused)
    }

    /// Returns whether the other hosts can see it yet.
    pub async fn set_paused(&self, name: &str, paused: bool) -> Result<bool, StateError> {
        self.state.put(name, &Pause { paused }).await
    }
}
