//! Reading a log's messages. Each method gives `None` where the message ends too soon.

pub(super) struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    #[inline]
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    #[inline]
    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// An unsigned number in PostgreSQL's byte order.
    #[inline]
    pub fn big(&mut self, length: usize) -> Option<u64> {
        Some(self.take(length)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// An unsigned number in MySQL's byte order.
    #[inline]
    pub fn little(&mut self, length: usize) -> Option<u64> {
        Some(self.take(length)?.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// MySQL's length-encoded number.
    pub fn packed(&mut self) -> Option<u64> {
        match self.byte()? {
            252 => self.little(2),
            253 => self.little(3),
            254 => self.little(8),
            small => Some(small.into()),
        }
    }

    /// The text before the next NUL, which is passed too.
    pub fn until_nul(&mut self) -> Option<&'a [u8]> {
        let text = self.take(memchr::memchr(0, self.0)?)?;
        self.byte().map(|_| text)
    }
}

/// For tests of the decoders: the messages with some bytes overwritten, and some ends cut off.
#[cfg(test)]
pub(super) fn damaged(messages: Vec<Vec<u8>>) -> impl proptest::strategy::Strategy<Value = Vec<Vec<u8>>> {
    use proptest::prelude::*;
    use proptest::sample::Index;

    let byte = prop_oneof![3 => any::<u8>().prop_map(Some), 3 => (0..20u8).prop_map(Some), 3 => (245..=255u8).prop_map(Some), 1 => Just(None)];
    proptest::collection::vec((any::<Index>(), any::<Index>(), byte), 1..6).prop_map(move |edits| {
        let mut messages = messages.clone();
        for (which, at, byte) in edits {
            let message = which.get_mut(&mut messages);
            match (at.index(message.len()), byte) {
                (at, Some(byte)) => message[at] = byte,
                (at, None) => message.truncate(at + 1),
            }
        }
        messages
    })
}
