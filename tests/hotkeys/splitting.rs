//! Copies of hot keys, kept by the real daemon.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::Commands;

use crate::support::{
    Cluster, Daemon, Load, Project, Redis, Sentinels, Signal, command, slot_of, wait_for, wait_until,
};
use crate::{entry, project};

const SPLIT: &str = "[split]\nprefixes = ['p:']\nabove = 200\ncopies = 5";

fn start(url: &str, cool_down: &str) -> (Project, Daemon) {
    let project = project(url, &format!("every = '1s'\ncool_down = '{cool_down}'\n{SPLIT}"));
    let daemon = project.daemon();
    (project, daemon)
}

fn parse_names(listed: Option<String>) -> Vec<String> {
    listed.map_or(Vec::new(), |names| serde_json::from_str(&names).unwrap())
}

fn listed_copies(redis: &Redis, key: &str) -> Vec<String> {
    parse_names(redis.query(&["HGET", "cacheops:hot", key]))
}

#[track_caller]
fn wait_for_copies(redis: &Redis, key: &str) -> Vec<String> {
    wait_for("copies to be listed", || Some(listed_copies(redis, key)).filter(|names| !names.is_empty()))
}

fn dry_run(project: &Project) -> serde_json::Value {
    project.run(&["run", "hotkeys", "--dry-run", "--json"]).success().json()
}

/// Renewal alone would carry one change a second. Time is counted in renewals, by way of a key
/// that never changes, so that a slow machine cannot fail this.
fn assert_changes_outrun_renewals(redis: &Redis, url: &str) {
    redis.run(&["MSET", "p:1", "first", "p:clock", "unchanged"]);
    let _load = Load::of(redis, &[(40, "GET p:1"), (20, "GET p:clock")]);
    let (_project, _daemon) = start(url, "10m");
    let (copies, clock) = (wait_for_copies(redis, "p:1"), wait_for_copies(redis, "p:clock"));
    assert_eq!(copies.len(), 5);
    let mut connection = redis.connection();
    let mut all_hold = |value: Option<&str>| {
        wait_until("every copy to follow", || {
            connection
                .mget::<_, Vec<Option<String>>>(&copies)
                .unwrap()
                .iter()
                .all(|copy| copy.as_deref() == value)
        });
    };
    let life_left = || redis.query::<i64>(&["PTTL", &clock[0]]);

    wait_until("three changes between two renewals", || {
        let mut lives = vec![life_left()];
        for value in [Some("second"), None, Some("third")] {
            redis.run(&value.map_or(vec!["DEL", "p:1"], |value| vec!["SET", "p:1", value]));
            all_hold(value);
            lives.push(life_left());
        }
        lives.is_sorted_by(|earlier, later| earlier >= later && *later > 0)
    });
}

#[test]
fn copies_follow_changes_and_deletes_by_tracking() {
    let redis = Redis::start();
    assert_changes_outrun_renewals(&redis, &redis.add_user("ops", "secret", "~* &* +@all"));
}

#[test]
fn copies_follow_by_polling_where_tracking_is_denied() {
    let redis = Redis::start();
    assert_changes_outrun_renewals(
        &redis,
        &redis.add_user("ops", "secret", "~* resetchannels +@all -client"),
    );
}

