//! What the parsers make of valid input that has been damaged: no panic, no endless work, no leak.
//!
//! A *seed* is a valid input, and a *mutant* is a seed after a few random edits. The edits are the same in
//! each run. `PROPTEST_CASES=200000 scripts/test --test fuzz --lib` tries far more of them. Parsers that are
//! private to their module, such as those of the databases' logs, have such tests beside them.

#[path = "../support/mod.rs"]
mod support;

mod ids;
mod sql;
mod urls;
mod values;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestRunner};

/// Holds the mutants of these seeds to `property`. `words` are pieces that mean something to the parser.
#[track_caller]
fn fuzz<S: AsRef<[u8]>>(seeds: &[S], words: &[&str], property: impl Fn(&[u8])) {
    let seeds: Vec<Vec<u8>> = seeds.iter().map(|seed| seed.as_ref().to_vec()).collect();
    seeds.iter().for_each(|seed| property(seed));
    let words: Vec<Vec<u8>> = words.iter().map(|word| word.as_bytes().to_vec()).collect();
    let stretch = (select(seeds.clone()), any::<Index>(), 0..24usize).prop_map(|(seed, from, length)| {
        seed.iter().skip(from.index(seed.len())).take(length).copied().collect()
    });
    let piece =
        prop_oneof![4 => select(words), 2 => stretch, 1 => vec(any::<u8>(), 0..4), 2 => Just(Vec::new())];
    let times = prop_oneof![20 => Just(1), 1 => 2..200usize];
    let cut = prop_oneof![10 => Just(0), 10 => 1..8usize, 1 => Just(usize::MAX / 2)];
    let mutants =
        (select(seeds), vec((any::<Index>(), cut, piece, times), 1..5)).prop_map(|(mut seed, edits)| {
            for (at, cut, piece, times) in edits {
                let at = at.index(seed.len() + 1);
                seed.splice(at..(at + cut).min(seed.len()), piece.repeat(times));
            }
            seed
        });
    let config =
        ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() };
    let outcome = TestRunner::new(config).run(&mutants, |mutant| {
        property(&mutant);
        Ok(())
    });
    if let Err(proptest::test_runner::TestError::Fail(why, mutant)) = &outcome {
        panic!("{why}\nthe smallest input that fails: {}", mutant.escape_ascii());
    }
    outcome.unwrap();
}

#[track_caller]
fn fuzz_text(seeds: &[&str], words: &[&str], property: impl Fn(&str)) {
    fuzz(seeds, words, |bytes| property(&String::from_utf8_lossy(bytes)));
}

/// For input that is made to be costly. It is far from a measure of speed: work that grows much faster than
/// its input takes hours here, or overflows the stack.
#[track_caller]
fn must_end(what: &str, work: impl FnOnce() + Send + 'static) {
    let worker = std::thread::spawn(work);
    support::wait_until(what, || worker.is_finished());
    worker.join().unwrap();
}

fn layout(settings: &str) -> cacheopsd::internals::entry::Layout {
    let mut table: toml::Table = "key = 'p:{id}'\nquery = ''\nttl = '1h'".parse().unwrap();
    table.extend(settings.parse::<toml::Table>().unwrap());
    cacheopsd::internals::entry::Layout::new(&table.try_into().unwrap()).unwrap()
}
