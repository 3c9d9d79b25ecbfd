//! What a read gives back.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use crate::problem::Problem;
use crate::store::StoreError;

/// Any error of a loader.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A value, and how it was come by.
#[derive(Clone, PartialEq, Eq)]
pub struct Answer {
    /// The value, out of its envelope; `None` if there is no such row.
    pub value: Option<Bytes>,
    /// Which step answered.
    pub outcome: Outcome,
}

impl fmt::Debug for Answer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Some(value) => write!(formatter, "{:?}: {} bytes", self.outcome, value.len()),
            None => write!(formatter, "{:?}: no row", self.outcome),
        }
    }
}

/// The way in which a read was answered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// The entry was in Redis.
    Hit,
    /// A hot key, from this process's memory.
    Local,
    /// A hot key, from one of the copies that the daemon keeps.
    Split,
    /// An envelope past its expiry. A rebuild has been asked for.
    Expired,
    /// A null marker says that there is no such row.
    Marker,
    /// The filter says that there is no such row.
    Filtered,
    /// This call's loader ran.
    Loaded,
    /// Another call's loader ran, in this process or another, and this one waited for it.
    Shared,
    /// Redis or the loader failed, and this is the last answer that this process saw.
    Stale,
    /// The loader failed, and this is [`Options::default_value`](super::Options::default_value).
    Default,
}

impl Outcome {
    /// Every outcome, in the order of their declaration.
    pub const ALL: [Self; 10] = [
        Self::Hit,
        Self::Local,
        Self::Split,
        Self::Expired,
        Self::Marker,
        Self::Filtered,
        Self::Loaded,
        Self::Shared,
        Self::Stale,
        Self::Default,
    ];
}

/// Why there is no answer. None of these means "no such row".
#[derive(Debug, Clone, thiserror::Error)]
pub enum ReadError {
    /// The loader returned this error.
    #[error("the loader failed: {0}")]
    Loader(Arc<BoxError>),
    /// The loader passed `load_timeout`.
    #[error("the loader ran out of time")]
    TimedOut,
    /// The loader was not run, because its breaker is open.
    #[error("the loader is paused after repeated failures")]
    CircuitOpen,
    /// The id cannot be one of this cache's, for this reason.
    #[error("the id does not fit: {0}")]
    BadId(&'static str),
    /// A get never fails for this reason; it goes on without Redis.
    #[error(transparent)]
    Redis(#[from] StoreError),
}

impl ReadError {
    /// Whether the same call may succeed later. A loader's error counts as one that may.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Loader(_) | Self::TimedOut | Self::CircuitOpen => true,
            Self::BadId(_) => false,
            Self::Redis(error) => error.is_transient(),
        }
    }
}

/// Everything that is wrong with the settings.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("; "))]
pub struct SetupError(pub Vec<Problem>);

impl SetupError {
    pub(super) fn check<const N: usize>(rules: [(bool, &'static str, &str); N]) -> Result<(), Self> {
        let problems = Problem::of_broken(rules);
        if problems.is_empty() { Ok(()) } else { Err(Self(problems)) }
    }
}
