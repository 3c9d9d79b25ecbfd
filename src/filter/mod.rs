//! Bloom filters in the layouts that applications already read: hashing, sizing and lookup.

mod bitmap;
mod encoding;
mod formats;
mod sizing;
#[cfg(test)]
mod vectors;

pub use bitmap::{Bitmap, Inserter, count_ones};
pub use encoding::{Encoding, EncodingError};
pub use formats::{Format, Storage, redisbloom, redisson};
pub use sizing::{Geometry, MAX_BITS, MAX_HASHES, Target};
