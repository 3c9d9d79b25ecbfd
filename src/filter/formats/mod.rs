//! The filter formats. A *format* is one library's way of sizing a filter and of picking an item's bits, and
//! its *scheme* is the code for that. A new one is a module with a `Scheme`, and a line in the list below.

mod murmur3;
mod scheme;

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sizing::{Geometry, Modulus, Target};
use scheme::Scheme;
pub use scheme::Storage;

macro_rules! formats {
    ($($name:literal => $module:ident::$scheme:ident,)*) => {
        $(pub mod $module;)*

        /// The hashing and layout that the application uses.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        pub enum Format {
            $(#[doc = concat!("The format `", $name, "`.")] #[serde(rename = $name)] $scheme,)*
        }

        impl Format {
            /// Every format.
            pub const ALL: &[Self] = &[$(Self::$scheme,)*];

            pub(crate) fn storage(self) -> Storage {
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
