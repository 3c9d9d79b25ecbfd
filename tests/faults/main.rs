//! The promises under faults: an application and a site at work, two daemons with every job, and a checker.
//!
//! `scripts/soak` runs it for longer, and `scripts/sabotage.py` shows that the checker can fail.

#[path = "../support/mod.rs"]
mod support;

mod application;
mod checker;
mod clock;
mod faults;
mod following;
mod link;
#[allow(dead_code)]
#[path = "../follow/rig.rs"]
mod rig;
mod site;
mod world;

use std::time::{Duration, Instant};

use checker::Footprint;
use faults::Fault;
use world::World;

fn setting<T: std::str::FromStr>(name: &str) -> Option<T> {
    std::env::var(format!("CACHEOPSD_FAULTS_{name}")).ok()?.parse().ok()
}

/// Each fault once, and then at random for as long as was asked.
fn endure(is_cluster: bool) {
    let (seed, minutes) = (setting("SEED").unwrap_or(1), setting("MINUTES").unwrap_or(0u64));
    let only: Option<String> = setting("ONLY");
    let is_wanted = |fault: &Fault| only.as_ref().is_none_or(|name| *name == format!("{fault:?}"));
    let mut faults: Vec<Fault> = Fault::possible(is_cluster).filter(is_wanted).collect();
    // After any other they would first have to wait for a takeover.
    faults.sort_by_key(|fault| !fault.has_tight_bounds());
    let (mut world, mut random) = (World::start(is_cluster, seed), fastrand::Rng::with_seed(seed));
    checker::check_the_ranking(&world);
    checker::check(&mut world, true);
    let (started, mut footprints) = (Instant::now(), Vec::new());
    let at_random = std::iter::from_fn(|| {
        (started.elapsed() < Duration::from_secs(60 * minutes)).then(|| random.choice(&faults).copied())?
    });
    for fault in faults.iter().copied().chain(at_random) {
        println!("{:5}s, seed {seed}, cluster {is_cluster}: {fault:?}", started.elapsed().as_secs());
        fault.strike(&mut world);
        checker::check(&mut world, fault.interrupts_the_daemons());
        // The survivor rightly grows when it first takes over the other's watches, with their connections.
        if fault == Fault::Kill || !footprints.is_empty() {
            footprints.push(Footprint::of(&world.daemons[world::SURVIVOR]));
        }
    }
    checker::check_footprints(&footprints);
}

#[test]
fn with_tool_faketime_the_promises_hold_on_one_server() {
    endure(false);
}

#[test]
fn with_tool_faketime_the_promises_hold_on_a_cluster() {
    endure(true);
}
