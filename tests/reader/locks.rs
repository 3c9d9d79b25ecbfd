use std::time::Duration;

use cacheopsd::reader::LockOwner;

use crate::store;
use crate::support::{PATIENCE, Redis, eventually};

fn owner(servers: &[Redis], life: Duration) -> LockOwner {
    LockOwner::new(&servers.iter().map(|redis| store(&redis.url())).collect::<Vec<_>>(), "test", life)
        .unwrap()
}

#[tokio::test]
async fn a_lock_is_reentrant_and_held_until_its_last_guard_goes() {
    let servers = [Redis::start()];
    let ours = owner(&servers, PATIENCE);
    let rival = ours.another();
    let outer = ours.try_lock("job").await.unwrap().unwrap();
    let inner = ours.try_lock("job").await.unwrap().unwrap();
    outer.release().await;
    assert!(rival.lock("job", Duration::from_millis(20)).await.unwrap().is_none());
    let (taken, ()) = tokio::join!(rival.lock("job", PATIENCE), async { drop(inner) });
    assert!(taken.unwrap().is_some());
    assert_eq!((ours.metrics().acquired.get(), ours.metrics().timeouts.get()), (2, 1));
    assert!(ours.metrics().waits.sum() >= Duration::from_millis(20));
}

#[tokio::test]
async fn a_majority_decides() {
    let mut servers = [Redis::start(), Redis::start(), Redis::start()];
    let ours = owner(&servers, PATIENCE);
    servers[0].run(&["SET", "job", "theirs"]);
    ours.try_lock("job").await.unwrap().expect("two of three").release().await;
    assert_eq!(servers[0].get("job").unwrap(), "theirs");

    servers[1].run(&["SET", "job", "theirs"]);
    assert!(ours.try_lock("job").await.unwrap().is_none());
    assert_eq!(servers[2].get("job"), None, "a minority is given back");

    servers[0].stop();
    assert!(ours.try_lock("other").await.unwrap().is_some());
    servers[1].stop();
    assert!(ours.try_lock("third").await.is_err());
}

#[tokio::test]
async fn a_lock_is_renewed_and_is_lost_only_with_its_majority() {
    let servers = [Redis::start(), Redis::start(), Redis::start()];
    let ours = owner(&servers, Duration::from_secs(6));
    let guard = ours.try_lock("job").await.unwrap().unwrap();
    servers[0].run(&["DEL", "job"]);
    eventually("a renewal", async || servers[1].calls("pexpire") > 0 && servers[0].calls("get") > 0).await;
    assert!(!guard.is_lost());
    servers[1].run(&["SET", "job", "theirs"]);
    tokio::time::timeout(PATIENCE, guard.lost()).await.unwrap();
    guard.release().await;
    assert_eq!(servers[1].get("job").unwrap(), "theirs");
}

#[test]
fn the_same_server_twice_is_no_majority() {
    let redis = Redis::start();
    assert!(LockOwner::new(&[store(&redis.url()), store(&redis.url())], "test", PATIENCE).is_err());
}
