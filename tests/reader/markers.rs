use std::time::Duration;

use cacheopsd::reader::Options;
use cacheopsd::reader::Outcome::{Loaded, Marker};

use crate::support::Redis;
use crate::{Table, found, patient, reader, reader_with};

#[tokio::test]
async fn an_absent_row_is_asked_for_once_until_it_is_added() {
    for (extra, key, marker) in [
        ("null_marker = ''", "product:1", ""),
        ("null_marker = '1'\nnull_key = 'null:{key}'", "null:product:1", "1"),
    ] {
        let redis = Redis::start();
        let (products, table) = (reader(&redis.url(), extra), Table::new(None));
        assert_eq!(table.get(&products, 1).await, (None, Loaded));
        assert_eq!(table.get(&products, 1).await, (None, Marker));
        assert_eq!((table.loads(), redis.get(key).unwrap().as_str()), (1, marker));
        assert!((1..=60).contains(&redis.query::<i64>(&["TTL", key])));

        table.set(Some("1"));
        products.add(1).await.unwrap();
        assert_eq!(table.get(&products, 1).await, found("1", Loaded));
        assert_eq!(redis.get("product:1").unwrap(), "1");
    }
}

#[tokio::test]
async fn without_a_marker_nothing_is_written() {
    let redis = Redis::start();
    let (products, table) = (reader(&redis.url(), ""), Table::new(None));
    assert_eq!(table.get(&products, 1).await, (None, Loaded));
    assert_eq!(redis.keys("*"), [""; 0]);
}

#[tokio::test]
async fn a_marker_does_not_replace_a_value() {
    let redis = Redis::start();
    let (products, table) = (reader(&redis.url(), "null_marker = 'NULL'"), Table::held(None));
    let slow = table.spawn_get(&products, 1);
    table.wait_for_loads(1).await;
    redis.run(&["SET", "product:1", "just created"]);
    table.release();
    slow.await.unwrap();
    assert_eq!(redis.get("product:1").unwrap(), "just created");
}

#[tokio::test]
async fn a_sliding_marker_is_renewed_only_within_its_whole_life() {
    let redis = Redis::start();
    let options = Options { sliding_marker_life: Some(Duration::from_secs(7200)), ..patient() };
    let products = reader_with(&redis.url(), "null_marker = 'NULL'\nnull_ttl = '1h'", options);
    let table = Table::new(None);
    table.get(&products, 1).await;
    let life = &redis.keys("cacheops:*")[0];
    let ttl_after_a_read = async || {
        redis.run(&["EXPIRE", "product:1", "200"]);
        assert_eq!(table.get(&products, 1).await, (None, Marker));
        redis.query::<i64>(&["TTL", "product:1"])
    };
    assert!((3500..=3600).contains(&ttl_after_a_read().await));
    assert!((7100..=7200).contains(&redis.query::<i64>(&["TTL", life])));
    redis.run(&["EXPIRE", life, "500"]);
    assert!((400..=500).contains(&ttl_after_a_read().await));
    redis.run(&["DEL", life]);
    assert!((100..=200).contains(&ttl_after_a_read().await));
}
