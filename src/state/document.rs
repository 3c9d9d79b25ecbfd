//! What a stored type declares, and the form in which it is stored.

use std::any::Any;
use std::sync::OnceLock;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// A type that is kept in the state. There is one of it for each subject, such as a job or a cache.
pub trait Document: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// It is stored as `NAME.SUBJECT`, or as `NAME` where the subject is empty.
    const NAME: &'static str;
    /// Raise it, and extend [`Self::migrate`], when what earlier releases stored no longer parses.
    const VERSION: u32;

    /// Reads what a release with a lower [`Self::VERSION`] stored.
    fn migrate(_version: u32, _json: &str) -> Option<Self> {
        None
    }
}

pub(super) fn name_of<T: Document>(subject: &str) -> String {
    if subject.is_empty() { T::NAME.to_owned() } else { format!("{}.{subject}", T::NAME) }
}

/// A document that exists, but that this release cannot make sense of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is damaged")]
    Damaged,
    #[error("a later release wrote it, in version {0}")]
    Later(u32),
}

/// A document as JSON, the same in a file and in Redis.
#[derive(Serialize, Deserialize)]
pub struct Encoded {
    version: u32,
    pub(super) revision: i64,
    value: Box<RawValue>,
    /// Tells our own write from another host's that has the same revision and value.
    #[serde(default)]
    nonce: u32,
    /// See [`State::changed_millis`](super::State::changed_millis).
    #[serde(skip)]
    pub(super) changed_millis: Option<i64>,
    /// The daemon consults some documents twice a second, and parses each only once.
    #[serde(skip)]
    decoded: OnceLock<Result<Box<dyn Any + Send + Sync>, Unreadable>>,
}

impl Encoded {
    pub fn of<T: Document>(value: &T, revision: i64) -> Self {
        let value = serde_json::value::to_raw_value(value).expect("stored types have only text keys");
        Self {
            version: T::VERSION,
            revision,
            value,
            nonce: fastrand::u32(..),
            changed_millis: None,
            decoded: OnceLock::new(),
        }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Unreadable> {
        serde_json::from_slice(bytes).map_err(|_| Unreadable::Damaged)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("its value is already JSON")
    }

    pub fn decode<T: Document>(&self) -> Result<T, Unreadable> {
        match self.version {
            later if later > T::VERSION => Err(Unreadable::Later(later)),
            earlier if earlier < T::VERSION => {
                T::migrate(earlier, self.value.get()).ok_or(Unreadable::Damaged)
            }
            _ => serde_json::from_str(self.value.get()).map_err(|_| Unreadable::Damaged),
        }
    }

    /// [`Self::decode`], which parses and complains only the first time.
    pub(super) fn decode_once<T: Document>(&self, name: &str) -> Result<T, Unreadable> {
        let decoded = self.decoded.get_or_init(|| {
            let value =
                self.decode::<T>().inspect_err(|why| tracing::warn!("ignoring the state {name}: {why}"))?;
            Ok(Box::new(value))
        });
        decoded.as_ref().map_err(|why| *why)?.downcast_ref().cloned().ok_or(Unreadable::Damaged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    struct Counts(Vec<u32>);

    impl Document for Counts {
        const NAME: &'static str = "counts";
        const VERSION: u32 = 2;

        fn migrate(_version: u32, json: &str) -> Option<Self> {
            Some(Self(vec![json.parse().ok()?]))
        }
    }

    #[test]
    fn an_earlier_version_is_migrated_and_a_later_one_is_not_taken_for_damage() {
        let read = |version: u32, value: &str| {
            let stored = format!(r#"{{"version":{version},"revision":1,"value":{value}}}"#);
            Encoded::parse(stored.as_bytes())?.decode::<Counts>()
        };
        assert_eq!(read(1, "7"), Ok(Counts(vec![7])));
        assert_eq!(read(2, "[7,8]"), Ok(Counts(vec![7, 8])));
        assert_eq!(read(3, "[7,8]"), Err(Unreadable::Later(3)));
        assert_eq!(read(2, "7"), Err(Unreadable::Damaged));
        assert_eq!(read(2, "[7"), Err(Unreadable::Damaged));
    }
}
