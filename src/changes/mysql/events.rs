//! What each event of the binlog means: rows, a gap, or only another place.
//!
//! A *boundary* is a place between transactions or statements, from which reading can start.

use mysql_async::binlog::events::{Event, GtidEvent};

use super::catalog::Followed;
use super::client::Coordinates;
use super::rows::{Action, RowFormat};
use super::statement;
use crate::changes::Gap;
use crate::changes::batch::{Batch, Commit};
use crate::changes::bytes::Bytes;

const QUERY: u8 = 2;
const STOP: u8 = 3;
const ROTATE: u8 = 4;
const FORMAT_DESCRIPTION: u8 = 15;
const XID: u8 = 16;
const EXECUTE_LOAD: u8 = 18;
const TABLE_MAP: u8 = 19;
const HEARTBEATS: [u8; 2] = [27, 41];
const GTID: u8 = 33;
/// One that is anonymous, or has a tag.
const OTHER_GTIDS: [u8; 2] = [34, 42];
const COMPRESSED_TRANSACTION: u8 = 40;
const MARIADB_COMPRESSED_QUERY: u8 = 165;
/// The end of an XA transaction's rows, and what stands at the top of a file.
const OTHER_BOUNDARIES: [u8; 5] = [35, 38, 161, 163, 164];
/// What comes ahead of a statement or its rows: variables, a file for LOAD DATA, the SQL, MariaDB's GTID.
const PREAMBLES: [u8; 12] = [5, 9, 11, 13, 14, 17, 28, 29, 36, 37, 160, 162];
const IGNORABLE_FLAG: u16 = 0x80;

pub(super) struct Decoder {
    followed: Vec<Followed>,
    /// For each followed table, its latest table map.
    maps: Vec<Option<Map>>,
    /// A statement may have changed the tables since the catalog was read.
    is_catalog_old: bool,
    file: String,
    /// The place where the file begins.
    file_place: u64,
    /// `None` until a new file's first event has come.
    begun: Option<u32>,
    offset: u32,
    boundary: u32,
    is_mariadb: bool,
    gtid: Option<Commit>,
    /// The library says nothing when it cannot inflate a transaction. Then its commit never comes.
    awaits_inflated_commit: bool,
}

struct Map {
    table_id: u64,
    columns: Vec<u8>,
    format: Option<RowFormat>,
}

impl Decoder {
    pub fn new(followed: Vec<Followed>, start: Coordinates, begun: u32, is_mariadb: bool) -> Self {
        Self {
            maps: followed.iter().map(|_| None).collect(),
            followed,
            is_catalog_old: false,
            file_place: start.place() - u64::from(start.offset),
            file: start.file,
            begun: Some(begun),
            offset: start.offset,
            boundary: start.offset,
            is_mariadb,
            gtid: None,
            awaits_inflated_commit: false,
        }
    }

    pub fn place(&self) -> u64 {
        self.file_place + u64::from(self.offset)
    }

    pub fn is_at_boundary(&self) -> bool {
        self.offset == self.boundary
    }

    /// The latest one, and when its file was begun.
    pub fn boundary(&self) -> Option<(Coordinates, u32)> {
        Some((Coordinates { file: self.file.clone(), offset: self.boundary }, self.begun?))
    }

    /// The catalog is read when rows follow a statement, by when that statement has surely ended.
    pub fn needs_catalog(&self, event: &Event) -> bool {
        let is_followed =
            |(_, schema, name, _)| self.followed.iter().any(|table| is_named(table, schema, name));
        self.is_catalog_old
            && event.header().event_type_raw() == TABLE_MAP
            && table_map(event.data()).is_some_and(is_followed)
    }

    pub fn adopt(&mut self, followed: Vec<Followed>) {
        self.is_catalog_old = false;
        for ((map, old), new) in self.maps.iter_mut().zip(&self.followed).zip(&followed) {
            if let Some(map) = map.as_mut().filter(|_| old != new) {
                map.format = RowFormat::new(Bytes(&map.columns), new);
            }
        }
        self.followed = followed;
    }

