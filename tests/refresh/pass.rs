//! One pass over the entries that SCAN finds.

use cacheopsd::internals::duration::unix_millis;
use serde_json::json;

use crate::support::sql::{Engine, Sql};
use crate::support::{Cluster, Redis};
use crate::{ENVELOPE, GATED_QUERY, Gate, HOUR, Shop, assert_fields, envelope, expired, project, refresh};

#[test]
fn due_entries_are_rebuilt_with_a_jittered_expiry_on_each_engine() {
    for engine in Engine::ALL {
        let shop = Shop::new(Sql::start(engine), 400, &format!("{ENVELOPE}\njitter = '5m'"));
        let started = unix_millis();
        shop.fill(1..=100, expired);
        shop.fill(101..=200, |_| started + 9 * 60_000);
        shop.fill(201..=300, |_| started + HOUR);
        let report = shop.refresh("ahead = '10m'").report("refresh");
        assert_fields(
            &report,
            json!({ "refreshed": 200, "removed": 0, "conflicts": 0, "tracked": 300, "backlog": 0 }),
        );

        assert_eq!(shop.name(150).unwrap(), "Product 150");
        assert_eq!(shop.name(250).unwrap(), "old");
        assert_eq!(shop.entry(350), None, "an absent key is not created");
        assert_eq!(shop.redis.query::<i64>(&["TTL", "p:1"]), -1);
        let lifetimes: Vec<i64> =
            (1..=200).map(|id| shop.entry(id).unwrap()["expiry"].as_i64().unwrap() - started).collect();
        let (shortest, longest) = (*lifetimes.iter().min().unwrap(), *lifetimes.iter().max().unwrap());
        assert!(shortest >= 55 * 60_000 && longest <= 65 * 60_000 + unix_millis() - started);
        assert!(longest - shortest > 9 * 60_000);
    }
}

#[test]
fn any_spelling_of_an_expiry_is_read_and_all_else_is_left_alone() {
    let shop = Shop::new(Sql::sqlite(), 20, &ENVELOPE.replace("millis", "seconds"));
    let set = |key: &str, value: &str| shop.redis.run(&["SET", key, value]);
    shop.sql.execute("INSERT INTO products (id, name) VALUES (0, 'zero')");
    let now = unix_millis();
    let expiries = [
        json!(now / 1000 - 5),
        json!(now / 1000 - 6),
        json!(now as f64 / 1000.0 - 0.5),
        json!(now - 5),
        json!("2020-01-02T03:04:05Z"),
    ];
    (1..).zip(expiries).for_each(|(id, expiry)| set(&format!("p:{id}"), &envelope(id, "old", expiry)));
    let old = envelope(1, "old", 5);
    let others = [
        ("p:10", "{broken"),
        ("p:11", &envelope(11, "old", "soon")),
        ("p:hot:1", &old),
        ("p:007", &old),
        ("p:7 ", &old),
    ];
    others.iter().for_each(|(key, value)| set(key, value));
    shop.redis.run(&["RPUSH", "p:12", "a"]);

    assert_fields(
        &shop.refresh("").report("refresh"),
        json!({ "refreshed": 5, "removed": 0, "unreadable": 3 }),
    );
    for (key, value) in others {
        assert_eq!(shop.redis.get(key).unwrap(), value);
    }
    assert_eq!(shop.redis.query::<u64>(&["LLEN", "p:12"]), 1);
    assert_eq!(shop.entry(0), None);
}

#[test]
fn a_key_that_changed_its_type_after_we_looked_is_a_conflict() {
    let shop = Shop::new(Sql::postgres(), 20, &format!("{ENVELOPE}\nquery = {GATED_QUERY:?}"));
    shop.fill(1..=20, expired);
    let gate = Gate::close(&shop.sql);
    let mut run = shop.refresh("").spawn(&["run", "refresh", "--json"]);
    gate.wait_for_a_query();
    shop.redis.run(&["DEL", "p:1"]);
    shop.redis.run(&["RPUSH", "p:1", "theirs"]);
    gate.open();
    assert_fields(&run.wait().success().json(), json!({ "refreshed": 19, "conflicts": 1 }));
    assert_eq!(shop.redis.query::<Vec<String>>(&["LRANGE", "p:1", "0", "-1"]), ["theirs"]);
}

