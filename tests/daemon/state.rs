//! Hosts that change one shared document at the same time.

use cacheopsd::internals::config::{Config, Sources};
use cacheopsd::internals::state::{Document, State};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use crate::support::{Project, Redis};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Count(u32);

impl Document for Count {
    const NAME: &'static str = "count";
    const VERSION: u32 = 1;
}

fn state_of(project: &Project) -> State {
    Config::load(&Sources::file(project.path("cacheopsd.toml"))).unwrap().services().state
}

async fn add_one(state: &State) -> bool {
    state.update("", |count| Some(Count(count.map_or(0, |Count(count)| count) + 1))).await.is_ok()
}

#[tokio::test(flavor = "multi_thread")]
async fn no_change_is_lost_between_hosts_or_in_a_flush() {
    let redis = Redis::start();
    let hosts = [(); 3].map(|()| Project::new(&redis.url(), ""));
    let states = hosts.each_ref().map(state_of);
    let added = join_all(states.iter().flat_map(|state| (0..20).map(|_| add_one(state)))).await;
    assert!(added.iter().all(|&added| added));
    assert_eq!(states[0].get("").await, Some(Count(60)));

    redis.run(&["FLUSHALL"]);
    assert!(add_one(&states[0]).await);
    assert_eq!(states[1].get("").await, Some(Count(61)));
}

#[tokio::test]
async fn what_a_later_release_wrote_is_not_overwritten() {
    let redis = Redis::start();
    let later = r#"{"version":2,"revision":5,"value":{"count":9}}"#;
    redis.run(&["HSET", "cacheops:state", "count", later, "#count", "5"]);
    assert!(!add_one(&state_of(&Project::new(&redis.url(), ""))).await);
    assert_eq!(redis.query::<String>(&["HGET", "cacheops:state", "count"]), later);
}

#[tokio::test]
async fn hosts_that_remove_a_document_in_turn_do_not_give_it_back_to_each_other() {
    let redis = Redis::start();
    let hosts = [(); 2].map(|()| Project::new(&redis.url(), ""));
    let states = hosts.each_ref().map(state_of);
    states[0].put("job", &Count(1)).await.unwrap();
    states[1].sync().await.unwrap();
    for remover in &states {
        remover.remove(&[Count::NAME], "job").await.unwrap();
        for state in states.iter().chain(&states) {
            state.sync().await.unwrap();
        }
    }
    assert_eq!(redis.keys("cacheops:state"), [""; 0]);
    states[0].put("job", &Count(2)).await.unwrap();
    assert_eq!(states[1].get("job").await, Some(Count(2)), "a new one is taken");
}

#[tokio::test]
async fn documents_are_shared_with_or_without_the_right_to_use_hmget() {
    let redis = Redis::start();
    let urls = [redis.url(), redis.add_user("old", "secret", "~* +@all -hmget")];
    let hosts = urls.map(|url| Project::new(&url, ""));
    let states = hosts.each_ref().map(state_of);
    for (count, (writer, reader)) in [(1, (&states[0], &states[1])), (2, (&states[1], &states[0]))] {
        let (subjects, writes) = (Vec::from_iter((0..40).map(|n| n.to_string())), redis.calls("hset"));
        subjects.iter().for_each(|subject| writer.put_later(subject, &Count(count)));
        writer.sync().await.unwrap();
        reader.sync().await.unwrap();
        assert!(subjects.iter().all(|subject| reader.known(subject) == Some(Count(count))));
        assert_eq!(redis.calls("hset"), writes + 1);
    }
}
