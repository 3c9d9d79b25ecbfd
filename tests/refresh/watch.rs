//! The daemon between passes.

use std::collections::HashMap;
use std::thread;
use std::time::Duration;

use cacheopsd::internals::duration::unix_millis;
use redis::Commands;
use serde_json::Value;

use crate::support::sql::Sql;
use crate::support::{command, wait_until};
use crate::{ENVELOPE, HOUR, QUERY, Shop, envelope, expired, project, refresh};

#[test]
fn concurrent_updates_and_deletes_leave_nothing_stale_and_resurrect_nothing() {
    const PRODUCTS: u64 = 300;
    // Rows are old by the time they arrive, and writers ask for those that they are about to change.
    let slow = format!("{QUERY} AND (SELECT pg_sleep(0.1)::text) = ''");
    let shop = Shop::new(Sql::postgres(), PRODUCTS, &format!("{ENVELOPE}\nsettle = '1s'\nquery = {slow:?}"));
    shop.fill((1..=PRODUCTS).filter(|id| id % 7 < 4), expired);
    let mut daemon = shop.refresh("").daemon();
    shop.wait_for_name(1, "Product 1");
    thread::scope(|scope| {
        for writer in 0..3 {
            let (sql, mut redis) = (shop.sql.session(), shop.redis.connection());
            scope.spawn(move || {
                for id in (1..=PRODUCTS).filter(|id| id % 3 == writer) {
                    let _: () = redis.sadd("cacheops:refresh:p", &[id, id + 6, id + 12]).unwrap();
                    thread::sleep(Duration::from_millis(30));
                    let change = match id % 5 {
                        0 => format!("DELETE FROM products WHERE id = {id}"),
                        _ => format!("UPDATE products SET name = 'new' WHERE id = {id}"),
                    };
                    let mut invalidate = || command(&["DEL", &format!("p:{id}")]).exec(&mut redis).unwrap();
                    sql.execute(&format!("BEGIN; {change}"));
                    if id % 2 == 0 {
                        invalidate();
                    }
                    sql.execute("COMMIT");
                    if id % 2 == 1 {
                        invalidate();
                    }
                }
            });
        }
    });
    // It makes the second reads that it owes before it exits.
    daemon.terminate().success();
    let rows: HashMap<u64, String> = shop
        .sql
        .query("SELECT id, name FROM products")
        .into_iter()
        .map(|row| (row[0].parse().unwrap(), row[1].clone()))
        .collect();
    let cached: Vec<(u64, String)> = (1..=PRODUCTS).filter_map(|id| Some((id, shop.name(id)?))).collect();
    assert!(!cached.is_empty());
    for (id, name) in cached {
        assert_eq!(rows.get(&id), Some(&name), "p:{id}");
    }
}

#[test]
fn it_defers_to_the_applications_lock_and_never_takes_it() {
    let shop = Shop::new(Sql::sqlite(), 3, &format!("{ENVELOPE}\nlock = 'lock:{{id}}'"));
    shop.fill(1..=2, expired);
    shop.redis.run(&["MSET", "lock:1", "theirs", "lock:3", "theirs"]);
    shop.redis.run(&["SADD", "cacheops:refresh:p", "3"]);
    shop.redis.run(&["CONFIG", "SET", "notify-keyspace-events", "K$"]);
    let mut listener = shop.redis.connection();
    let mut writes = listener.as_pubsub();
    writes.psubscribe("__keyspace@0__:lock:*").unwrap();
    let daemon = shop.refresh("").daemon();
    shop.wait_for_name(2, "Product 2");
    wait_until("tries to be deferred", || {
        daemon.metric("cacheopsd_job_items", &["deferred"]).is_some_and(|tries| tries > 0.0)
    });
    assert_eq!([shop.name(1), shop.name(3)], [Some("old".into()), None]);
    assert_eq!(shop.redis.query::<[String; 2]>(&["MGET", "lock:1", "lock:3"]), ["theirs", "theirs"]);

    shop.redis.run(&["DEL", "lock:1", "lock:3"]);
    shop.wait_for_name(1, "Product 1");
    shop.wait_for_name(3, "Product 3");
    shop.redis.run(&["SET", "lock:last", ""]);
    assert_eq!(writes.get_message().unwrap().get_channel_name(), "__keyspace@0__:lock:last");
}

