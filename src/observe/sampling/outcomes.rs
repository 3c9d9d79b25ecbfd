//! Working out which reads of a recording hit and which missed. Pure.
//!
//! Most reads are certain: an earlier write in the recording decided them, or the key was not written
//! before it was looked for. A read that is followed by a write is a *doubt*, since filling a miss looks
//! the same as writing through. INFO says how many reads missed in each slice, so the share of misses
//! among each family's doubts is fitted to those counts, by least squares over the latest slices.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};

use super::commands::Action;
use super::monitor::Presence;
use super::recording::{Event, Recording};
use super::{Access, Burst, Caches, Use};
use crate::observe::folding::fold;

const SLICES_KEPT: usize = 300;
/// What each slice counts for beside the next, so that the fit follows a change of behaviour.
const FADING: f64 = 0.99;
/// What a doubt's first guess counts for, beside one slice that holds one such read.
const WEIGHT_OF_GUESS: f64 = 0.25;
/// A share from here up may really be 1, as it is for an application that only fills its misses.
const NEARLY_ALL: f64 = 0.75;
/// A key that expires just after it was read looks like a miss, and puts its slice out by one.
const ONE_STRAY_SLICE_IN: usize = 50;
const ROUNDS: usize = 60;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Doubt {
    /// The same client went on to store the key.
    StoredByReader,
    StoredByAnother,
    Deleted,
    /// It was stored before the read, and has expired or been evicted since.
    Vanished,
    /// It exists, but may have been stored unseen, after the tail.
    FoundLate,
    /// Not the application's, or not looked for. It is fitted only to account for its misses.
    Unsought,
}

