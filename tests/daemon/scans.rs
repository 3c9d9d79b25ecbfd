//! Jobs that scan at the same time share a walk over the keys, and cannot hold each other up.

use std::collections::BTreeSet;
use std::time::Duration;

use cacheopsd::internals::config::Config;
use cacheopsd::internals::observe::{Pages, SharedScans, Urgency};
use cacheopsd::internals::store::Store;
use futures_util::TryStreamExt;
use futures_util::future::join_all;
use tokio::time::Instant;

use crate::support::{Cluster, Redis, command};

fn names(prefix: &str, count: usize) -> BTreeSet<String> {
    (0..count).map(|number| format!("{prefix}:{number}")).collect()
}

fn server_with(families: &[(&str, usize)]) -> (Redis, Store) {
    let redis = Redis::start();
    let keys = families.iter().flat_map(|(prefix, count)| names(prefix, *count));
    redis.load(keys.map(|key| command(&["SET", &key, ""])));
    let store = Config::for_url(&redis.url()).unwrap().store;
    (redis, store)
}

async fn request(scans: &SharedScans, store: &Store, prefix: &str, urgency: Urgency) -> Pages {
    scans.of_primaries(store, format!("{prefix}:*").into_bytes(), urgency).await.unwrap()
}

async fn all_of(pages: Pages) -> BTreeSet<String> {
    pages.try_concat().await.unwrap().into_iter().map(|name| String::from_utf8(name).unwrap()).collect()
}

#[tokio::test]
async fn twenty_jobs_cost_the_server_one_walk() {
    let prefixes = Vec::from_iter((0..20).map(|number| format!("cache{number}")));
    let mut families = Vec::from_iter(prefixes.iter().map(|prefix| (prefix.as_str(), 50)));
    families.push(("other", 50_000));
    let ((redis, store), scans) = (server_with(&families), SharedScans::default());
    store.opened().primaries().await.unwrap();

    let mut requests = Vec::new();
    for prefix in &prefixes {
        requests.push(request(&scans, &store, prefix, Urgency::Now).await);
    }
    for (prefix, found) in prefixes.iter().zip(join_all(requests.into_iter().map(all_of)).await) {
        assert_eq!(found, names(prefix, 50));
    }
    // Twenty walks would need a thousand of the largest pages. One needs at most 510 of the smallest.
    assert!(redis.calls("scan") < 600, "{}", redis.calls("scan"));
}

#[tokio::test]
async fn a_job_that_reads_nothing_holds_up_no_other_and_misses_nothing() {
    let ((_redis, store), scans) = (server_with(&[("many", 60_000), ("few", 100)]), SharedScans::default());
    let stalled = request(&scans, &store, "many", Urgency::Now).await;
    assert_eq!(all_of(request(&scans, &store, "few", Urgency::Now).await).await, names("few", 100));
    assert_eq!(all_of(stalled).await, names("many", 60_000));
}

#[tokio::test]
async fn a_slow_walk_delays_neither_an_urgent_job_nor_a_deadline_and_they_see_newer_keys() {
    let ((redis, store), scans) = (server_with(&[("other", 50_000)]), SharedScans::default());
    // Other scans have used up the next hour's share.
    let node = store.opened().primaries().await.unwrap().remove(0);
    let mut slow = request(&scans, &store, "other", Urgency::Background).await;
    slow.try_next().await.unwrap();
    (0..2000).for_each(|_| _ = node.allowance().charge(Duration::from_millis(10), Instant::now(), None));

    redis.load(names("new", 200).iter().map(|key| command(&["SET", key, ""])));
    for urgency in [Urgency::Now, Urgency::By(Instant::now() + Duration::from_secs(2))] {
        let found = all_of(request(&scans, &store, "new", urgency).await);
        assert_eq!(tokio::time::timeout(Duration::from_secs(60), found).await.unwrap(), names("new", 200));
    }
}

#[tokio::test]
async fn a_walk_that_fails_is_an_error_for_every_job() {
    let ((redis, store), scans) = (server_with(&[("one", 10), ("two", 10)]), SharedScans::default());
    store.opened().primaries().await.unwrap();
    redis.run(&["ACL", "SETUSER", "default", "-scan"]);
    let requests = [
        request(&scans, &store, "one", Urgency::Now).await,
        request(&scans, &store, "two", Urgency::Now).await,
    ];
    for pages in requests {
        assert!(pages.try_concat().await.unwrap_err().to_string().contains("scan"));
    }
}

#[tokio::test]
async fn every_shard_is_walked() {
    let (cluster, scans) = (Cluster::start(), SharedScans::default());
    names("one", 40).union(&names("two", 40)).for_each(|key| cluster.run(&["SET", key, ""]));
    let store = Config::for_url(&cluster.url()).unwrap().store;
    let requests = [
        request(&scans, &store, "one", Urgency::Now).await,
        request(&scans, &store, "two", Urgency::Now).await,
    ];
    assert_eq!(join_all(requests.map(all_of)).await, [names("one", 40), names("two", 40)]);
}
