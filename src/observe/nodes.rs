//! INFO from every node, including those that the topology has stopped listing.

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::counters::keyspace;
use crate::store::{Failure, Info, Node, Role, Store, StoreError};

const SECTIONS: &str = "server memory persistence replication keyspace errorstats commandstats stats";
/// A frozen server must not hold up the alert that says so.
pub const TIME_LIMIT: Duration = Duration::from_secs(3);

#[derive(Debug, Clone)]
pub struct NodeReading {
    pub node: Node,
    /// Whether the topology has it as a primary.
    pub is_primary: bool,
    pub info: Result<Info, StoreError>,
    /// What the next reading is compared with, which outlasts an outage.
    pub(super) last_answer: Option<Info>,
    last_listed: Instant,
}

impl NodeReading {
    /// A node that has left the topology and is not back after this long was removed on purpose.
    pub const REMEMBERED: Duration = Duration::from_secs(3600);

    /// An empty server lists no database, and neither does one that gives no figures at all.
    pub fn keys(&self) -> Option<u64> {
        let info = self.info.as_ref().ok()?;
        (info.names_from("db").next().is_some() || info.text("keyspace_hits").is_some())
            .then(|| keyspace(info, "keys"))
    }

    pub fn keys_with_ttl(&self) -> u64 {
        self.info.as_ref().map_or(0, |info| keyspace(info, "expires"))
    }

    /// Whether a node that is no longer listed is missing, rather than serving somebody else.
    fn is_astray(&self) -> bool {
        self.info.as_ref().map_or(true, |info| info.text("master_link_status") == Some("down"))
    }
}

/// Gives up on Redis sooner than its own timeout would.
pub async fn in_time<T>(work: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
    within(TIME_LIMIT, work).await
}

pub async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let late = |_| Err(StoreError::new(Failure::Unreachable, "no answer in time"));
    tokio::time::timeout(limit, work).await.unwrap_or_else(late)
}

/// The nodes to read next. It fails only if none has ever been found.
pub async fn find(store: &Store, known: &[NodeReading]) -> Result<Vec<NodeReading>, StoreError> {
    let listed = match in_time(store.nodes()).await {
        Ok(listed) => listed,
        Err(error) if known.is_empty() => return Err(error),
        Err(_) => return Ok(known.to_vec()),
    };
    let unlisted = known.iter().filter(|old| listed.iter().all(|(node, _)| *node != old.node));
    let remembered = unlisted.filter(|old| old.last_listed.elapsed() < NodeReading::REMEMBERED);
    let remembered: Vec<_> = remembered.map(|old| NodeReading { is_primary: false, ..old.clone() }).collect();
    let last_listed = Instant::now();
    let listed = listed.into_iter().map(|(node, role)| NodeReading {
        node,
        is_primary: role == Role::Primary,
        info: Ok(Info::default()),
        last_answer: None,
        last_listed,
    });
    Ok(listed.chain(remembered).collect())
}

pub async fn read(mut nodes: Vec<NodeReading>) -> Vec<NodeReading> {
    join_all(nodes.iter_mut().map(async |reading| {
        reading.info =
            in_time(reading.node.info(SECTIONS)).await.map_err(|error| error.at(reading.node.name()));
    }))
    .await;
    let latest = nodes.iter().map(|reading| reading.last_listed).max();
    // A primary that is down lists no replicas, though they are still its own.
    let is_complete = nodes.iter().all(|reading| !reading.is_primary || reading.info.is_ok());
    nodes.retain(|reading| Some(reading.last_listed) == latest || reading.is_astray() || !is_complete);
    nodes
}
