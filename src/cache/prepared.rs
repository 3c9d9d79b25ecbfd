//! Changes to entries, rendered and ready to send. Nothing here does I/O.

use std::ops::Range;
use std::time::Duration;

use super::outcome::{Action, Outcome};
use super::transaction::Transaction;
use super::{Fetched, Found};
use crate::entry::{HashFields, IdRef, Layout, OnMiss, Stored};
use crate::text::{printable, printable_line};

const LONGEST_KEY: usize = 4096;

/// What one key should become, provided that it still holds what was seen.
pub(super) struct Change {
    /// The id's place in [`Fetched::ids`].
    pub index: usize,
    pub copy: usize,
    /// What the key held before the rows were read; `Absent` needs no look.
    pub seen: Stored,
    pub action: Action,
}

/// How a batch is to be written.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Terms {
    /// An entry that is replaced keeps its Redis deadline.
    pub keeps_deadlines: bool,
    /// The Redis TTL that goes with an envelope.
    pub key_ttl: Option<Duration>,
    /// The rows are being changed, so a commit may be on its way whatever the keys hold.
    pub rows_are_changing: bool,
    /// Any entry will do, so one that the application has just written or is rebuilding is no conflict.
    pub yields: bool,
    /// How many new keys may share one TTL, which lets some servers take them in one command.
    pub ttl_sharing: usize,
    /// The servers can compare a string before they replace it, without a script.
    pub has_set_if_equal: bool,
}

pub(super) enum Value {
    /// A part of [`Prepared::bytes`].
    Text(Range<usize>),
    Hash(HashFields),
    Removal,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ttl {
    None,
    Of(Duration),
    /// Whatever deadline the key has, or none.
    Kept,
}

pub(super) struct Write {
    pub change: Change,
    key: Range<usize>,
    pub value: Value,
    pub ttl: Ttl,
    /// When a row that is written expires, by its envelope or its TTL.
    expires_millis: i64,
    pub is_applied: bool,
}

pub(super) struct Prepared {
    pub fetched: Fetched,
    pub terms: Terms,
    /// In the order of their ids.
    pub writes: Vec<Write>,
    /// For each id, as far as is known yet.
    pub outcomes: Vec<Outcome>,
    /// One that began before the keys were looked at.
    pub transaction: Option<Transaction>,
    buffer: Vec<u8>,
}

/// An entry as it would be written, made safe to print.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Example {
    pub key: String,
    pub value: String,
    /// `None` if the key is given no Redis TTL.
    pub ttl_seconds: Option<u64>,
    /// The application makes the entry, and `value` is the request that would have it do so.
    #[serde(default)]
    pub is_request: bool,
}

impl Prepared {
    pub fn new(
        fetched: Fetched,
        changes: Vec<Change>,
        terms: Terms,
        mut next_lifetime: impl FnMut() -> Duration,
        now_millis: i64,
    ) -> Self {
        let layout = fetched.renderer.layout();
        let ids: Vec<IdRef> = fetched.ids.iter().collect();
        let mut buffer = Vec::with_capacity(fetched.rows.byte_size() * 2 + changes.len() * 32);
        let untouched =
            |found: &Found| if *found == Found::Missing { Outcome::NoRow } else { Outcome::Unchanged };
        let mut outcomes: Vec<Outcome> = fetched.found.iter().map(untouched).collect();
        let mut writes = Vec::with_capacity(changes.len());
        for change in changes {
            let (start, lifetime) = (buffer.len(), next_lifetime());
            layout.write_key(ids[change.index], change.copy, &mut buffer);
            let key = start..buffer.len();
            let expires_millis = now_millis + lifetime.as_millis() as i64;
            let rendered = match key.len() {
                0..=LONGEST_KEY => render(&fetched, &change, expires_millis, &mut buffer),
                _ => Err(format!("its key is longer than {LONGEST_KEY} bytes")),
            };
            match rendered {
                Ok(value) => {
                    let ttl = match (&value, change.action) {
                        (Value::Removal, _) => Ttl::None,
                        (_, Action::Remove) => Ttl::Of(layout.null_ttl()),
                        (_, Action::Put) => terms.ttl(layout, &change.seen, lifetime),
                    };
                    writes.push(Write { change, key, value, ttl, expires_millis, is_applied: false });
                }
                Err(reason) => outcomes[change.index].merge(Outcome::Rejected(reason)),
            }
        }
        Self { fetched, terms, writes, outcomes, transaction: None, buffer }
    }

    /// Deletes the keys that the changes name, whatever their rows say.
    pub fn deleting(fetched: Fetched, changes: Vec<Change>) -> Self {
        let (ids, mut buffer) = (fetched.ids.iter().collect::<Vec<IdRef>>(), Vec::new());
        let deletion = |change: Change| {
            let start = buffer.len();
            fetched.renderer.layout().write_key(ids[change.index], change.copy, &mut buffer);
            let (change, key) = (Change { action: Action::Remove, ..change }, start..buffer.len());
            Write { change, key, value: Value::Removal, ttl: Ttl::None, expires_millis: 0, is_applied: false }
        };
        let (writes, outcomes) =
            (changes.into_iter().map(deletion).collect(), vec![Outcome::Unchanged; ids.len()]);
        Self { fetched, terms: Terms::default(), writes, outcomes, transaction: None, buffer }
    }

