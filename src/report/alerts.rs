//! The report of the alerts job.

use serde::{Deserialize, Serialize};

use super::{Findings, Gauge};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AlertsReport {}

impl Findings for AlertsReport {
    fn summary(&self) -> String {
        String::new()
    }

    fn gauges(&self) -> Vec<Gauge> {
        Vec::new()
    }
}