impl Doubt {
    fn first_guess(self) -> f64 {
        match self {
            Self::StoredByReader => 1.0,
            Self::StoredByAnother | Self::Vanished | Self::Unsought => 0.5,
            Self::Deleted | Self::FoundLate => 0.0,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Finding {
    Hit,
    Miss,
    Doubtful(Doubt),
}

/// A family of keys, and a kind of doubt.
type Class = (Vec<u8>, Doubt);

/// One slice: its doubts, and the misses that certain reads do not account for.
struct Equation {
    doubts: HashMap<Class, f64>,
    misses: f64,
}

/// What has been learnt about one node's doubts.
#[derive(Default)]
pub struct Outcomes {
    equations: VecDeque<Equation>,
    miss_shares: HashMap<Class, f64>,
}

impl Outcomes {
    /// `is_ours` has an answer for each of the recording's clients.
    pub fn burst(
        &mut self,
        recording: Recording,
        presence: &Presence,
        is_ours: &[bool],
        caches: &Caches,
    ) -> Burst {
        let events = &recording.events;
        let cache_of: Vec<_> = events.iter().map(|event| caches.holding(&event.key)).collect();
        let class = |index: usize, doubt| match (doubt, cache_of[index]) {
            (Doubt::Unsought, _) => (Vec::new(), doubt),
            (_, Some(cache)) => (cache.as_bytes().to_vec(), doubt),
            (_, None) => (fold(&events[index].key), doubt),
        };
        let findings =
            if presence.events > 0 { find(&recording, presence) } else { vec![None; events.len()] };
        if presence.events > 0 {
            self.learn(&recording, &findings, class);
        }
        let miss = |(index, finding): (usize, &Option<Finding>)| match (*finding)? {
            Finding::Hit => Some(0.0),
            Finding::Miss => Some(1.0),
            Finding::Doubtful(Doubt::Unsought) => None,
            Finding::Doubtful(doubt) => Some(self.miss_share(&class(index, doubt))),
        };
        let misses: Vec<Option<f64>> = findings.iter().enumerate().map(miss).collect();

        let mut last_check = vec![None; is_ours.len()];
        let mut uses: Vec<Use> = Vec::with_capacity(events.len());
        for ((event, miss), cache) in recording.events.into_iter().zip(misses).zip(cache_of) {
            let Event { key, action, client, is_in_script, is_in_time, .. } = event;
            if is_ours[client] || !is_in_time {
                continue;
            }
            let checked =
                std::mem::replace(&mut last_check[client], (action == Action::Check).then_some(uses.len()));
            let was_checked =
                action == Action::Get && checked.is_some_and(|check: usize| uses[check].key == key);
            let is_lookup =
                matches!(action, Action::Get | Action::Check) && !was_checked && !caches.is_own(&key);
            uses.push(Use { key, action, is_in_script, is_lookup, cache: cache.cloned(), miss });
        }
        let Recording { length, commands, bitfields, .. } = recording;
        Burst { duration: length, weight: 1.0, commands, bitfields, uses }
    }

    fn miss_share(&self, class: &Class) -> f64 {
        self.miss_shares.get(class).copied().unwrap_or(class.1.first_guess())
    }

    fn learn(
        &mut self,
        recording: &Recording,
        findings: &[Option<Finding>],
        class: impl Fn(usize, Doubt) -> Class,
    ) {
        let mut equations: Vec<Option<Equation>> = Vec::new();
        for slice in &recording.slices {
            let others = (slice.other_reads > 0)
                .then(|| ((Vec::new(), Doubt::Unsought), f64::from(slice.other_reads)));
            let doubts = others.into_iter().collect();
            equations.push(slice.misses.map(|misses| Equation { doubts, misses: misses as f64 }));
        }
        for (index, (event, finding)) in recording.events.iter().zip(findings).enumerate() {
            match (&mut equations[event.slice], finding) {
                (Some(equation), Some(Finding::Miss)) => equation.misses -= 1.0,
                (Some(equation), Some(Finding::Doubtful(doubt))) => {
                    *equation.doubts.entry(class(index, *doubt)).or_default() += 1.0;
                }
                _ => {}
            }
        }
        let known = self.equations.len();
        self.equations.extend(equations.into_iter().flatten().filter(|equation| !equation.doubts.is_empty()));
        if self.equations.len() > known {
            self.equations.drain(..self.equations.len().saturating_sub(SLICES_KEPT));
            self.miss_shares = self.fit(&[]);
            let always_missing = self.always_missing();
            self.miss_shares.extend(always_missing.iter().map(|class| (class.clone(), 1.0)));
            self.miss_shares = self.fit(&always_missing);
        }
    }

    /// The classes that nearly always miss, and that hardly a slice shows to have hit. Least squares alone would
    /// let them trade a few points with a family whose reads come at the same moments.
    fn always_missing(&self) -> Vec<Class> {
        let mut candidates: Vec<_> =
            self.miss_shares.iter().filter(|(_, share)| **share >= NEARLY_ALL).collect();
        candidates.sort_by(|one, other| other.1.total_cmp(one.1));
        let mut spare: Vec<f64> = self.equations.iter().map(|equation| equation.misses).collect();
        candidates.retain(|(class, _)| {
            let reads =
                || self.equations.iter().map(|equation| equation.doubts.get(*class).copied().unwrap_or(0.0));
            let shown_to_hit = reads().zip(&spare).filter(|(reads, spare)| *reads > spare.max(0.0)).count();
            let fits = shown_to_hit <= reads().filter(|reads| *reads > 0.0).count() / ONE_STRAY_SLICE_IN;
            if fits {
                reads().zip(&mut spare).for_each(|(reads, spare)| *spare -= reads);
            }
            fits
        });
        candidates.into_iter().map(|(class, _)| class.clone()).collect()
    }

    /// Improves one class's share at a time, starting from the last fit.
    fn fit(&self, fixed: &[Class]) -> HashMap<Class, f64> {
        let mut columns: HashMap<&Class, Vec<(usize, f64)>> = HashMap::default();
        let (mut errors, mut weights) = (Vec::new(), Vec::new());
        for (row, equation) in self.equations.iter().rev().enumerate() {
            let doubts = || equation.doubts.iter();
            doubts().for_each(|(class, reads)| columns.entry(class).or_default().push((row, *reads)));
            errors.push(
                equation.misses - doubts().map(|(class, reads)| reads * self.miss_share(class)).sum::<f64>(),
            );
            // Reads that we know nothing about miss at random, which blurs their slice.
            let blur: f64 =
                doubts().filter(|(class, _)| class.1 == Doubt::Unsought).map(|(_, reads)| reads).sum();
            weights.push(FADING.powi(row as i32) / (1.0 + blur));
        }
        let mut columns: Vec<_> =
            columns.into_iter().map(|(class, rows)| (class, rows, self.miss_share(class))).collect();
        for _ in 0..ROUNDS {
            for (class, rows, share) in columns.iter_mut().filter(|(class, ..)| !fixed.contains(class)) {
                let (mut pull, mut inertia) =
                    (WEIGHT_OF_GUESS * (class.1.first_guess() - *share), WEIGHT_OF_GUESS);
                for &(row, reads) in &*rows {
                    pull += weights[row] * reads * errors[row];
                    inertia += weights[row] * reads * reads;
                }
                let step = (*share + pull / inertia).clamp(0.0, 1.0) - *share;
                rows.iter().for_each(|&(row, reads)| errors[row] -= reads * step);
                *share += step;
            }
        }
        columns.into_iter().map(|(class, _, share)| (class.clone(), share)).collect()
    }
}

/// A finding for each event that INFO counts as a hit or a miss.
fn find(recording: &Recording, presence: &Presence) -> Vec<Option<Finding>> {
    /// A key's reads since its last write, and whether that write left it there.
    #[derive(Default)]
    struct Open {
        reads: Vec<usize>,
        exists: Option<bool>,
    }
    let events = &recording.events;
    let mut findings = vec![None; events.len()];
    let mut keys: HashMap<&[u8], Open> = HashMap::default();
    for (index, event) in events.iter().enumerate() {
        let open = keys.entry(&event.key).or_default();
        match event.action {
            Action::Watch | Action::Retime => {}
            action if action.access() == Access::Read => open.reads.push(index),
            action => {
                let mut readers = HashSet::default();
                for read in open.reads.drain(..).rev() {
                    let is_writers_last =
                        readers.insert(events[read].client) && events[read].client == event.client;
                    findings[read] = Some(match open.exists {
                        Some(false) => Finding::Miss,
                        _ if is_writers_last && action == Action::Store => {
                            Finding::Doubtful(Doubt::StoredByReader)
                        }
                        Some(true) => Finding::Hit,
                        None if action == Action::Store => Finding::Doubtful(Doubt::StoredByAnother),
                        None => Finding::Doubtful(Doubt::Deleted),
                    });
                }
                open.exists = Some(action == Action::Store);
            }
        }
    }
    for (key, open) in keys {
        let finding = match (open.exists, presence.exists.get(key)) {
            (Some(false), _) | (None, Some(false)) => Finding::Miss,
            (Some(true), Some(false)) => Finding::Doubtful(Doubt::Vanished),
            (Some(true), _) => Finding::Hit,
            (None, Some(true)) if recording.is_tail_whole => Finding::Hit,
            (None, Some(true)) => Finding::Doubtful(Doubt::FoundLate),
            (None, None) => Finding::Doubtful(Doubt::Unsought),
        };
        open.reads.into_iter().for_each(|read| findings[read] = Some(finding));
    }
    // Past the limit only keys that came earlier are known, and those are the hot ones.
    findings
        .iter_mut()
        .skip(presence.events)
        .flatten()
        .for_each(|late| *late = Finding::Doubtful(Doubt::Unsought));
    findings
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Each slice is its commands, each after its client's name, and its true number of misses.
    fn burst(outcomes: &mut Outcomes, slices: &[(Vec<String>, u64)], absent: &[&str]) -> Burst {
        let (mut recording, mut misses) = (Recording::new(0, Duration::from_secs(1)), 0);
        recording.begin(Some(0));
        for (index, (commands, missed)) in slices.iter().enumerate() {
            for command in commands {
                let (client, words) = command.split_once(' ').unwrap();
                let database = u8::from(client == "elsewhere");
                recording
                    .record(&format!("5.000000 [{database} {client}] \"{}\"", words.replace(' ', "\" \"")));
            }
            misses += missed;
            recording.end_slice(Some(misses), index + 1 == slices.len());
        }
        recording.is_tail_whole = true;
        let exists =
            |event: &Event| (event.key.clone(), absent.iter().all(|key| key.as_bytes() != event.key));
        let presence = Presence { exists: recording.events.iter().map(exists).collect(), events: usize::MAX };
        let is_ours: Vec<bool> =
            recording.clients.iter().map(|(address, named)| *named || address == "us").collect();
        outcomes.burst(recording, &presence, &is_ours, &Caches::new("cacheops:", []))
    }

    fn lookups(commands: &[&str], misses: u64, absent: &[&str]) -> Vec<String> {
        let commands = commands.iter().map(|command| command.to_string()).collect();
        let burst = burst(&mut Outcomes::default(), &[(commands, misses)], absent);
        let show = |used: &Use| {
            format!("{} {}", used.key.escape_ascii(), if used.is_hit().unwrap() { "hit" } else { "miss" })
        };
        burst.lookups().map(show).collect()
    }

    #[test]
    fn only_the_applications_lookups_in_our_database_count() {
        let commands = [
            "a MGET one two",
            "elsewhere GET one",
            "us EVALSHA ours 1 one",
            "lua GET one",
            "new CLIENT SETNAME cacheopsd",
            "new GET one",
            "a EVALSHA theirs 1 three",
            "lua GET three",
            "a EXISTS four",
            "a GET four",
            "a TTL four",
            "a HGETALL cacheops:hot",
        ];
        assert_eq!(lookups(&commands, 1, &["two"]), ["one hit", "two miss", "three hit", "four hit"]);
    }

    #[test]
    fn writes_in_between_decide_later_reads() {
        let commands = ["a GET k", "b DEL k", "a GET k", "c GET k", "a SET k v", "c GET k", "c EXPIRE k 9"];
        assert_eq!(lookups(&commands, 2, &[]), ["k hit", "k miss", "k miss", "k hit"]);
    }

    #[test]
    fn chance_misses_among_writes_through_do_not_flatter_the_family_that_is_filled() {
        let (mut outcomes, mut random) = (Outcomes::default(), fastrand::Rng::with_seed(2));
        let (mut fills, mut found) = (0.0, 0.0);
        for round in 0..50 {
            let mut slice = |_| {
                let filled = (0..10).filter(|_| random.bool()).count();
                let chance = (0..10).filter(|_| random.u8(..10) == 0).count();
                let family = |n| if n < filled { "filled" } else { "updated" };
                let keys = (0..filled + 10).map(|n| format!("{}:{}", family(n), random.u64(..)));
                let commands = keys.flat_map(|key| [format!("a GET {key}"), format!("a SET {key} v")]);
                (commands.collect(), (filled + chance) as u64)
            };
            let burst = burst(&mut outcomes, &[(); 5].map(&mut slice), &[]);
            for used in burst.lookups().filter(|used| round >= 10 && used.key.starts_with(b"filled")) {
                (fills, found) = (fills + 1.0, found + used.miss.unwrap());
            }
        }
        assert!((found / fills - 1.0).abs() < 0.01, "{found} of {fills}");
    }

    #[test]
    fn a_family_that_is_filled_is_told_from_one_that_is_written_through() {
        let (mut outcomes, mut random, mut last) = (Outcomes::default(), fastrand::Rng::with_seed(1), None);
        for _ in 0..10 {
            let mut slice = |_| {
                let (fills, updates) = (random.u64(1..8), random.u64(1..8));
                let keys = (0..fills + updates)
                    .map(|n| format!("{}:{}", if n < fills { "filled" } else { "updated" }, random.u64(..)));
                (keys.flat_map(|key| [format!("a GET {key}"), format!("a SET {key} v")]).collect(), fills)
            };
            last = Some(burst(&mut outcomes, &[(); 5].map(&mut slice), &[]));
        }
        for used in last.unwrap().lookups() {
            let truth = f64::from(u8::from(used.key.starts_with(b"filled")));
            assert!((used.miss.unwrap() - truth).abs() < 0.02, "{used:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_commands_and_counts_give_shares_of_misses(
            slices in prop::collection::vec(
                (
                    prop::collection::vec(
                        "(a|b|lua|us|elsewhere) (GET|MGET|SET|MSET|DEL|EXISTS|HGET|EVALSHA|CLIENT|BITFIELD|XREAD|RENAME|FLUSHALL)\
                         ( (x|y|z|0|2|-1|99999999999999999999|18446744073709551615|SETNAME|STREAMS|NX|\\\\)){0,5}",
                        0..12,
                    ),
                    0..20u64,
                ),
                1..5,
            ),
        ) {
            let mut outcomes = Outcomes::default();
            for absent in [&["x"][..], &["y", "z"], &[]] {
                for miss in burst(&mut outcomes, &slices, absent).uses.iter().filter_map(|used| used.miss) {
                    prop_assert!((0.0..=1.0).contains(&miss), "{miss}");
                }
            }
        }
    }
}
