use cacheopsd::internals::filter::{Format, Geometry, Target};

use crate::support::sql::{Engine, Sql};
use crate::support::{Cluster, Redis};
use crate::*;

#[test]
fn every_bitmap_format_is_stored_bit_for_bit_with_no_ttl_and_no_leftover() {
    let (redis, sql) = (Redis::start(), users(Sql::sqlite(), 5000));
    for &format in Format::ALL.iter().filter(|format| **format != Format::RedisBloom) {
        redis.run(&["FLUSHALL"]);
        let settings = format!("{ADDS}format = '{format}'\nitem = 'user:{{id}}'\nencoding = 'utf8'");
        let report = project(&redis.url(), &sql, &settings).report("bloom");
        let expected = built(format, format.size(TARGET), (1..=5000).map(|id| format!("user:{id}")));
        assert!(stored(&redis) == expected.as_bytes(), "{format}");
        assert_eq!(
            (&report["items"], &report["action"], &report["proof"]),
            (&5000.into(), &"created".into(), &"absent".into())
        );
        assert_eq!(report["fill"], expected.geometry().fill(expected.ones()));
        assert_eq!(redis.query::<i64>(&["TTL", KEY]), -1);
        assert_eq!(redis.keys("*staging*"), [""; 0]);
    }
}

#[test]
fn each_database_fills_a_cluster_to_the_target_rate() {
    let cluster = Cluster::start();
    for engine in Engine::ALL {
        cluster.nodes.iter().for_each(|node| node.run(&["FLUSHALL"]));
        let sql = users(Sql::start(engine), 20_000);
        let project = project(&cluster.url(), &sql, POLLS);
        let report = project.report("bloom");
        let owner = cluster.owner(KEY);
        assert_eq!(rejected(owner, 1..=20_200), 0, "{engine:?}");
        let passed = (400_000 - rejected(owner, 1_000_000..1_400_000)) as f64 / 400_000.0;
        assert!(passed < 0.0012, "{passed}");
        assert!((passed / report["error_rate"].as_f64().unwrap() - 1.0).abs() < 0.2, "{passed} and {report}");
        sql.execute("INSERT INTO users VALUES (700000)");
        assert_eq!(project.report("bloom")["action"], "merged");
        assert_eq!(rejected(owner, [700_000]), 0);
    }
}

#[test]
fn what_the_application_adds_during_a_scan_survives_a_first_build_and_a_merge() {
    let (redis, sql) = (Redis::start(), users(Sql::postgres(), 5000));
    let project = project(&redis.url(), &sql, &format!("{ADDS}{GATED}"));
    for id in [900_001, 900_002] {
        let report = run_around(&project, &sql, &[], || {
            sql.execute(&format!("INSERT INTO users VALUES ({id})"));
            add(&redis, id);
        });
        assert_eq!(report["action"], "merged");
        assert_eq!(rejected(&redis, (1..=5000).chain([id])), 0);
    }
}

#[test]
fn a_filter_that_vanishes_during_a_scan_gets_the_rows_that_were_added_to_it() {
    let (redis, sql) = (Redis::start(), users(Sql::postgres(), 5000));
    let project = project(&redis.url(), &sql, &format!("{ADDS}{GATED}"));
    project.report("bloom");
    let report = run_around(&project, &sql, &[], || {
        sql.execute("INSERT INTO users VALUES (900001)");
        add(&redis, 900_001);
        redis.run(&["DEL", KEY]);
    });
    assert_eq!((&report["action"], report["lost_millis"].is_null()), (&"replaced".into(), false));
    assert_eq!(rejected(&redis, (1..=5000).chain([900_001])), 0);
    assert!(rejected(&redis, 2_000_000..2_001_000) > 990);
}

#[test]
fn a_filter_that_vanishes_after_the_merge_is_rebuilt_by_the_same_run() {
    let (redis, sql) = (Redis::start(), users(Sql::postgres(), 1500));
    sql.execute("CREATE TABLE newest AS TABLE users");
    let project =
        project(&redis.url(), &sql, &format!("{GATED}new_ids = 'SELECT id FROM newest WHERE id > :after'"));
    project.report("bloom");
    let lock = sql.session();
    let report = std::thread::scope(|scope| {
        run_around(&project, &sql, &[], || {
            lock.execute("BEGIN; LOCK TABLE newest");
            scope.spawn(|| {
                sql.wait_until_blocked("relation");
                redis.run(&["DEL", KEY]);
                lock.execute("COMMIT");
            });
        })
    });
    assert_eq!(rejected(&redis, 1..=1500), 0);
    assert_eq!(report["action"], "replaced");
}

#[test]
fn someone_elses_filter_in_another_layout_is_refused_with_the_settings_that_match() {
    let (redis, sql) = (Redis::start(), users(Sql::sqlite(), 10_000));
    let ours = Format::Guava.size(TARGET);
    let cases = [
        (
            Format::Guava32,
            Format::Guava32.size(TARGET),
            "format = \"guava32\", encoding = \"utf8\", bits = 287551, hashes = 10",
        ),
        (
            Format::Guava,
            Geometry { bits: 400_000, hashes: 7 },
            "format = \"guava\", encoding = \"utf8\", bits = 400000, hashes = 7",
        ),
        (Format::Guava, Geometry { hashes: 12, ..ours }, "hashes = 12"),
        (Format::FnvCrc32, Format::FnvCrc32.size(TARGET), "format = \"fnv-crc32\""),
    ];
    for (format, geometry, advice) in cases {
        let theirs = built(format, geometry, 1..=10_000);
        store(&redis, theirs.as_bytes());
        for flags in [&["run", "bloom"][..], &["run", "bloom", "--replace"], &["run", "bloom", "--dry-run"]] {
            let said = project(&redis.url(), &sql, ADDS).run(flags).expect_code(1).stderr;
            assert!(said.contains(advice), "{said}");
            assert!(stored(&redis) == theirs.as_bytes());
        }
    }
}

