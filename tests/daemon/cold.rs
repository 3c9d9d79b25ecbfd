//! A cold cache refills itself, and only a cold one.

use std::time::Instant;

use crate::support::shop::{self, WARMUP};
use crate::support::{Cluster, Project, Redis, Sentinels, wait_until};
use crate::{PRODUCTS, database, host, let_it_look, runs, wait_for_runs};

#[test]
fn a_flush_or_a_restart_is_refilled_from_the_last_ranking() {
    let (mut redis, sql) = (Redis::start(), database());
    sql.execute("CREATE TABLE ranking AS SELECT id FROM products");
    let project = host(&redis.url(), &sql);
    project.job("warmup", &format!("{}every = '1h'", WARMUP.replace("FROM products", "FROM ranking")));
    let daemon = project.daemon();
    wait_for_runs(&daemon, "warmup", "ok", 1);
    sql.execute("DROP TABLE ranking");

    let losses: [fn(&mut Redis); 3] =
        [|redis| redis.run(&["FLUSHALL"]), |redis| redis.run(&["FLUSHDB", "ASYNC"]), Redis::restart];
    for (lose, round) in losses.into_iter().zip(2..) {
        lose(&mut redis);
        wait_for_runs(&daemon, "warmup", "ok", round);
        assert_eq!(redis.keys("product:*").len(), PRODUCTS);
    }
    assert!(daemon.log().contains("cold after a flush") && daemon.log().contains("cold after a restart"));
}

#[test]
fn a_loss_while_the_daemon_was_down_is_refilled() {
    let (redis, sql) = (Redis::start(), database());
    let project = host(&redis.url(), &sql);
    let mut daemon = project.daemon();
    wait_for_runs(&daemon, "warmup", "ok", 1);
    daemon.terminate();
    redis.run(&["FLUSHALL"]);
    let _daemon = project.daemon();
    wait_until("the refill", || redis.keys("product:*").len() == PRODUCTS);
}

#[test]
fn eviction_of_our_keys_or_a_flush_of_another_number_is_no_loss() {
    let (redis, sql) = (Redis::start(), database());
    let project = host(&redis.url(), &sql);
    let daemon = project.daemon();
    wait_for_runs(&daemon, "warmup", "ok", 1);

    redis.keys("cacheops:*").iter().for_each(|key| redis.run(&["DEL", key]));
    let_it_look(&redis);
    assert_eq!(redis.keys("cacheops:*canary").len(), 1);
    redis::pipe().cmd("SELECT").arg(3).cmd("FLUSHDB").exec(&mut redis.connection()).unwrap();
    let_it_look(&redis);
    assert_eq!(runs(&daemon, "warmup", "ok"), 1);
    assert_eq!(daemon.metric("cacheopsd_cache_last_loss_timestamp_seconds", &[]), Some(0.0));
}

#[test]
fn a_flapping_server_causes_no_storm() {
    let (redis, sql) = (Redis::start(), database());
    let project = host(&redis.url(), &sql);
    let daemon = project.daemon();
    wait_for_runs(&daemon, "warmup", "ok", 1);
    let started = Instant::now();
    for _ in 0..14 {
        redis.run(&["FLUSHALL"]);
        wait_until("the flush to be noticed", || !redis.keys("cacheops:*canary").is_empty());
    }
    let passes: u64 =
        ["ok", "partial", "failed"].iter().map(|outcome| runs(&daemon, "warmup", outcome)).sum();
    let allowed = 3 + 2 * u64::from(started.elapsed().as_secs().max(1).ilog2());
    assert!(passes <= allowed, "{passes} passes in {:?}", started.elapsed());
    wait_until("the last flush to be refilled", || redis.keys("product:*").len() == PRODUCTS);
}

#[test]
fn one_shard_is_refilled_after_a_flush_and_after_a_failover_that_lost_data() {
    let (mut cluster, sql) = (Cluster::with_replicas(), database());
    let project = host(&cluster.url(), &sql);
    let daemon = project.daemon();
    wait_for_runs(&daemon, "warmup", "ok", 1);
    cluster.nodes[2].run(&["FLUSHALL"]);
    wait_for_runs(&daemon, "warmup", "ok", 2);
    assert_eq!(cluster.keys("product:*").len(), PRODUCTS);

    cluster.nodes[1].stop();
    // Its replica comes back empty, with no primary to copy from.
    cluster.nodes[4].restart();
    cluster.fail_over_to(4);
    wait_until("the refill", || cluster.keys("product:*").len() == PRODUCTS);
}

#[test]
fn a_sentinel_failover_that_lost_data_is_refilled() {
    let (mut group, sql) = (Sentinels::start(), database());
    let tables = shop::tables(&sql.url());
    let project = Project::with_config(&format!("[redis]\n{}{tables}settle = '50ms'", group.settings()));
    project.job("warmup", &format!("{WARMUP}every = '1h'"));
    // The replica can no longer log in, so it misses the warmup.
    group.servers[1].run(&["CONFIG", "SET", "masterauth", "wrong"]);
    group.servers[1].run(&["CONFIG", "SET", "masteruser", "nobody"]);
    group.servers[0].add_user("nobody", "right", "");
    group.servers[0].run(&["CLIENT", "KILL", "TYPE", "replica"]);
    let daemon = project.daemon();
    wait_for_runs(&daemon, "warmup", "ok", 1);
    assert!(group.servers[1].keys("product:*").is_empty());

    group.servers[0].stop();
    wait_until("the refill", || group.servers[1].keys("product:*").len() == PRODUCTS);
}
