//! The wanted columns of `pgoutput`'s messages, in version 1 of its protocol.

use foldhash::HashMap;

use super::catalog::Catalog;
use crate::changes::Gap;
use crate::changes::batch::{Batch, Cell, push_change};
use crate::changes::bytes::Bytes;

const BYTEA: u32 = 17;
const PADDED_TEXT: u32 = 1042;

#[derive(Default)]
pub(super) struct Decoder {
    relations: HashMap<u32, Described>,
}

/// A relation as the log described it, ahead of its first change.
struct Described {
    /// Each one's name, and whether it is in the replica identity.
    columns: Vec<(Vec<u8>, bool)>,
    /// One for each followed table that it belongs to.
    uses: Vec<Use>,
}

struct Use {
    table: usize,
    wanted: Vec<Wanted>,
}

struct Wanted {
    /// Its place in a row, if the log has it.
    index: Option<usize>,
    is_in_identity: bool,
    type_oid: u32,
}

impl Decoder {
    /// Returns whether the message was about a followed table.
    pub fn decode(&mut self, message: &[u8], catalog: &Catalog, batch: &mut Batch) -> bool {
        self.try_decode(Bytes(message), catalog, batch).unwrap_or_else(|| {
            batch.note_gap(Gap::Undecodable);
            true
        })
    }

    /// A new partition's changes can come before the catalog has been read again.
    pub fn rematch(&mut self, catalog: &Catalog) {
        self.relations
            .iter_mut()
            .for_each(|(oid, relation)| relation.uses = uses(*oid, &relation.columns, catalog));
    }

    fn try_decode(&mut self, mut message: Bytes, catalog: &Catalog, batch: &mut Batch) -> Option<bool> {
        match message.byte()? {
            action @ (b'I' | b'U' | b'D') => {
                let uses = &self.relations.get(&(message.big(4)? as u32))?.uses;
                for found in uses {
                    found.decode(action, Bytes(message.0), batch)?;
                }
                Some(!uses.is_empty())
            }
            b'R' => {
                let oid = message.big(4)? as u32;
                let (_schema, _name, _identity) =
                    (message.until_nul()?, message.until_nul()?, message.byte()?);
                let columns = (0..message.big(2)?).map(|_| {
                    let (flags, name, _type) = (message.byte()?, message.until_nul()?, message.take(8)?);
                    Some((name.to_vec(), flags & 1 == 1))
                });
                let columns: Vec<_> = columns.collect::<Option<_>>()?;
                self.relations.insert(oid, Described { uses: uses(oid, &columns, catalog), columns });
                Some(false)
            }
            b'T' => {
                let (count, _options, mut is_followed) = (message.big(4)?, message.byte()?, false);
                for _ in 0..count {
                    is_followed |= !self.relations.get(&(message.big(4)? as u32))?.uses.is_empty();
                }
                if is_followed {
                    batch.note_gap(Gap::Truncate);
                }
                Some(is_followed)
            }
            // The name of a type, and of the server that a transaction first came from.
            b'Y' | b'O' => Some(false),
            _ => None,
        }
    }
}

fn uses(oid: u32, columns: &[(Vec<u8>, bool)], catalog: &Catalog) -> Vec<Use> {
    let uses = catalog.tables.iter().enumerate().filter_map(|(table, followed)| {
        let relation = followed.relations.iter().find(|relation| relation.oid == oid)?;
        let wanted = followed.wanted.iter().map(|name| {
            let index = columns.iter().position(|(logged, _)| logged == name.as_bytes());
            let type_oid = relation
                .columns
                .iter()
                .find(|column| column.name == *name)
                .map_or(0, |column| column.type_oid);
            Wanted { index, is_in_identity: index.is_some_and(|index| columns[index].1), type_oid }
        });
        Some(Use { table, wanted: wanted.collect() })
    });
    uses.collect()
}

impl Use {
    fn decode(&self, action: u8, mut message: Bytes, batch: &mut Batch) -> Option<()> {
        let mut cells = vec![Cell::Unknown; 2 * self.wanted.len()];
        let (old, new) = cells.split_at_mut(self.wanted.len());
        let tag = message.byte()?;
        if tag != b'N' {
            self.read_row(&mut message, old)?;
        }
        if action != b'D' {
            if tag != b'N' {
                message.byte().filter(|tag| *tag == b'N')?;
            }
            self.read_row(&mut message, new)?;
        }
        for ((old, new), wanted) in old.iter_mut().zip(&*new).zip(&self.wanted) {
            match tag {
                // Outside the identity, an old row has NULLs that mean nothing.
                b'K' | b'N' if !wanted.is_in_identity => *old = Cell::Unknown,
                // An UPDATE has no old row if the identity stayed the same.
                b'N' => *old = *new,
                _ => {}
            }
        }
        batch.rows += 1;
        let (old, new) = ((action != b'I').then_some(&*old), (action != b'D').then_some(new));
        let spell = |index: usize, text| spell(self.wanted[index].type_oid, text);
        if let Err(gap) = push_change(&mut batch.keys[self.table], old, new, spell) {
            batch.note_gap(gap);
        }
        Some(())
    }