    /// Takes out each write for which `reason` gives an outcome.
    pub fn take_out(&mut self, mut reason: impl FnMut(&Self, &Write) -> Option<Outcome>) {
        let mut writes = std::mem::take(&mut self.writes);
        writes.retain(|write| {
            reason(self, write).map(|outcome| self.outcomes[write.change.index].merge(outcome)).is_none()
        });
        self.writes = writes;
    }

    /// Notes, for each write in turn, whether its condition held.
    pub fn note_applied(&mut self, applied: impl IntoIterator<Item = bool>) {
        for (write, is_applied) in self.writes.iter_mut().zip(applied) {
            write.is_applied = is_applied;
            self.outcomes[write.change.index].merge(match write.change.action {
                _ if !is_applied && self.terms.yields => Outcome::Unchanged,
                _ if !is_applied => Outcome::Conflict,
                Action::Put => Outcome::Written { expiry: write.expires_millis },
                Action::Remove => Outcome::Removed,
            });
        }
    }

    pub fn bytes(&self, part: &Range<usize>) -> &[u8] {
        &self.buffer[part.clone()]
    }

    pub fn key(&self, write: &Write) -> &[u8] {
        self.bytes(&write.key)
    }

    /// The bytes of the write's value, or of its fields and their names.
    pub fn size(&self, write: &Write) -> usize {
        match &write.value {
            Value::Text(value) => value.len(),
            Value::Hash(fields) => fields.iter().map(|(name, value)| name.len() + value.len()).sum(),
            Value::Removal => 0,
        }
    }

    pub fn layout(&self) -> &Layout {
        self.fetched.renderer.layout()
    }

    /// Whether the application could have invalidated the row without making our comparison fail.
    ///
    /// An absent key, a null marker and a plain value can all be deleted and come back the same. An
    /// envelope cannot, because its expiry differs. A removal leaves nothing to be stale.
    pub fn needs_second_read(&self, write: &Write) -> bool {
        let layout = self.layout();
        match (&write.change.seen, write.change.action) {
            (_, Action::Remove) => marker_for_gone_rows(layout).is_some(),
            _ if self.terms.rows_are_changing || !layout.has_envelope() => true,
            (Stored::Text(seen), _) => layout.null_marker() == Some(seen),
            _ => true,
        }
    }

    pub fn example(&self, write: &Write) -> Example {
        let value = match &write.value {
            Value::Text(part) => {
                str::from_utf8(self.bytes(part)).map_or_else(|_| printable(self.bytes(part)), printable_line)
            }
            Value::Hash(fields) => {
                let pair =
                    |(name, value): &(Vec<u8>, Vec<u8>)| format!("{}={}", printable(name), printable(value));
                fields.iter().map(pair).collect::<Vec<_>>().join(" ")
            }
            Value::Removal => String::new(),
        };
        let ttl_seconds = if let Ttl::Of(ttl) = write.ttl { Some(ttl.as_secs()) } else { None };
        Example { key: printable(self.key(write)), value, ttl_seconds, is_request: false }
    }
}

impl Terms {
    fn ttl(&self, layout: &Layout, seen: &Stored, lifetime: Duration) -> Ttl {
        let replaces_an_entry = match seen {
            Stored::Text(text) => layout.null_marker() != Some(text),
            _ => *seen != Stored::Absent,
        };
        match self.key_ttl {
            _ if replaces_an_entry && self.keeps_deadlines => Ttl::Kept,
            _ if !layout.has_envelope() => Ttl::Of(lifetime),
            // Shortened as the lifetime is, so that keys which were written together do not vanish together.
            Some(ttl) => {
                Ttl::Of(ttl.mul_f64(lifetime.div_duration_f64(layout.ttl() + layout.jitter())).max(lifetime))
            }
            None if replaces_an_entry => Ttl::Kept,
            None => Ttl::None,
        }
    }
}

/// The null marker that takes the place of an entry whose row went. Where a miss loads there is none:
/// if we are wrong about the row, a removal costs one query, but a marker hides it.
pub(super) fn marker_for_gone_rows(layout: &Layout) -> Option<&[u8]> {
    layout.null_marker().filter(|_| layout.settings().on_miss == OnMiss::NotFound)
}

fn render(
    fetched: &Fetched,
    change: &Change,
    expires_millis: i64,
    buffer: &mut Vec<u8>,
) -> Result<Value, String> {
    let (renderer, start) = (&fetched.renderer, buffer.len());
    let layout = renderer.layout();
    if let Stored::Other(kind) = &change.seen {
        return Err(format!("its key holds a {}", printable(kind.as_bytes())));
    }
    match (change.action, fetched.found[change.index]) {
        (Action::Put, Found::Row(row)) => {
            let row = fetched.rows.get(row);
            let value = if layout.is_hash() {
                renderer.hash_fields(row).map(Value::Hash)
            } else {
                renderer.write_text(row, expires_millis, buffer).map(|()| Value::Text(start..buffer.len()))
            };
            value.map_err(|error| error.to_string())
        }
        (Action::Remove, Found::Missing) => match marker_for_gone_rows(layout) {
            Some(marker) if layout.settings().null_key.is_none() => {
                buffer.extend_from_slice(marker);
                Ok(Value::Text(start..buffer.len()))
            }
            _ => Ok(Value::Removal),
        },
        (_, Found::Several) => Err("the query returns several rows for it".to_owned()),
        (_, Found::Unclear) => Err("the query gives rows of other ids".to_owned()),
        (_, Found::Unconvertible) => Err("the database cannot convert its row to UTF-8".to_owned()),
        (_, Found::Missing) => Err("it has no row".to_owned()),
        (_, Found::Row(_)) => Err("its row exists".to_owned()),
    }
}
