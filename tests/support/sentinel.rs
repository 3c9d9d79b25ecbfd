//! A primary and a replica under Sentinel.

use std::collections::HashMap;

use super::{Redis, wait_until};

pub struct Sentinels {
    /// The first primary, then its replica.
    pub servers: Vec<Redis>,
    pub sentinels: Vec<Redis>,
}

impl Sentinels {
    /// The name under which the primary is monitored.
    pub const MASTER: &str = "shop";

    /// One sentinel with a quorum of one: it needs no election, so failovers are quick and certain.
    pub fn start() -> Self {
        let primary = Redis::start();
        let replica = primary.start_replica();
        let sentinel = Redis::with(&["--sentinel"]);
        sentinel.run(&["SENTINEL", "MONITOR", Self::MASTER, "127.0.0.1", &primary.port().to_string(), "1"]);
        sentinel.run(&["SENTINEL", "SET", Self::MASTER, "down-after-milliseconds", "3000"]);
        sentinel.run(&["SENTINEL", "SET", Self::MASTER, "failover-timeout", "10000"]);
        wait_until("the sentinel to find the replica", || {
            let replicas: Vec<HashMap<String, String>> =
                sentinel.query(&["SENTINEL", "REPLICAS", Self::MASTER]);
            replicas
                .iter()
                .any(|replica| replica["flags"] == "slave" && replica["master-link-status"] == "ok")
        });
        Self { servers: vec![primary, replica], sentinels: vec![sentinel] }
    }

    pub fn urls(&self) -> Vec<String> {
        self.sentinels.iter().map(Redis::url).collect()
    }

    /// The lines of a `[redis]` table that reach this deployment.
    pub fn settings(&self) -> String {
        format!("urls = {:?}\nsentinel_master = {:?}\n", self.urls(), Self::MASTER)
    }

    /// The index in `servers` of the one that the sentinel calls the primary now.
    pub fn primary_index(&self) -> usize {
        let (_, port): (String, u16) =
            self.sentinels[0].query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::MASTER]);
        self.servers
            .iter()
            .position(|server| server.port() == port)
            .expect("the primary is one of our servers")
    }

    pub fn primary(&self) -> &Redis {
        &self.servers[self.primary_index()]
    }

    /// Promotes the replica. The old primary, if it runs, ends as a read-only replica.
    pub fn fail_over(&self) {
        let old = self.primary();
        wait_until("the sentinel to fail over", || {
            // It refuses while a failover is under way or it has no fresh news of the replica.
            self.primary().port() != old.port() || {
                let _ = self.sentinels[0].try_query::<()>(&["SENTINEL", "FAILOVER", Self::MASTER]);
                false
            }
        });
        // The sentinel does the same, but only after ten seconds or more.
        let _ = old.try_query::<()>(&["REPLICAOF", "127.0.0.1", &self.primary().port().to_string()]);
    }
}
