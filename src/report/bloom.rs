//! The report of the bloom job.

use serde::{Deserialize, Serialize};

use super::{Findings, Gauge};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct BloomReport {}

impl Findings for BloomReport {
    fn summary(&self) -> String {
        String::new()
    }

    fn gauges(&self) -> Vec<Gauge> {
        Vec::new()
    }
}
