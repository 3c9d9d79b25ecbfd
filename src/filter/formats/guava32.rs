//! Guava's `MURMUR128_MITZ_32`, which reaches Redis through the widely copied `BloomFilterHelper`.

use super::murmur3::Murmur3;
use super::scheme::Scheme;
use crate::filter::sizing::{Geometry, Target};

pub(super) struct Guava32;

impl Scheme for Guava32 {
    /// The helper, unlike Guava itself, does not round to whole words.
    fn size(target: Target) -> Geometry {
        Geometry::optimal(target)
    }

    #[inline]
    fn probes(item: &[u8], hashes: u32) -> impl Iterator<Item = u64> {
        let (word, _) = Murmur3::of(item).finish();
        let (first, step) = (word as i32, (word >> 32) as i32);
        (1..hashes as i32 + 1).map(move |index| {
            let combined = first.wrapping_add(step.wrapping_mul(index));
            (if combined < 0 { !combined } else { combined }) as u64
        })
    }
}
