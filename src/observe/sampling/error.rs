//! Why a node's keys cannot be sampled.

use std::time::{Duration, Instant};

use crate::store::StoreError;

const REFUSAL_REMEMBERED: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, thiserror::Error)]
pub enum SampleError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the server cannot end a MONITOR burst by itself (it is a replica, or refuses WAIT)")]
    EndlessMonitor,
    #[error("someone else is running HOTKEYS")]
    TrackingInUse,
    #[error("HOTKEYS is not Redis's command of that name")]
    OtherHotkeys,
    #[error("maxmemory-policy is not an LFU policy")]
    NoLfuPolicy,
}

impl SampleError {
    /// Whether the node is out of reach, so that no other method would do better.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Store(error) if error.is_transient())
    }

    /// Whether trying again is of no use until somebody changes the server.
    pub fn is_lasting(&self) -> bool {
        match self {
            Self::Store(error) => error.is_refusal(),
            other => matches!(other, Self::OtherHotkeys | Self::EndlessMonitor),
        }
    }
}

/// A refused command counts as an error on the server, so it is not tried again soon.
#[derive(Default)]
pub struct LastRefusal(Option<(Instant, SampleError)>);

impl LastRefusal {
    pub fn note(&mut self, error: &SampleError) {
        self.0 = error.is_lasting().then(|| (Instant::now(), error.clone()));
    }

    pub fn current(&self) -> Option<SampleError> {
        self.0.clone().filter(|(when, _)| when.elapsed() < REFUSAL_REMEMBERED).map(|(_, error)| error)
    }
}