#[test]
fn what_the_application_did_after_we_looked_stands() {
    let shop = Shop::new(Sql::postgres(), 4, &format!("{ENVELOPE}\nquery = {GATED_QUERY:?}"));
    shop.fill(1..=4, |_| 1000);
    let gate = Gate::close(&shop.sql);
    let mut run = shop.refresh("").spawn(&["run", "refresh", "--json"]);
    gate.wait_for_a_query();
    shop.sql.execute("UPDATE products SET name = 'new' WHERE id < 3; DELETE FROM products WHERE id = 3");
    shop.redis.run(&["SET", "p:1", &envelope(1, "new", unix_millis() + HOUR)]);
    shop.redis.run(&["DEL", "p:2", "p:3"]);
    gate.open();
    assert_fields(&run.wait().success().json(), json!({ "refreshed": 1, "conflicts": 3 }));
    let names = [1, 2, 3, 4].map(|id| shop.name(id));
    assert_eq!(names, [Some("new".into()), None, None, Some("Product 4".into())]);
}

#[test]
fn a_deleted_row_loses_its_entry_within_the_budget() {
    let shop = Shop::new(Sql::sqlite(), 2, &format!("{ENVELOPE}\nmax_removals = 5"));
    shop.fill(1..=5, expired);
    assert_fields(&shop.refresh("").report("refresh"), json!({ "refreshed": 2, "removed": 3 }));
    assert_eq!(shop.redis.keys("p:*"), ["p:1", "p:2"]);

    shop.fill(1..=10, expired);
    let report = shop.project.run(&["run", "refresh", "--json"]).expect_code(3).json();
    assert_fields(&report, json!({ "outcome": "partial", "refreshed": 2, "removed": 2, "withheld": 6 }));
    assert!(report["message"].as_str().unwrap().contains("max_removals"));
    assert_eq!(shop.redis.keys("p:*").len(), 8);
}

#[test]
fn a_deleted_row_becomes_the_null_marker_only_where_a_miss_does_not_load() {
    for (on_miss, ttls) in [("loads", -2..=-2), ("not_found", 101..=300)] {
        let cache = format!("{ENVELOPE}\nnull_marker = 'NULL'\nnull_ttl = '5m'\non_miss = '{on_miss}'");
        let shop = Shop::new(Sql::sqlite(), 1, &cache);
        shop.fill(1..=2, expired);
        shop.redis.run(&["SET", "p:3", "NULL", "EX", "100"]);
        let report = shop.refresh("ids = 'VALUES (1), (2), (3)'").report("refresh");
        assert_fields(&report, json!({ "removed": 1, "unreadable": 0 }));
        assert_eq!(shop.redis.get("p:2").as_deref(), (on_miss == "not_found").then_some("NULL"));
        assert!(ttls.contains(&shop.redis.query::<i64>(&["TTL", "p:2"])));
        assert!(shop.redis.query::<i64>(&["TTL", "p:3"]) <= 100, "a marker's life is never extended");
    }
}

#[test]
fn a_query_that_fails_removes_nothing() {
    let query = "SELECT id, name FROM products WHERE id IN (:ids) AND json(name) IS NULL";
    let shop = Shop::new(Sql::sqlite(), 3, &format!("{ENVELOPE}\nquery = {query:?}"));
    shop.fill(1..=5, expired);
    let report = shop.refresh("").run(&["run", "refresh", "--json"]).expect_code(1).json();
    assert_fields(&report, json!({ "outcome": "failed", "removed": 0, "backlog": 5 }));
    assert_eq!(shop.redis.keys("p:*").len(), 5);
}

#[test]
fn a_bad_row_is_named_and_the_rest_goes_on() {
    let shop = Shop::new(Sql::sqlite(), 3, &format!("{ENVELOPE}\nmax_value_size = '200B'"));
    shop.sql.execute("UPDATE products SET name = printf('%.300c', 'x') WHERE id = 2");
    shop.fill(1..=3, expired);
    let report = shop.refresh("").run(&["run", "refresh", "--json"]).expect_code(3).json();
    assert_fields(&report, json!({ "refreshed": 2, "rejected": 1 }));
    assert!(report["message"].as_str().unwrap().contains("id 2: "), "{report}");
    assert_eq!(shop.name(2).unwrap(), "old");
}

