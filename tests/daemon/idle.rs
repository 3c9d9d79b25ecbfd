//! What all jobs share, so that an idle daemon sends few commands.

use cacheopsd::internals::config::Config;
use cacheopsd::internals::observe::which_exist;

use crate::support::{Cluster, Redis, wait_for, wait_until};
use crate::{database, host};

const LEASES: &str = "cacheops:lease:watches";

#[test]
fn a_watch_runs_on_one_host_and_moves_when_that_stops_or_dies() {
    let (redis, sql) = (Redis::start(), database());
    let hosts = [(); 3].map(|()| host(&redis.url(), &sql));
    let mut daemons = Vec::new();
    for host in &hosts {
        host.job("refresh", "kind = 'refresh'\ncache = 'product'\nevery = '1h'\nids_from = 'warmup'");
        daemons.push(host.daemon());
    }
    for is_killed in [false, true, false] {
        let holder = wait_for("a live holder", || {
            let leases = redis.get(LEASES)?;
            assert_eq!(leases.matches("refresh").count(), 1, "{leases}");
            daemons.iter().position(|daemon| leases.ends_with(&format!(":{}\trefresh\n", daemon.pid())))
        });
        let mut holder = daemons.remove(holder);
        if is_killed {
            holder.kill();
        } else {
            let name = format!(":{}\t", holder.pid());
            holder.terminate().success();
            assert!(!redis.get(LEASES).unwrap_or_default().contains(&name), "it gave the lease back");
        }
    }
}

#[test]
fn a_watch_keeps_its_lease_on_a_full_server() {
    let (redis, sql) = (Redis::start(), database());
    let project = host(&redis.url(), &sql);
    project.job("refresh", "kind = 'refresh'\ncache = 'product'\nevery = '1h'\nids_from = 'warmup'");
    let _daemon = project.daemon();
    wait_until("the lease", || redis.get(LEASES).is_some());
    redis.run(&["CONFIG", "SET", "maxmemory", "1"]);
    let before = redis.get(LEASES);
    wait_until("a renewal", || redis.get(LEASES).is_some_and(|now| Some(now) != before));
}

#[tokio::test]
async fn existence_is_exact_for_any_mix_and_takes_one_command_when_all_agree() {
    let (redis, cluster) = (Redis::start(), Cluster::start());
    let keys: Vec<String> = (0..100).map(|n| format!("{{{}}}{n}", n % 7)).collect();
    let is_set: Vec<bool> = (0..100).map(|n| n % 13 == 0 || (40..70).contains(&n)).collect();
    for (key, _) in keys.iter().zip(&is_set).filter(|(_, is_set)| **is_set) {
        redis.run(&["SET", key, ""]);
        cluster.run(&["SET", key, ""]);
    }
    let [single, sharded] = [redis.url(), cluster.url()].map(|url| Config::for_url(&url).unwrap().store);
    assert_eq!(which_exist(&sharded, &keys).await.unwrap(), is_set);
    assert_eq!(which_exist(&single, &keys).await.unwrap(), is_set);

    assert_eq!(which_exist(&single, &keys[..39]).await.unwrap(), is_set[..39], "only a few exist");

    let before = redis.calls("exists");
    assert_eq!(which_exist(&single, &keys[40..65]).await.unwrap(), [true; 25]);
    assert_eq!(which_exist(&single, &keys[1..13]).await.unwrap(), [false; 12]);
    assert_eq!(redis.calls("exists"), before + 2);
}
