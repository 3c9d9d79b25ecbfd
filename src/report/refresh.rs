//! The report of the refresh job.

use serde::{Deserialize, Serialize};

use super::{Findings, Gauge};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RefreshReport {}

impl Findings for RefreshReport {
    fn summary(&self) -> String {
        String::new()
    }

    fn gauges(&self) -> Vec<Gauge> {
        Vec::new()
    }
}