    fn read_row<'a>(&self, message: &mut Bytes<'a>, cells: &mut [Cell<'a>]) -> Option<()> {
        for index in 0..message.big(2)? as usize {
            let cell = match message.byte()? {
                b'n' => Cell::Null,
                // A large value that did not change.
                b'u' => Cell::Unknown,
                b't' => Cell::Value(message.big(4).and_then(|length| message.take(length as usize))?),
                _ => return None,
            };
            let places = cells.iter_mut().zip(&self.wanted).filter(|(_, wanted)| wanted.index == Some(index));
            places.for_each(|(place, _)| *place = cell);
        }
        Some(())
    }
}

/// As a query's cell would be spelt in an id.
fn spell(type_oid: u32, text: &[u8]) -> Option<&str> {
    let text = str::from_utf8(text).ok()?;
    Some(match type_oid {
        BYTEA => text.strip_prefix("\\x")?,
        PADDED_TEXT => text.trim_end_matches(' '),
        _ => text,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::changes::bytes::damaged;

    /// A table's description, then its insert, update of the key, delete and truncation.
    fn log() -> Vec<Vec<u8>> {
        let row = |id: &str| format!("\0\x02ut\0\0\0\x01{id}");
        let columns = "\0\x02\0note\0\0\0\0\x19\0\0\0\0\x01id\0\0\0\0\x14\0\0\0\0";
        let messages = [
            format!("R\0\0\0\x07public\0p\0d{columns}"),
            format!("I\0\0\0\x07N{}", row("1")),
            format!("U\0\0\0\x07K{}N{}", row("2"), row("3")),
            format!("D\0\0\0\x07O{}", row("4")),
            "T\0\0\0\x01\0\0\0\0\x07".to_owned(),
        ];
        messages.map(Vec::from).into()
    }

    fn decode_all(messages: &[Vec<u8>]) -> Batch {
        let relation = serde_json::json!({
            "oid": 7, "name": "p", "kind": "r", "file": 7, "is_logged": true, "is_published": true, "identity": ["id"],
            "has_row_filter": false, "has_unpublished_columns": false, "columns": [],
        });
        let (wanted, relations) = (vec!["id".into()], vec![serde_json::from_value(relation).unwrap()]);
        let table = super::super::catalog::Followed { name: "p".into(), wanted, relations };
        let (catalog, mut decoder, mut batch) =
            (Catalog { publication: None, tables: vec![table] }, Decoder::default(), Batch::new(1));
        messages.iter().for_each(|message| _ = decoder.decode(message, &catalog, &mut batch));
        batch
    }

    #[test]
    fn each_kind_of_change_gives_its_ids() {
        let batch = decode_all(&log());
        assert_eq!((format!("{:?}", batch.keys[0]), batch.gap), ("[1, 2, 3, 4]".into(), Some(Gap::Truncate)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_row_gives_its_id_and_one_that_is_cut_short_is_a_gap(id in "\\PC{0,9}", other: Vec<u8>, cut in 1..20usize) {
            let cell = |value: &[u8]| [b"t", &(value.len() as u32).to_be_bytes()[..], value].concat();
            let message = [b"U\0\0\0\x07N\0\x03n", &cell(id.as_bytes())[..], &cell(&other)].concat();
            let decoded = |message: &[u8]| {
                let uses = vec![Use { table: 0, wanted: vec![Wanted { index: Some(1), is_in_identity: true, type_oid: 25 }] }];
                let mut decoder = Decoder { relations: [(7, Described { columns: Vec::new(), uses })].into_iter().collect() };
                let mut batch = Batch::new(1);
                decoder.decode(message, &Catalog { publication: None, tables: Vec::new() }, &mut batch);
                (batch.keys[0].iter().map(|id| id.to_text()).collect::<Vec<_>>(), batch.gap)
            };
            prop_assert_eq!(decoded(&message), (vec![id], None));
            prop_assert_eq!(decoded(&message[..message.len() - cut]), (vec![], Some(Gap::Undecodable)));
        }

        #[test]
        fn a_damaged_log_gives_at_most_two_ids_for_each_message(messages in damaged(log())) {
            prop_assert!(decode_all(&messages).keys[0].len() <= 2 * messages.len());
        }
    }
}
