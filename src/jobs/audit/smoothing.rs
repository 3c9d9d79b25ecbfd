//! Spreads a cliff's expiries over the time before it.

use std::ops::Range;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::primary::Primary;
use super::report::Smoothing;
use super::settings::SmoothSettings;
use super::timeline::{Origin, Timeline};
use super::walk::{Choice, Page, Walk};
use crate::duration::unix_millis;
use crate::mutex::lock;
use crate::runner::Pass;
use crate::store::{Batch, Script, StoreError};

/// No key is left with less.
const LEAST_LIFE_MILLIS: i64 = 1000;
/// Steps of this size around a circle stay evenly spread, however many are taken.
const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;

/// ARGV: the TTL that was seen, and the shorter one. A TTL only ever falls with time, so one that is
/// higher than it was, or much lower, was set by the application meanwhile.
pub static SHORTEN: Script = Script::new(
    "local left, seen, wanted = lookup('PTTL', KEYS[1]), tonumber(ARGV[1]), tonumber(ARGV[2])
    if left > seen or left < seen - 2000 or left <= wanted then return 0 end
    return redis.call('PEXPIRE', KEYS[1], ARGV[2])",
);
/// PTTL and PEXPIRE.
const COMMANDS_IN_THE_SCRIPT: usize = 2;

struct Target {
    seconds: Range<usize>,
    /// From 0 to 1: where in the spread the last key went.
    position: f64,
    shortened: u64,
}

struct Move {
    key: Vec<u8>,
    target: usize,
    seen_millis: i64,
    wanted_millis: i64,
}

/// Decides each key's new TTL, and keeps the account.
struct Plan {
    origin: Origin,
    spread_millis: i64,
    targets: Vec<Target>,
    /// The seconds that smoothing touches.
    shown: Range<usize>,
    before: Timeline,
    after: Timeline,
    left_alone: u64,
}

pub struct Smoothed {
    pub report: Smoothing,
    /// The keys moved out of each cliff.
    pub shortened: Vec<u64>,
    pub faults: Vec<String>,
}

/// Goes through every key under the prefixes, since the cliffs may be known from a sample only.
pub async fn smooth(
    pass: &Pass,
    primaries: &[Primary],
    settings: &SmoothSettings,
    origin: Origin,
    cliffs: Vec<Range<usize>>,
) -> Smoothed {
    let plan = Plan::new(origin, settings.spread.0.as_millis() as i64, cliffs);
    // The keys that it reaches last should still have the whole spread.
    let until_spread = (origin.millis_of(plan.shown.start) - unix_millis()).max(0) as u64;
    let time = (Duration::from_millis(until_spread) / 2).min(pass.time_limit / 3);
    let (deadline, plan) = (pass.options.scheduled.then(|| Instant::now() + time), Mutex::new(plan));
    let outcomes =
        join_all(primaries.iter().map(|primary| smooth_node(pass, primary, deadline, settings, &plan))).await;
    let plan = plan.into_inner().unwrap_or_else(|poisoned| poisoned.into_inner());
    let shortened: Vec<u64> = plan.targets.iter().map(|target| target.shortened).collect();
    let report = Smoothing {
        shortened: shortened.iter().sum(),
        left_alone: plan.left_alone,
        before: plan.before.forecast(origin, plan.shown.clone(), 1.0),
        after: plan.after.forecast(origin, plan.shown.clone(), 1.0),
        busiest_second_before: plan.before.busiest_second_in(plan.shown.clone()),
        busiest_second_after: plan.after.busiest_second_in(plan.shown),
    };
    let faults = outcomes.into_iter().filter_map(Result::err).map(|error| format!("cannot smooth: {error}"));
    Smoothed { report, shortened, faults: faults.collect() }
}

