//! The two documents in which the watch and the passes, on any host, tell each other how far they are.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::settings::Follow;
use crate::backoff::{Backoff, Reaction};
use crate::changes::{Gap, Position};
use crate::state::{Document, State};

/// A server that logs nothing but gaps must not keep the cache sweeping.
const BETWEEN_SWEEPS: Backoff =
    Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(60) };

/// What the watch has done. The counts go on from host to host.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    digest: u64,
    /// All changes before it have had their recheck, or are covered by `owed`.
    pub position: Option<Position>,
    pub changes: u64,
    pub invalidated: u64,
    pub gaps: BTreeMap<Gap, u64>,
    pub last_gap: Option<(Gap, i64)>,
    pub owed: Option<Owed>,
    /// The last pass that was called for.
    called: Reaction,
}

/// A sweep that gaps have made necessary.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Owed {
    pub since_millis: i64,
    /// A sweep that starts earlier could miss a reader that writes back an old row.
    pub from_millis: i64,
}

impl Document for Record {
    const NAME: &'static str = "following";
    const VERSION: u32 = 1;
}

/// When the last whole sweep started.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Swept {
    pub started_millis: i64,
}

impl Document for Swept {
    const NAME: &'static str = "swept";
    const VERSION: u32 = 1;
}

impl Record {
    pub async fn fetch(job: &Follow, state: &State, id: &str) -> Self {
        let record: Self = state.get(id).await.unwrap_or_default();
        let position = record.position.clone().filter(|_| record.digest == job.digest);
        Self { digest: job.digest, position, ..record }
    }

    pub fn note_gap(&mut self, gap: Gap, now_millis: i64, settle: Duration) {
        *self.gaps.entry(gap).or_default() += 1;
        self.last_gap = Some((gap, now_millis));
        let since_millis = self.owed.map_or(now_millis, |owed| owed.since_millis);
        self.owed = Some(Owed { since_millis, from_millis: now_millis + settle.as_millis() as i64 });
    }

    /// Takes note of the last sweep, and returns the time of a pass to call for. A call that is still
    /// open is never put off, or a run of gaps would put it off for ever.
    pub fn plan_sweep(&mut self, swept: Swept, now_millis: i64) -> Option<i64> {
        self.owed.take_if(|owed| swept.started_millis >= owed.from_millis);
        let owed = self.owed.as_mut()?;
        owed.since_millis = owed.since_millis.max(swept.started_millis);
        if swept.started_millis >= self.called.at_millis {
            self.called = BETWEEN_SWEEPS.react(self.called, now_millis);
            self.called.at_millis = self.called.at_millis.max(owed.from_millis);
        }
        Some(self.called.at_millis)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_waits_for_settle_and_later_gaps_get_another_without_putting_it_off() {
        let (mut record, settle, swept) =
            (Record::default(), Duration::from_secs(1), |started_millis| Swept { started_millis });
        assert_eq!(record.plan_sweep(swept(0), 50_000), None);
        record.note_gap(Gap::Start, 50_000, settle);
        assert_eq!(record.plan_sweep(swept(0), 50_000), Some(51_000));
        record.note_gap(Gap::Truncate, 50_900, settle);
        assert_eq!(record.plan_sweep(swept(50_500), 50_900), Some(51_000));
        assert_eq!(record.plan_sweep(swept(51_000), 51_200), Some(51_900));
        assert_eq!(record.plan_sweep(swept(51_900), 52_000), None);
        assert_eq!(record.owed, None);
    }
}
