//! Key patterns in Redis that could be this table's, going by their names alone, and how long their keys live.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::duration::Period;
use crate::entry::{Column, Kind, Template};
use crate::observe::Scan;
use crate::store::{Batch, Store, StoreError};

/// What the schedules suit where no entry shows a lifetime.
pub const USUAL_TTL: Period = Period::seconds(3600);

/// Any key may be one of them; one that has the table's name in it is worth a longer search.
const ANY_KEYS_SCANNED: u64 = 20_000;
const NAMED_KEYS_SCANNED: u64 = 2_000_000;
const ENOUGH_NAMED_KEYS: usize = 5000;
const MOST_FAMILIES: usize = 30;
const KEYS_KEPT: usize = 100;
const LONGEST_KEY: usize = 256;
const MOST_COPIES: usize = 100;

pub type Keys = BTreeSet<Vec<u8>>;

pub struct Family {
    pub template: String,
    /// The keys end in a copy's number, below this.
    pub copies: Option<usize>,
    /// A binary id is spelt as a UUID.
    pub has_dashes: bool,
    /// There are several keys, and they have the table's name in them.
    pub is_named: bool,
    pub keys: Vec<String>,
}

/// What `category` and `categories` have in common.
fn stem(name: &str) -> String {
    name.trim_end_matches('y').to_lowercase()
}

/// Some of the application's keys from every primary, and more of those that have this name in them.
pub async fn sample_keys(store: &Store, name: Option<&str>) -> Result<Keys, StoreError> {
    let any_case = |name| {
        stem(name)
            .chars()
            .map(|letter| format!("[{letter}{}]", letter.to_ascii_uppercase()))
            .collect::<String>()
    };
    let mut keys = Keys::new();
    for node in store.primaries().await? {
        let mut scan = Scan::of(&node).up_to(ANY_KEYS_SCANNED);
        while let Some(page) = scan.next_page().await? {
            keys.extend(page);
        }
        let Some(name) = name.filter(|_| scan.cursor().is_some()) else { continue };
        let mut scan = Scan::of(&node).matching(format!("*{}*", any_case(name))).up_to(NAMED_KEYS_SCANNED);
        let enough = keys.len() + ENOUGH_NAMED_KEYS;
        while keys.len() < enough
            && let Some(page) = scan.next_page().await?
        {
            keys.extend(page);
        }
    }
    keys.retain(|key| key.len() <= LONGEST_KEY && !key.starts_with(store.namespace().as_bytes()));
    Ok(keys)
}

/// The milliseconds that the youngest of these keys has left, if any has a TTL.
pub async fn longest_ttl<K: AsRef<[u8]>>(
    store: &Store,
    keys: impl IntoIterator<Item = K>,
) -> Result<Option<i64>, StoreError> {
    let mut batch = Batch::default();
    for key in keys.into_iter().take(KEYS_KEPT) {
        batch.push(key.as_ref(), redis::cmd("PTTL").arg(key.as_ref()).take());
    }
    Ok(store.send(batch).await?.decode::<i64>()?.into_iter().max().filter(|&millis| millis > 0))
}

/// The lifetime that entries were probably given, if the youngest has this much left.
pub fn lifetime_of(millis: i64) -> Period {
    let unit = if millis > 120_000 { 60 } else { 1 };
    Period::seconds((millis as u64).div_ceil(unit * 1000) * unit)
}

/// This text as a fixed part of a key's pattern.
pub fn literal(text: &str) -> String {
    text.replace('{', "{{").replace('}', "}}")
}

/// The families whose keys could hold this id, the likeliest for the table `name` first.
pub fn group(keys: &Keys, id: &[Column], name: &str) -> Vec<Family> {
    let keys: Vec<&str> = keys.iter().filter_map(|key| str::from_utf8(key).ok()).collect();
    let as_uuid = |part: &Column| match part.kind {
        Kind::Binary => Column { kind: Kind::Uuid, ..part.clone() },
        _ => part.clone(),
    };
    let mut families = group_by(&keys, id, false);
    if id.iter().any(|part| part.kind == Kind::Binary) {
        families.extend(group_by(&keys, &id.iter().map(as_uuid).collect::<Vec<_>>(), true));
    }
    for family in &mut families {
        family.is_named = family.keys.len() > 1 && family.template.to_lowercase().contains(&stem(name));
    }
    families.sort_by_key(|family| std::cmp::Reverse((family.is_named, family.keys.len())));
    families.truncate(MOST_FAMILIES);
    families
}