    pub fn decode(&mut self, event: &Event, batch: &mut Batch) {
        let (kind, rows_before) = (event.header().event_type_raw(), batch.rows);
        let is_between_transactions =
            HEARTBEATS.contains(&kind) || OTHER_GTIDS.contains(&kind) || kind == GTID;
        if is_between_transactions && std::mem::take(&mut self.awaits_inflated_commit) {
            batch.note_gap(Gap::Undecodable);
        }
        // One comes only at the end of the binlog.
        if HEARTBEATS.contains(&kind) {
            return self.note_boundary();
        }
        // Events that the server makes up, and those inside a compressed transaction, have no offset.
        self.offset = self.offset.max(event.header().log_pos());
        let gap = self.try_decode(event, batch).unwrap_or(Some(Gap::Undecodable));
        gap.into_iter().for_each(|gap| batch.note_gap(gap));
        if batch.rows > rows_before || gap == Some(Gap::Statement) {
            let commit = if self.is_mariadb { Some(Commit::Place(self.place())) } else { self.gtid };
            // Only the last one is asked about.
            commit.into_iter().for_each(|commit| batch.commits.splice(.., [commit]).for_each(drop));
        }
    }

    /// `None` if the event cannot be decoded.
    fn try_decode(&mut self, event: &Event, batch: &mut Batch) -> Option<Option<Gap>> {
        let mut data = Bytes(event.data());
        match event.header().event_type_raw() {
            TABLE_MAP => self.note_map(event.data())?,
            kind @ (23..=25 | 30..=32 | 39 | 166..=171) => self.decode_rows(kind, data, batch)?,
            XID => self.note_boundary(),
            QUERY => {
                let (_thread_and_time, schema_length, _error) = (data.take(8)?, data.byte()?, data.take(2)?);
                data.little(2).and_then(|length| data.take(length as usize))?;
                let (schema, _nul) = (data.take(schema_length.into())?, data.byte()?);
                let gap = statement::gap_of(data.0, schema, &self.followed);
                self.is_catalog_old |= gap == Some(Gap::Definition);
                if data.0 != b"BEGIN" {
                    self.note_boundary();
                }
                return Some(gap);
            }
            EXECUTE_LOAD => return Some(Some(Gap::Statement)),
            MARIADB_COMPRESSED_QUERY => {
                self.is_catalog_old = true;
                return None;
            }
            GTID => {
                self.gtid = None;
                let gtid: GtidEvent = event.read_event().ok()?;
                self.gtid = Some(Commit::Gtid { source: gtid.sid(), number: gtid.gno() });
            }
            COMPRESSED_TRANSACTION => self.awaits_inflated_commit = true,
            ROTATE => self.rotate(data)?,
            FORMAT_DESCRIPTION => {
                self.begun = Some(event.header().timestamp());
                self.note_boundary();
                // Only the first file after a start has this time. A crash can lose the end of the one before.
                let (_versions, started) = (data.take(52)?, data.little(4)?);
                return Some((started != 0).then_some(Gap::Restart));
            }
            STOP => self.note_boundary(),
            kind if OTHER_GTIDS.contains(&kind) => self.gtid = None,
            kind if OTHER_BOUNDARIES.contains(&kind) => self.note_boundary(),
            kind if PREAMBLES.contains(&kind) || event.header().flags_raw() & IGNORABLE_FLAG != 0 => {}
            _ => return None,
        }
        Some(None)
    }

    fn note_boundary(&mut self) {
        (self.boundary, self.awaits_inflated_commit) = (self.offset, false);
    }

    fn rotate(&mut self, mut data: Bytes) -> Option<()> {
        let offset = data.little(8)? as u32;
        // A checksum that the library did not expect may follow the name.
        let name =
            data.0.utf8_chunks().next()?.valid().trim_end_matches(|letter: char| !letter.is_ascii_digit());
        if name != self.file {
            self.file = name.to_owned();
            self.file_place = Coordinates { file: self.file.clone(), offset: 0 }.place();
            (self.offset, self.boundary, self.begun) = (offset, offset, None);
        }
        Some(())
    }

    fn note_map(&mut self, data: &[u8]) -> Option<()> {
        let (table_id, schema, name, columns) = table_map(data)?;
        for (map, table) in self.maps.iter_mut().zip(&self.followed) {
            match map {
                _ if !is_named(table, schema, name) => drop(map.take_if(|map| map.table_id == table_id)),
                Some(map) if map.columns == columns => map.table_id = table_id,
                _ => {
                    *map = Some(Map {
                        table_id,
                        columns: columns.to_vec(),
                        format: RowFormat::new(Bytes(columns), table),
                    })
                }
            }
        }
        Some(())
    }

    fn decode_rows(&mut self, kind: u8, mut data: Bytes, batch: &mut Batch) -> Option<()> {
        let (table_id, _flags) = (data.little(6)?, data.take(2)?);
        if matches!(kind, 30..=39) {
            data.little(2).and_then(|length| data.take((length as usize).checked_sub(2)?))?;
        }
        for (table, map) in self.maps.iter().enumerate() {
            let Some(map) = map.as_ref().filter(|map| map.table_id == table_id) else { continue };
            let action = match kind {
                23 | 30 => Action::Insert,
                24 | 31 => Action::Update,
                25 | 32 => Action::Delete,
                39 => Action::PartialUpdate,
                // MariaDB's compressed rows.
                _ => return None,
            };
            self.is_catalog_old |= map.format.is_none();
            map.format.as_ref()?.decode(action, Bytes(data.0), table, batch)?;
        }
        Some(())
    }
}

