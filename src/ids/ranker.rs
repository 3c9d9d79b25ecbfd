//! What puts a cache's ids in order, hottest first.

use super::query::IdsQuery;
use super::ranking::Ranking;
use super::remembered::Remembered;
use super::source::Source;
use crate::entry::{Ids, Layout};
use crate::state::State;

#[derive(Clone)]
pub enum Ranker {
    Query(IdsQuery),
    /// The traffic of this cache, of which a warmup remembers so many ids.
    Traffic {
        cache: String,
        wanted: usize,
    },
    /// The cache's key has no placeholder.
    OneEntry,
}

/// `job` is always the id of the warmup that has this ranker.
impl Ranker {
    pub fn query(&self) -> Option<&IdsQuery> {
        if let Self::Query(query) = self { Some(query) } else { None }
    }

    /// The ids as they rank now.
    pub fn source(&self, state: &State, job: &str, layout: &Layout) -> Source {
        match self {
            Self::Query(query) => Source::Query(query.clone()),
            Self::OneEntry => Source::OneEntry,
            Self::Traffic { cache, wanted } => Source::Remembered(Remembered {
                state: state.clone(),
                job: job.to_owned(),
                cache: cache.clone(),
                layout: layout.clone(),
                wanted: *wanted,
            }),
        }
    }

    /// The top of the job's last ranking. It runs no query.
    pub async fn hottest(&self, state: &State, job: &str, layout: &Layout, most: usize) -> Ids {
        let mut ids = Ids::default();
        match self.source(state, job, layout) {
            Source::Remembered(remembered) => {
                remembered.recall().await.ids.take(most).for_each(|(id, _)| ids.push(id.as_ref()));
            }
            Source::Query(query) => {
                let last = Ranking::begin(&query, layout).predecessor(state, job).await;
                ids.extend(last.iter().flat_map(|last| last.ids.iter().take(most)));
            }
            Source::OneEntry => ids.push_parts([""]),
            Source::File(_) | Source::Scan(..) | Source::Sample { .. } => {}
        }
        ids
    }
}
