//! What the configuration holds at this moment. A reload replaces it while the jobs run.

use std::sync::Arc;

use tokio::sync::watch;

use super::namespace::{Works, works};
use super::{NamedJob, Neighbours};
use crate::cache::Cache;
use crate::database::Database;

#[derive(Clone, Default)]
pub struct Lineup {
    pub databases: Vec<Database>,
    pub caches: Vec<Arc<Cache>>,
    pub jobs: Vec<NamedJob>,
    pub works: Works,
    /// The other daemons in our namespace, who decide each job's id.
    pub neighbours: Neighbours,
}

/// Clones share one lineup.
#[derive(Clone, Default)]
pub struct Roster(watch::Sender<Arc<Lineup>>);

impl Roster {
    pub fn lineup(&self) -> Arc<Lineup> {
        self.0.borrow().clone()
    }

    pub fn job(&self, name: &str) -> Option<NamedJob> {
        self.0.borrow().jobs.iter().find(|job| job.name == name).cloned()
    }

    /// Whether the two are clones of one.
    pub fn is_same(&self, other: &Self) -> bool {
        self.0.same_channel(&other.0)
    }

    pub fn changes(&self) -> watch::Receiver<Arc<Lineup>> {
        self.0.subscribe()
    }

    pub fn configure(&self, databases: &[Database], caches: &[Arc<Cache>], jobs: &[NamedJob]) {
        self.change(|lineup| {
            (lineup.databases, lineup.caches, lineup.jobs) = (databases.into(), caches.into(), jobs.into());
            lineup.works = works(jobs);
        });
    }

    pub fn meet(&self, neighbours: Neighbours) {
        if self.0.borrow().neighbours != neighbours {
            self.change(|lineup| lineup.neighbours = neighbours);
        }
    }

    fn change(&self, change: impl FnOnce(&mut Lineup)) {
        self.0.send_modify(|lineup| {
            let lineup = Arc::make_mut(lineup);
            change(lineup);
            lineup.neighbours.assign_ids(&mut lineup.jobs, &lineup.works);
        });
    }
}
