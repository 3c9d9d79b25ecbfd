//! What each format must define.

use crate::filter::sizing::{Geometry, Target};

/// How a format lives in Redis.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    /// A string; only the application's code knows its geometry.
    Bitmap,
    /// A string, with its geometry in a hash beside it.
    BitmapWithConfig,
    /// A value of the `BF.*` commands.
    Module,
}

pub(super) trait Scheme {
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

/// What Java does to make a `long` non-negative.
#[inline]
pub(super) fn without_sign(value: u64) -> u64 {
    value & (u64::MAX >> 1)
}
