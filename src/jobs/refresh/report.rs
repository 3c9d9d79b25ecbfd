//! The report of the refresh job.

use serde::{Deserialize, Serialize};

use crate::duration::Period;
use crate::format::count;
use crate::runner::{Findings, Gauge};

/// The first six count ids: since the previous pass, or in the watch's report since the job was loaded.
/// The rest say how things stand.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RefreshReport {
    pub refreshed: u64,
    /// Their rows went.
    pub removed: u64,
    /// The application changed the entry after we looked, so we left it.
    pub conflicts: u64,
    /// Tries that met the application's rebuild lock.
    pub deferred: u64,
    /// Requests from applications that were served.
    pub requested: u64,
    /// Taken back by the second read.
    pub retracted: u64,
    pub tracked: u64,
    /// Past their expiry, and not yet rebuilt.
    pub backlog: u64,
    pub oldest_overdue_seconds: f64,
    /// Not our envelope, and left alone.
    pub unreadable: u64,
    /// Beyond `max_entries`.
    pub untracked: u64,
    /// Their rows went, but removals have stopped.
    pub withheld: u64,
    /// Their rows cannot be entries.
    pub rejected: u64,
    /// How long it last took to find the entries, and so how long a new one may go unnoticed.
    #[serde(default)]
    pub survey_seconds: u64,
}

impl RefreshReport {
    /// The same state, with the counts since an earlier report.
    pub fn since(self, earlier: &Self) -> Self {
        Self {
            refreshed: self.refreshed - earlier.refreshed,
            removed: self.removed - earlier.removed,
            conflicts: self.conflicts - earlier.conflicts,
            deferred: self.deferred - earlier.deferred,
            requested: self.requested - earlier.requested,
            retracted: self.retracted - earlier.retracted,
            ..self
        }
    }

    fn counts(&self) -> [(&'static str, u64); 11] {
        [
            ("tracked", self.tracked),
            ("refreshed", self.refreshed),
            ("removed", self.removed),
            ("conflicts", self.conflicts),
            ("deferred", self.deferred),
            ("requested", self.requested),
            ("retracted", self.retracted),
            ("unreadable", self.unreadable),
            ("untracked", self.untracked),
            ("withheld", self.withheld),
            ("rejected", self.rejected),
        ]
    }
}

impl Findings for RefreshReport {
    fn summary(&self) -> String {
        let shown =
            self.counts().into_iter().enumerate().filter(|(place, (_, number))| *place < 2 || *number > 0);
        let mut parts: Vec<String> =
            shown.map(|(_, (name, number))| format!("{} {name}", count(number))).collect();
        if self.backlog > 0 {
            let oldest = Period::seconds(self.oldest_overdue_seconds as u64);
            parts.push(format!("{} overdue by up to {oldest}", count(self.backlog)));
        }
        if self.survey_seconds >= 10 {
            parts.push(format!("finding them takes {}", Period::seconds(self.survey_seconds)));
        }
        parts.join(", ")
    }

    fn gauges(&self) -> Vec<Gauge> {
        let mut gauges = vec![
            Gauge::new(
                "refresh_backlog",
                "Entries that are past their expiry and not yet rebuilt",
                self.backlog as f64,
            ),
            Gauge::new(
                "refresh_oldest_overdue_seconds",
                "How long ago the most overdue entry expired",
                self.oldest_overdue_seconds,
            ),
            Gauge::new(
                "refresh_survey_seconds",
                "How long it last took to find the cache's entries",
                self.survey_seconds as f64,
            ),
        ];
        gauges.extend(self.counts().map(|(item, number)| Gauge::items(item, number)));
        gauges
    }
}
