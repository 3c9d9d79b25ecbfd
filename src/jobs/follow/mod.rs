//! Follows the database's changes, so that no entry stays stale even when nobody invalidates it.
//!
//! The watch takes the ids of changed rows from a feed, and *mends* their entries: it removes them, or
//! rebuilds those that must stay present. A reader may just then write back the old row, so after `settle`
//! comes a *recheck*, which mends them again. Where the feed has a gap, the watch calls for a pass. A pass
//! *sweeps*: it compares every entry with its row, or lets those that cannot be compared expire soon.

mod books;
mod filters;
mod kept;
mod mender;
mod rechecks;
mod record;
pub mod report;
mod settings;
mod sweep;
mod watch;

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::problem::Problem;
use crate::runner::{Ended, Job, JobError, JobSettings, Needs, Pass, Setup, Watch};
use crate::state::Document;
use settings::Follow;
pub use settings::Settings;

impl JobSettings for Settings {
    type Findings = report::FollowReport;

    const KIND: &'static str = "follow";
    const DOCUMENTS: &'static [&'static str] = &[record::Record::NAME, record::Swept::NAME];

    fn build(self, setup: &Setup) -> Result<Arc<dyn Job>, Vec<Problem>> {
        Ok(Arc::new(self.check(setup)?))
    }
}

impl Job for Follow {
    fn pass<'a>(&'a self, pass: &'a Pass) -> BoxFuture<'a, Result<Ended, JobError>> {
        sweep::run(self, pass).boxed()
    }

    fn watch<'a>(&'a self, watch: &'a Watch) -> Option<BoxFuture<'a, Result<(), JobError>>> {
        Some(watch::run(self, watch).boxed())
    }

    fn needs(&self) -> Needs {
        Needs {
            optional_commands: vec!["client|no-touch"],
            caches: vec![self.cache.clone()],
            changes: Some(self.origin.clone()),
            ..Needs::default()
        }
    }
}
