//! The settings of the bloom job.

use std::f64::consts::LN_2;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::database::{CursorQuery, Query};
use crate::duration::Period;
use crate::entry::Template;
use crate::filter::{Encoding, Format, Geometry, MAX_BITS, MAX_HASHES, Storage, Target};
use crate::format::bytes;
use crate::problem::Problem;

const MOST_HEADROOM: u64 = 10_000_000;
/// Without `error_rate`, the target is the rate of a half-full filter. With few hashes that is too high to aim at.
const LAXEST_IMPLIED_RATE: f64 = 0.01;

/// Keeps a bloom filter of the ids that exist, in the layout that the application reads.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The filter's key in Redis.
    pub key: String,
    /// The hashing and layout that the application uses.
    pub format: Format,
    /// A query for every id.
    pub ids: Query,
    /// A query for the ids after a cursor, such as "SELECT id FROM products WHERE id > :after". A
    /// column after the id, if there is one, is the cursor.
    pub new_ids: Option<CursorQuery>,
    /// In place of new_ids: the name of a follow job. Every id that it sees is added.
    pub new_ids_from: Option<String>,
    /// The application adds each new row to the filter itself.
    #[serde(default)]
    pub application_adds: bool,
    /// Accepts that a new row whose id cannot be foreseen is rejected for up to a second.
    #[serde(default)]
    pub accept_new_row_delay: bool,
    /// The text that the application hashes, such as "product:{id}". Default: the id's text.
    pub item: Option<Template>,
    /// How that text becomes bytes. Default utf8; redisson has no default.
    pub encoding: Option<Encoding>,
    /// The number of ids that the application sized the filter for.
    pub capacity: Option<u64>,
    /// The share of absent ids that may pass.
    pub error_rate: Option<f64>,
    /// The filter's size, as the application has it; in place of capacity.
    pub bits: Option<u64>,
    /// The number of bits that each item sets, as the application has it.
    pub hashes: Option<u32>,
    /// How many integer ids above the highest pass already. Default: 1,000 to 10,000, if there is room.
    pub headroom: Option<u64>,
    /// How long new_ids keeps looking behind its cursor for rows that commit late. Default 30s.
    #[serde(default = "default_overlap")]
    pub overlap: Period,
    /// A scan with less than this share of the rows that there were never replaces the filter.
    #[serde(default = "default_shrink_limit")]
    pub shrink_limit: f64,
    /// Ids are dropped without `--replace` only if passes this far apart all lack them. Default 1h.
    #[serde(default = "default_drop_after")]
    pub drop_after: Period,
}

fn default_drop_after() -> Period {
    Period::seconds(3600)
}

fn default_overlap() -> Period {
    Period::seconds(30)
}

fn default_shrink_limit() -> f64 {
    0.3
}

impl Settings {
    pub(super) fn broken_rules(&self) -> Vec<Problem> {
        let has_text = self.item.as_ref().is_some_and(|item| !item.is_one_placeholder());
        Problem::of_broken([
            (self.key.is_empty(), "key", "it is empty"),
            (
                self.new_ids.is_none() && self.new_ids_from.is_none() && !self.application_adds,
                "new_ids",
                "missing: a new row must get into the filter, so give new_ids or new_ids_from, or set application_adds = true",
            ),
            (
                self.new_ids.is_some() && self.new_ids_from.is_some(),
                "new_ids_from",
                "give only one of new_ids and new_ids_from",
            ),
            (
                self.new_ids.as_ref().is_some_and(CursorQuery::has_limit),
                "new_ids",
                "it must return every row after the cursor, so leave out LIMIT",
            ),
            (
                self.encoding.is_none() && self.format == Format::Redisson,
                "encoding",
                "missing: it follows Redisson's codec, such as utf8 for StringCodec or kryo5-long for the default",
            ),
            (
                has_text && self.encoding.is_some_and(Encoding::is_numeric),
                "item",
                "a numeric encoding takes the id alone",
            ),
            (
                self.headroom.is_some_and(|ids| ids > MOST_HEADROOM),
                "headroom",
                "it must be at most 10,000,000",
            ),
            (!(0.0..=1.0).contains(&self.shrink_limit), "shrink_limit", "it is a share, from 0 to 1"),
        ])
    }

    pub(super) fn size(&self) -> Result<(Geometry, Target), Problem> {
        let format = self.format;
        let refuse = |key, message: &str| Err(Problem::new(key, message));
        if self.error_rate.is_some_and(|rate| !(1e-12..1.0).contains(&rate)) {
            return refuse("error_rate", "it is a share between 0 and 1, such as 0.001");
        }
        if let Some(key) =
            [("capacity", self.capacity), ("bits", self.bits)].iter().find(|size| size.1 == Some(0))
        {
            return refuse(key.0, "it must be above zero");
        }
        if self.hashes.is_some_and(|hashes| !(1..=MAX_HASHES).contains(&hashes)) {
            return refuse("hashes", &format!("it must be from 1 to {MAX_HASHES}"));
        }
        if let Some(fixed) =
            format.fixed_hashes().filter(|&fixed| self.hashes.is_some_and(|set| set != fixed))
        {
            return refuse("hashes", &format!("{format} always uses {fixed}"));
        }
        if format.storage() == Storage::Module && (self.bits.is_some() || self.hashes.is_some()) {
            return refuse("bits", "a redisbloom filter is sized by capacity and error_rate");
        }
        let hashes = self.hashes.or(format.fixed_hashes());
        let geometry = match (self.bits.or(format.usual_bits()), hashes, self.capacity, self.error_rate) {
            (Some(bits), Some(hashes), ..) => Geometry { bits, hashes },
            (Some(_), None, ..) => return refuse("hashes", "missing: it goes with bits"),
            (None, _, Some(capacity), Some(error_rate)) => {
                let sized = format.size(Target { capacity, error_rate });
                Geometry { hashes: hashes.unwrap_or(sized.hashes), ..sized }
            }
            (None, _, Some(_), None) => return refuse("error_rate", "missing: it goes with capacity"),
            (None, _, None, _) => {
                return refuse("capacity", "missing: give capacity and error_rate, or bits and hashes");
            }
        };
        if geometry.bits > MAX_BITS {
            let message = format!(
                "the filter would take {}, and Redis holds 512 MB in one key",
                bytes(geometry.bytes())
            );
            return refuse(if self.bits.is_some() { "bits" } else { "capacity" }, &message);
        }
        let implied_rate = (-LN_2 * f64::from(geometry.hashes)).exp().clamp(1e-12, LAXEST_IMPLIED_RATE);
        let error_rate = self.error_rate.unwrap_or(implied_rate);
        let capacity = self.capacity.unwrap_or_else(|| geometry.capacity(error_rate).max(1));
        Ok((geometry, Target { capacity, error_rate }))
    }
}
