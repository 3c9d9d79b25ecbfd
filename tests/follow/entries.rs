//! What becomes of entries when their rows change and nobody invalidates them.

use cacheopsd::internals::filter::{Format, Target};
use serde_json::Value;

use crate::rig::{CHANGED, Shop, TABLES, gaps, project, server, wait_until_current};
use crate::site::Site;
use crate::support::sql::Engine;
use crate::support::{Cluster, Load, Project, Signal, command, shop, wait_until};

const QUICK: &str = "settle = '200ms'\n";

fn postgres(products: u64, cache_keys: &str) -> Shop {
    Shop::new(server(Engine::Postgres, &[], None), products, cache_keys, TABLES)
}

#[test]
fn each_way_removes_the_entry_its_copies_and_its_null_marker_and_writes_nothing() {
    for (engine, job) in [(Engine::Postgres, TABLES), (Engine::MySql, TABLES), (Engine::Sqlite, CHANGED)] {
        let keys = format!("{QUICK}copies = 2\nnull_marker = 'NULL'\nnull_key = 'none:{{id}}'\n");
        let shop = Shop::new(server(engine, &[], None), 9, &keys, job);
        let _daemon = shop.daemon();
        let keys = ["product:1:0", "product:1:1", "none:10", "product:3:0"];
        shop.redis.load(keys.map(|key| command(&["SET", key, "any format"])));
        shop.set_stock(0, "id IN (1, 2)");
        shop.sql.execute("INSERT INTO products (id, updated_at) VALUES (10, CURRENT_TIMESTAMP)");
        keys[..3].iter().for_each(|key| shop.wait_until_gone(key));
        wait_until_current(&shop.project);
        assert_eq!(shop.redis.keys("product:*"), ["product:3:0"], "{engine:?}");
        let report = shop.report();
        assert_eq!([&report["changes"], &report["invalidated"], &report["gaps"]], [3, 2, 1], "{report}");
        assert!(report["lag_seconds"].is_number(), "{report}");
    }
}

#[test]
fn an_old_row_that_a_reader_writes_back_goes_too_and_a_right_value_stays() {
    let shop = postgres(9, "settle = '3s'\n");
    shop.warm();
    let (_daemon, value) = (shop.daemon(), |id: u8| shop.redis.get(&format!("product:{id}")).unwrap());
    let (old, right) = (value(1), |id: u8| value(id).replace(&format!("\"stock\":{id}"), "\"stock\": 77"));
    let (right_early, right_late) = (right(2), right(3));
    shop.redis.run(&["SET", "product:2", &right_early]);
    shop.sql.execute("UPDATE products SET stock = 77 WHERE id <= 3");
    ["product:1", "product:3"].iter().for_each(|key| shop.wait_until_gone(key));
    shop.redis.run(&["MSET", "product:1", &old, "product:3", &right_late]);
    shop.wait_until_gone("product:1");
    assert_eq!([value(2), value(3)], [right_early, right_late]);
}

#[test]
fn entries_that_must_stay_present_are_rebuilt() {
    let envelope = "envelope = { data = 'data', expiry = 'expiry', unit = 'millis' }\n";
    let shop = postgres(9, QUICK);
    for (keys, listed) in [("on_miss = 'not_found'\n", false), (envelope, false), ("", true)] {
        shop.redis.run(&["FLUSHALL"]);
        std::fs::remove_dir_all(shop.project.state_dir()).unwrap();
        shop.set_stock(1, "true");
        shop.project.set_config(&format!(
            "[redis]\nurl = {:?}\n{}{QUICK}{keys}",
            shop.redis.url(),
            shop::tables(&shop.sql.url())
        ));
        shop.warm();
        if listed {
            shop.project.job("refresh", "kind = 'refresh'\ncache = 'product'\nids = 'SELECT 1'");
        }
        shop.redis.run(&["DEL", "product:2"]);
        let _daemon = shop.daemon();
        shop.set_stock(77, "id <= 3");
        wait_until("the new value", || {
            shop.redis.get("product:1").expect("it is never absent").contains("\"stock\":77")
        });
        wait_until_current(&shop.project);
        assert_eq!(
            [2, 3].map(|id| shop.redis.get(&format!("product:{id}")).is_some()),
            [false, !listed],
            "{keys}"
        );
    }
}

