//! What the keys that were looked at add up to, in bounded memory.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;

use super::markers::{Clues, Conventions};
use super::timeline::{Origin, Timeline};
use super::walk::{Key, Page};
use crate::observe::folding::{Groups, Total};
use crate::observe::sampling::Reservoir;

/// Enough to name the prefix of a cliff of 1,000 keys among ten million.
const EXPIRIES_KEPT: usize = 50_000;
const NAME_BYTES_KEPT: usize = 200;

#[derive(Debug, Clone, Default)]
pub struct Totals {
    pub bytes: u64,
    pub without_ttl: u64,
    pub permanent: u64,
    /// Envelopes need no TTL, unless others of their family have one.
    pub envelopes_without_ttl: u64,
    pub envelopes_have_ttl: bool,
    pub clues: Clues,
}

impl Total for Totals {
    fn merge(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.without_ttl += other.without_ttl;
        self.permanent += other.permanent;
        self.envelopes_without_ttl += other.envelopes_without_ttl;
        self.envelopes_have_ttl |= other.envelopes_have_ttl;
        self.clues.merge(other.clues);
    }
}

#[derive(Debug, Clone)]
pub struct Big {
    pub name: Vec<u8>,
    pub bytes: u64,
    pub is_estimated: bool,
    pub node: String,
}

pub struct Census {
    pub origin: Origin,
    pub examined: u64,
    pub denied: u64,
    /// By node.
    pub strays: BTreeMap<String, u64>,
    pub groups: Groups<Totals>,
    pub timeline: Timeline,
    /// The application's keys, biggest first.
    pub biggest: Vec<Big>,
    top: usize,
    /// Some keys, each with the second in which it expires.
    expiries: Reservoir<(usize, Box<[u8]>)>,
}

impl Census {
    pub fn new(origin: Origin, top: usize) -> Self {
        Self {
            origin,
            examined: 0,
            denied: 0,
            strays: BTreeMap::new(),
            groups: Groups::default(),
            timeline: Timeline::default(),
            biggest: Vec::new(),
            top,
            expiries: Reservoir::new(EXPIRIES_KEPT, fastrand::Rng::new()),
        }
    }

    pub fn add(&mut self, node: &str, page: Page, conventions: &Conventions) {
        self.examined += page.keys.len() as u64;
        self.denied += page.denied;
        if page.strays > 0 {
            *self.strays.entry(node.to_owned()).or_default() += page.strays;
        }
        for key in page.keys {
            self.groups.add(&key.name, |totals| {
                totals.bytes += key.bytes.unwrap_or(0);
                let envelopes = conventions.envelopes_at(&key.name);
                totals.envelopes_have_ttl |=
                    envelopes.is_some_and(|envelopes| envelopes.show_ttl(key.millis_left));
                match key.millis_left {
                    Some(_) => {}
                    None if conventions.is_permanent(&key.name) => totals.permanent += 1,
                    None if envelopes.is_some() => totals.envelopes_without_ttl += 1,
                    None => totals.without_ttl += 1,
                }
                totals.clues.note(&key, conventions);
            });
            if let Some(left) = key.millis_left {
                let second = self.origin.second_of(page.at_millis.saturating_add_unsigned(left));
                self.timeline.add(second);
                self.expiries.offer(|| (second, key.name[..key.name.len().min(NAME_BYTES_KEPT)].into()));
            }
            let Some(bytes) = key.bytes.filter(|_| !conventions.is_ours(&key.name)) else { continue };
            let is_bigger = self.biggest.get(self.top - 1).is_none_or(|smallest| bytes > smallest.bytes);
            // A random sample may meet a key twice.
            if is_bigger && self.biggest.iter().all(|big| big.name != key.name) {
                let place = self.biggest.partition_point(|big| big.bytes >= bytes);
                let Key { name, is_estimated, .. } = key;
                self.biggest.insert(place, Big { name, bytes, is_estimated, node: node.to_owned() });
                self.biggest.truncate(self.top);
            }
        }
    }

    /// A sample of the keys that expire in these seconds.
    pub fn expiring_in(&self, seconds: &Range<usize>) -> impl Iterator<Item = &[u8]> {
        self.expiries.items().iter().filter(|(second, _)| seconds.contains(second)).map(|(_, name)| &**name)
    }

    /// The pattern that most of them have.
    pub fn commonest_pattern_in(&self, seconds: &Range<usize>) -> Option<Vec<u8>> {
        let mut patterns = HashMap::<Vec<u8>, u64>::default();
        self.expiring_in(seconds)
            .for_each(|name| *patterns.entry(self.groups.pattern_of(name)).or_default() += 1);
        patterns.into_iter().map(|(pattern, keys)| (keys, pattern)).max().map(|(_, pattern)| pattern)
    }
}
