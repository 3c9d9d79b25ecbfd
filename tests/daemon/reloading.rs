//! A reload touches only what it changes, and readiness follows what is in Redis.

use crate::support::shop::{self, WARMUP};
use crate::support::{Daemon, Project, Redis, Signal, wait_for, wait_until};
use crate::{PRODUCTS, database, host, let_it_look, runs, status, wait_for_runs};

const BLOOM: &str = "kind = 'bloom'\nevery = '1h'\nkey = 'filter'\nformat = 'guava'\ncapacity = 1000\n\
    error_rate = 0.01\nids = 'SELECT id FROM products'\napplication_adds = true\n";

fn reload(daemon: &Daemon) {
    let reloads = || daemon.log().matches("reloaded the configuration").count();
    let before = reloads();
    daemon.signal(Signal::HUP);
    wait_until("the reload", || reloads() > before);
}

fn rewrite(project: &Project, from: &str, to: &str) {
    let text = std::fs::read_to_string(project.path("cacheopsd.toml")).unwrap();
    assert!(text.contains(from));
    project.write("cacheopsd.toml", text.replace(from, to));
}

fn is_ready(daemon: &Daemon) -> bool {
    daemon.get("/readyz").status == 200
}

#[test]
fn only_the_jobs_whose_settings_changed_are_restarted() {
    let (redis, sql) = (Redis::start(), database());
    let project = shop::project(
        &redis.url(),
        &sql,
        "settle = '50ms'\n[log]\nlevel = 'debug'",
        "every = '1h'\nrate = 1",
    );
    project.job("bloom", BLOOM).job("other", &format!("{WARMUP}every = '1h'\nrate = 1"));
    let daemon = project.daemon();
    // A lease's token is new each time that it is taken.
    let token = |lease: &str| wait_for(lease, || redis.get(&format!("cacheops:lease:{lease}")));
    let first = ["pass:warmup", "pass:other"].map(token);
    let watch_starts = || daemon.log().matches("its watch starts").count();
    wait_until("the filter's watch", || watch_starts() == 1);

    project.job("other", &format!("{WARMUP}every = '1h'\nrate = 2"));
    reload(&daemon);
    wait_until("the changed job to start again", || token("pass:other") != first[1]);
    assert_eq!((token("pass:warmup"), watch_starts()), (first[0].clone(), 1));

    rewrite(&project, "ttl = '1h'", "ttl = '2h'");
    reload(&daemon);
    wait_until("the cache's job to start again", || token("pass:warmup") != first[0]);
    assert_eq!(watch_starts(), 1);
}

#[test]
fn a_changed_secret_file_counts_as_a_changed_setting() {
    let (redis, before, after) = (Redis::start(), database(), database());
    after.execute("UPDATE products SET stock = 999");
    let project = shop::project(&redis.url(), &before, "settle = '50ms'", "every = '200ms'");
    project.write("database-url", before.url());
    rewrite(&project, &format!("url = {:?}", before.url()), "url_file = 'database-url'");
    let daemon = project.daemon();
    wait_for_runs(&daemon, "warmup", "ok", 1);

    project.write("database-url", after.url());
    reload(&daemon);
    wait_for_runs(&daemon, "warmup", "ok", runs(&daemon, "warmup", "ok") + 2);
    redis.run(&["DEL", "product:1"]);
    assert_eq!(wait_for("the row", || shop::stock(redis.get("product:1"))), 999);
}

#[test]
fn a_changed_key_makes_its_cache_cold_until_it_is_warmed() {
    let (redis, sql) = (Redis::start(), database());
    let project = host(&redis.url(), &sql);
    let daemon = project.daemon();
    wait_for_runs(&daemon, "warmup", "ok", 1);
    project.run(&["pause", "warmup"]).success();
    wait_until("the pause", || daemon.metric("cacheopsd_job_paused", &[]) == Some(1.0));
    assert!(is_ready(&daemon));

    rewrite(&project, "product:{id}", "v2:product:{id}");
    reload(&daemon);
    assert!(!is_ready(&daemon));
    project.run(&["resume", "warmup"]).success();
    wait_until("readiness", || is_ready(&daemon));
    wait_until("the new keys", || redis.keys("v2:product:*").len() == PRODUCTS);
}

