//! The filter formats. A new one is a module with a `Scheme`, and a line in the list below.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sizing::Modulus;
use super::{Geometry, Target};

/// How a format lives in Redis.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    /// A string; only the application's code knows its geometry.
    Bitmap,
    /// A string, with its geometry in [a hash beside it](redisson::config_key).
    BitmapWithConfig,
    /// A value of the `BF.*` commands.
    Module,
}

trait Scheme {
    const STORAGE: Storage = Storage::Bitmap;
    /// The number of hashes, where applications cannot choose it.
    const HASHES: Option<u32> = None;
    /// The number of bits, where nearly all applications have the same.
    const BITS: Option<u64> = None;

    /// The geometry that the application's library picks.
    fn size(target: Target) -> Geometry;

    /// An item's bit positions, before they are reduced to the filter's size.
    fn probes(item: &[u8], hashes: u32) -> impl Iterator<Item = u64>;
}

macro_rules! formats {
    ($($name:literal => $module:ident::$scheme:ident,)*) => {
        $(pub mod $module;)*

        /// The hashing and layout that the application uses.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        pub enum Format {
            $(#[serde(rename = $name)] $scheme,)*
        }

        impl Format {
            pub const ALL: &[Self] = &[$(Self::$scheme,)*];

            pub fn storage(self) -> Storage {
                match self { $(Self::$scheme => $module::$scheme::STORAGE,)* }
            }

            /// The number of hashes, where applications cannot choose it.
            pub fn fixed_hashes(self) -> Option<u32> {
                match self { $(Self::$scheme => $module::$scheme::HASHES,)* }
            }

            /// The number of bits, where nearly all applications have the same.
            pub fn usual_bits(self) -> Option<u64> {
                match self { $(Self::$scheme => $module::$scheme::BITS,)* }
            }

            /// The geometry that the application's library picks.
            pub fn size(self, target: Target) -> Geometry {
                match self { $(Self::$scheme => $module::$scheme::size(target),)* }
            }

            #[inline]
            pub(super) fn each_position(self, item: &[u8], hashes: u32, bits: Modulus, take: impl FnMut(u32)) {
                let reduce = |probe| bits.reduce(probe) as u32;
                match self { $(Self::$scheme => $module::$scheme::probes(item, hashes).map(reduce).for_each(take),)* }
            }
        }
    };
}

formats! {
    "guava" => guava::Guava,
    "guava32" => guava32::Guava32,
    "redisson" => redisson::Redisson,
    "go-zero" => go_zero::GoZero,
    "fnv-crc32" => fnv_crc32::FnvCrc32,
    "redisbloom" => redisbloom::RedisBloom,
}

impl Format {
    /// The bits that an encoded item sets, in the order in which the application computes them.
    pub fn positions(self, item: &[u8], geometry: Geometry) -> Vec<u32> {
        let mut positions = Vec::new();
        self.each_position(item, geometry.hashes, Modulus::new(geometry.bits), |bit| positions.push(bit));
        positions
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// The two words of MurmurHash3 x64-128.
#[inline]
fn murmur3_words(item: &[u8]) -> (u64, u64) {
    let hash = murmur3::murmur3_x64_128_of_slice(item, 0);
    (hash as u64, (hash >> 64) as u64)
}

/// What Java does to make a `long` non-negative.
#[inline]
fn without_sign(value: u64) -> u64 {
    value & (u64::MAX >> 1)
}
