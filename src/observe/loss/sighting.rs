//! Telling from two sightings of a shard's primary whether it has lost data in between.

use serde::{Deserialize, Serialize};

use crate::store::{Info, Node, StoreError};

/// With fewer keys than this, losing half of them means nothing.
const FEWEST_KEYS: u64 = 20;

/// What INFO says about a primary's identity and history. What it does not say never differs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    pub node: String,
    run_id: String,
    /// How often FLUSHALL, FLUSHDB or SWAPDB has run, on any database number, if the server counts.
    flushes: Option<u64>,
    history: String,
    offset: i64,
    /// The history that it followed as a replica, and how far it got.
    former_history: String,
    former_offset: i64,
    /// In our database number.
    keys: u64,
    /// Keys that expired or were evicted.
    departures: u64,
}

/// Why data may be gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Upheaval {
    Restart,
    /// Possibly of another database number.
    Flush,
    /// Another server took over, and had everything that we saw the old one write.
    Handover,
    Failover,
    /// Most keys went, for no reason that INFO shows.
    Collapse,
}

/// What became of the keys that were on a shard at the earlier sighting.
#[derive(Debug, Clone, Copy, Default)]
pub struct Survivors {
    pub canary: Canary,
    /// Entries that the caller wrote. Any one may have been invalidated.
    pub written: Tally,
    /// Other keys.
    pub found: Tally,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Canary {
    #[default]
    Survived,
    /// Another process has put a new one there.
    Replaced,
    Gone,
    /// The server was too full to take one, or we may not write.
    NeverPlaced,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Tally {
    pub present: usize,
    pub missing: usize,
}

impl Upheaval {
    pub fn name(self) -> &'static str {
        match self {
            Self::Restart => "restart",
            Self::Flush => "flush",
            Self::Handover | Self::Failover => "failover",
            Self::Collapse => "loss of most keys",
        }
    }
}

impl Sighting {
    pub async fn of(primary: &Node, database: i64) -> Result<Self, StoreError> {
        let info = match primary.info("server replication stats commandstats keyspace").await {
            Err(error) if error.is_refusal() => Info::default(),
            info => info?,
        };
        let text = |name| info.text(name).unwrap_or_default().to_owned();
        let flushes = ["cmdstat_flushall", "cmdstat_flushdb", "cmdstat_swapdb"]
            .map(|name| info.part(name, "calls").unwrap_or(0));
        Ok(Self {
            node: primary.name().to_owned(),
            run_id: text("run_id"),
            // A server that counts commands has counted the INFO before this section.
            flushes: info.names_from("cmdstat_").next().map(|_| flushes.iter().sum()),
            history: text("master_replid"),
            offset: info.get("master_repl_offset").unwrap_or(0),
            former_history: text("master_replid2"),
            former_offset: info.get("second_repl_offset").unwrap_or(-1),
            keys: info.key_count(database).unwrap_or(0),
            departures: info.get("expired_keys").unwrap_or(0) + info.get("evicted_keys").unwrap_or(0),
        })
    }

    pub fn counts_flushes(&self) -> bool {
        self.flushes.is_some()
    }

    /// How a canary that is placed now begins: with its version, the server and its count of flushes.
    pub fn canary(&self) -> String {
        format!("1 {} {}", self.run_id, self.flushes.unwrap_or(0))
    }

