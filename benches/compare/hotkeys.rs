//! The ten hottest of a million keys, just after a Zipf load has moved.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use redis::{ConnectionLike, cmd};

use crate::audit::fastest_redis_cli;
use crate::measure::process;
use crate::support::{Load, Project, Redis};
use crate::table::{Bench, Contender};
use crate::variation::Variation;

const EXPONENT: f64 = 1.1;
const RANKS: usize = 100_000;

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

/// The key of rank 0 is `first`. It counts its reads.
fn zipf_load(redis: &Redis, first: u64, pause: Duration, reads: Arc<AtomicU64>) -> Load {
    const PIPELINED: usize = 50;
    let (mut connection, shares, mut random) =
        (redis.connection(), cumulative_shares(), fastrand::Rng::with_seed(first));
    Load::repeat(pause, move || {
        let mut gets = redis::pipe();
        for _ in 0..PIPELINED {
            let drawn = random.f64();
            gets.get(format!("key:{}", first + shares.partition_point(|&share| share < drawn) as u64));
        }
        connection.req_packed_commands(&gets.get_packed_pipeline(), 0, PIPELINED).unwrap();
        reads.fetch_add(PIPELINED as u64, Relaxed);
    })
}

pub fn run(bench: &Bench) {
    for (case, variation) in Variation::wanted(bench, "hotkeys", &[&["", "2ms", "10x"]]) {
        let mut servers = variation.cache(&["--maxmemory-policy", "allkeys-lfu"]);
        servers.fill(variation.rows(1_000_000), |n| {
            (format!("key:{n}"), cmd("SET").arg((format!("key:{n}"), "x".repeat(100))).take())
        });
        let (url, redis) = (servers.redis_url(), &servers.nodes[0]);
        let (reads, first) = (Arc::<AtomicU64>::default(), 500_000);
        let history = zipf_load(redis, 1, Duration::ZERO, Arc::default());
        std::thread::sleep(Duration::from_secs(15));
        drop(history);
        let _load = zipf_load(redis, first, Duration::from_millis(1), reads.clone());

        let (shares, mut fewest, mut worst_error) = (cumulative_shares(), 10, 0.0f64);
        let mut product = || {
            let (started, before) = (Instant::now(), reads.load(Relaxed));
            let (sample, output) =
                process(&mut Project::bare_command(&["run", "hotkeys", "--redis", &url, "--json"]));
            let rate = (reads.load(Relaxed) - before) as f64 / started.elapsed().as_secs_f64();
            let report: serde_json::Value = serde_json::from_str(&output).unwrap();
            let ranked = report["keys"].as_array().unwrap().iter().take(10).filter_map(|key| {
                let rank = key["key"]
                    .as_str()?
                    .strip_prefix("key:")?
                    .parse::<usize>()
                    .ok()?
                    .checked_sub(first as usize)?;
                let share = shares.get(rank).filter(|_| rank < 10)?
                    - rank.checked_sub(1).map_or(0.0, |above| shares[above]);
                Some((key["per_second"].as_f64()? / (share * rate) - 1.0).abs())
            });
            let errors: Vec<f64> = ranked.collect();
            (fewest, worst_error) =
                (fewest.min(errors.len()), errors.into_iter().fold(worst_error, f64::max));
            sample
        };
        let (hotkeys, mut peer_found) = (fastest_redis_cli(&url, "--hotkeys"), 0);
        let peer: Contender = &mut || {
            let (sample, output) = process(Command::new("sh").arg("-c").arg(&hotkeys));
            let listed: String =
                output.lines().filter(|line| line.starts_with("hot key found")).take(10).collect();
            peer_found =
                peer_found.max((first..first + 10).filter(|n| listed.contains(&format!("key:{n}"))).count());
            sample
        };
        let is_usual = variation.is("");
        bench.compare(
            &case,
            if is_usual { "2× the peer" } else { "" },
            &mut product,
            is_usual.then_some(peer),
            None,
        );
        let of_peer = if is_usual { format!("; the peer {peer_found}") } else { String::new() };
        let found = format!("{fewest} of 10, rates within {:.0}%{of_peer}", worst_error * 100.0);
        bench.figure(&format!("{case}, worst round"), "10 of 10, within 20%", &found);
    }
}