#[test]
fn a_limit_takes_the_most_overdue_and_a_dry_run_writes_nothing() {
    let shop = Shop::new(Sql::sqlite(), 100, ENVELOPE);
    let now = unix_millis();
    shop.fill(1..=101, |id| now - id as i64 * 60_000);
    let changes = shop.redis.info_number("rdb_changes_since_last_save");
    let report = shop.refresh("").run(&["run", "refresh", "--json", "--dry-run"]).success().json();
    assert_fields(&report, json!({ "refreshed": 100, "removed": 1 }));
    assert_eq!(shop.redis.info_number("rdb_changes_since_last_save"), changes);

    let report = shop.project.run(&["run", "refresh", "--json", "--limit", "11"]).success().json();
    assert_fields(&report, json!({ "refreshed": 10, "removed": 1, "backlog": 90 }));
    assert_eq!([shop.name(90).unwrap(), shop.name(91).unwrap()], ["old", "Product 91"]);
}

#[test]
fn more_entries_than_max_entries_make_a_partial_pass() {
    let shop = Shop::new(Sql::sqlite(), 30, ENVELOPE);
    shop.fill(1..=30, expired);
    for list in ["", "ids = 'SELECT id FROM products'"] {
        let output = shop.refresh(&format!("max_entries = 10\n{list}")).run(&["run", "refresh", "--json"]);
        let report = output.expect_code(3).json();
        assert_fields(&report, json!({ "tracked": 10, "untracked": 20 }));
        assert!(report["message"].as_str().unwrap().contains("max_entries"));
    }
}

#[test]
fn entries_of_another_shape_are_not_overwritten() {
    let shop = Shop::new(Sql::sqlite(), 3, &format!("{ENVELOPE}\nrename = {{ name = 'title' }}"));
    shop.fill(1..=3, expired);
    assert!(shop.refresh("").run(&["run", "refresh"]).expect_code(1).text().contains("title"));
    assert_eq!(shop.name(1).unwrap(), "old");

    let unreadable = project(&shop.redis.url(), &shop.sql, &ENVELOPE.replace("'expiry'", "'until'"));
    assert!(
        refresh(&unreadable, "").run(&["run", "refresh"]).expect_code(3).text().contains("cannot be read")
    );
}