    pub fn upheaval_since(&self, before: &Self) -> Option<Upheaval> {
        if self.run_id != before.run_id || (self.run_id.is_empty() && self.node != before.node) {
            let caught_up = self.former_history == before.history && self.former_offset > before.offset;
            return Some(match (caught_up, self.node == before.node) {
                (true, _) => Upheaval::Handover,
                (false, true) => Upheaval::Restart,
                (false, false) => Upheaval::Failover,
            });
        }
        // Any difference, because RESETSTAT may have come in between.
        if self.flushes != before.flushes && self.flushes > Some(0) {
            return Some(Upheaval::Flush);
        }
        let explained = self.departures.saturating_sub(before.departures);
        (before.keys >= FEWEST_KEYS && self.keys + explained < before.keys / 2).then_some(Upheaval::Collapse)
    }
}

/// Why data is gone, if it is. `upheaval` is what INFO showed.
pub fn cause_of_loss(upheaval: Option<Upheaval>, counts_flushes: bool, left: Survivors) -> Option<Upheaval> {
    let Survivors { canary, written, found } = left;
    if written.present > 0 && written.missing == 0 {
        return None;
    }
    let is_lost = match upheaval {
        Some(Upheaval::Restart | Upheaval::Failover) => true,
        Some(Upheaval::Flush) => canary != Canary::Survived,
        Some(Upheaval::Handover) if written.missing > 0 => true,
        Some(Upheaval::Handover | Upheaval::Collapse) => matches!(canary, Canary::Gone | Canary::NeverPlaced),
        None if counts_flushes => false,
        None => match canary {
            Canary::Survived => false,
            Canary::NeverPlaced => {
                (found.present == 0 && found.missing > 0) || written.missing > written.present
            }
            // The application and our own jobs put many keys back at once, so survivors prove little.
            Canary::Gone | Canary::Replaced => written.missing > 0 || 3 * found.missing >= found.present,
        },
    };
    is_lost.then(|| upheaval.unwrap_or(Upheaval::Flush))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn before() -> Sighting {
        Sighting {
            node: "a".into(),
            run_id: "1".into(),
            history: "h".into(),
            offset: 100,
            keys: 1000,
            ..Sighting::default()
        }
    }

    #[test]
    fn eviction_is_no_upheaval() {
        assert_eq!(Sighting { keys: 10, departures: 990, ..before() }.upheaval_since(&before()), None);
        assert_eq!(Sighting { keys: 10, ..before() }.upheaval_since(&before()), Some(Upheaval::Collapse));
    }

    #[test]
    fn a_replica_that_lagged_has_lost_data() {
        let successor = |former_offset| Sighting {
            node: "b".into(),
            run_id: "2".into(),
            former_history: "h".into(),
            former_offset,
            ..before()
        };
        assert_eq!(successor(101).upheaval_since(&before()), Some(Upheaval::Handover));
        assert_eq!(successor(60).upheaval_since(&before()), Some(Upheaval::Failover));
    }

    #[test]
    fn without_figures_a_flush_takes_the_canary_and_other_keys_too() {
        let cause = |canary, present, missing| {
            let found = Tally { present, missing };
            cause_of_loss(None, false, Survivors { canary, found, ..Survivors::default() })
        };
        assert_eq!(cause(Canary::Gone, 2, 14), Some(Upheaval::Flush));
        assert_eq!(cause(Canary::Gone, 11, 5), Some(Upheaval::Flush), "most were put back");
        assert_eq!(cause(Canary::Replaced, 0, 0), Some(Upheaval::Flush));
        assert_eq!(cause(Canary::Gone, 14, 2), None, "the canary was evicted");
        assert_eq!(cause(Canary::Survived, 0, 16), None, "the others expired");
        assert_eq!(cause(Canary::NeverPlaced, 0, 0), None);
    }

    #[test]
    fn what_was_written_outweighs_an_upheaval() {
        let cause = |upheaval, missing| {
            let written = Tally { present: 5, missing };
            cause_of_loss(upheaval, true, Survivors { written, ..Survivors::default() })
        };
        assert_eq!(cause(Some(Upheaval::Restart), 0), None);
        assert_eq!(cause(Some(Upheaval::Handover), 1), Some(Upheaval::Handover));
        assert_eq!(cause(Some(Upheaval::Flush), 1), None, "another database number was flushed");
        assert_eq!(cause(None, 1), None, "the application invalidated one");
    }
}
