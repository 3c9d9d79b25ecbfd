//! A three-shard Redis Cluster, with failover and resharding.

use cacheopsd::internals::drill::server::{self, SHARDS};
use redis::cluster::{ClusterClient, ClusterConnection};
use redis::{FromRedisValue, Value};

use super::{Redis, command, wait_until};

/// The slot of a key, worked out apart from the code under test.
pub fn slot_of(key: impl AsRef<[u8]>) -> u16 {
    let key = key.as_ref();
    let tag = key.iter().position(|&byte| byte == b'{').and_then(|open| {
        let rest = &key[open + 1..];
        Some(&rest[..rest.iter().position(|&byte| byte == b'}')?]).filter(|tag| !tag.is_empty())
    });
    let crc = tag.unwrap_or(key).iter().fold(0u16, |crc, &byte| {
        (0..8)
            .fold(crc ^ (u16::from(byte) << 8), |crc, _| (crc << 1) ^ if crc >> 15 == 1 { 0x1021 } else { 0 })
    });
    crc % 16_384
}

pub struct Cluster {
    /// The three first primaries in slot order, then their replicas, if any, in the same order.
    pub nodes: Vec<Redis>,
}

impl Cluster {
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// With extra arguments for every node.
    pub fn with(arguments: &[&str]) -> Self {
        Self::of(SHARDS, arguments)
    }

    /// `nodes[3 + shard]` is the replica of `nodes[shard]`.
    pub fn with_replicas() -> Self {
        let cluster = Self::of(2 * SHARDS, &[]);
        let (primaries, replicas) = cluster.nodes.split_at(SHARDS);
        for (primary, replica) in primaries.iter().zip(replicas) {
            replica.run(&["CLUSTER", "REPLICATE", &node_id(primary)]);
        }
        // Each range is its first slot, its last slot, the primary and then the replicas.
        let lists_replicas = |node: &Redis| {
            node.query::<Vec<Vec<Value>>>(&["CLUSTER", "SLOTS"]).iter().all(|range| range.len() == 4)
        };
        wait_until("every node to list the replicas", || cluster.nodes.iter().all(lists_replicas));
        wait_until("the replicas to catch up", || {
            replicas.iter().all(|replica| replica.info("master_link_status").as_deref() == Some("up"))
        });
        cluster
    }

    fn of(nodes: usize, arguments: &[&str]) -> Self {
        let cluster = server::Cluster::start(nodes, arguments).unwrap_or_else(|error| panic!("{error}"));
        Self { nodes: cluster.servers.into_iter().map(Redis::from).collect() }
    }

    pub fn url(&self) -> String {
        self.nodes[0].url()
    }

    /// A new connection that routes each command to its shard.
    pub fn connection(&self) -> ClusterConnection {
        ClusterClient::new(self.nodes.iter().map(Redis::url))
            .and_then(|client| client.get_connection())
            .expect("connecting to the cluster")
    }