#[test]
fn every_shard_copy_and_composite_id_is_reached() {
    let (cluster, sql) = (Cluster::start(), Sql::sqlite());
    sql.create_products(60);
    let query = "SELECT id, name, category FROM products WHERE (category, id) IN (:ids)";
    let cache = format!(
        "{ENVELOPE}\nkey = 'p:{{category}}:{{id}}'\nquery = {query:?}\ncopies = 2\nexclude = ['category']"
    );
    let project = project(&cluster.url(), &sql, &cache);
    let keys = |id: u64| [0, 1].map(|copy| format!("p:category-{}:{id}:{copy}", id % 50));
    for id in 1..=50 {
        keys(id).iter().for_each(|key| cluster.run(&["SET", key, &envelope(id, "old", expired(id))]));
    }
    cluster.run(&["SADD", "cacheops:refresh:p", r#"["category-5", 55]"#, "not an array"]);
    assert_fields(
        &refresh(&project, "").report("refresh"),
        json!({ "refreshed": 51, "tracked": 51, "requested": 2 }),
    );
    for key in (1..=50).chain([55]).flat_map(keys) {
        assert!(cluster.get(&key).unwrap().contains("Product"), "{key}");
    }
}

#[test]
fn reading_expiries_does_not_heat_keys_where_the_server_allows() {
    let mut shop = Shop::new(Sql::sqlite(), 1, ENVELOPE);
    shop.redis =
        Redis::with(&["--maxmemory-policy", "allkeys-lfu", "--lfu-log-factor", "0", "--lfu-decay-time", "0"]);
    shop.project = project(&shop.redis.url(), &shop.sql, ENVELOPE);
    shop.fill([1], |_| unix_millis() + HOUR);
    let heat = || shop.redis.query::<u64>(&["OBJECT", "FREQ", "p:1"]);
    let before = heat();
    // It is read once for its expiry, and once as evidence.
    shop.refresh("").report("refresh");
    let allows = shop.redis.try_query::<()>(&["CLIENT", "NO-TOUCH", "ON"]).is_ok();
    assert_eq!(heat() - before, if allows { 0 } else { 2 });
}

#[test]
fn settings_that_cannot_work_are_refused() {
    for (cache, job, key) in [
        (ENVELOPE.to_owned(), "ahead = '1h'", "ahead"),
        (format!("{ENVELOPE}\non_miss = 'not_found'"), "", "not_found"),
        (String::new(), "", "no envelope"),
        (ENVELOPE.to_owned(), "ids_from = 'nobody'", "ids_from"),
        (ENVELOPE.to_owned(), "ids_every = '1m'", "ids_every"),
    ] {
        let shop = Shop::new(Sql::sqlite(), 0, &cache);
        let said = shop.refresh(job).run(&["check"]).expect_code(78).text();
        assert!(said.contains(key), "{said}");
    }
}

#[test]
fn a_repair_does_not_overwrite_what_an_open_transaction_set() {
    let shop = Shop::new(Sql::postgres(), 9, "");
    let entry = |id: u64, name: &str| json!({ "id": id, "name": name }).to_string();
    (1..=9).for_each(|id| shop.redis.run(&["SET", &format!("p:{id}"), &entry(id, &format!("Product {id}"))]));
    let application = shop.sql.session();
    application.execute("BEGIN; UPDATE products SET name = 'new' WHERE id = 1");
    shop.redis.run(&["SET", "p:1", &entry(1, "new"), "EX", "500"]);
    shop.project.job("verify", "kind = 'verify'\ncache = 'p'\nrepair = true");
    let said = shop.project.run(&["run", "verify"]).expect_code(3).text();
    assert!(said.contains("a transaction is still open") && shop.name(1).unwrap() == "new", "{said}");

    application.execute("ROLLBACK");
    assert_fields(&shop.project.report("verify"), json!({ "repaired": 1 }));
    assert_eq!(shop.name(1).unwrap(), "Product 1");
    assert!((1..=500).contains(&shop.redis.query::<i64>(&["TTL", "p:1"])), "it keeps its deadline");
}

#[test]
fn an_unchanged_row_has_only_its_expiry_written_unless_the_user_may_not() {
    for denied in ["-keys", "-setrange"] {
        let mut shop = Shop::new(Sql::sqlite(), 3, ENVELOPE);
        shop.redis.run(&["ACL", "SETUSER", "ours", "on", ">secret", "~*", "&*", "+@all", denied]);
        shop.project = project(&shop.redis.url().replace("//", "//ours:secret@"), &shop.sql, ENVELOPE);
        // The third differs from its row, but not in its length.
        for (id, name) in [(1, "Product 1"), (2, "Product 2"), (3, "product 3")] {
            shop.redis.run(&["SET", &format!("p:{id}"), &envelope(id, name, expired(id)), "EX", "500"]);
        }
        assert_fields(&shop.refresh("").report("refresh"), json!({ "refreshed": 3 }));
        for id in 1..=3 {
            let (key, expiry) = (format!("p:{id}"), shop.entry(id).unwrap()["expiry"].as_i64().unwrap());
            assert_eq!(shop.redis.get(&key).unwrap(), envelope(id, &format!("Product {id}"), expiry));
            assert!(expiry > unix_millis() && (1..=500).contains(&shop.redis.query::<i64>(&["TTL", &key])));
        }
        // A server that compares by itself is sent the whole value, which costs it less than a script.
        let compares = shop.redis.try_query::<()>(&["SET", "absent", "", "IFEQ", "-"]).is_ok();
        assert!(denied != "-keys" || (shop.calls("setrange") >= 2) != compares);
    }
}