#[test]
fn copies_end_before_their_source_and_soon_after_the_daemon() {
    let redis = Redis::start();
    redis.run(&["MSET", "p:1", "value", "p:2", "value"]);
    let _load = Load::of(&redis, &[(20, "GET p:1"), (20, "GET p:2")]);
    let (project, daemon) = start(&redis.url(), "10m");
    let (lasting, ending) = (wait_for_copies(&redis, "p:1"), wait_for_copies(&redis, "p:2"));
    assert!(dry_run(&project)["notes"].to_string().contains("adds no capacity"));

    wait_until("a copy to take on its source's shorter life", || {
        redis.run(&["SET", "p:2", "ending", "PX", "2000"]);
        std::thread::sleep(Duration::from_millis(300));
        let mut together = redis::pipe();
        together.atomic().get(&ending[0]).pttl(&ending[0]).pttl("p:2");
        let (value, of_copy, of_source): (Option<String>, i64, i64) =
            together.query(&mut redis.connection()).unwrap();
        value.as_deref() == Some("ending") && of_copy < of_source
    });

    daemon.signal(Signal::STOP);
    redis.run(&["SET", "p:1", "changed"]);
    for copy in &lasting {
        let life: i64 = redis.query(&["PTTL", copy]);
        assert!(life != -1 && life < 5000, "{life}");
    }
    wait_until("the copies to expire", || redis.keys("cacheops:copy:*").is_empty());
    daemon.signal(Signal::CONT);
    assert_eq!(wait_for("the copies to return", || redis.get(&lasting[0])), "changed");
}

#[test]
fn a_lost_connection_drops_the_copies_and_a_stop_leaves_none() {
    let redis = Redis::start();
    redis.run(&["SET", "p:1", "value"]);
    let _load = Load::of(&redis, &[(20, "GET p:1")]);
    let (_project, mut daemon) = start(&redis.url(), "10m");
    let copies = wait_for_copies(&redis, "p:1");

    let clients: String = redis.query(&["CLIENT", "LIST"]);
    let tracker = clients.lines().find(|client| client.contains("flags=t")).unwrap();
    let unlinked = redis.calls("unlink");
    redis.run(&["CLIENT", "KILL", "ID", &tracker.split(' ').next().unwrap()["id=".len()..]]);
    wait_until("the copies to be dropped", || redis.calls("unlink") >= unlinked + 5);
    redis.run(&["SET", "p:1", "changed"]);
    wait_until("the copies to return", || redis.get(&copies[0]).as_deref() == Some("changed"));

    daemon.terminate().success();
    assert!(redis.keys("cacheops:copy:*").is_empty() && listed_copies(&redis, "p:1").is_empty());
}

#[test]
fn only_mostly_read_strings_under_the_prefixes_are_split() {
    let redis = Redis::start();
    let large = "x".repeat(300_000);
    redis.run(&[
        "MSET", "p:1", "value", "other", "value", "p:lock:1", "owner", "p:stock", "42", "p:large", &large,
    ]);
    redis.run(&["HSET", "p:hash", "field", "value"]);
    let refused = [
        ("GET p:lock:1", "like a lock"),
        ("GET p:stock", "is a number"),
        ("HGET p:hash field", "not a string"),
        ("STRLEN p:large", "max_value_bytes"),
        ("GET p:absent", "no value"),
        ("SET p:written value", "written too often"),
    ];
    let mut mix: Vec<_> = refused.iter().map(|(command, _)| (10, *command)).collect();
    mix.extend([(10, "GET p:1"), (10, "GET other"), (10, "GET p:written")]);
    let _load = Load::of(&redis, &mix);
    let project = project(&redis.url(), &format!("every = '1s'\nmethod = 'monitor'\nabove = 200\n{SPLIT}"));
    let _daemon = project.daemon();

    wait_for_copies(&redis, "p:1");
    wait_until("each refusal to be explained", || {
        let report = dry_run(&project);
        let explains = |(command, why): &(&str, &str)| {
            entry(&report, command.split(' ').nth(1).unwrap())["not_split"].to_string().contains(why)
        };
        refused.iter().all(explains) && entry(&report, "p:1")["copies"] == 5
    });
    assert!(redis.keys("cacheops:copy:*").iter().all(|name| name.ends_with("}:p:1")));
}

