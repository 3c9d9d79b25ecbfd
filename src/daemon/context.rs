//! What each of the daemon's tasks is handed, and how it waits for a change.

use std::sync::Arc;

use super::view::View;
use crate::runner::{NamedJob, Roster, Services};

#[derive(Clone)]
pub(super) struct Context {
    pub services: Services,
    pub roster: Roster,
    pub view: Arc<View>,
}

impl Context {
    /// Waits for a condition on the shared state and the roster.
    pub async fn until(&self, mut condition: impl FnMut() -> bool) {
        let (mut state, mut roster) = (self.services.state.changes(), self.roster.changes());
        while !condition() {
            tokio::select! {
                _ = state.changed() => {}
                _ = roster.changed() => {}
            }
        }
    }

    pub fn scheduled_job(&self, name: &str) -> Option<NamedJob> {
        self.roster.job(name).filter(|job| job.schedule.is_some())
    }
}
