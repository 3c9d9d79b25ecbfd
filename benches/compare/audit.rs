//! A million keys, beside `redis-cli --memkeys` and SCAN alone.

use redis::cmd;

use crate::measure::{pipeline, time};
use crate::support::Project;
use crate::table::{Bench, Contender};
use crate::variation::{SERVERS, Servers, Variation, redis_cli};

/// Families of 60%, 30% and 10% of the keys.
const FAMILIES: [(&str, u64, usize); 3] = [("product", 6, 255), ("user", 9, 100), ("session", 10, 40)];

/// Newer versions of redis-cli take larger pages.
pub fn fastest_redis_cli(url: &str, mode: &str) -> String {
    let has_count = crate::measure::process(
        std::process::Command::new("sh").arg("-c").arg(format!("{} --help 2>&1; true", redis_cli(url))),
    )
    .1;
    format!("{} {mode} {}", redis_cli(url), if has_count.contains("--count") { "--count 1000" } else { "" })
}

fn scan_alone(servers: &Servers) {
    for node in &servers.nodes {
        let (mut connection, mut cursor) = (node.connection(), None);
        while cursor != Some(0) {
            let page: (u64, redis::Value) =
                cmd("SCAN").arg((cursor.unwrap_or(0), "COUNT", 1000)).query(&mut connection).unwrap();
            cursor = Some(page.0);
        }
    }
}

pub fn run(bench: &Bench) {
    for (case, variation) in Variation::wanted(bench, "audit", &[SERVERS]) {
        let (keys, mut servers) = (variation.rows(1_000_000), variation.cache(&[]));
        servers.fill(keys, |n| {
            let (family, _, size) = FAMILIES.iter().find(|family| n % 10 < family.1).unwrap();
            let key = format!("{family}:{n}");
            (key.clone(), cmd("SET").arg((key, "x".repeat(*size), "EX", 3600 + n % 3600)).take())
        });
        let url = servers.redis_url();
        let (project, memkeys) = (Project::new(&url, ""), fastest_redis_cli(&url, "--memkeys"));
        let has_peer = ["", "1k"].contains(&variation.0);
        let mut worst_error: f64 = 0.0;
        for (sample, name, target) in
            [("'all'", "", "level with the peer; 64 MB"), ("10_000", ", sampled", "10× the peer")]
        {
            project.job("audit", &format!("kind = 'audit'\nevery = '1h'\nsample = {sample}"));
            let mut product = || {
                servers.forget_runs();
                let (sample, report) = variation.pass(&project, "audit");
                let share = report["prefixes"][0]["keys"].as_f64().unwrap() / keys as f64;
                worst_error = worst_error.max((share - 0.6).abs());
                sample
            };
            let peer: Contender = &mut || pipeline(&memkeys);
            let limit: Contender = &mut || time(|| scan_alone(&servers));
            let target = if variation.is("") { target } else { "" };
            bench.compare(
                &format!("{case}{name}"),
                target,
                &mut product,
                has_peer.then_some(peer),
                name.is_empty().then_some(limit),
            );
        }
        if variation.is("") {
            bench.figure(
                "audit, error in the largest share",
                "3 points",
                &format!("{:.1} points", worst_error * 100.0),
            );
            bench.figure("audit, commands over 10 ms", "none", &servers.slow_commands());
        }
    }
}
