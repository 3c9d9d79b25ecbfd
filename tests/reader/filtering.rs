use cacheopsd::internals::filter::{Bitmap, Encoding, Format};
use cacheopsd::reader::Outcome::{Filtered, Hit, Loaded};
use cacheopsd::reader::{Filter, FilterOptions, Options, Reader};

use crate::support::{Redis, Signal, eventually};
use crate::{Table, found, patient, reader_with, store};

fn guava() -> FilterOptions {
    FilterOptions {
        item: Some("product:{id}".parse().unwrap()),
        ..FilterOptions::new("bloom", Format::Guava, 1000, 1e-6)
    }
}

/// Stores a filter of the ids below 100, as the bloom job would.
fn publish(redis: &Redis, options: &FilterOptions) {
    let mut bitmap = Bitmap::new(options.format, options.geometry);
    for id in 0..100 {
        let text = format!("product:{id}");
        bitmap.inserter().insert(options.encoding.encode(text.as_bytes(), &mut Vec::new()).unwrap());
    }
    redis.load([redis::cmd("SET").arg("bloom").arg(bitmap.as_bytes()).take()]);
}

fn filtered(redis: &Redis, filter: FilterOptions) -> Reader {
    reader_with(&redis.url(), "", Options { filter: Some(filter), ..patient() })
}

#[tokio::test]
async fn every_bitmap_format_stops_absent_ids_and_takes_new_ones() {
    let redis = Redis::start();
    for &format in Format::ALL.iter().filter(|format| **format != Format::RedisBloom) {
        redis.run(&["FLUSHALL"]);
        let sized = FilterOptions::new("bloom", format, 1000, 1e-4);
        let options = FilterOptions { item: guava().item, encoding: Encoding::Utf16le, ..sized };
        publish(&redis, &options);
        let (products, table) = (filtered(&redis, options), Table::new(Some("tea")));
        for id in 90..100 {
            assert_eq!(table.get(&products, id).await, found("tea", Loaded), "{format}");
            assert_eq!(table.get(&products, id + 10).await, (None, Filtered), "{format}");
        }
        products.add(100).await.unwrap();
        assert_eq!(table.get(&products, 100).await, found("tea", Loaded), "{format}");
    }
}

#[tokio::test]
async fn a_lookup_is_one_command_and_a_hit_makes_none() {
    let redis = Redis::start();
    publish(&redis, &guava());
    let (products, table) = (filtered(&redis, guava()), Table::new(Some("tea")));
    table.get(&products, 1).await;
    let before = redis.calls("evalsha");
    assert_eq!(table.get(&products, 1).await.1, Hit);
    assert_eq!(table.get(&products, 500).await.1, Filtered);
    assert_eq!(redis.calls("evalsha") - before, 1);
}

#[tokio::test]
async fn a_filter_that_is_missing_or_was_recreated_by_an_add_rejects_nothing() {
    let redis = Redis::start();
    let filter = Filter::new(&store(&redis.url()), guava()).unwrap();
    assert!(filter.allows(1).await.unwrap());
    filter.add(2).await.unwrap();
    assert!(filter.allows(1).await.unwrap());
    filter.mark_built().await.unwrap();
    assert!(!filter.allows(1).await.unwrap() && filter.allows(2).await.unwrap());

    redis.run(&["DEL", "bloom"]);
    redis.run(&["HSET", "bloom", "another", "type"]);
    assert_eq!(Table::new(Some("tea")).get(&filtered(&redis, guava()), 1).await, found("tea", Loaded));
}

#[tokio::test]
async fn a_mirror_answers_from_memory_and_follows_every_change() {
    let redis = Redis::start();
    publish(&redis, &guava());
    let products = filtered(&redis, FilterOptions { mirror: true, ..guava() });
    let (mirror, table) = (products.filter().unwrap(), Table::new(Some("tea")));
    eventually("a rejection that asks Redis nothing", async || {
        let before = redis.calls("get");
        table.get(&products, 500).await == (None, Filtered) && redis.calls("get") == before
    })
    .await;

    mirror.add(501).await.unwrap();
    assert!(mirror.allows(501).await.unwrap());
    eventually("the mirror to be back", async || mirror.is_mirrored()).await;
    Filter::new(&store(&redis.url()), guava()).unwrap().add(500).await.unwrap();
    eventually("another's add", async || mirror.is_mirrored() && mirror.allows(500).await.unwrap()).await;
    redis.run(&["FLUSHALL"]);
    eventually("the flush", async || mirror.allows(502).await.unwrap()).await;
}

#[tokio::test]
async fn a_mirror_is_not_trusted_while_the_server_is_silent() {
    let redis = Redis::start();
    publish(&redis, &guava());
    let mut settings = cacheopsd::internals::store::RedisSettings::from_url(&redis.url());
    settings.timeout = "1h".parse().unwrap();
    let store = cacheopsd::internals::store::Store::new(
        &settings,
        ".".as_ref(),
        cacheopsd::internals::store::Purpose::Application,
    )
    .unwrap();
    let mirror = Filter::new(&store, FilterOptions { mirror: true, ..guava() }).unwrap();
    eventually("the mirror", async || mirror.is_mirrored()).await;
    redis.signal(Signal::STOP);
    eventually("trust to run out", async || !mirror.is_mirrored()).await;
    redis.signal(Signal::CONT);
    eventually("the mirror to be back", async || mirror.is_mirrored()).await;
}