    /// Runs a command on the shard of its first argument.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, words: &[&str]) -> T {
        self.owner(words[1]).query(words)
    }

    #[track_caller]
    pub fn run(&self, words: &[&str]) {
        self.query::<()>(words);
    }

    pub fn get(&self, key: &str) -> Option<String> {
        self.query(&["GET", key])
    }

    /// The names that match a pattern on all primaries, sorted.
    pub fn keys(&self, pattern: &str) -> Vec<String> {
        let mut keys: Vec<_> = self.primaries().iter().flat_map(|node| node.keys(pattern)).collect();
        keys.sort();
        keys
    }

    /// The nodes that own slots now.
    pub fn primaries(&self) -> Vec<&Redis> {
        let ranges = self.ranges();
        self.nodes.iter().filter(|node| ranges.iter().any(|range| range.port == node.port())).collect()
    }

    /// The primary that owns a key now.
    pub fn owner(&self, key: impl AsRef<[u8]>) -> &Redis {
        &self.nodes[self.index_of_slot(slot_of(key))]
    }

    /// The index in `nodes` of the primary that owns a slot now.
    pub fn index_of_slot(&self, slot: u16) -> usize {
        let port = owner_port(&self.ranges(), slot).expect("every slot has an owner");
        self.nodes.iter().position(|node| node.port() == port).expect("the owner is one of our nodes")
    }

    /// Promotes the replica `nodes[index]`, by force if its primary is stopped, and waits until
    /// every running node knows.
    pub fn fail_over_to(&self, index: usize) {
        let replica = &self.nodes[index];
        // A replica that has just restarted takes a moment to remember its primary.
        let primary_port = super::wait_for("the node to be a replica", || replica.info("master_port"));
        let primary_runs = self.running().any(|node| node.port().to_string() == primary_port);
        replica.run(if primary_runs {
            &["CLUSTER", "FAILOVER"]
        } else {
            &["CLUSTER", "FAILOVER", "TAKEOVER"]
        });
        self.wait_for_all("the failover", |ranges| ranges.iter().any(|range| range.port == replica.port()));
    }

    /// Moves a slot and its keys to `nodes[target]`.
    pub fn move_slot(&self, slot: u16, target: usize) {
        if self.index_of_slot(slot) != target {
            self.begin_moving_slot(slot, target);
            self.finish_moving_slot(slot, target);
        }
    }

    /// Moves a slot's keys but not the slot, so that its owner answers ASK.
    pub fn begin_moving_slot(&self, slot: u16, target: usize) {
        let (source, target) = (&self.nodes[self.index_of_slot(slot)], &self.nodes[target]);
        let slot = slot.to_string();
        target.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &node_id(source)]);
        source.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &node_id(target)]);
        migrate_keys(&slot, source, target);
    }

    pub fn finish_moving_slot(&self, slot: u16, target: usize) {
        let (source, target) = (&self.nodes[self.index_of_slot(slot)], &self.nodes[target]);
        migrate_keys(&slot.to_string(), source, target);
        let others = self.primaries().into_iter().filter(|node| node.port() != target.port());
        for node in [target].into_iter().chain(others) {
            node.run(&["CLUSTER", "SETSLOT", &slot.to_string(), "NODE", &node_id(target)]);
        }
        self.wait_for_all("the slot to move", |ranges| owner_port(ranges, slot) == Some(target.port()));
    }

    fn running(&self) -> impl Iterator<Item = &Redis> {
        self.nodes.iter().filter(|node| node.try_query::<()>(&["PING"]).is_ok())
    }

    fn ranges(&self) -> Vec<SlotRange> {
        ranges_of(self.running().next().expect("a running node"))
    }

    fn wait_for_all(&self, what: &str, agrees: impl Fn(&[SlotRange]) -> bool) {
        wait_until(what, || {
            self.running().all(|node| {
                agrees(&ranges_of(node))
                    && node.query::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok")
            })
        });
    }
}

struct SlotRange {
    first: u16,
    last: u16,
    port: u16,
}

fn ranges_of(node: &Redis) -> Vec<SlotRange> {
    let number = |value: &Value| u16::from_redis_value_ref(value).expect("a number in CLUSTER SLOTS");
    let ranges: Vec<Vec<Value>> = node.query(&["CLUSTER", "SLOTS"]);
    ranges
        .iter()
        .map(|range| SlotRange {
            first: number(&range[0]),
            last: number(&range[1]),
            port: number(&range[2].as_sequence().expect("a node in CLUSTER SLOTS")[1]),
        })
        .collect()
}

fn owner_port(ranges: &[SlotRange], slot: u16) -> Option<u16> {
    ranges.iter().find(|range| (range.first..=range.last).contains(&slot)).map(|range| range.port)
}

fn node_id(node: &Redis) -> String {
    node.query(&["CLUSTER", "MYID"])
}

fn migrate_keys(slot: &str, source: &Redis, target: &Redis) {
    loop {
        let keys: Vec<Vec<u8>> = source.query(&["CLUSTER", "GETKEYSINSLOT", slot, "1000"]);
        if keys.is_empty() {
            return;
        }
        command(&["MIGRATE", "127.0.0.1", &target.port().to_string(), "", "0", "60000", "REPLACE", "KEYS"])
            .arg(keys)
            .exec(&mut source.connection())
            .expect("migrating keys");
    }
}
