//! What a key holds in Redis.

use std::fmt;

/// The names and values of a Redis hash.
pub type HashFields = Vec<(Vec<u8>, Vec<u8>)>;

#[derive(Clone, PartialEq, Eq)]
pub enum Stored {
    Absent,
    Text(Vec<u8>),
    /// In a cache of a sorted set: that, as members and their scores.
    Hash(HashFields),
    /// Any other Redis type, by name.
    Other(String),
}

impl Stored {
    /// Of the string, or of the fields and their names.
    pub fn byte_size(&self) -> usize {
        match self {
            Self::Text(value) => value.len(),
            Self::Hash(fields) => fields.iter().map(|(name, value)| name.len() + value.len()).sum(),
            Self::Absent | Self::Other(_) => 0,
        }
    }

    /// As the TYPE command names it.
    pub fn redis_type(&self) -> &str {
        match self {
            Self::Absent => "none",
            Self::Text(_) => "string",
            Self::Hash(_) => "hash",
            Self::Other(name) => name,
        }
    }
}

impl fmt::Debug for Stored {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => formatter.write_str("Absent"),
            Self::Text(value) => write!(formatter, "Text({} bytes)", value.len()),
            Self::Hash(fields) => write!(formatter, "Hash({} fields)", fields.len()),
            Self::Other(name) => write!(formatter, "Other({name})"),
        }
    }
}
