//! Whether a cache may take traffic, as far as the job that ranks its ids is concerned.

use serde::{Deserialize, Serialize};

use super::{Identity, Services};
use crate::observe::which_exist;
use crate::state::Document;
use crate::store::{Store, StoreError};

/// This many keys stand for all of the top.
const MOST_KEYS: usize = 20;

/// A job's word that the hottest entries are in.
#[derive(Clone, Serialize, Deserialize)]
pub struct Top {
    /// The last loss of the cache that was known when they were put in.
    loss_seen: i64,
    #[serde(default)]
    work: Option<u64>,
    /// Some of their keys, in hexadecimal.
    #[serde(default)]
    keys: Vec<String>,
}

impl Document for Top {
    const NAME: &'static str = "ready";
    const VERSION: u32 = 1;
}

impl Top {
    pub(super) fn new(job: &Identity, loss_seen: i64, keys: &[Vec<u8>]) -> Self {
        Self { loss_seen, work: Some(job.work), keys: keys.iter().take(MOST_KEYS).map(hex::encode).collect() }
    }

    /// `None` unless it was put in since the last loss, and with the job's present key, query and shape.
    pub fn of(job: &Identity, services: &Services) -> Option<Self> {
        services.state.known::<Self>(&job.id).filter(|top| {
            top.loss_seen >= services.last_loss().noticed_millis
                && top.work.is_none_or(|work| work == job.work)
        })
    }

    /// The places of those whose entries are gone. The application invalidates hot entries all the time, so
    /// they count as gone only when nine in ten are.
    pub async fn are_gone(tops: &[Self], store: &Store) -> Result<Vec<usize>, StoreError> {
        let decode = |key: &String| hex::decode(key).unwrap_or_default();
        let mut suspects: Vec<usize> =
            (0..tops.len()).filter(|&place| !tops[place].keys.is_empty()).collect();
        // In a warm cache one key is enough.
        let one_each = suspects.iter().filter_map(|&place| fastrand::choice(&tops[place].keys));
        let keys: Vec<Vec<u8>> = one_each.map(decode).collect();
        let mut exist = which_exist(store, &keys).await?.into_iter();
        suspects.retain(|_| exist.next() == Some(false));

        let keys: Vec<Vec<u8>> = suspects.iter().flat_map(|&place| &tops[place].keys).map(decode).collect();
        let mut exist = which_exist(store, &keys).await?.into_iter();
        suspects.retain(|&place| {
            let all = tops[place].keys.len();
            exist.by_ref().take(all).filter(|&exists| exists).count() * 10 <= all
        });
        Ok(suspects)
    }
}
