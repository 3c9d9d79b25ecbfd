//! go-zero's `core/bloom`: fourteen separate hashes of the item and a counter.

use super::murmur3::Murmur3;
use super::scheme::Scheme;
use crate::filter::sizing::{Geometry, Target};

const HASHES: u32 = 14;
/// go-zero leaves the size to its caller, and advises this.
const BITS_PER_ITEM: u64 = 20;

pub(super) struct GoZero;

impl Scheme for GoZero {
    const HASHES: Option<u32> = Some(HASHES);

    fn size(target: Target) -> Geometry {
        Geometry { bits: target.capacity.saturating_mul(BITS_PER_ITEM), hashes: HASHES }
    }

    #[inline]
    fn probes(item: &[u8], _: u32) -> impl Iterator<Item = u64> {
        let start = Murmur3::of(item);
        (0..HASHES as u8).map(move |index| start.and(index).finish().0)
    }
}
