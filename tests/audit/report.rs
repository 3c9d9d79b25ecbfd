//! What an audit finds, and that it disturbs nothing.

use serde_json::json;

use crate::support::{Cluster, Project, Redis, command, wait_until};
use crate::{all, fill, find, number, project};

fn exact_bytes(redis: &Redis, key: &str) -> f64 {
    redis.query(&["MEMORY", "USAGE", key, "SAMPLES", "0"])
}

#[test]
fn a_small_keyspace_is_exact_with_no_configuration_and_nothing_is_written() {
    let redis = Redis::start();
    fill(&redis, 3000, "redis.call('SET', 'product:' .. 1000 + id, string.rep('x', 200), 'EX', 1000 + id)");
    fill(&redis, 500, "redis.call('HSET', 'user:' .. id .. ':cart', 'item', id)");
    redis.load([command(&["SET"]).arg(b"blob:\xff\x1b[2J").arg(vec![0u8; 50_000]).take()]);
    redis.run(&["HSET", "cacheops:journal:product", "record", &"x".repeat(100_000)]);
    let changes = redis.info_number("rdb_changes_since_last_save");

    let report = Project::run_bare(&["run", "audit", "--redis", &redis.url(), "--json"]).success().json();
    assert_eq!(
        [&report["keys"], &report["estimated"], &report["cliffs"]],
        [&json!(3502), &json!(false), &json!([])]
    );
    let products = &report["prefixes"][0];
    assert_eq!(
        [&products["prefix"], &products["keys"], &products["without_ttl"]],
        [&json!("product:*"), &json!(3000), &json!(0)]
    );
    assert!((number(&products["bytes"]) / 3000.0 / exact_bytes(&redis, "product:1001") - 1.0).abs() < 0.1);
    assert_eq!(find(&report["prefixes"], "prefix", "user:*:cart")["without_ttl"], 500);
    assert_eq!(
        [&report["biggest"][0]["key"], &report["biggest"][0]["type"]],
        ["blob:\\xff\\x1b[2J", "string"]
    );
    let forecast: f64 = report["forecast"]["keys"].as_array().unwrap().iter().map(number).sum();
    assert_eq!(forecast + number(&report["forecast"]["later"]), 3000.0);

    let text = Project::run_bare(&["run", "audit", "--redis", &redis.url()]).success().stdout;
    assert!(text.contains("user:*:cart") && text.contains("████") && !text.contains(['\x1b', '~']), "{text}");
    assert_eq!(redis.info_number("rdb_changes_since_last_save"), changes);
}

#[test]
fn an_empty_server_is_no_error() {
    let redis = Redis::start();
    let report = Project::run_bare(&["run", "audit", "--redis", &redis.url(), "--json"]).success().json();
    assert_eq!([&report["keys"], &report["prefixes"]], [&json!(0), &json!([])]);
}

#[test]
fn a_sample_is_bounded_marked_and_near_the_truth() {
    let redis = Redis::start();
    fill(&redis, 100_000, "redis.call('SET', (id % 10 < 7 and 'product:' or 'session:') .. id, 'value')");
    let project = project(&redis.url(), "");
    let report = project.report("audit");
    assert_eq!([&report["examined"], &report["estimated"]], [&json!(10_000), &json!(true)]);
    assert!(redis.calls("pttl") < 10_100);
    assert!(
        (number(&find(&report["prefixes"], "prefix", "product:*")["keys"]) - 70_000.0).abs() < 3000.0,
        "{report}"
    );
    assert!(project.run(&["run", "audit"]).success().stdout.contains("~ is estimated from 10,000 keys"));
}

#[test]
fn a_cluster_is_audited_whole_and_sampled_fairly_despite_hash_tags() {
    let mut cluster = Cluster::start();
    cluster
        .owner("{a}")
        .load((0..10_000).map(|id| command(&["SET", &format!("{{a}}:tagged:{id}"), "value"])));
    for (shard, node) in cluster.nodes.iter().enumerate() {
        let keys = (0..10_000).map(|id| format!("plain:{id}"));
        let owned = keys.filter(|key| {
            cacheopsd::internals::drill::server::Cluster::slots_of(shard)
                .contains(&crate::support::slot_of(key))
        });
        node.load(owned.map(|key| command(&["SET", &key, "value"])));
    }
    let exact = project(&cluster.url(), "sample = 'all'");
    let report = exact.report("audit");
    assert_eq!(
        [
            &find(&report["prefixes"], "prefix", "plain:*")["keys"],
            &find(&report["prefixes"], "prefix", "{a}:tagged:*")["keys"]
        ],
        [10_000; 2]
    );
    find(&report["risks"], "name", "cluster_needs_every_shard");
    let sampled = project(&cluster.url(), "sample = 4000").report("audit");
    assert!(
        (number(&find(&sampled["prefixes"], "prefix", "plain:*")["keys"]) - 10_000.0).abs() < 1000.0,
        "{sampled}"
    );

    cluster.nodes.iter().for_each(|node| node.run(&["CONFIG", "SET", "cluster-require-full-coverage", "no"]));
    cluster.nodes[2].stop();
    let partial = exact.run(&["run", "audit", "--dry-run", "--json"]).expect_code(3).json();
    assert!(partial["message"].as_str().unwrap().contains(&cluster.nodes[2].address()), "{partial}");
}

