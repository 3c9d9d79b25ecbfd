//! Ids: tuples of text, one part for each placeholder of a key.

use std::convert::Infallible;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text::printable;

/// Between the parts of an id. Neither this nor [`END`] can occur in UTF-8.
const SEPARATOR: u8 = 0xFE;
const END: u8 = 0xFF;

/// A borrowed id.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct IdRef<'a>(&'a [u8]);

impl<'a> IdRef<'a> {
    /// Each part's text, which is always UTF-8.
    pub fn parts(self) -> impl Iterator<Item = &'a [u8]> + Clone {
        self.0.split(|&byte| byte == SEPARATOR)
    }

    /// The text of an id of one part. For any other, bytes that only tell it from other ids.
    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn to_id(self) -> Id {
        Id(self.0.into())
    }

    /// The id as applications write it: its text, or a JSON array if it is composite.
    pub fn to_text(self) -> String {
        let parts: Vec<_> = self.parts().map(String::from_utf8_lossy).collect();
        match parts.as_slice() {
            [only] => only.to_string(),
            _ => serde_json::json!(parts).to_string(),
        }
    }
}

impl fmt::Display for IdRef<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&printable(self.to_text().as_bytes()))
    }
}

impl fmt::Debug for IdRef<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// An owned id.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Id(Box<[u8]>);

impl Id {
    /// An id of several columns, in the order in which the key names them.
    pub fn from_parts<S: AsRef<str>>(parts: impl IntoIterator<Item = S>) -> Self {
        let mut ids = Ids::default();
        ids.push_parts(parts);
        ids.bytes.pop();
        Self(ids.bytes.into())
    }

    /// Reads an id as applications write it: its text, or a JSON array of strings and numbers if it is composite.
    pub fn parse(text: &str, arity: usize) -> Option<Self> {
        if arity == 1 || (arity == 0 && text.is_empty()) {
            return Some(text.into());
        }
        let members: Vec<&serde_json::value::RawValue> = serde_json::from_str(text).ok()?;
        let parts = members.iter().map(|member| match member.get().as_bytes()[0] {
            b'-' | b'0'..=b'9' => Some(member.get().to_owned()),
            _ => serde_json::from_str::<String>(member.get()).ok(),
        });
        let parts: Vec<String> = parts.collect::<Option<_>>()?;
        (parts.len() == arity).then(|| Self::from_parts(parts))
    }

    pub(crate) fn as_ref(&self) -> IdRef<'_> {
        self.into()
    }
}

impl<'a> From<&'a Id> for IdRef<'a> {
    fn from(id: &'a Id) -> Self {
        Self(&id.0)
    }
}

impl From<&str> for Id {
    fn from(text: &str) -> Self {
        Self(text.as_bytes().into())
    }
}

impl From<String> for Id {
    fn from(text: String) -> Self {
        Self(text.into_bytes().into())
    }
}

macro_rules! from_integers {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Id {
            fn from(number: $integer) -> Self {
                itoa::Buffer::new().format(number).into()
            }
        }
    )*};
}
from_integers!(i32, u32, i64, u64);

impl fmt::Debug for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.as_ref(), formatter)
    }
}

/// Ids in order, packed into one buffer at one byte more than their text.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Ids {
    bytes: Vec<u8>,
    count: usize,
}

impl Ids {
    pub fn push(&mut self, id: IdRef<'_>) {
        self.bytes.extend_from_slice(id.0);
        self.bytes.push(END);
        self.count += 1;
    }

    pub fn push_parts<S: AsRef<str>>(&mut self, parts: impl IntoIterator<Item = S>) {
        let Ok(()) = self.try_push_parts(parts.into_iter().map(Ok::<S, Infallible>));
    }

    /// Ids of one part each, from texts that are known to be ASCII.
    pub(super) fn of_ascii<'a>(texts: impl ExactSizeIterator<Item = Option<&'a [u8]>>, size: usize) -> Self {
        let mut ids = Self { bytes: Vec::with_capacity(size + texts.len()), count: 0 };
        texts.flatten().for_each(|text| ids.push(IdRef(text)));
        ids
    }

    /// Appends one id, or nothing if any part is an error.
    #[inline]
    pub fn try_push_parts<S: AsRef<str>, E>(
        &mut self,
        parts: impl Iterator<Item = Result<S, E>>,
    ) -> Result<(), E> {
        let start = self.bytes.len();
        for (index, part) in parts.enumerate() {
            if index > 0 {
                self.bytes.push(SEPARATOR);
            }
            let part = part.inspect_err(|_| self.bytes.truncate(start))?;
            self.bytes.extend_from_slice(part.as_ref().as_bytes());
        }
        self.bytes.push(END);
        self.count += 1;
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = IdRef<'_>> + Clone {
        self.bytes.split(|&byte| byte == END).take(self.count).map(IdRef)
    }

    /// Appends up to `most` ids to `out`, from 0 or a position that this returned. Returns the next position.
    pub fn copy_some(&self, position: usize, most: usize, out: &mut Self) -> usize {
        let rest = &self.bytes[position..];
        let (count, length) = (1..)
            .zip(memchr::memchr_iter(END, rest).take(most))
            .last()
            .map_or((0, 0), |(count, end)| (count, end + 1));
        out.bytes.extend_from_slice(&rest[..length]);
        out.count += count;
        position + length
    }

    /// By value if all are integers, and otherwise by their bytes. That is close to the order of a database's index.
    pub fn sorted(&self) -> Self {
        let mut sorted = Self { bytes: Vec::with_capacity(self.bytes.len()), count: 0 };
        // Only a number in its one usual spelling can be written out again.
        let number = |id: IdRef<'_>| match id.0 {
            [b'0'] | [b'1'..=b'9', ..] => str::from_utf8(id.0).ok()?.parse::<u64>().ok(),
            _ => None,
        };
        if let Some(mut numbers) = self.iter().map(number).collect::<Option<Vec<_>>>() {
            numbers.sort_unstable();
            numbers.into_iter().for_each(|number| sorted.push_parts([itoa::Buffer::new().format(number)]));
        } else {
            let mut ids: Vec<IdRef> = self.iter().collect();
            ids.sort_unstable();
            sorted.extend(ids);
        }
        sorted
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn byte_size(&self) -> usize {
        self.bytes.len()
    }

    pub fn shrink_to_fit(&mut self) {
        self.bytes.shrink_to_fit();
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.count = 0;
    }
}

impl<'a> Extend<IdRef<'a>> for Ids {
    fn extend<I: IntoIterator<Item = IdRef<'a>>>(&mut self, ids: I) {
        ids.into_iter().for_each(|id| self.push(id));
    }
}

impl<'a> FromIterator<IdRef<'a>> for Ids {
    fn from_iter<I: IntoIterator<Item = IdRef<'a>>>(iter: I) -> Self {
        let mut ids = Self::default();
        ids.extend(iter);
        ids
    }
}

impl fmt::Debug for Ids {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.iter()).finish()
    }
}

/// Stored as the base64 of the buffer, which costs next to nothing for each id.
impl Serialize for Ids {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use base64::prelude::*;
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.bytes))
    }
}

impl<'de> Deserialize<'de> for Ids {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use base64::prelude::*;
        use serde::de::Error;
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)?;
        let whole = bytes.last().is_none_or(|&last| last == END);
        if !whole || bytes.split(|&byte| byte >= SEPARATOR).any(|part| str::from_utf8(part).is_err()) {
            return Err(D::Error::custom("not a list of ids"));
        }
        Ok(Self { count: memchr::memchr_iter(END, &bytes).count(), bytes })
    }
}