#[test]
fn it_is_not_ready_once_the_hottest_entries_are_gone_or_redis_takes_no_writes() {
    let (redis, sql) = (Redis::start(), database());
    let project = host(&redis.url(), &sql);
    let daemon = project.daemon();
    wait_for_runs(&daemon, "warmup", "ok", 1);
    redis.run(&["DEL", "product:1", "product:2", "product:3"]);
    let_it_look(&redis);
    assert!(is_ready(&daemon), "invalidations are no reason");

    redis.keys("product:*").iter().for_each(|key| redis.run(&["DEL", key]));
    wait_until("it to notice", || !is_ready(&daemon));
    project.run(&["run", "warmup"]).success();
    wait_until("readiness", || is_ready(&daemon));

    let primary = Redis::start();
    primary.signal(Signal::STOP);
    redis.run(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]);
    wait_until("it to notice", || !is_ready(&daemon));
    redis.run(&["REPLICAOF", "NO", "ONE"]);
    wait_until("readiness", || is_ready(&daemon));
}

#[test]
fn a_removed_job_takes_its_state_with_it_once_no_daemon_has_it() {
    let (redis, sql) = (Redis::start(), database());
    let hosts = [(); 2].map(|()| host(&redis.url(), &sql));
    hosts.iter().for_each(|host| _ = host.job("bloom", BLOOM));
    let daemons = hosts.each_ref().map(Project::daemon);
    wait_until("its report", || status(&hosts[0], "bloom")["last"].is_object());
    hosts[0].run(&["pause", "bloom"]).success();
    let documents = || {
        let names: Vec<String> = redis.query(&["HKEYS", "cacheops:state"]);
        names.into_iter().filter(|name| name.ends_with(".bloom")).count()
    };

    std::fs::remove_file(hosts[0].path("jobs/bloom.toml")).unwrap();
    reload(&daemons[0]);
    (0..4).for_each(|_| let_it_look(&redis));
    assert!(!daemons[0].log().contains("were removed") && documents() > 0);

    std::fs::remove_file(hosts[1].path("jobs/bloom.toml")).unwrap();
    reload(&daemons[1]);
    wait_until("the removal", || {
        daemons.iter().all(|daemon| daemon.log().contains("were removed")) && documents() == 0
    });
    assert!(status(&hosts[0], "warmup")["last"].is_object(), "the other jobs keep theirs");
}

#[test]
fn two_configurations_in_one_namespace_both_work_and_both_are_told() {
    let (redis, sql) = (Redis::start(), database());
    let (first, second) = (host(&redis.url(), &sql), host(&redis.url(), &sql));
    rewrite(&second, "product:{id}", "item:{id}");
    second.job("warmup", &format!("{}every = '1h'", WARMUP.replace("ORDER BY id", "WHERE id <= 7")));
    let incumbent = first.daemon();
    wait_for_runs(&incumbent, "warmup", "ok", 1);
    let newcomer = second.daemon();
    wait_for_runs(&newcomer, "warmup", "ok", 1);

    assert_eq!(redis.keys("item:*").len(), 7);
    assert_eq!(
        [&first, &second].map(|host| status(host, "warmup")["last"]["written"].clone()),
        [PRODUCTS, 7]
    );
    for (host, daemon) in [(&first, &incumbent), (&second, &newcomer)] {
        daemon.wait_for_log("with another configuration");
        assert!(host.run(&["status"]).stderr.contains("namespace"));
        assert!(host.run(&["check", "--connect"]).stdout.contains("with another configuration"));
        assert_eq!(runs(daemon, "warmup", "ok"), 1, "neither takes the other's report for a change");
    }
    drop(newcomer);
    wait_until("the all-clear", || incumbent.metric("cacheopsd_namespace_conflict", &[]) == Some(0.0));
}

#[test]
fn a_watch_that_has_recovered_says_so() {
    let (mut redis, sql) = (Redis::start(), database());
    let project = host(&redis.url(), &sql);
    project.job("bloom", BLOOM);
    let daemon = project.daemon();
    wait_for_runs(&daemon, "bloom", "ok", 1);
    let is_ok = || daemon.metric("cacheopsd_job_watch_ok", &["job_name=\"bloom\""]);
    redis.run(&["SAVE"]);
    redis.stop();
    wait_until("the failure", || is_ok() == Some(0.0));
    redis.restart();
    wait_until("the recovery", || is_ok() == Some(1.0));
}
