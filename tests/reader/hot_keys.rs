use std::time::Duration;

use cacheopsd::reader::Options;
use cacheopsd::reader::Outcome::{Hit, Loaded, Local, Split};

use crate::support::{PATIENCE, Redis, eventually};
use crate::{Table, found, patient, reader_with};

#[tokio::test]
async fn only_hot_keys_are_answered_from_memory() {
    let redis = Redis::start();
    redis.run(&["MSET", "product:1", "hot", "product:2", "cold"]);
    redis.run(&["HSET", "cacheops:hot", "product:1", "[]"]);
    let products = reader_with(&redis.url(), "", Options { hot_ttl: PATIENCE, ..patient() });
    let table = Table::new(Some("new"));
    eventually("the hot list", async || table.get(&products, 1).await == found("hot", Local)).await;
    let gets = redis.calls("get");
    for _ in 0..10 {
        assert_eq!(table.get(&products, 1).await, found("hot", Local));
        assert_eq!(table.get(&products, 2).await, found("cold", Hit));
    }
    assert_eq!(redis.calls("get") - gets, 10);

    products.invalidate(1).await.unwrap();
    assert_eq!(table.get(&products, 1).await, found("new", Loaded));
    redis.run(&["DEL", "cacheops:hot"]);
    eventually("the key to cool", async || table.get(&products, 1).await == found("new", Hit)).await;
}

#[tokio::test]
async fn a_key_stays_local_while_this_process_keeps_it_busy() {
    let redis = Redis::start();
    redis.run(&["SET", "product:1", "hot"]);
    redis.run(&["HSET", "cacheops:hot", "product:1", "[]"]);
    let products = reader_with(&redis.url(), "", Options { hot_ttl: PATIENCE, ..patient() });
    let table = Table::new(None);
    eventually("the hot list", async || table.get(&products, 1).await.1 == Local).await;
    let polls = redis.calls("hgetall");
    // The list is polled on this thread too, so no poll falls between the removal and the first reads.
    redis.run(&["DEL", "cacheops:hot"]);
    eventually("two more polls", async || {
        for _ in 0..300 {
            assert_eq!(table.get(&products, 1).await.1, Local);
        }
        redis.calls("hgetall") >= polls + 2
    })
    .await;
}

#[tokio::test]
async fn a_change_elsewhere_shows_once_the_local_answer_is_old() {
    let redis = Redis::start();
    redis.run(&["SET", "product:1", "old"]);
    redis.run(&["HSET", "cacheops:hot", "product:1", "[]"]);
    let (products, table) = (reader_with(&redis.url(), "", patient()), Table::new(None));
    eventually("the hot list", async || table.get(&products, 1).await == found("old", Local)).await;
    redis.run(&["SET", "product:1", "new"]);
    eventually("the change", async || table.get(&products, 1).await == found("new", Local)).await;
}

#[tokio::test]
async fn split_copies_are_read_and_fall_back_to_their_source() {
    let redis = Redis::start();
    redis.run(&["MSET", "product:1", "source", "cacheops:a", "a", "cacheops:b", "b"]);
    redis.run(&["HSET", "cacheops:hot", "product:1", r#"["cacheops:a","cacheops:b","cacheops:gone"]"#]);
    let products = reader_with(&redis.url(), "", Options { hot_ttl: Duration::ZERO, ..patient() });
    let table = Table::new(None);
    for expected in [found("a", Split), found("b", Split), found("source", Hit)] {
        eventually("each copy to be read", async || table.get(&products, 1).await == expected).await;
    }
    assert_eq!(table.loads(), 0);
    products.invalidate(1).await.unwrap();
    assert_eq!(redis.keys("*"), ["cacheops:hot"]);
}
