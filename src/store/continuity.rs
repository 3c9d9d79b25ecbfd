//! Telling from two looks at a shard's primary whether it can have lost data in between.

use serde::{Deserialize, Serialize};

use super::{Node, Store, StoreError};

/// With fewer keys than this, losing half of them means nothing.
const FEWEST_KEYS: u64 = 20;

/// What INFO says about a primary's identity and history.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    pub node: String,
    pub run_id: String,
    /// How often FLUSHALL, FLUSHDB or SWAPDB has run, on any database number.
    pub flushes: u64,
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

impl Store {
    pub async fn sight(&self, primary: &Node) -> Result<Sighting, StoreError> {
        let info = primary.info("server replication stats commandstats keyspace").await?;
        let text = |name| info.text(name).unwrap_or_default().to_owned();
        let flushes = ["cmdstat_flushall", "cmdstat_flushdb", "cmdstat_swapdb"]
            .map(|name| info.part(name, "calls").unwrap_or(0));
        Ok(Sighting {
            node: primary.name().to_owned(),
            run_id: text("run_id"),
            flushes: flushes.iter().sum(),
            history: text("master_replid"),
            offset: info.get("master_repl_offset").unwrap_or(0),
            former_history: text("master_replid2"),
            former_offset: info.get("second_repl_offset").unwrap_or(-1),
            keys: info.part(&format!("db{}", self.database_number()), "keys").unwrap_or(0),
            departures: info.get("expired_keys").unwrap_or(0) + info.get("evicted_keys").unwrap_or(0),
        })
    }
}

impl Sighting {
    pub fn upheaval_since(&self, before: &Self) -> Option<Upheaval> {
        if self.run_id != before.run_id {
            let caught_up = self.former_history == before.history && self.former_offset > before.offset;
            return Some(match (caught_up, self.node == before.node) {
                (true, _) => Upheaval::Handover,
                (false, true) => Upheaval::Restart,
                (false, false) => Upheaval::Failover,
            });
        }
        // Any difference, because RESETSTAT may have come in between.
        if self.flushes != before.flushes && self.flushes > 0 {
            return Some(Upheaval::Flush);
        }
        let explained = self.departures.saturating_sub(before.departures);
        (before.keys >= FEWEST_KEYS && self.keys + explained < before.keys / 2).then_some(Upheaval::Collapse)
    }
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
}
