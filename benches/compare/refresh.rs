//! Rebuilding expired envelopes, and comparing entries with their rows.

use std::process::Command;
use std::time::Duration;

use redis::cmd;

use crate::measure::process;
use crate::support::sql::{Engine, Sql};
use crate::support::{Project, shop};
use crate::table::{Bench, Contender, megabytes};
use crate::variation::{DATABASES, SERVERS, Servers, Variation};
use crate::warmup::ENVELOPE;

const ENTRIES: u64 = 200_000;

fn stage(variation: Variation, rows: u64, cache_keys: &str) -> (Servers, Sql, Project) {
    let (mut servers, sql) = (variation.cache(&[]), shop::with_products(variation.database(), rows));
    variation.reshape(&sql, "products");
    let project = Project::new(&servers.redis_url(), &(shop::tables(&servers.sql_url(&sql)) + cache_keys));
    project.job("warmup", shop::WARMUP).report("warmup");
    std::fs::remove_file(project.path("jobs/warmup.toml")).unwrap();
    (servers, sql, project)
}

/// Sets every envelope's expiry in the past: at one moment, or `scattered` over ten minutes.
fn expire(servers: &Servers, variation: Variation) {
    let (mut random, spread) =
        (fastrand::Rng::with_seed(1), if variation.is("scattered") { 600_000 } else { 1 });
    for node in &servers.nodes {
        let mut connection = node.connection();
        for keys in node.keys("product:*").chunks(1000) {
            let reads = keys.iter().fold(redis::pipe(), |mut reads, key| std::mem::take(reads.get(key)));
            let values: Vec<String> = reads.query(&mut connection).unwrap();
            let expired = values.iter().map(|value| {
                let expiry = 1_700_000_000_000 + random.u64(..spread);
                format!("{}\"expiry\":{expiry}}}", value.rsplit_once("\"expiry\"").unwrap().0)
            });
            node.load(keys.iter().zip(expired).map(|(key, value)| cmd("SET").arg(key).arg(value).take()));
        }
    }
    servers.forget_runs();
}

/// The share of Redis's time that a daemon takes from its second pass on, with a pass every 30 s.
fn left_on() -> String {
    let (servers, _sql, project) = stage(Variation(""), 200, ENVELOPE);
    let redis = &servers.nodes[0];
    redis.load((0..2_000_000).map(|n| cmd("SET").arg(format!("session:{n}")).arg("value").take()));
    let mut daemon = project.job("refresh", "kind = 'refresh'\ncache = 'product'\nevery = '30s'").daemon();
    daemon.wait_for_log("outcome=");
    std::thread::sleep(Duration::from_secs(29));
    let busy = || {
        let info: String = redis.query(&["INFO", "cpu"]);
        let fields = info.lines().filter_map(|line| line.split_once(':'));
        let times = fields.filter(|(name, _)| ["used_cpu_sys", "used_cpu_user"].contains(name));
        times.map(|(_, seconds)| seconds.parse::<f64>().unwrap()).sum::<f64>()
    };
    let share_over = |time: Duration| {
        let before = busy();
        std::thread::sleep(time);
        (busy() - before) / time.as_secs_f64() * 100.0
    };
    let with = share_over(Duration::from_secs(60));
    daemon.terminate();
    format!("{:.2}%, of which Redis takes {:.2}% by itself", with, share_over(Duration::from_secs(10)))
}

pub fn run(bench: &Bench) {
    for (case, variation) in
        Variation::wanted(bench, "refresh", &[SERVERS, DATABASES, &["20kb", "scattered"]])
    {
        let rows = variation.rows(ENTRIES);
        let (mut servers, sql, project) = stage(variation, rows, ENVELOPE);
        project.job("refresh", "kind = 'refresh'\ncache = 'product'\nevery = '1h'\nmax_entries = 2_000_000");
        let urls = [servers.redis_url(), servers.sql_url(&sql)];
        let mut product = || {
            expire(&servers, variation);
            let (sample, report) = variation.pass(&project, "refresh");
            // A daemon's watch shares the work, and the pass's report lacks the batches that it has under way.
            let under_way = if variation.is("daemon") { rows / 20 } else { 0 };
            assert!((rows - under_way..=rows).contains(&report["refreshed"].as_u64().unwrap()), "{report}");
            sample
        };
        let peer: Contender = &mut || {
            expire(&servers, variation);
            let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/refresh.py");
            process(Command::new("/usr/bin/python3").arg(script).args(&urls)).0
        };
        let has_peer =
            sql.engine() == Engine::Postgres && !["cluster", "text-ids", "uuid-ids"].contains(&variation.0);
        bench.compare(
            &case,
            if ["", "scattered", "20kb"].contains(&variation.0) { "3× the peer" } else { "" },
            &mut product,
            has_peer.then_some(peer),
            None,
        );
        if ["", "20kb"].contains(&variation.0) {
            bench.figure(&format!("{case}, commands over 10 ms"), "none", &servers.slow_commands());
        }
    }
    if bench.wants("refresh/left-on") {
        bench.figure("refresh/left-on, 200 entries among 2M keys", "under 1% of Redis's time", &left_on());
    }
    if bench.wants("refresh/tracking") {
        let (_servers, _sql, project) = stage(Variation(""), 1_000_000, ENVELOPE);
        let (sample, report) =
            Variation("").pass(project.job("refresh", "kind = 'refresh'\ncache = 'product'"), "refresh");
        assert_eq!(report["tracked"], 1_000_000);
        bench.figure("refresh/tracking, 1M entries", "150 MB", &megabytes(sample.peak_bytes.unwrap()));
    }
    for (case, variation) in Variation::wanted(bench, "verify", &[SERVERS, DATABASES, &["hash", "20kb"]]) {
        let rows = variation.rows(ENTRIES);
        let (servers, _sql, project) =
            stage(variation, rows, if variation.is("hash") { "format = 'hash'" } else { "" });
        project.job("verify", "kind = 'verify'\ncache = 'product'\nevery = '1h'\nsample = 'all'");
        let mut product = || {
            servers.forget_runs();
            let (sample, report) = variation.pass(&project, "verify");
            assert_eq!((&report["checked"], &report["stale"]), (&rows.into(), &0.into()));
            sample
        };
        bench.compare(&case, "", &mut product, None, None);
    }
}
