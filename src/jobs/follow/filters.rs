//! Handing the ids that are seen to the bloom jobs that ask for them.
//!
//! It happens on the host that follows, wherever their own watches run. Whenever ids may not have got into
//! a filter, its job is *owed* a pass.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;

use super::settings::Follow;
use crate::backoff::{Backoff, Reaction};
use crate::duration::unix_millis;
use crate::entry::Ids;
use crate::mutex::lock;
use crate::runner::{JobError, Lineup, NamedJob, NewIds, Watch};

/// Each pass scans a whole table.
const BETWEEN_PASSES: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(60) };

type Takers = Arc<[(NamedJob, Arc<dyn NewIds>)]>;

pub(super) struct Filters<'a> {
    job: &'a Follow,
    watch: &'a Watch,
    /// With the lineup that they were found in.
    takers: Mutex<Option<(Arc<Lineup>, Takers)>>,
    /// By the job's id: the last pass that was called for.
    called: Mutex<HashMap<String, Reaction>>,
}

impl<'a> Filters<'a> {
    pub fn new(job: &'a Follow, watch: &'a Watch) -> Self {
        Self { job, watch, takers: Mutex::default(), called: Mutex::default() }
    }

    pub async fn add(&self, ids: &Ids, has_gap: bool) -> Result<(), JobError> {
        let services = &self.watch.services;
        for (filter, taker) in self.takers().iter() {
            let added = match ids.is_empty() {
                true => Ok(true),
                false if services.is_paused(&filter.name) => Ok(false),
                false => taker.admit(services, &filter.id, ids).await,
            };
            match added {
                Ok(true) if !has_gap => {}
                Err(JobError::Store(error)) if error.is_transient() => return Err(error.into()),
                _ => self.call_for_pass(filter).await?,
            }
        }
        Ok(())
    }

    async fn call_for_pass(&self, filter: &NamedJob) -> Result<(), JobError> {
        let last = lock(&self.called).get(&filter.id).copied().unwrap_or_default();
        let next = BETWEEN_PASSES.react(last, unix_millis());
        if next != last {
            self.watch.ask_for_pass_of(filter, next.at_millis).await?;
            lock(&self.called).insert(filter.id.clone(), next);
        }
        Ok(())
    }

    fn takers(&self) -> Takers {
        let (lineup, mut known) = (self.job.roster.lineup(), lock(&self.takers));
        known.take_if(|(earlier, _)| !Arc::ptr_eq(earlier, &lineup));
        let find = || {
            let takers = lineup.jobs.iter().filter_map(|other| {
                let (_, taker) = other.needs.new_ids.clone().filter(|(from, _)| from == self.watch.name())?;
                Some((other.clone(), taker))
            });
            (lineup.clone(), takers.collect())
        };
        known.get_or_insert_with(find).1.clone()
    }
}
