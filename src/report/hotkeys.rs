//! The report of the hotkeys job.

use serde::{Deserialize, Serialize};

use super::{Findings, Gauge};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct HotkeysReport {}

impl Findings for HotkeysReport {
    fn summary(&self) -> String {
        String::new()
    }

    fn gauges(&self) -> Vec<Gauge> {
        Vec::new()
    }
}
