//! Which entry is due next, among up to a million. Times are Unix milliseconds; nothing here does I/O.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::hash::BuildHasher;

use super::plan::{Condition, Plan, ROUNDING};
use crate::entry::{IdRef, Ids};

const NEVER: i64 = i64::MAX;
const HASTENED: i64 = -1;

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

/// Ids that have fallen due, sorted, because rows that lie together cost the database far less.
#[derive(Default)]
struct Window {
    ids: Ids,
    /// How far they have been taken.
    position: usize,
    /// The latest of their wakes. An id whose slot has a later one has been planned anew.
    wake: i64,
}

impl Window {
    fn is_spent(&self) -> bool {
        self.position == self.ids.byte_size()
    }
}

/// An integer is its own key, so that neighbours in the table are neighbours here. Other ids are hashed.
#[derive(Default)]
struct Keys(foldhash::quality::RandomState);

impl Keys {
    fn of(&self, id: IdRef<'_>) -> u64 {
        match id.as_bytes() {
            digits @ [b'1'..=b'9', ..] if digits.len() <= 18 && digits.iter().all(u8::is_ascii_digit) => {
                digits.iter().fold(0, |number, digit| number * 10 + u64::from(digit - b'0'))
            }
            _ => self.0.hash_one(id) | 1 << 63,
        }
    }
}

#[derive(Default)]
pub struct Tracker {
    /// By the id's key, so that each id is stored once. A hash table would need twice the memory as it grew.
    slots: BTreeMap<u64, Slot>,
    /// The ids to wake at each time. Each is void unless its slot has that time.
    timers: BTreeMap<i64, Ids>,
    /// The last is taken from first. There is more than one only while hastened ids go ahead.
    windows: Vec<Window>,
    keys: Keys,
    capacity: usize,
    round: u32,
}

impl Tracker {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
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
    pub fn note(&mut self, id: IdRef<'_>, mut found: Plan) -> bool {
        let round = self.round;
        if let Some(slot) = self.slots.get_mut(&self.keys.of(id)) {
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
        if self.timer_count() > self.slots.len() + self.slots.len() / 8 {
            self.timers.retain(|&wake, ids| {
                let is_live =
                    |id: &IdRef| self.slots.get(&self.keys.of(*id)).is_some_and(|slot| slot.wake == wake);
                *ids = ids.iter().filter(is_live).collect();
                !ids.is_empty()
            });
        }
    }

    fn timer_count(&self) -> usize {
        self.timers.values().map(Ids::len).sum()
    }

    /// The ids that are waiting for their time; none if over `most` are tracked.
    pub fn waiting(&self, most: usize) -> Ids {
        let timers = self.timers.iter().take_while(|_| self.slots.len() <= most);
        let wakes = timers.flat_map(|(&wake, ids)| ids.iter().map(move |id| (id, wake)));
        wakes.filter_map(|(id, wake)| (self.slot(id)?.wake == wake).then_some(id)).collect()
    }

    /// Replaces an id's plan, or forgets the id. Returns false if there is no room.
    pub fn set(&mut self, id: IdRef<'_>, plan: Option<Plan>) -> bool {
        let key = self.keys.of(id);
        let Some(Plan { wake, expiry, condition }) = plan else {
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
            self.timers.entry(wake).or_default().push(id);
        }
        true
    }

    /// Puts an entry that has just been found missing ahead of all others.
    pub fn hasten(&mut self, id: IdRef<'_>) {
        if self.slot(id).is_some_and(|slot| slot.condition == Condition::Present && !slot.taken) {
            self.set(id, Some(Plan { wake: Some(HASTENED), expiry: None, condition: Condition::Vacant }));
        }
    }

    /// Up to `most` of the `window` most overdue ids. Each must come back through [`Self::set`] or
    /// [`Self::put_back`].
    pub fn take_due(&mut self, now: i64, most: usize, window: usize) -> Ids {
        let mut ids = Ids::default();
        while ids.len() < most {
            if self.windows.is_empty() {
                self.open_window(now, window);
            } else {
                self.open_window(HASTENED, window);
            }
            let Some(window) = self.windows.last_mut() else { break };
            let mut next = Ids::default();
            window.position = window.ids.copy_some(window.position, most - ids.len(), &mut next);
            for id in next.iter() {
                let slot = self.slots.get_mut(&self.keys.of(id));
                if let Some(slot) = slot.filter(|slot| slot.wake <= window.wake && !slot.taken) {
                    slot.taken = true;
                    ids.push(id);
                }
            }
            self.windows.pop_if(|window| window.is_spent());
        }
        ids
    }

    /// Of the earliest timers up to `now`: as many as fit in `size`, but at least one.
    fn open_window(&mut self, now: i64, size: usize) {
        let (mut ids, mut wake) = (Ids::default(), HASTENED);
        while let Some(first) = self.timers.first_entry().filter(|first| *first.key() <= now)
            && (ids.is_empty() || wake != HASTENED && ids.len() + first.get().len() <= size)
        {
            wake = *first.key();
            ids.extend(first.remove().iter());
        }
        if !ids.is_empty() {
            self.windows.push(Window { ids: ids.sorted(), position: 0, wake });
        }
    }

    /// Returns ids to their places in the queue, after a rebuild that failed.
    pub fn put_back(&mut self, ids: &Ids) {
        for id in ids.iter() {
            if let Some(slot) = self.slots.get_mut(&self.keys.of(id)).filter(|slot| slot.taken) {
                slot.taken = false;
                self.timers.entry(slot.wake).or_default().push(id);
            }
        }
    }

    pub fn next_wake(&self) -> Option<i64> {
        self.windows.last().map(|_| HASTENED).or(self.timers.keys().next().copied())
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
        self.slots.get(&self.keys.of(id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry::Id;

    fn note(tracker: &mut Tracker, id: &str, expiry: i64) -> bool {
        let plan = Plan { wake: Some(expiry - 10), expiry: Some(expiry), condition: Condition::Present };
        tracker.note(Id::from(id).as_ref(), plan)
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
        let taken = tracker.take_due(5000, 2, 2);
        assert_eq!(texts(&taken), ["a", "b"]);
        note(&mut tracker, "a", 4000);
        assert_eq!(texts(&tracker.take_due(5000, 9, 9)), ["c"], "an id is not handed out twice");
        tracker.put_back(&taken);
        tracker.hasten(Id::from("later").as_ref());
        assert_eq!(texts(&tracker.take_due(5000, 9, 9)), ["later", "a", "b"]);
        let census = tracker.census(5000);
        assert_eq!((census.overdue, census.oldest_overdue_millis), (3, 4000));
    }

    #[test]
    fn a_window_of_the_most_overdue_is_taken_in_the_order_of_its_ids() {
        let mut tracker = Tracker::new(10);
        for (id, expiry) in
            [("30", 1000), ("4", 2000), ("200", 3000), ("7", 4000), ("1", 5000), ("9", 90_000)]
        {
            note(&mut tracker, id, expiry);
        }
        assert_eq!(texts(&tracker.take_due(9000, 1, 4)), ["4"]);
        note(&mut tracker, "30", 80_000);
        tracker.hasten(Id::from("9").as_ref());
        assert_eq!(texts(&tracker.take_due(9000, 9, 4)), ["9", "7", "200", "1"]);
        assert_eq!(tracker.next_wake(), Some(79_990));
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
        assert_eq!((tracker.slots.len(), tracker.timer_count()), (1, 1));
        assert!(tracker.take_due(980_000, 9, 9).is_empty());
        assert_eq!(texts(&tracker.take_due(990_000, 9, 9)), ["kept"]);
    }
}