#[test]
fn skewed_hashes_get_their_true_size_without_a_walk_in_one_command() {
    let redis = Redis::with(&["--slowlog-log-slower-than", "0", "--slowlog-max-len", "10000"]);
    for (key, fields) in [("medium", 2000), ("giant", 200_000)] {
        redis.run(&["CONFIG", "SET", "slowlog-log-slower-than", "-1"]);
        fill(&redis, fields, &format!("redis.call('HSET', '{key}', id, 'small')"));
        fill(&redis, 5, &format!("redis.call('HSET', '{key}', 'huge' .. id, string.rep('x', 4000000))"));
    }
    redis.run(&["CONFIG", "SET", "slowlog-log-slower-than", "0"]);
    let report = project(&redis.url(), "").report("audit");
    let sent =
        format!("{:?}", redis.query::<redis::Value>(&["SLOWLOG", "GET", "10000"])).replace(['"', '\''], "");
    assert!(sent.contains("(SAMPLES), bulk-string(256)") && !sent.contains("(SAMPLES), bulk-string(0)"));

    let error =
        |key| (number(&find(&report["biggest"], "key", key)["bytes"]) / exact_bytes(&redis, key) - 1.0).abs();
    assert!(error("medium") < 0.01, "{report}");
    assert_eq!(find(&report["biggest"], "key", "giant")["estimated"], true);
    let may_read = redis.try_query::<()>(&["CLIENT", "NO-TOUCH", "ON"]).is_ok();
    assert!(if may_read { error("giant") < 0.6 } else { redis.calls("hscan") == 0 }, "{report}");
    assert_eq!(
        all(&report["risks"], "name").contains(&&json!("blocking_free")),
        redis.query::<[String; 2]>(&["CONFIG", "GET", "lazyfree-lazy-expire"])[1] == "no"
    );
}

#[test]
fn no_key_is_heated() {
    let redis =
        Redis::with(&["--maxmemory-policy", "allkeys-lfu", "--lfu-log-factor", "0", "--lfu-decay-time", "0"]);
    fill(
        &redis,
        50,
        "redis.call('SET', 'product:' .. id, id % 2 == 0 and 'NULL_CACHE' or string.rep('x', 9000))",
    );
    fill(&redis, 40_000, "redis.call('HSET', 'hash', id, 'small')");
    redis.run(&["RENAME", "hash", "old"]);
    redis.run(&["COPY", "old", "hash"]);
    let keys = redis.keys("*");
    let counters = || keys.iter().map(|key| redis.query::<u8>(&["OBJECT", "FREQ", key])).collect::<Vec<_>>();
    let before = counters();
    let report = project(&redis.url(), "").report("audit");
    assert_eq!(find(&report["prefixes"], "prefix", "product:*")["null_markers"], 25);
    assert_eq!(counters(), before);
}

#[test]
fn envelopes_and_filters_are_meant_to_have_no_ttl() {
    let redis = Redis::start();
    fill(
        &redis,
        10,
        "redis.call('MSET', 'logical:' .. id, '{}', 'plain:' .. id, '{}', 'bloom:products', 'bits')",
    );
    let project = Project::new(
        &redis.url(),
        "[databases.shop]\nurl = 'sqlite:shop.db'\n\
         [caches.logical]\nkey = 'logical:{id}'\nquery = 'SELECT * FROM products WHERE id IN (:ids)'\nttl = '1h'\n\
         envelope = { data = 'product', expiry = 'expire_time', unit = 'seconds' }",
    );
    project.job("audit", "kind = 'audit'").job(
        "bloom",
        "kind = 'bloom'\nkey = 'bloom:products'\nformat = 'guava'\nids = 'SELECT id FROM products'\n\
         application_adds = true\ncapacity = 1000\nerror_rate = 0.01",
    );
    let report = project.report("audit");
    assert_eq!(report["without_ttl"], 10);
    assert_eq!(find(&report["prefixes"], "prefix", "logical:*")["permanent"], 10);
    assert_eq!(find(&report["prefixes"], "prefix", "bloom:products")["permanent"], 1);

    redis.run(&["SET", "logical:11", "{}", "EX", "86400"]);
    let report = project.report("audit");
    assert_eq!(find(&report["prefixes"], "prefix", "logical:*")["without_ttl"], 10, "their family has a TTL");
    assert!(find(&report["risks"], "name", "missing_ttl")["problem"].as_str().unwrap().starts_with("10 "));
}

