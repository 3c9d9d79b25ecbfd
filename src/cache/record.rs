//! What the journal holds about one batch, and when that batch's rows are to be read again.
//! Nothing here does I/O.

use std::time::Duration;

use base64::prelude::*;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Fetched;
use crate::database::OpenTransactions;
use crate::entry::{HashFields, Ids, Stored};
use crate::state::Document;

/// Rows read longer ago are not written. It bounds how long after its record a write can land, which
/// lets others finish the record of a writer that died.
pub(super) const WRITE_WITHIN: Duration = Duration::from_secs(20);
/// A commit this long after its DEL still leaves nothing stale.
const LATEST_COMMIT: Duration = Duration::from_secs(60);
/// How long after `settle` a writer that is alive has normally made its second read.
const USUAL_DELAY: Duration = Duration::from_secs(2);
/// A record this small is probably of entries that were put back after a DEL, and is cheap to read often.
const FEW_IDS: usize = 64;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Record {
    pub ids: Ids,
    /// Of each id's row when it was written, or [`Digests::UNKNOWN_ROW`].
    pub rows: Digests,
    /// Of the entries that may be taken back without asking who wrote them. `None` stands for any.
    pub entries: Option<Digests>,
    /// Of the names of the query's columns at that time.
    #[serde(default)]
    pub columns: Digests,
    pub stage: Stage,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) enum Stage {
    /// The second read is still owed.
    #[default]
    Written,
    /// It was made, but these transactions were open across it. `None` if the database cannot say.
    ReadTwice(Option<OpenTransactions>),
    /// The application wrote these entries, and they differ from their rows. It may have done so
    /// inside one of these transactions, so they stay until those have ended.
    Doubted(Option<OpenTransactions>),
}

impl Document for Record {
    const NAME: &'static str = "journal";
    const VERSION: u32 = 2;

    fn migrate(_version: u32, json: &str) -> Option<Self> {
        serde_json::from_str(json).ok().map(Self::of_any_entries)
    }
}

impl Record {
    /// For ids of which nothing else is known.
    pub fn of_any_entries(ids: Ids) -> Self {
        Self { rows: Digests(vec![Digests::UNKNOWN_ROW; ids.len()]), ids, ..Self::default() }
    }

    /// Takes in another record that lists its entries, so that one query serves both.
    pub fn merge(&mut self, other: Self) {
        self.ids.extend(other.ids.iter());
        self.rows.0.extend(other.rows.0);
        self.columns.0.extend(other.columns.0);
        self.entries.get_or_insert_default().0.extend(other.entries.unwrap_or_default().0);
    }
}

/// What is needed to tell when a record is due.
#[derive(Clone, Default)]
pub(super) struct Timetable {
    stage: Stage,
    is_few: bool,
    /// The record's age when this process last read its rows.
    pub last_read: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Due {
    No,
    Now,
    /// The record is finished once this read is made.
    ForTheLastTime,
}

impl Timetable {
    pub fn of(record: &Record, last_read: Option<Duration>) -> Self {
        Self { stage: record.stage.clone(), is_few: record.ids.len() <= FEW_IDS, last_read }
    }

    /// For a record that cannot be read: at once, and again at the end.
    pub fn of_unreadable(last_read: Option<Duration>) -> Self {
        Self { last_read, ..Self::default() }
    }

    pub fn awaits_second_read(&self) -> bool {
        matches!(self.stage, Stage::Written) && self.last_read.is_none()
    }

    pub fn awaited_transactions(&self) -> Option<&OpenTransactions> {
        match &self.stage {
            Stage::Written => None,
            Stage::ReadTwice(open) | Stage::Doubted(open) => open.as_ref(),
        }
    }

    /// `have_ended` is about [`Self::awaited_transactions`].
    pub fn due(&self, age: Duration, settle: Duration, have_ended: bool) -> Due {
        // The write may have landed that long after its record was made.
        let last = settle
            + LATEST_COMMIT
            + if let Stage::Written = self.stage { WRITE_WITHIN } else { Duration::ZERO };
        let next = match self.stage {
            _ if age >= last || have_ended => return Due::ForTheLastTime,
            _ if self.awaits_second_read() => settle + USUAL_DELAY,
            Stage::Written | Stage::ReadTwice(_) if self.is_few => {
                2 * self.last_read.unwrap_or(settle.max(USUAL_DELAY / 2))
            }
            _ => last,
        };
        if age >= next { Due::Now } else { Due::No }
    }
}

/// 32 bits each, which misses one change in four billion.
#[derive(Clone, Default)]
pub(super) struct Digests(pub Vec<u32>);

impl Digests {
    /// No row has this digest, and neither has the lack of one.
    pub const UNKNOWN_ROW: u32 = 0;

