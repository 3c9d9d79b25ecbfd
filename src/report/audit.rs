//! The report of the audit job.

use serde::{Deserialize, Serialize};

use super::{Findings, Gauge};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AuditReport {}

impl Findings for AuditReport {
    fn summary(&self) -> String {
        String::new()
    }

    fn gauges(&self) -> Vec<Gauge> {
        Vec::new()
    }
}