#[test]
fn a_batch_update_leaves_the_hottest_entries_filled() {
    let shop =
        Shop::new(server(Engine::Postgres, &[], None), 5000, QUICK, &format!("refill = 300\n{TABLES}"));
    shop.project.job("warmup", shop::WARMUP).report("warmup");
    let _daemon = shop.daemon();
    shop.set_stock(777, "true");
    wait_until_current(&shop.project);
    let stocks: Vec<_> = (1..=300).filter_map(|id| shop.stock(id)).collect();
    assert!(stocks.len() == 300 && stocks.iter().all(|stock| *stock == 777), "{stocks:?}");
    assert_eq!(shop.redis.keys("product:*").len(), stocks.len());
}

#[test]
fn a_gap_is_swept_by_comparing_or_by_spreading_expiries() {
    let shop = Shop::new(
        server(Engine::Postgres, &[], None),
        400,
        &format!("{QUICK}null_marker = 'NULL'\n"),
        &format!("spread = '10m'\n{TABLES}"),
    );
    shop.warm();
    let mut daemon = shop.daemon();
    daemon.terminate().success();
    shop.set_stock(777, "id = 1");
    shop.sql.execute("DELETE FROM products WHERE id = 2; INSERT INTO products (id) VALUES (401)");
    shop.redis.run(&["SET", "product:401", "NULL"]);
    let dry = shop.project.run(&["run", "follow", "--dry-run", "--json"]).success().json();
    assert_eq!((&dry["sweep"]["invalidated"], shop.stock(1)), (&Value::from(3), Some(1)));

    let mut daemon = shop.daemon();
    assert_eq!((gaps(&daemon, "restart"), shop.redis.keys("product:*").len()), (1.0, 398));
    assert!(shop.redis.query::<i64>(&["TTL", "product:3"]) > 600);
    daemon.terminate().success();

    shop.pickle(3..=400);
    let _daemon = shop.daemon();
    let ttls: Vec<i64> = (3..=400).map(|id| shop.redis.query(&["TTL", &format!("product:{id}")])).collect();
    assert!(ttls.iter().all(|ttl| *ttl <= 600 && *ttl != -1), "{ttls:?}");
    assert!((100..300).contains(&ttls.iter().filter(|ttl| **ttl > 300).count()), "{ttls:?}");
}

#[test]
fn the_pass_finds_the_deleted_row_that_polling_cannot() {
    let shop = Shop::new(server(Engine::Sqlite, &[], None), 9, QUICK, CHANGED);
    shop.warm();
    shop.sql.execute("DELETE FROM products WHERE id = 4");
    let report = shop.report();
    assert_eq!((&report["invalidated"], &report["lag_seconds"]), (&Value::from(1), &Value::Null));
    assert_eq!([3, 4].map(|id| shop.stock(id)), [Some(3), None]);
}

#[test]
fn a_filter_is_given_every_id_that_is_seen() {
    let shop = postgres(99, QUICK);
    shop.sql.execute("INSERT INTO products (id, active) VALUES (-10, false)");
    let bloom = "kind = 'bloom'\nevery = '1h'\nkey = 'bloom'\nformat = 'guava'\ncapacity = 10_000\nerror_rate = 0.000001\n\
                 ids = 'SELECT id FROM products WHERE active'\nnew_ids_from = 'follow'";
    shop.project.job("bloom", bloom).report("bloom");
    let geometry = Format::Guava.size(Target { capacity: 10_000, error_rate: 0.000_001 });
    let passes = |id: &str| {
        Format::Guava
            .positions(id.as_bytes(), geometry)
            .iter()
            .all(|bit| shop.redis.query(&["GETBIT", "bloom", &bit.to_string()]))
    };
    let _daemon = shop.daemon();
    assert!(passes("11") && !passes("-10") && !passes("-5"));
    shop.sql
        .execute("UPDATE products SET active = true WHERE id = -10; INSERT INTO products (id) VALUES (-5)");
    wait_until("both to pass", || passes("-10") && passes("-5"));
}

#[test]
fn a_follower_that_cannot_follow_raises_an_alert() {
    let shop = postgres(9, QUICK);
    shop.project
        .job("alerts", "kind = 'alerts'\nevery = '300ms'\nrules.follow_lag = { above = 4, for = '0s' }");
    let daemon = shop.daemon();
    shop.sql.execute("DROP PUBLICATION cacheopsd");
    wait_until("the lag", || daemon.metric("cacheopsd_follow_lag_seconds", &[]) > Some(4.0));
    wait_until("the alert", || daemon.metric("cacheopsd_alerts", &["follow_lag", "firing"]) == Some(1.0));
    assert!(daemon.get("/").body.contains("there is no publication"));
}

