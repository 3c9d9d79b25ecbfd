//! `fill_url` and `remember` on Redis Cluster.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use crate::site::{Answer, Site};
use crate::support::{Cluster, Load, Project, command, wait_until};
use crate::{counts, warm};

fn beside(cluster: &Cluster, job_keys: &str) -> (Site, Project) {
    let (site, connection) = (Site::start(), Mutex::new(cluster.connection()));
    site.behave(move |request| {
        Answer::usual(request).writes[0].exec(&mut *connection.lock().unwrap()).unwrap();
        Answer::status(200)
    });
    let cache =
        format!("[caches.product]\nkey = 'product:{{id}}'\nfill_url = '{}'", site.url("/products/{id}"));
    let project = Project::new(&cluster.url(), &cache);
    project.job("warmup", &format!("kind = 'warmup'\ncache = 'product'\n{job_keys}"));
    (site, project)
}

#[test]
fn only_absent_keys_are_asked_for_and_spread_on_every_shard() {
    let cluster = Cluster::start();
    let ((site, project), mut connection) = (beside(&cluster, ""), cluster.connection());
    for id in 1..=100 {
        command(&["SET", &format!("product:{id}"), "theirs", "EX", "5000"]).exec(&mut connection).unwrap();
    }
    assert_eq!(counts(&warm(&project, 1..=300, &[]).success().json()), [200, 100, 0, 0]);
    assert_eq!(site.requests().len(), 200);
    for node in cluster.primaries() {
        let ttls = node.keys("product:*").into_iter().map(|key| node.query::<i64>(&["TTL", &key]));
        let (theirs, caused): (BTreeSet<i64>, BTreeSet<i64>) = ttls.partition(|ttl| *ttl > 1000);
        assert!(
            theirs.first() > Some(&4900) && caused.len() > 20 && caused.first() > Some(&700),
            "{caused:?}"
        );
    }
}

#[test]
fn the_hot_ids_of_every_shard_are_remembered_and_refilled_after_one_loses_its_data() {
    let cluster = Cluster::start();
    let (site, project) = beside(&cluster, "every = '1h'\nremember = 12");
    warm(&project, 1..=90, &[]).success();
    let hot: BTreeSet<String> = (41..=52).map(|id| format!("product:{id}")).collect();
    assert_eq!(hot.iter().map(|key| cluster.owner(key).port()).collect::<BTreeSet<_>>().len(), 3);
    let (_daemon, mut connection, keys) = (project.daemon(), cluster.connection(), hot.clone());
    let visitors = Load::repeat(Duration::from_millis(2), move || {
        keys.iter().for_each(|key| command(&["GET", key]).exec(&mut connection).unwrap());
    });
    let ranking = || project.run(&["ranking", "warmup"]).stdout;
    wait_until("the hot ids", || hot == ranking().lines().map(|id| format!("product:{id}")).collect());
    drop(visitors);

    let shard = cluster.owner("product:41");
    let lost: Vec<String> = shard.keys("product:*").into_iter().filter(|key| hot.contains(key)).collect();
    shard.run(&["FLUSHALL"]);
    wait_until("the refill", || shard.keys("product:*") == lost);
    assert_eq!(site.requests().len(), 90 + lost.len());
}
