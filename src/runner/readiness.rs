//! Whether a cache may take traffic, as far as the job that ranks its ids is concerned.

use serde::{Deserialize, Serialize};

use super::{Identity, Services};
use crate::state::Document;
use crate::store::{Batch, Store, StoreError};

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

    /// The application invalidates hot entries all the time, so they count as gone only when nine in ten are.
    pub async fn is_gone(&self, store: &Store) -> Result<bool, StoreError> {
        let keys: Vec<Vec<u8>> = self.keys.iter().filter_map(|key| hex::decode(key).ok()).collect();
        let count = async |keys: &[Vec<u8>]| {
            let mut batch = Batch::default();
            keys.iter().for_each(|key| batch.push(key, redis::cmd("EXISTS").arg(key).take()));
            Ok::<usize, StoreError>(store.send(batch).await?.decode::<usize>()?.iter().sum())
        };
        let Some(one) = fastrand::choice(keys.chunks(1)) else { return Ok(false) };
        // In a warm cache one key is enough.
        Ok(count(one).await? == 0 && count(&keys).await? * 10 <= keys.len())
    }
}