#[test]
fn a_split_key_that_turns_busy_with_writes_loses_its_copies() {
    let redis = Redis::start();
    redis.run(&["SET", "p:1", "value"]);
    // So few writes among the reads that only the follower's own count can object.
    let _reads = Load::of(&redis, &[(100, "GET p:1")]);
    let (_project, daemon) = start(&redis.url(), "10m");
    wait_for_copies(&redis, "p:1");
    let mut connection = redis.connection();
    let _writes = Load::repeat(Duration::from_millis(1), move || connection.set("p:1", "value").unwrap());
    daemon.wait_for_log("written too often");
    assert!(redis.keys("cacheops:copy:*").is_empty() && listed_copies(&redis, "p:1").is_empty());
}

#[test]
fn copies_follow_a_sentinel_failover() {
    let deployment = Sentinels::start();
    deployment.primary().run(&["SET", "p:1", "value"]);
    let _loads: Vec<_> =
        deployment.servers.iter().map(|server| Load::of(server, &[(20, "GET p:1")])).collect();
    let project = Project::with_config(&format!("[redis]\n{}", deployment.settings()));
    let _daemon = project.job("hotkeys", &format!("kind = 'hotkeys'\nevery = '1s'\n{SPLIT}")).daemon();
    let copies = wait_for_copies(deployment.primary(), "p:1");

    deployment.fail_over();
    deployment.primary().run(&["SET", "p:1", "changed"]);
    wait_until("the new primary's copies", || {
        deployment.primary().get(&copies[0]).as_deref() == Some("changed")
    });
}

#[test]
fn a_cluster_gets_even_copies_that_survive_a_reshard_and_go_when_the_key_cools() {
    const KEY: &str = "p:{1}:page";
    let cluster = Cluster::start();
    cluster.run(&["SET", KEY, "value"]);
    let listed = || parse_names(cluster.query(&["HGET", "cacheops:hot", KEY]));
    let is_even = |names: &[String]| {
        let mut on_shard = HashMap::<usize, usize>::new();
        names.iter().for_each(|name| *on_shard.entry(cluster.index_of_slot(slot_of(name))).or_default() += 1);
        on_shard == HashMap::from([(0, 2), (1, 2), (2, 2)])
    };
    let (mut connection, read) = (cluster.connection(), Arc::new(Mutex::new(vec![KEY.to_owned()])));
    let being_read = read.clone();
    let load = Load::repeat(Duration::from_millis(2), move || {
        let mut pipeline = redis::cluster::cluster_pipe();
        for name in being_read.lock().unwrap().iter().cycle().take(48) {
            pipeline.add_command(command(&["GET", name]));
        }
        let _may_meet_the_reshard = pipeline.exec(&mut connection);
    });
    let (project, _daemon) = start(&cluster.url(), "3s");

    let copies = wait_for("copies to be listed", || Some(listed()).filter(|names| !names.is_empty()));
    assert!(is_even(&copies), "{copies:?}");
    assert!(copies.iter().all(|name| cluster.get(name).as_deref() == Some("value")));
    read.lock().unwrap().clone_from(&copies);
    wait_until("reads of the copies to count for the source, and even out the shards", || {
        let report = dry_run(&project);
        crate::names(&report) == [KEY]
            && report["keys"][0]["split"] == true
            && crate::number(&report["skew"]) < 1.2
    });

    let slot = slot_of(&copies[0]);
    cluster.move_slot(slot, (cluster.index_of_slot(slot) + 1) % 3);
    cluster.move_slot(slot_of(KEY), (cluster.index_of_slot(slot_of(KEY)) + 1) % 3);
    cluster.run(&["SET", KEY, "changed"]);
    wait_until("a new plan", || {
        let mut names = listed();
        names.sort();
        is_even(&names)
            && cluster.keys("cacheops:copy:*") == names
            && cluster.get(&names[0]).as_deref() == Some("changed")
    });

    drop(load);
    wait_until("the copies to go", || cluster.keys("cacheops:copy:*").is_empty());
    assert!(!cluster.query::<bool>(&["HEXISTS", "cacheops:hot", KEY]));
}