#[test]
fn a_filter_in_our_layout_is_accepted_however_far_behind_and_a_full_one_proves_nothing() {
    let (redis, sql) = (Redis::start(), users(Sql::sqlite(), 10_000));
    let geometry = Format::Guava.size(TARGET);
    for rows in [10_000, 3000, 5] {
        redis.run(&["FLUSHALL"]);
        store(&redis, built(Format::Guava, geometry, 1..=rows).as_bytes());
        assert_eq!(project(&redis.url(), &sql, ADDS).report("bloom")["proof"], "matched");
        assert_eq!(rejected(&redis, 1..=10_000), 0);
    }
    redis.run(&["FLUSHALL"]);
    store(&redis, &vec![0xff; geometry.bytes() as usize]);
    let project = project(&redis.url(), &sql, POLLS);
    for _ in 0..2 {
        let said = project.run(&["run", "bloom"]).success().stdout;
        assert!(
            said.contains("saturated, which proves nothing") && said.contains("--replace is due"),
            "{said}"
        );
    }
}

#[test]
fn redissons_own_geometry_wins_and_is_written_where_it_is_missing() {
    let (redis, sql) = (Redis::start(), users(Sql::sqlite(), 1000));
    let settings = format!("{ADDS}format = 'redisson'\nencoding = 'utf8'");
    project(&redis.url(), &sql, &settings).report("bloom");
    let fields: Vec<String> =
        redis.query(&["HMGET", "{bloom}:config", "size", "hashIterations", "falseProbability"]);
    assert_eq!(fields, ["287551", "10", "0.001"]);

    redis.run(&["FLUSHALL"]);
    redis.run(&["HSET", "{bloom}:config", "size", "50000", "hashIterations", "5"]);
    let project = project(&redis.url(), &sql, &settings);
    let expected = built(Format::Redisson, Geometry { bits: 50_000, hashes: 5 }, 1..=1000);
    assert_eq!(project.report("bloom")["bits"], 50_000);
    assert!(stored(&redis) == expected.as_bytes());
    redis.run(&["FLUSHALL"]);
    project.report("bloom");
    assert_eq!(redis.query::<String>(&["HGET", "{bloom}:config", "size"]), "50000");
}

#[test]
fn an_overfull_filter_keeps_its_size_and_names_the_one_it_needs() {
    let (redis, sql) = (Redis::start(), users(Sql::sqlite(), 40_000));
    let report = project(&redis.url(), &sql, ADDS).report("bloom");
    let needed = Format::Guava.size(Target { capacity: 40_000, ..TARGET }).bits as f64;
    assert!((report["needed_bits"].as_f64().unwrap() / needed - 1.0).abs() < 0.01, "{report}");
    assert_eq!(stored(&redis).len() as u64, Format::Guava.size(TARGET).bytes());
}

#[test]
fn what_cannot_be_done_safely_is_refused_and_writes_no_filter() {
    let (redis, sql) = (Redis::with(&["--maxmemory", "8mb"]), users(Sql::sqlite(), 100));
    sql.execute("CREATE TABLE sparse AS SELECT id * 1000003 AS id FROM users");
    let cases = [
        (78, String::new(), "application_adds"),
        (78, format!("{ADDS}capacity = 400_000_000"), "512 MB"),
        (78, format!("{ADDS}format = 'redisson'"), "encoding"),
        (78, format!("{ADDS}format = 'go-zero'\nhashes = 3"), "always uses 14"),
        (78, "new_ids = 'SELECT id FROM users WHERE id > :after LIMIT 10'".into(), "LIMIT"),
        (1, "new_ids = 'SELECT id FROM sparse WHERE id > :after'".into(), "accept_new_row_delay"),
        (1, format!("{ADDS}capacity = 10_000_000"), "no memory"),
        (1, format!("{ADDS}ids = 'SELECT id FROM nowhere'"), "nowhere"),
        (1, format!("{ADDS}ids = \"SELECT 'a' || id FROM users\"\nencoding = 'i64le'"), "64-bit integer"),
    ];
    for (code, settings, cause) in cases {
        let said = project(&redis.url(), &sql, &settings).run(&["run", "bloom"]).expect_code(code).stderr;
        assert!(said.contains(cause), "{said}");
    }
    let project = project(&redis.url(), &sql, ADDS);
    project.run(&["run", "bloom", "--limit", "10"]).expect_code(1);
    assert_eq!(redis.keys("bloom*"), [""; 0]);

    redis.run(&["FLUSHALL"]);
    assert_eq!(project.run(&["run", "bloom", "--dry-run", "--json"]).success().json()["bits"], 287_552);
    assert_eq!(redis.keys("*"), [""; 0]);
    redis.run(&["LPUSH", KEY, "x"]);
    assert!(project.run(&["run", "bloom"]).expect_code(1).stderr.contains("another Redis type"));
}
