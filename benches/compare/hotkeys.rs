//! The ten hottest of a million keys, just after a Zipf load has moved.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use redis::{ConnectionLike, cmd};

use crate::audit::{cost_of_daemon, fastest_redis_cli};
use crate::measure::process;
use crate::support::{Load, Project, slot_of};
use crate::table::{Bench, Contender};
use crate::variation::{Servers, Variation};

const EXPONENT: f64 = 1.1;
const RANKS: usize = 100_000;
/// The key of rank 0, once the load has moved.
const FIRST: u64 = 500_000;

/// How often each of the highest ranks has been read.
type Reads = Arc<[AtomicU64; 20]>;

/// The share of reads for each rank and all above it.
fn cumulative_shares() -> Vec<f64> {
    let weights = || (1..=RANKS).map(|rank| (rank as f64).powf(-EXPONENT));
    let total: f64 = weights().sum();
    let add = |sum: &mut f64, weight: f64| {
        *sum += weight / total;
        Some(*sum)
    };
    weights().scan(0.0, add).collect()
}

/// The key of rank 0 is `first`.
fn zipf_load(servers: &Servers, first: u64, pause: Duration, reads: Reads) -> Load {
    const PIPELINED: usize = 50;
    let mut connections: Vec<_> = servers.nodes.iter().map(|node| node.connection()).collect();
    let (shares, mut random) = (cumulative_shares(), fastrand::Rng::with_seed(first));
    Load::repeat(pause, move || {
        let mut gets = vec![redis::pipe(); connections.len()];
        for _ in 0..PIPELINED {
            let drawn = random.f64();
            let rank = shares.partition_point(|&share| share < drawn);
            let key = format!("key:{}", first + rank as u64);
            gets[usize::from(slot_of(&key)) * connections.len() / 16_384].get(key);
            reads.get(rank).map(|reads| reads.fetch_add(1, Relaxed));
        }
        for (connection, gets) in connections.iter_mut().zip(gets).filter(|(_, gets)| !gets.is_empty()) {
            // A key on the border between two shards may be redirected.
            let _ = connection.req_packed_commands(&gets.get_packed_pipeline(), 0, gets.len());
        }
    })
}

/// The relative error in the rate of each of the report's first ten keys that belongs there. The load is
/// random, so in one pass the eleventh key may really have been read more than the tenth.
fn errors_of_the_right_ones(report: &serde_json::Value, rates: &[f64]) -> Vec<f64> {
    let least = rates[..10].iter().copied().fold(f64::INFINITY, f64::min);
    let error = |key: &serde_json::Value| {
        let number: u64 = key["key"].as_str()?.strip_prefix("key:")?.parse().ok()?;
        let rate = rates.get(number.checked_sub(FIRST)? as usize).filter(|rate| **rate >= least)?;
        Some((key["per_second"].as_f64()? / rate - 1.0).abs())
    };
    report["keys"].as_array().unwrap().iter().take(10).filter_map(error).collect()
}

pub fn run(bench: &Bench) {
    for (case, variation) in Variation::wanted(bench, "hotkeys", &[&["", "cluster", "2ms", "10x", "daemon"]])
    {
        let mut servers = variation.cache(&["--maxmemory-policy", "allkeys-lfu"]);
        servers.fill(variation.rows(1_000_000), |n| {
            (format!("key:{n}"), cmd("SET").arg((format!("key:{n}"), "x".repeat(100))).take())
        });
        let (url, reads) = (servers.redis_url(), Reads::default());
        let history = zipf_load(&servers, 1, Duration::ZERO, Reads::default());
        std::thread::sleep(Duration::from_secs(15));
        drop(history);
        let _load = zipf_load(&servers, FIRST, Duration::from_millis(1), reads.clone());
        if variation.is("daemon") {
            let project = Project::new(&url, "");
            project.job("hotkeys", "kind = 'hotkeys'\nevery = '5s'");
            cost_of_daemon(bench, &case, &servers, &project);
            continue;
        }

        let (mut fewest, mut worst_error) = (10, 0.0f64);
        let mut product = || {
            let started = Instant::now();
            reads.iter().for_each(|reads| reads.store(0, Relaxed));
            let (sample, output) =
                process(&mut Project::bare_command(&["run", "hotkeys", "--redis", &url, "--json"]));
            let rates =
                reads.each_ref().map(|reads| reads.load(Relaxed) as f64 / started.elapsed().as_secs_f64());
            let errors = errors_of_the_right_ones(&serde_json::from_str(&output).unwrap(), &rates);
            (fewest, worst_error) =
                (fewest.min(errors.len()), errors.into_iter().fold(worst_error, f64::max));
            sample
        };
        let (hotkeys, mut peer_found) = (fastest_redis_cli(&servers, &url, variation, "--hotkeys"), None);
        let peer: Contender = &mut || {
            let (sample, output) = process(Command::new("bash").arg("-c").arg(hotkeys.as_ref().unwrap()));
            let listed: String =
                output.lines().filter(|line| line.starts_with("hot key found")).take(10).collect();
            let found = (FIRST..FIRST + 10).filter(|n| listed.contains(&format!("key:{n}"))).count();
            peer_found = peer_found.max(Some(found));
            sample
        };
        bench.compare(&case, "2× the peer", &mut product, hotkeys.is_some().then_some(peer), None);
        // Each shard has a list of its own.
        let of_peer =
            peer_found.filter(|_| servers.nodes.len() == 1).map(|found| format!("; the peer {found}"));
        let found = format!(
            "{fewest} of 10, rates within {:.0}%{}",
            worst_error * 100.0,
            of_peer.unwrap_or_default()
        );
        bench.figure(&format!("{case}, worst round"), "10 of 10, within 20%", &found);
        bench.figure(&format!("{case}, commands over 10 ms"), "none", &servers.slow_commands());
    }
}