async fn smooth_node(
    pass: &Pass,
    primary: &Primary,
    deadline: Option<Instant>,
    settings: &SmoothSettings,
    plan: &Mutex<Plan>,
) -> Result<(), StoreError> {
    let store = &pass.services.store;
    let plan = || lock(plan);
    let accepts = |key: &[u8]| settings.prefixes.cover(key) && !key.starts_with(store.namespace().as_bytes());
    let pattern = <[_; 1]>::try_from(settings.prefixes.globs()).ok().map(|[pattern]| pattern);
    let mut walk = Walk::new(&primary.node, Choice::Matching(pattern, &accepts), false)
        .in_background_until(deadline, primary.keys);
    while let Some(page) = pass.stop.run_until_cancelled(walk.next_page()).await.transpose()?.flatten() {
        let at_millis = page.at_millis;
        let moves = plan().decide(page);
        let mut done = vec![true; moves.len()];
        if !pass.options.writes_nothing() && !moves.is_empty() {
            let mut batch = Batch::with_capacity(moves.len());
            moves.iter().for_each(|key| {
                batch.push_script(&SHORTEN, &[&key.key], (key.seen_millis, key.wanted_millis))
            });
            // A rest between reading a TTL and shortening it would look like a change by the application.
            done =
                walk.scan.at_once(COMMANDS_IN_THE_SCRIPT * moves.len(), store.send(batch)).await?.decode()?;
        }
        let mut plan = plan();
        moves.iter().zip(done).for_each(|(key, done)| plan.account_for(key, at_millis, done));
    }
    Ok(())
}

impl Plan {
    fn new(origin: Origin, spread_millis: i64, cliffs: Vec<Range<usize>>) -> Self {
        let first =
            cliffs.first().map_or(0, |cliff| cliff.start).saturating_sub(spread_millis as usize / 1000);
        Self {
            origin,
            spread_millis,
            shown: first..cliffs.last().map_or(0, |cliff| cliff.end),
            targets: cliffs
                .into_iter()
                .map(|seconds| Target { seconds, position: 0.0, shortened: 0 })
                .collect(),
            before: Timeline::from(first),
            after: Timeline::from(first),
            left_alone: 0,
        }
    }

    fn decide(&mut self, page: Page) -> Vec<Move> {
        let mut moves = Vec::new();
        for key in page.keys {
            let Some(seen_millis) = key.millis_left.and_then(|left| i64::try_from(left).ok()) else {
                continue;
            };
            let second = self.origin.second_of(page.at_millis.saturating_add(seen_millis));
            if !self.shown.contains(&second) {
                continue;
            }
            self.before.add(second);
            let Some(index) = self.targets.iter().position(|target| target.seconds.contains(&second)) else {
                self.after.add(second);
                continue;
            };
            let target = &mut self.targets[index];
            target.position = (target.position + GOLDEN_RATIO).fract();
            // Never by more than the spread, and within the time that is left.
            let latest = self.origin.millis_of(target.seconds.start) - page.at_millis;
            let earliest = (seen_millis - self.spread_millis).max(LEAST_LIFE_MILLIS);
            let wanted_millis = earliest + ((latest - earliest) as f64 * target.position) as i64;
            let planned = Move { key: key.name, target: index, seen_millis, wanted_millis };
            if earliest < latest && wanted_millis < seen_millis {
                moves.push(planned);
            } else {
                self.account_for(&planned, page.at_millis, false);
            }
        }
        moves
    }

    fn account_for(&mut self, key: &Move, at_millis: i64, done: bool) {
        self.targets[key.target].shortened += u64::from(done);
        self.left_alone += u64::from(!done);
        self.after
            .add(self.origin.second_of(at_millis + if done { key.wanted_millis } else { key.seen_millis }));
    }
}

#[cfg(test)]
mod tests {
    use super::super::walk::Key;
    use super::*;

    fn new_lives(cliff_second: usize) -> Vec<i64> {
        let mut plan =
            Plan::new(Origin::at(0), 600_000, std::iter::once(cliff_second..cliff_second + 1).collect());
        let key = Key { millis_left: Some(cliff_second as u64 * 1000), ..Key::default() };
        plan.decide(Page { keys: vec![key; 5000], ..Page::default() })
            .iter()
            .map(|key| key.wanted_millis)
            .collect()
    }

    #[test]
    fn lives_are_even_over_the_spread_or_the_time_that_is_left() {
        for (cliff, range) in [(3600, 3000..3600), (21, 1..21)] {
            let mut timeline = Timeline::default();
            new_lives(cliff).iter().for_each(|life| timeline.add(*life as usize / 1000));
            assert_eq!(timeline.keys_in(range.clone()), 5000);
            assert!(timeline.busiest_second_in(range.clone()) <= 5000 / range.len() as u64 + 4);
        }
        assert_eq!(new_lives(1), [0; 0]);
    }
}