/// The table's number, its schema and name, and the description of its columns.
type TableMap<'a> = (u64, &'a [u8], &'a [u8], &'a [u8]);

fn table_map(data: &[u8]) -> Option<TableMap<'_>> {
    let mut data = Bytes(data);
    let (table_id, _flags) = (data.little(6)?, data.take(2)?);
    let mut name = || data.byte().and_then(|_length| data.until_nul());
    Some((table_id, name()?, name()?, data.0))
}

/// A server may fold the case of names.
fn is_named(table: &Followed, schema: &[u8], name: &[u8]) -> bool {
    table.name.as_bytes().eq_ignore_ascii_case(name) && table.schema.as_bytes().eq_ignore_ascii_case(schema)
}

#[cfg(test)]
mod tests {
    use mysql_async::binlog::BinlogVersion;
    use mysql_async::binlog::events::FormatDescriptionEvent;
    use proptest::prelude::*;

    use super::super::catalog::{Spelling, Wanted};
    use super::*;
    use crate::changes::bytes::damaged;

    /// Each event is its kind and its data. The table has a DECIMAL, an INT, a VARCHAR, a CHAR and a JSON.
    fn log() -> Vec<Vec<u8>> {
        let (table, all) = (b"\x07\0\0\0\0\0\0\0", b"\x05\x1f");
        let row = |id: u8| [&b"\0\x80\x01"[..], &[id, 0, 0, 0], b"\x01a\x01b\x02\0\0\0{}"].concat();
        let columns = b"\x05\xf6\x03\x0f\xfe\xf5\x07\x04\x02\x10\0\xfe\x10\x04";
        vec![
            [&[ROTATE][..], b"\x04\0\0\0\0\0\0\0binlog.000002"].concat(),
            [&[GTID][..], &[1; 17], &[1, 0, 0, 0, 0, 0, 0, 0]].concat(),
            [&[TABLE_MAP][..], table, b"\x04shop\0\x01p\0", columns].concat(),
            [&[23][..], table, all, &row(1), &row(2)].concat(),
            [&[31][..], table, b"\x02\0", all, b"\x1f", &row(3), &row(4)].concat(),
            [&[39][..], table, b"\x02\0", all, b"\x1f", &row(5), b"\x01\0", &row(5)].concat(),
            [&[QUERY][..], &[0; 8], b"\x04\0\0\0\0shop\0/* \xc4\xb0 */ TRUNCATE p"].concat(),
        ]
    }

    fn decode_all(events: &[Vec<u8>]) -> Batch {
        let wanted =
            |index, spelling| Wanted { name: String::new(), index: Some(index), spelling: Some(spelling) };
        let wanted = vec![wanted(1, Spelling::Signed), wanted(2, Spelling::Utf8)];
        let table = Followed { schema: "shop".into(), name: "p".into(), column_count: 5, wanted };
        let start = Coordinates { file: "binlog.000001".into(), offset: 4 };
        let (mut decoder, mut batch) = (Decoder::new(vec![table], start, 0, false), Batch::new(1));
        for (kind, data) in events.iter().filter_map(|event| event.split_first()) {
            let size = (19 + data.len() as u32).to_le_bytes();
            let bytes = [&[0; 4][..], &[*kind], &[0; 4], &size, &size, &[0; 2], data].concat();
            // The library reads this one by itself.
            if *kind != FORMAT_DESCRIPTION {
                let event =
                    Event::read(&FormatDescriptionEvent::new(BinlogVersion::Version4), &bytes[..]).unwrap();
                decoder.needs_catalog(&event);
                decoder.decode(&event, &mut batch);
            }
        }
        batch
    }

    #[test]
    fn each_kind_of_change_gives_its_ids() {
        let batch = decode_all(&log());
        let ids: Vec<String> = batch.keys[0].iter().map(|id| id.to_text()).collect();
        assert_eq!(
            (ids, batch.gap),
            ((1..=5).map(|id| format!("[\"{id}\",\"a\"]")).collect(), Some(Gap::Truncate))
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_damaged_log_gives_no_more_rows_than_bytes(events in damaged(log())) {
            prop_assert!(decode_all(&events).rows as usize <= events.concat().len());
        }
    }
}