#[test]
fn with_the_database_down_old_values_stay_and_their_age_is_a_metric() {
    let mut shop = Shop::new(Sql::postgres(), 3, ENVELOPE);
    shop.fill(1..=3, expired);
    shop.sql.stop();
    let daemon = shop.refresh("").daemon();
    let metric = |name: &str| daemon.metric(&format!("cacheopsd_refresh_{name}"), &[]);
    wait_until("the age of the oldest entry", || {
        metric("oldest_overdue_seconds").is_some_and(|age| age >= 3600.0)
    });
    assert_eq!(metric("backlog"), Some(3.0));
    assert_eq!(shop.name(1).unwrap(), "old");
    daemon.wait_for_log("backing off");

    shop.sql.restart();
    shop.wait_for_name(1, "Product 1");
    wait_until("the backlog to clear", || metric("backlog") == Some(0.0));
}

#[test]
fn the_watch_stops_removing_at_the_budget_and_says_so() {
    let shop = Shop::new(Sql::sqlite(), 20, &format!("{ENVELOPE}\nttl = '3s'\nmax_removals = 5"));
    shop.fill(1..=20, expired);
    let daemon = shop.refresh("").daemon();
    wait_until("the pass to end", || daemon.metric("cacheopsd_job_items", &["tracked"]) == Some(20.0));
    shop.sql.execute("DELETE FROM products WHERE id > 1; UPDATE products SET name = 'alive'");
    wait_until("status to say so", || {
        shop.project.run(&["status"]).text().contains("14 entries have lost their rows")
    });
    assert_eq!(shop.redis.keys("p:*").len(), 15);
    shop.wait_for_name(1, "alive");
}

#[test]
fn the_watch_learns_of_entries_that_a_pass_elsewhere_found() {
    let shop = Shop::new(Sql::sqlite(), 1, ENVELOPE);
    let daemon = shop.refresh("ahead = '1s'").daemon();
    wait_until("the first pass", || daemon.metric("cacheopsd_job_items", &["tracked"]).is_some());
    shop.redis.run(&["SADD", "cacheops:refresh:p", "99"]);
    wait_until("the watch to run", || shop.redis.keys("cacheops:*refresh*:p").is_empty());

    shop.redis.run(&["SET", "p:1", &envelope(1, "old", unix_millis() + 4000)]);
    let elsewhere = project(&shop.redis.url(), &shop.sql, ENVELOPE);
    refresh(&elsewhere, "ahead = '1s'").run(&["run", "refresh", "--wait"]).success();
    shop.wait_for_name(1, "Product 1");
    let expiry: &Value = &shop.entry(1).unwrap()["expiry"];
    assert!(expiry.as_i64().unwrap() > unix_millis() + HOUR / 2);
}

#[test]
fn among_many_keys_later_surveys_go_slowly_while_known_entries_and_requests_are_still_served() {
    let shop = Shop::new(Sql::sqlite(), 2, ENVELOPE);
    shop.redis.load((0..300_000).map(|n| command(&["SET", &format!("other:{n}"), ""])));
    shop.fill([1], expired);
    let daemon = shop.refresh("every = '1s'").daemon();
    shop.wait_for_name(1, "Product 1");
    wait_until("a pass to leave its survey to the watch", || {
        daemon.metric("cacheopsd_refresh_survey_seconds", &[]).is_some_and(|seconds| seconds >= 2.0)
    });
    shop.redis.run(&["CONFIG", "RESETSTAT"]);
    for _ in 0..2 {
        shop.fill([1], |_| 0);
        shop.wait_for_name(1, "Product 1");
    }
    shop.redis.run(&["SADD", "cacheops:refresh:p", "2"]);
    shop.wait_for_name(2, "Product 2");
    assert!(shop.calls("scan") < 300, "one whole scan has at least 300 pages");
}

#[test]
fn a_starting_daemon_surveys_once_for_its_pass_and_its_watch() {
    let shop = Shop::new(Sql::postgres(), 1, ENVELOPE);
    shop.fill(1..=100_000, |_| unix_millis() + HOUR);
    // Either may be the first to start.
    for _ in 0..8 {
        shop.redis.run(&["DEL", "cacheops:state"]);
        shop.redis.run(&["CONFIG", "RESETSTAT"]);
        let elsewhere = project(&shop.redis.url(), &shop.sql, ENVELOPE);
        let mut daemon = refresh(&elsewhere, "").daemon();
        daemon.wait_for_log("outcome=");
        let hits = shop.redis.info_number("keyspace_hits");
        assert!((100_000..200_000).contains(&hits), "{hits}");
        daemon.terminate();
    }
}
