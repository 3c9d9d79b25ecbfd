use std::time::Duration;

use cacheopsd::reader::Outcome::{Default, Hit, Loaded, Stale};
use cacheopsd::reader::{Options, ReadError};

use crate::support::{PATIENCE, Redis, Signal, eventually};
use crate::{Table, found, patient, reader, reader_with};

#[tokio::test]
async fn memory_answers_while_redis_is_down() {
    let mut redis = Redis::start();
    redis.run(&["SET", "product:1", "seen"]);
    let options = Options { breaker_failures: u32::MAX, ..patient() };
    let (products, table) = (reader_with(&redis.url(), "", options), Table::new(Some("loaded")));
    assert_eq!(table.get(&products, 1).await, found("seen", Hit));
    redis.stop();
    assert_eq!(table.get(&products, 1).await, found("seen", Stale));
    assert_eq!(table.get(&products, 2).await, found("loaded", Loaded));
    assert_eq!(table.get(&products, 2).await, found("loaded", Stale));

    assert!(matches!(products.invalidate(1).await, Err(ReadError::Redis(_))));
    assert_eq!(table.get(&products, 1).await, found("loaded", Loaded));
    redis.restart();
    redis.run(&["SET", "product:1", "back"]);
    assert_eq!(table.get(&products, 1).await, found("back", Hit));
}

#[tokio::test]
async fn a_frozen_redis_is_left_alone_and_then_tried_again() {
    let redis = Redis::start();
    redis.run(&["SET", "product:1", "cached"]);
    let options = Options { redis_timeout: Duration::from_millis(200), breaker_failures: 1, ..patient() };
    let (products, table) = (reader_with(&redis.url(), "", options), Table::new(Some("loaded")));
    redis.signal(Signal::STOP);
    for _ in 0..50 {
        assert_eq!(table.get(&products, 1).await.0.unwrap(), "loaded");
    }
    assert!((1..25).contains(&products.metrics().redis_errors.get()));
    redis.signal(Signal::CONT);
    eventually("Redis to be used again", async || table.get(&products, 1).await == found("cached", Hit))
        .await;
}

#[tokio::test]
async fn a_failing_loader_gives_the_stale_answer_or_an_error_and_never_no_row() {
    let redis = Redis::start();
    let (products, table) = (reader(&redis.url(), "null_marker = 'NULL'"), Table::new(Some("tea")));
    table.get(&products, 1).await;
    redis.run(&["FLUSHALL"]);
    table.fail();
    assert_eq!(table.get(&products, 1).await, found("tea", Stale));
    let error = table.try_get(&products, 2).await.unwrap_err();
    assert_eq!(error.to_string(), "the loader failed: the database is down");
    assert_eq!(redis.keys("product:*"), [""; 0]);

    let forgetful = reader_with(&redis.url(), "", Options { stale_ttl: Duration::ZERO, ..patient() });
    Table::new(Some("tea")).get(&forgetful, 3).await;
    redis.run(&["FLUSHALL"]);
    assert!(table.try_get(&forgetful, 3).await.is_err());
}

#[tokio::test]
async fn slow_loads_open_the_breaker() {
    let redis = Redis::start();
    let options = Options {
        load_timeout: Duration::from_millis(10),
        breaker_failures: 3,
        breaker_pause: PATIENCE,
        ..patient()
    };
    let (products, table) = (reader_with(&redis.url(), "", options), Table::held(Some("tea")));
    for id in 0..3 {
        assert!(matches!(table.try_get(&products, id).await, Err(ReadError::TimedOut)));
    }
    assert!(matches!(table.try_get(&products, 3).await, Err(ReadError::CircuitOpen)));
    let metrics = products.metrics();
    assert_eq!((table.loads(), metrics.load_timeouts.get(), metrics.loads_refused.get()), (3, 3, 1));
}

#[tokio::test]
async fn a_default_is_served_until_the_loader_recovers_and_is_never_cached() {
    let redis = Redis::start();
    let options = Options {
        default_value: Some("{}".into()),
        breaker_failures: 1,
        breaker_pause: Duration::from_millis(50),
        ..patient()
    };
    let (products, table) = (reader_with(&redis.url(), "", options), Table::new(None));
    table.fail();
    assert_eq!(table.get(&products, 1).await, found("{}", Default));
    assert_eq!(redis.get("product:1"), None);
    table.set(Some("tea"));
    eventually("the breaker to close", async || table.get(&products, 1).await == found("tea", Loaded)).await;
}

#[tokio::test]
async fn a_full_redis_does_not_fail_a_read() {
    let redis = Redis::with(&["--maxmemory", "1", "--maxmemory-policy", "noeviction"]);
    let products = reader(&redis.url(), "");
    assert_eq!(Table::new(Some("tea")).get(&products, 1).await, found("tea", Loaded));
    assert_eq!(products.metrics().redis_errors.get(), 1);
}
