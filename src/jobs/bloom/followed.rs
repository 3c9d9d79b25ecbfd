//! Adding the ids that a follow job sees, for `new_ids_from`.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::live;
use super::record::{LatestTail, Record};
use super::spec::Bloom;
use crate::entry::Ids;
use crate::runner::{JobError, NewIds, Services};

pub(super) struct Followed {
    job: Arc<Bloom>,
    tail: tokio::sync::Mutex<LatestTail>,
}

impl Followed {
    pub fn new(job: &Arc<Bloom>) -> Self {
        Self { job: job.clone(), tail: Default::default() }
    }
}

impl NewIds for Followed {
    fn admit<'a>(
        &'a self,
        services: &'a Services,
        id: &'a str,
        ids: &'a Ids,
    ) -> BoxFuture<'a, Result<bool, JobError>> {
        Box::pin(async move {
            // Adding to a filter that is not there would make one that rejects all other ids.
            let (job, record) = (&*self.job, Record::known(&self.job, &services.state, id));
            let (live, Some(record)) = live::find(job, &services.store, record).await? else {
                return Ok(false);
            };
            let live = live.guarded_by(job.recipe.items(record.known_ids.iter())?);
            self.tail.lock().await.after(record).admit(job, &live, ids).await.map(|()| true)
        })
    }
}