#[test]
fn keys_in_a_slot_that_their_node_does_not_own_are_a_risk() {
    let cluster = Cluster::start();
    let (owner, other) = (cluster.owner("a"), cluster.owner("b"));
    let slot = crate::support::slot_of("a").to_string();
    other.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &owner.query::<String>(&["CLUSTER", "MYID"])]);
    let left = |id| [vec!["ASKING".to_owned()], vec!["SET".into(), format!("left:{{a}}:{id}"), "v".into()]];
    other.load((0..60).flat_map(left).map(|words| redis::Cmd::new().arg(words).take()));
    other.run(&["CLUSTER", "SETSLOT", &slot, "STABLE"]);
    // Newer servers hide such keys from SCAN.
    let listed =
        other.query::<(u64, Vec<String>)>(&["SCAN", "0", "MATCH", "left:*", "COUNT", "1000"]).1.len();
    let report = project(&cluster.url(), "sample = 'all'").report("audit");
    let problem = format!("{listed} keys on {}", other.address());
    assert_eq!(report["risks"].to_string().contains(&problem), listed > 0, "{report}");
}

#[test]
fn piles_of_null_markers_and_risky_settings_come_with_remedies() {
    let redis = Redis::with(&["--maxmemory-policy", "volatile-lru"]);
    fill(
        &redis,
        3000,
        "redis.call('SET', 'product:' .. id, id > 1000 and 'NULL_CACHE' or string.rep('x', 200), 'EX', 1000 + id)",
    );
    redis.run(&["CONFIG", "SET", "save", "3600 1"]);
    fill(&redis, 200, "redis.call('SET', 'null:user:' .. id, '')");
    fill(&redis, 4000, "redis.call('SET', 'views:' .. id, id)");
    let project = project(&redis.url(), "");
    let report = project.report("audit");
    assert_eq!(find(&report["prefixes"], "prefix", "product:*")["null_markers"], 2000);
    assert_eq!(find(&report["prefixes"], "prefix", "views:*")["null_markers"], 0);
    let expected = [
        "null_markers",
        "immortal_null_markers",
        "no_maxmemory",
        "little_to_evict",
        "writes_stop_on_failed_save",
    ];
    assert_eq!(all(&report["risks"], "name"), expected);
    assert!(
        find(&report["risks"], "name", "no_maxmemory")["remedy"].as_str().unwrap().contains("Set maxmemory")
    );

    for [name, value] in [["maxmemory", "1gb"], ["maxmemory-policy", "allkeys-lfu"], ["save", ""]] {
        redis.run(&["CONFIG", "SET", name, value]);
    }
    assert_eq!(all(&project.report("audit")["risks"], "name"), expected[..2]);
}

#[test]
fn without_memory_and_config_it_reports_the_rest_and_says_what_is_missing() {
    let redis = Redis::start();
    fill(&redis, 100, "redis.call('SET', 'product:' .. id, 'value')");
    let report = project(&redis.add_user("ops", "secret", "~* &* +@all -memory -config"), "").report("audit");
    let products = find(&report["prefixes"], "prefix", "product:*");
    assert_eq!(
        [&products["keys"], &products["without_ttl"], &products["bytes"]],
        [&json!(100), &json!(100), &json!(null)]
    );
    find(&report["risks"], "name", "noeviction");
    assert!(
        ["MEMORY is denied", "CONFIG is denied"]
            .iter()
            .all(|note| report["notes"].to_string().contains(note)),
        "{report}"
    );

    let narrow = project(&redis.add_user("narrow", "secret", "~cacheops:* ~product:1* &* +@all"), "");
    assert!(narrow.run(&["run", "audit"]).expect_code(3).stdout.contains("the ACL hid 88"));
}

#[test]
fn the_daemon_exports_a_bounded_number_of_prefixes() {
    let redis = Redis::start();
    fill(
        &redis,
        2000,
        "redis.call('SET', 'family' .. string.char(97 + id % 26, 97 + id % 7) .. ':' .. id, 'value')",
    );
    fill(&redis, 300, "redis.call('SET', 'product:' .. id, 'value')");
    let project = project(&redis.url(), "every = '1h'\ntop = 5");
    let daemon = project.daemon();
    wait_until("the audit's metrics", || {
        daemon.metric("cacheopsd_prefix_keys", &["prefix=\"product:*\""]) == Some(300.0)
    });
    assert_eq!(daemon.get("/metrics").body.matches("\ncacheopsd_prefix_keys{").count(), 6);
    assert!(daemon.metric("cacheopsd_prefix_keys", &["prefix=\"(others)\""]) > Some(1900.0));
}

#[test]
fn a_scheduled_full_audit_rests_on_an_idle_server_but_ends_within_its_time_limit() {
    let redis = Redis::start();
    fill(&redis, 80_000, "redis.call('SET', 'product:' .. id, 'value')");
    let project = project(&redis.url(), "every = '1h'\nsample = 'all'\ntime_limit = '14s'");
    let (started, daemon) = (std::time::Instant::now(), project.daemon());
    daemon.wait_for_log("outcome=");
    assert!(started.elapsed().as_secs() >= 5);
    let report = project.run(&["status", "--json"]).json()["jobs"][0]["last"].take();
    assert_eq!([&report["without_ttl"], &report["estimated"]], [&json!(80_000), &json!(false)], "{report}");
}
