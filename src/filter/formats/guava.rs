//! Guava's `MURMUR128_MITZ_64`, its default strategy.

use super::murmur3::Murmur3;
use super::scheme::{Scheme, without_sign};
use crate::filter::sizing::{Geometry, Target};

pub(super) struct Guava;

impl Scheme for Guava {
    fn size(target: Target) -> Geometry {
        Geometry::optimal(target).rounded_to_words()
    }

    #[inline]
    fn probes(item: &[u8], hashes: u32) -> impl Iterator<Item = u64> {
        let (first, step) = Murmur3::of(item).finish();
        (0..hashes).map(move |index| without_sign(first.wrapping_add(step.wrapping_mul(index.into()))))
    }
}
