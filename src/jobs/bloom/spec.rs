//! One bloom job, with its settings checked and worked out.

use super::items::Recipe;
use super::settings::Settings;
use crate::database::Database;
use crate::filter::{Geometry, Storage, Target, redisson};
use crate::ids::IdsQuery;

pub(super) struct Bloom {
    pub settings: Settings,
    pub ids: IdsQuery,
    /// The database of `ids`, with a connection set aside so that no other job can hold up `new_ids`.
    pub polled_database: Database,
    pub recipe: Recipe,
    /// As configured. Redisson's own record of it wins, and a RedisBloom filter is sized for its table.
    pub geometry: Geometry,
    pub target: Target,
}

impl Bloom {
    pub fn storage(&self) -> Storage {
        self.settings.format.storage()
    }

    /// The filter's own key, and that of its config hash if it has one.
    pub fn keys(&self) -> Vec<Vec<u8>> {
        let key = &self.settings.key;
        let config = (self.storage() == Storage::BitmapWithConfig).then(|| redisson::config_key(key));
        [key.clone()].into_iter().chain(config).map(String::into_bytes).collect()
    }
}
