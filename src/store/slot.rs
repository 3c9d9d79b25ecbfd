//! Cluster hash slots.

use std::sync::atomic::{AtomicU32, Ordering};

pub const SLOTS: u16 = 16384;

/// The part between the first pair of braces, which alone decides the slot if it is not empty.
pub fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[memchr::memchr(b'{', key)? + 1..];
    Some(&rest[..memchr::memchr(b'}', rest)?]).filter(|tag| !tag.is_empty())
}

pub fn slot_of(key: &[u8]) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(hash_tag(key).unwrap_or(key)) % SLOTS
}

/// The lowest number that, as a hash tag, puts a key in this slot.
pub fn tag_for_slot(slot: u16) -> u32 {
    /// The search takes thousands of tries, and watches ask many times a second. Each is one more than its tag.
    static FOUND: [AtomicU32; SLOTS as usize] = [const { AtomicU32::new(0) }; SLOTS as usize];
    let (slot, mut digits) = (slot % SLOTS, itoa::Buffer::new());
    let found = &FOUND[usize::from(slot)];
    found.load(Ordering::Relaxed).checked_sub(1).unwrap_or_else(|| {
        let tag =
            (0..).find(|&number: &u32| slot_of(digits.format(number).as_bytes()) == slot).unwrap_or_default();
        found.store(tag + 1, Ordering::Relaxed);
        tag
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_the_server() {
        assert_eq!(slot_of(b"123456789"), 0x31c3);
        assert_eq!(slot_of(b"product:{1}:0"), 9842);
        assert_eq!(hash_tag(b"a{}{b}"), None);
        assert_eq!(hash_tag(b"a{{b}}"), Some(&b"{b"[..]));
    }

    #[test]
    fn a_tag_reaches_its_slot() {
        for slot in [0, 1, 5461, SLOTS - 1] {
            assert_eq!(slot_of(format!("x{{{}}}y", tag_for_slot(slot)).as_bytes()), slot);
        }
    }
}