    pub fn of_row(fetched: &Fetched, index: usize) -> u32 {
        (fetched.digest(index) as u32).max(1)
    }

    pub fn of_columns(fetched: &Fetched) -> u32 {
        let names = fetched.rows.columns().iter().map(|column| column.name.as_bytes());
        names.fold(0, |digest, name| xxh3_64_with_seed(name, digest)) as u32
    }

    pub fn of_text(key: &[u8], text: &[u8]) -> u32 {
        xxh3_64_with_seed(text, xxh3_64(key)) as u32
    }

    /// Redis gives a hash's fields in any order.
    pub fn of_hash(key: &[u8], fields: &HashFields) -> u32 {
        let key = xxh3_64(key);
        let each = fields.iter().map(|(name, value)| xxh3_64_with_seed(value, xxh3_64_with_seed(name, key)));
        each.fold(0, u64::wrapping_add) as u32
    }

    pub fn of_entry(key: &[u8], stored: &Stored) -> u32 {
        match stored {
            Stored::Text(text) => Self::of_text(key, text),
            Stored::Hash(fields) => Self::of_hash(key, fields),
            Stored::Absent | Stored::Other(_) => 0,
        }
    }
}

impl Serialize for Digests {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let bytes: Vec<u8> = self.0.iter().flat_map(|digest| digest.to_le_bytes()).collect();
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }
}

impl<'de> Deserialize<'de> for Digests {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes =
            BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)?;
        Ok(Self(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::state::Encoded;

    /// The seconds at which a daemon that checks every second reads the rows.
    fn reads(stage: Stage, is_few: bool, ended_at: u64) -> Vec<u64> {
        let (mut timetable, mut seconds) = (Timetable { stage, is_few, last_read: None }, Vec::new());
        for second in 0.. {
            let age = Duration::from_secs(second);
            let due = timetable.due(age, Duration::from_secs(1), second >= ended_at);
            if due != Due::No {
                seconds.push(second);
                timetable.last_read = Some(age);
            }
            if due == Due::ForTheLastTime {
                break;
            }
        }
        seconds
    }

    #[test]
    fn a_few_ids_are_read_at_growing_intervals_and_many_only_after_the_minute() {
        assert_eq!(reads(Stage::ReadTwice(None), true, u64::MAX), [2, 4, 8, 16, 32, 61]);
        assert_eq!(reads(Stage::ReadTwice(None), false, u64::MAX), [61]);
        assert_eq!(reads(Stage::ReadTwice(None), false, 5), [5]);
    }

    #[test]
    fn the_applications_entries_wait_for_its_transactions() {
        assert_eq!(reads(Stage::Doubted(None), true, 9), [9]);
        assert_eq!(reads(Stage::Doubted(None), true, u64::MAX), [61]);
    }

    #[test]
    fn a_dead_writers_record_is_read_at_once_and_when_no_write_of_it_can_matter_any_more() {
        assert_eq!(reads(Stage::Written, false, u64::MAX), [3, 81]);
    }

    #[test]
    fn a_record_of_the_first_release_is_read() {
        let stored = Encoded::parse(br#"{"version":1,"revision":0,"value":"N/84/w=="}"#).unwrap();
        let record: Record = stored.decode().unwrap();
        assert_eq!(record.ids.iter().map(|id| id.to_text()).collect::<Vec<_>>(), ["7", "8"]);
        assert!(record.rows.0 == [Digests::UNKNOWN_ROW; 2] && record.entries.is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_damaged_record_is_refused_or_is_one_that_can_be_stored(
            ids in prop::collection::vec("[0-9a-zé:]{0,9}", 1..9),
            at: prop::sample::Index,
            cut in 0..6usize,
            damage in r#"[A-Za-z0-9+/=",:{}\[\]]{0,4}"#,
        ) {
            let mut record = Record::default();
            for (number, id) in ids.iter().enumerate() {
                record.ids.push_parts([id]);
                record.rows.0.push(number as u32);
            }
            let mut json = serde_json::to_string(&record).unwrap();
            let whole: Record = serde_json::from_str(&json).unwrap();
            prop_assert!(whole.ids.iter().map(|id| id.to_text()).eq(ids) && whole.rows.0 == record.rows.0);

            let at = at.index(json.len());
            json.replace_range(at..(at + cut).min(json.len()), &damage);
            if let Ok(read) = serde_json::from_str::<Record>(&json) {
                prop_assert_eq!(read.ids.iter().count(), read.ids.len());
                let stored = serde_json::to_string(&read).unwrap();
                let again: Record = serde_json::from_str(&stored).unwrap();
                prop_assert!(again.ids.iter().eq(read.ids.iter()) && again.rows.0 == read.rows.0);
            }
        }
    }
}