#[test]
fn a_sweep_on_a_cluster_removes_every_entry_of_a_batch_update_that_was_missed() {
    let (cluster, sql) = (Cluster::start(), shop::with_products(server(Engine::Postgres, &[], None), 900));
    let project = project(&cluster.url(), &sql.url(), QUICK, TABLES);
    let entries = || cluster.primaries().iter().map(|node| node.keys("product:*").len()).sum::<usize>();
    let warm = || {
        project.job("warmup", shop::WARMUP).report("warmup");
        std::fs::remove_file(project.path("jobs/warmup.toml")).unwrap();
    };
    warm();
    sql.execute("UPDATE products SET stock = 777, name = 'new'");
    let _daemon = project.daemon();
    wait_until_current(&project);
    assert_eq!(entries(), 0);
    warm();
    sql.execute("UPDATE products SET stock = 778 WHERE id > 100");
    wait_until("the changed entries to go", || entries() == 100);
}

#[test]
fn removals_that_redis_loses_are_made_again() {
    let mut shop = Shop::new(server(Engine::MySql, &[], None), 9, QUICK, TABLES);
    shop.warm();
    let daemon = shop.daemon();
    let old = shop.redis.get("product:1").unwrap();
    shop.set_stock(77, "id = 1");
    shop.wait_until_gone("product:1");
    wait_until_current(&shop.project);
    daemon.signal(Signal::STOP);
    // As if it came back from an older snapshot.
    shop.redis.restart();
    shop.redis.run(&["SET", "product:1", &old]);
    daemon.signal(Signal::CONT);
    wait_until("the gap", || gaps(&daemon, "redis") == 1.0);
    shop.wait_until_gone("product:1");
}

#[test]
fn the_application_fills_again_the_hottest_entries_that_it_is_remembered_to_read() {
    let (site, sql) = (Site::start(), shop::with_products(server(Engine::MySql, &[], None), 500));
    let (url, fill_url) = (sql.url(), site.url("/products/{id}"));
    let tables = format!(
        "[databases.shop]\nurl = '{url}'\n[caches.product]\nkey = 'product:{{id}}'\nfill_url = '{fill_url}'\n{QUICK}"
    );
    let (project, redis) = (Project::new(&site.redis.url(), &tables), &site.redis);
    project
        .job("follow", &format!("kind = 'follow'\ncache = 'product'\nevery = '1h'\nspread = '1h'\n{TABLES}"));
    project.job("warmup", "kind = 'warmup'\ncache = 'product'\nevery = '1s'\nremember = 1");
    redis.run(&["SET", "product:7", "pickle"]);
    let (_daemon, _load) = (project.daemon(), Load::of(redis, &[(10, "GET product:7")]));
    wait_until("a ranking", || project.run(&["ranking", "warmup"]).stdout.trim() == "7");
    project.run(&["pause", "warmup"]).success();
    wait_until_current(&project);

    redis.load((1..=500).map(|id| command(&["SET", &format!("product:{id}"), "old"])));
    sql.execute("UPDATE products SET stock = 777 WHERE id = 9");
    wait_until("one entry to go", || redis.keys("product:*").len() == 499);
    sql.execute("UPDATE products SET stock = 778");
    wait_until("only the hottest to be there", || {
        redis.keys("product:*").len() == 1 && redis.get("product:7").as_deref() == Some("pickle")
    });
}

#[test]
fn among_many_keys_a_gap_is_swept_at_once_while_a_scheduled_sample_takes_its_time() {
    let shop = Shop::new(server(Engine::Sqlite, &[], None), 20, "settle = '50ms'", CHANGED);
    shop.warm();
    shop.sql.execute("UPDATE products SET stock = 999 WHERE id = 7");
    // At a background scan's pace these take over a minute.
    shop.redis.run(&["EVAL", "for n = 1, 1000000 do redis.call('SET', n, '') end", "0"]);
    shop.project.job("verify", "kind = 'verify'\ncache = 'product'\nevery = '1h'");
    let _daemon = shop.daemon();
    assert_eq!([shop.stock(7), shop.stock(8)], [None, Some(8)]);
    let status = shop.project.run(&["status", "--json"]).json();
    let verify = status["jobs"].as_array().unwrap().iter().find(|job| job["job"] == "verify").unwrap();
    assert!(verify["last"].is_null(), "{verify}");

    // The sweep that covered the gap is the pass that the gap asked for, so no slow one follows it.
    wait_until("no sweep to be due", || {
        let status = shop.project.run(&["status", "--json"]).json();
        let follow = status["jobs"].as_array().unwrap().iter().find(|job| job["job"] == "follow").unwrap();
        let next: jiff::Timestamp = follow["next_run"].as_str().unwrap().parse().unwrap();
        next.duration_since(jiff::Timestamp::now()).as_secs() > 600
    });
}
