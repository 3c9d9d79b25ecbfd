//! Which entry is due next, among up to a million. Times are Unix milliseconds; nothing here does I/O.

use std::cmp::Ordering;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BinaryHeap};
use std::hash::BuildHasher;

use super::plan::ROUNDING;
use crate::entry::{Id, IdRef, Ids};

const NEVER: i64 = i64::MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Present,
    /// Absent, or a null marker.
    Vacant,
    /// Its row went, and the removal budget is spent.
    Withheld,
    /// Its row cannot be an entry.
    Rejected,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Standing {
    /// When to look at it next; `None` leaves it to the next survey.
    pub wake: Option<i64>,
    pub expiry: Option<i64>,
    pub condition: Condition,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Census {
    pub tracked: u64,
    pub overdue: u64,
    pub oldest_overdue_millis: i64,
    pub withheld: u64,
    pub rejected: u64,
}

struct Slot {
    wake: i64,
    expiry: i64,
    round: u32,
    condition: Condition,
    taken: bool,
}

/// Void unless its slot has the same time.
struct Timer {
    wake: i64,
    id: Id,
}

pub struct Tracker {
    /// By the id's hash, so that each id is stored once. A hash table would need twice the memory as it grew.
    slots: BTreeMap<u64, Slot>,
    timers: BinaryHeap<Timer>,
    hasher: foldhash::quality::RandomState,
    capacity: usize,
    round: u32,
}

impl Tracker {
    pub fn new(capacity: usize) -> Self {
        Self {
            slots: BTreeMap::new(),
            timers: BinaryHeap::new(),
            hasher: Default::default(),
            capacity,
            round: 0,
        }
    }

    pub fn begin_survey(&mut self) {
        self.round = self.round.wrapping_add(1);
    }

    /// Whether this survey has met the id already.
    pub fn is_surveyed(&self, id: IdRef<'_>) -> bool {
        self.slot(id).is_some_and(|slot| slot.round == self.round)
    }

    pub fn contains(&self, id: IdRef<'_>) -> bool {
        self.slot(id).is_some()
    }

    /// Records what a survey found. Returns false if there is no room.
    pub fn note(&mut self, id: IdRef<'_>, mut found: Standing) -> bool {
        let round = self.round;
        if let Some(slot) = self.slots.get_mut(&self.hasher.hash_one(id)) {
            slot.round = round;
            let is_same = found.expiry.unwrap_or(NEVER).abs_diff(slot.expiry) <= ROUNDING as u64;
            if slot.taken
                || (is_same && slot.condition == Condition::Present && found.condition == Condition::Present)
            {
                return true;
            }
            if is_same && matches!(slot.condition, Condition::Withheld | Condition::Rejected) {
                found.condition = slot.condition;
            }
            // An ordinary entry that expired before we could rebuild it is gone, but still overdue.
            if found.condition == Condition::Vacant && found.expiry.is_none() {
                found.expiry = found.wake.filter(|&now| slot.expiry < now).map(|_| slot.expiry);
            }
        }
        self.set(id, Some(found))
    }

    /// Forgets the ids that a whole survey did not meet.
    pub fn end_survey(&mut self) {
        self.slots.retain(|_, slot| slot.round == self.round || slot.taken);
        if self.timers.len() > self.slots.len() + self.slots.len() / 8 {
            let live = |timer: &Timer| {
                self.slots
                    .get(&self.hasher.hash_one(timer.id.as_ref()))
                    .is_some_and(|slot| slot.wake == timer.wake)
            };
            self.timers.retain(live);
            self.timers.shrink_to_fit();
        }
    }

    /// Replaces an id's standing, or forgets the id. Returns false if there is no room.
    pub fn set(&mut self, id: IdRef<'_>, standing: Option<Standing>) -> bool {
        let key = self.hasher.hash_one(id);
        let Some(Standing { wake, expiry, condition }) = standing else {
            self.slots.remove(&key);
            return true;
        };
        let (wake, expiry) = (wake.unwrap_or(NEVER), expiry.unwrap_or(NEVER));
        let is_full = self.slots.len() >= self.capacity;
        let has_timer = match self.slots.entry(key) {
            Entry::Vacant(_) if is_full => return false,
            Entry::Vacant(entry) => {
                entry.insert(Slot { wake, expiry, round: self.round, condition, taken: false });
                false
            }
            Entry::Occupied(entry) => {
                let slot = entry.into_mut();
                let has_timer = slot.wake == wake && !slot.taken;
                *slot = Slot { wake, expiry, round: slot.round, condition, taken: false };
                has_timer
            }
        };
        if wake != NEVER && !has_timer {
            self.timers.push(Timer { wake, id: id.to_id() });
        }
        true
    }

    /// Puts an entry that has just been found missing ahead of all others.
    pub fn hasten(&mut self, id: IdRef<'_>) {
        if self.slot(id).is_some_and(|slot| slot.condition == Condition::Present && !slot.taken) {
            self.set(id, Some(Standing { wake: Some(-1), expiry: None, condition: Condition::Vacant }));
        }
    }

    /// The most overdue ids. Each must come back through [`Self::set`] or [`Self::put_back`].
    pub fn take_due(&mut self, now: i64, most: usize) -> Ids {
        let mut ids = Ids::default();
        while ids.len() < most && self.next_wake().is_some_and(|wake| wake <= now) {
            let Some(Timer { wake, id }) = self.timers.pop() else { break };
            let slot = self.slots.get_mut(&self.hasher.hash_one(id.as_ref()));
            if let Some(slot) = slot.filter(|slot| slot.wake == wake && !slot.taken) {
                slot.taken = true;
                ids.push(id.as_ref());
            }
        }
        ids
    }

    /// Returns ids to their places in the queue, after a rebuild that failed.
    pub fn put_back(&mut self, ids: &Ids) {
        for id in ids.iter() {
            if let Some(slot) = self.slots.get_mut(&self.hasher.hash_one(id)).filter(|slot| slot.taken) {
                slot.taken = false;
                self.timers.push(Timer { wake: slot.wake, id: id.to_id() });
            }
        }
    }

    pub fn next_wake(&self) -> Option<i64> {
        self.timers.peek().map(|timer| timer.wake)
    }

    /// How many ids are due at this time.
    pub fn due(&self, now: i64) -> u64 {
        self.slots.values().filter(|slot| slot.wake <= now).count() as u64
    }

    pub fn census(&self, now: i64) -> Census {
        let mut census = Census { tracked: self.slots.len() as u64, ..Census::default() };
        for slot in self.slots.values() {
            if slot.expiry < now {
                census.overdue += 1;
                // An expiry of 0 is how applications say "expired", and tells no age.
                let age = if slot.expiry > 0 { now - slot.expiry } else { 0 };
                census.oldest_overdue_millis = census.oldest_overdue_millis.max(age);
            }
            census.withheld += u64::from(slot.condition == Condition::Withheld);
            census.rejected += u64::from(slot.condition == Condition::Rejected);
        }
        census
    }

    fn slot(&self, id: IdRef<'_>) -> Option<&Slot> {
        self.slots.get(&self.hasher.hash_one(id))
    }
}

/// The earliest is the greatest, so that it tops the heap.
impl Ord for Timer {
    fn cmp(&self, other: &Self) -> Ordering {
        other.wake.cmp(&self.wake)
    }
}

impl PartialOrd for Timer {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Timer {
    fn eq(&self, other: &Self) -> bool {
        self.wake == other.wake
    }
}

impl Eq for Timer {}

#[cfg(test)]
mod tests {
    use super::*;

    fn note(tracker: &mut Tracker, id: &str, expiry: i64) -> bool {
        let standing =
            Standing { wake: Some(expiry - 10), expiry: Some(expiry), condition: Condition::Present };
        tracker.note(Id::from(id).as_ref(), standing)
    }

    fn texts(ids: &Ids) -> Vec<String> {
        ids.iter().map(IdRef::to_text).collect()
    }

    #[test]
    fn the_most_overdue_come_first_and_keep_their_place_after_a_failure() {
        let mut tracker = Tracker::new(10);
        for (id, expiry) in [("b", 2000), ("later", 90_000), ("a", 1000), ("c", 3000)] {
            note(&mut tracker, id, expiry);
        }
        let taken = tracker.take_due(5000, 2);
        assert_eq!(texts(&taken), ["a", "b"]);
        note(&mut tracker, "a", 4000);
        assert_eq!(texts(&tracker.take_due(5000, 9)), ["c"], "an id is not handed out twice");
        tracker.put_back(&taken);
        tracker.hasten(Id::from("later").as_ref());
        assert_eq!(texts(&tracker.take_due(5000, 9)), ["later", "a", "b"]);
        let census = tracker.census(5000);
        assert_eq!((census.overdue, census.oldest_overdue_millis), (3, 4000));
    }

    #[test]
    fn surveys_move_timers_forget_the_gone_and_do_not_grow() {
        let mut tracker = Tracker::new(2);
        assert!(note(&mut tracker, "gone", 1000) && note(&mut tracker, "kept", 1000));
        assert!(!note(&mut tracker, "third", 1000));
        for round in 1..100 {
            tracker.begin_survey();
            note(&mut tracker, "kept", round * 10_000);
            tracker.end_survey();
        }
        assert_eq!((tracker.slots.len(), tracker.timers.len()), (1, 1));
        assert!(tracker.take_due(980_000, 9).is_empty());
        assert_eq!(texts(&tracker.take_due(990_000, 9)), ["kept"]);
    }
}
