//! The ids whose entries are rebuilt rather than removed, as other jobs of the same cache name them.
//!
//! A refresh job's *listed* ids always are. A warmup's *hottest* ids are when many entries go at once.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use futures_util::TryStreamExt;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

use super::settings::Follow;
use crate::entry::{IdRef, Ids};
use crate::ids::IdsError;
use crate::mutex::lock;
use crate::runner::{List, NamedJob, Services};

/// Ids by their digests. A collision only rebuilds an entry that could have been removed.
type Digests = HashSet<u64>;

const RANKING_LIFE: Duration = Duration::from_secs(2);
const AFTER_A_FAILURE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Kept {
    /// By the query's text or else the job's name, with when to read it again.
    listed: Mutex<HashMap<String, (Instant, Digests)>>,
    hottest: Mutex<Option<(Instant, Arc<Digests>)>>,
}

fn digest(id: IdRef<'_>) -> u64 {
    xxh3_64(id.as_bytes())
}

impl Kept {
    /// Reads the lists that are new or old. After an error the old one stays.
    pub async fn renew_lists(&self, job: &Follow, services: &Services) {
        let named = |other: NamedJob| {
            let list = other.needs.list.clone()?;
            let query = list.ranker.query().map(|ids| ids.query.as_str().to_owned());
            Some((query.unwrap_or_else(|| other.name.clone()), list))
        };
        let lists: HashMap<String, List> = jobs_of_cache(job).into_iter().filter_map(named).collect();
        lock(&self.listed).retain(|name, _| lists.contains_key(name));
        for (name, list) in lists {
            if lock(&self.listed).get(&name).is_some_and(|(due, _)| *due > Instant::now()) {
                continue;
            }
            let read = read_list(job, services, &list)
                .await
                .inspect_err(|error| tracing::warn!(cache = job.cache.name, "{error}"));
            let mut listed = lock(&self.listed);
            let known = listed.entry(name).or_insert_with(|| (Instant::now(), Digests::default()));
            match read {
                Ok(ids) if !ids.is_empty() => *known = (Instant::now() + list.every, ids),
                _ => known.0 = Instant::now() + AFTER_A_FAILURE,
            }
        }
    }

    /// The ids to rebuild, and the others.
    pub async fn split(&self, job: &Follow, services: &Services, ids: Ids, with_hottest: bool) -> (Ids, Ids) {
        let hottest = if with_hottest { self.hottest(job, services).await } else { Arc::default() };
        let listed = lock(&self.listed);
        if hottest.is_empty() && listed.is_empty() {
            return (Ids::default(), ids);
        }
        let is_kept =
            |digest| hottest.contains(&digest) || listed.values().any(|(_, ids)| ids.contains(&digest));
        ids.iter().partition(|id| is_kept(digest(*id)))
    }

    async fn hottest(&self, job: &Follow, services: &Services) -> Arc<Digests> {
        if let Some((_, known)) =
            lock(&self.hottest).as_ref().filter(|(read, _)| read.elapsed() < RANKING_LIFE)
        {
            return known.clone();
        }
        let mut hottest = Digests::default();
        for warmup in jobs_of_cache(job) {
            let Some(ranker) = &warmup.needs.ranking else { continue };
            let ids = ranker.hottest(&services.state, &warmup.id, &job.cache.layout, job.refill).await;
            hottest.extend(ids.iter().map(digest));
        }
        lock(&self.hottest).insert((Instant::now(), hottest.into())).1.clone()
    }
}

fn jobs_of_cache(job: &Follow) -> Vec<NamedJob> {
    let has_cache = |other: &&NamedJob| other.needs.caches.iter().any(|cache| cache.name == job.cache.name);
    job.roster.lineup().jobs.iter().filter(has_cache).cloned().collect()
}

async fn read_list(job: &Follow, services: &Services, list: &List) -> Result<Digests, IdsError> {
    let mut blocks = list
        .source(&services.state, &job.cache.layout)
        .blocks(&services.store, &job.cache.layout, &[])
        .await?;
    let mut digests = Digests::default();
    while digests.len() < list.most
        && let Some(block) = blocks.try_next().await?
    {
        digests.extend(block.ids.iter().take(list.most - digests.len()).map(digest));
    }
    Ok(digests)
}
