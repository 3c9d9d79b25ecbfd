//! Large envelopes, whose expiry is read from their ends and which are replaced in a transaction.

use cacheopsd::internals::duration::unix_millis;
use serde_json::json;

use crate::support::command;
use crate::support::sql::Sql;
use crate::{ENVELOPE, GATED_QUERY, Gate, HOUR, Shop, assert_fields, envelope, expired, project};

/// Each entry has expired, is about 10 KB, and has a Redis TTL.
fn shop_of_large_entries(sql: Sql, count: u64, cache: &str) -> Shop {
    let shop = Shop::new(sql, count, &format!("{ENVELOPE}\n{cache}"));
    let set =
        |id| command(&["SET", &format!("p:{id}"), &envelope(id, &long_name(), expired(id)), "EX", "500"]);
    shop.redis.load((1..=count).map(set));
    shop
}

fn long_name() -> String {
    "old ".repeat(2500)
}

#[test]
fn they_are_rebuilt_with_their_deadlines_whatever_the_user_may_send() {
    for denied in ["-keys", "-watch", "-multi", "-exec", "-getrange"] {
        let mut shop = shop_of_large_entries(Sql::sqlite(), 300, "");
        shop.redis.run(&["ACL", "SETUSER", "ours", "on", ">secret", "~*", "&*", "+@all", denied]);
        shop.project = project(&shop.redis.url().replace("//", "//ours:secret@"), &shop.sql, ENVELOPE);
        assert_fields(&shop.refresh("").report("refresh"), json!({ "refreshed": 300, "conflicts": 0 }));
        for id in [1, 150, 300] {
            assert_eq!(shop.name(id).unwrap(), format!("Product {id}"), "{denied}");
            assert!((1..=500).contains(&shop.redis.query::<i64>(&["TTL", &format!("p:{id}")])));
        }
        assert!(denied != "-keys" || shop.calls("exec") > 0);
    }
}

#[test]
fn a_change_to_a_watched_key_stands() {
    let shop = shop_of_large_entries(Sql::postgres(), 20, &format!("query = {GATED_QUERY:?}"));
    let gate = Gate::close(&shop.sql);
    let mut run = shop.refresh("").spawn(&["run", "refresh", "--json"]);
    gate.wait_for_a_query();
    assert_eq!(shop.calls("watch"), 1);
    shop.sql.execute("UPDATE products SET name = 'new' WHERE id < 3");
    shop.redis.run(&["SET", "p:1", &envelope(1, "new", unix_millis() + HOUR)]);
    shop.redis.run(&["DEL", "p:2"]);
    gate.open();
    assert_fields(&run.wait().success().json(), json!({ "refreshed": 18, "conflicts": 2 }));
    assert_eq!([1, 2, 3].map(|id| shop.name(id)), [Some("new".into()), None, Some("Product 3".into())]);
}

#[test]
fn a_survey_fetches_their_ends_and_reads_whole_only_what_those_do_not_explain() {
    let shop = Shop::new(Sql::sqlite(), 0, ENVELOPE);
    shop.sql.execute("INSERT INTO products (id, name) VALUES (1, 'Product 1'), (2, 'Product 2')");
    let (name, later) = (long_name(), unix_millis() + HOUR);
    shop.redis.load((4..=3000).map(|id| command(&["SET", &format!("p:{id}"), &envelope(id, &name, later)])));
    let reversed = format!(r#"{{"expiry": 1000, "data": {{"id": 1, "name": "{name}"}}}}"#);
    let broken = format!(r#"{{"data":{{"id":2,"name":"{name},"expiry":1000}}"#);
    shop.redis.run(&["MSET", "p:1", &reversed, "p:2", &broken]);
    shop.redis.run(&["RPUSH", "p:3", "a"]);
    let before = shop.redis.info_number("total_net_output_bytes");
    let report = shop.refresh("").report("refresh");
    assert_fields(&report, json!({ "refreshed": 1, "unreadable": 2, "tracked": 2998 }));
    assert_eq!(shop.redis.get("p:2").unwrap(), broken);
    let sent = shop.redis.info_number("total_net_output_bytes") - before;
    assert!(sent < 15_000_000, "{sent} bytes of 30 MB, the samples of the evidence included");
}
