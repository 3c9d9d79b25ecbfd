//! MurmurHash3 x64-128 with seed 0.
//!
//! go-zero hashes each item fourteen times, with another last byte. A library would start over each time.

const C1: u64 = 0x87c3_7b91_1142_53d5;
const C2: u64 = 0x4cf5_ad43_2745_937f;

/// The state after some bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Murmur3 {
    words: (u64, u64),
    /// The bytes after the last whole block of sixteen, the first one lowest.
    tail: u128,
    length: u64,
}

impl Murmur3 {
    #[inline(always)]
    pub fn of(bytes: &[u8]) -> Self {
        let (blocks, rest) = bytes.as_chunks();
        Self {
            words: blocks.iter().fold((0, 0), |words, block| absorb(words, u128::from_le_bytes(*block))),
            tail: rest.iter().rev().fold(0, |tail, &byte| tail << 8 | u128::from(byte)),
            length: bytes.len() as u64,
        }
    }

    #[inline(always)]
    pub fn and(self, byte: u8) -> Self {
        let (tail, length) = (self.tail | u128::from(byte) << (self.length % 16 * 8), self.length + 1);
        match length % 16 {
            0 => Self { words: absorb(self.words, tail), tail: 0, length },
            _ => Self { tail, length, ..self },
        }
    }

    /// The two words of the hash.
    #[inline(always)]
    pub fn finish(self) -> (u64, u64) {
        let (low, high) = scramble(self.tail);
        let (first, second) = cross((self.words.0 ^ low ^ self.length, self.words.1 ^ high ^ self.length));
        cross((avalanche(first), avalanche(second)))
    }
}

#[inline(always)]
fn scramble(block: u128) -> (u64, u64) {
    (
        (block as u64).wrapping_mul(C1).rotate_left(31).wrapping_mul(C2),
        ((block >> 64) as u64).wrapping_mul(C2).rotate_left(33).wrapping_mul(C1),
    )
}

#[inline(always)]
fn absorb((first, second): (u64, u64), block: u128) -> (u64, u64) {
    let (low, high) = scramble(block);
    let first = (first ^ low).rotate_left(27).wrapping_add(second).wrapping_mul(5).wrapping_add(0x52dc_e729);
    (first, (second ^ high).rotate_left(31).wrapping_add(first).wrapping_mul(5).wrapping_add(0x3849_5ab5))
}

#[inline(always)]
fn cross((first, second): (u64, u64)) -> (u64, u64) {
    let first = first.wrapping_add(second);
    (first, second.wrapping_add(first))
}

#[inline(always)]
fn avalanche(word: u64) -> u64 {
    let word = (word ^ word >> 33).wrapping_mul(0xff51_afd7_ed55_8ccd);
    let word = (word ^ word >> 33).wrapping_mul(0xc4ce_b9fe_1a85_ec53);
    word ^ word >> 33
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_library_at_every_length() {
        let mut random = fastrand::Rng::with_seed(5);
        for length in 1..100 {
            let bytes: Vec<u8> = (0..length).map(|_| random.u8(..)).collect();
            let hash = ::murmur3::murmur3_x64_128_of_slice(&bytes, 0);
            let expected = (hash as u64, (hash >> 64) as u64);
            assert_eq!(Murmur3::of(&bytes).finish(), expected);
            assert_eq!(Murmur3::of(&bytes[..length - 1]).and(bytes[length - 1]).finish(), expected);
        }
    }
}