fn group_by(keys: &[&str], id: &[Column], has_dashes: bool) -> Vec<Family> {
    let mut families: BTreeMap<(String, bool), Family> = BTreeMap::new();
    for &key in keys {
        let copy =
            key.rsplit_once(':').and_then(|(rest, number)| Some((rest, number.parse::<usize>().ok()?)));
        let readings =
            [(key, None)].into_iter().chain(copy.map(|(rest, copy)| (rest, Some(copy.saturating_add(1)))));
        for (name, copies) in readings.filter(|(_, copies)| *copies <= Some(MOST_COPIES)) {
            for template in templates(name, id) {
                let family = families.entry((template.clone(), copies.is_some()));
                let family = family.or_insert(Family {
                    template,
                    copies,
                    has_dashes,
                    is_named: false,
                    keys: Vec::new(),
                });
                family.copies = family.copies.max(copies);
                family.keys.extend((family.keys.len() < KEYS_KEPT).then(|| key.to_owned()));
            }
        }
    }
    // `KEY:3` on its own is then one copy of another family.
    let copied: BTreeSet<String> = families.keys().filter(|name| name.1).map(|name| name.0.clone()).collect();
    let is_one_copy = |template: &str| {
        template
            .rsplit_once(':')
            .is_some_and(|(rest, last)| last.parse::<usize>().is_ok() && copied.contains(rest))
    };
    families.into_values().filter(|family| !is_one_copy(&family.template)).collect()
}

/// Each way of reading consecutive words of the key as an id.
fn templates(key: &str, id: &[Column]) -> Vec<String> {
    let kinds: Vec<Kind> = id.iter().map(|part| part.kind.clone()).collect();
    let is_numeric = kinds.iter().all(|kind| *kind == Kind::Integer);
    let separates =
        |letter: char| if is_numeric { !letter.is_ascii_digit() } else { ":/|{}".contains(letter) };
    let place = |word: &str| {
        let start = word.as_ptr() as usize - key.as_ptr() as usize;
        start..start + word.len()
    };
    let words: Vec<Range<usize>> = key.split(separates).filter(|word| !word.is_empty()).map(place).collect();
    let template = |words: &[Range<usize>]| {
        let (mut template, mut done) = (String::new(), 0);
        for (word, column) in words.iter().zip(id) {
            template += &format!("{}{{{}}}", literal(&key[done..word.start]), column.name);
            done = word.end;
        }
        template + &literal(&key[done..])
    };
    let fits = |text: &String| {
        text.parse::<Template>().is_ok_and(|found| found.parse(key.as_bytes(), &kinds).is_some())
    };
    words.windows(kinds.len()).map(template).filter(fits).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn every_family_has_a_pattern_that_reads_its_keys(
            keys in prop::collection::btree_set("(p|é|[0-9]{1,3}|18446744073709551615|[:/|{}*_-]){1,8}", 1..12),
            kinds in prop::collection::vec(prop::sample::select(vec![Kind::Integer, Kind::Text]), 1..3),
        ) {
            let column = |(place, kind): (usize, &Kind)| Column { name: format!("id{place}"), kind: kind.clone() };
            let id = Vec::from_iter(kinds.iter().enumerate().map(column));
            for family in group(&keys.into_iter().map(String::into_bytes).collect(), &id, "p") {
                let template: Template = family.template.parse().unwrap();
                for key in &family.keys {
                    let name = family.copies.map_or(key.as_str(), |_| key.rsplit_once(':').unwrap().0);
                    prop_assert!(template.parse(name.as_bytes(), &kinds).is_some(), "{template} and {key}");
                }
            }
        }
    }
}
