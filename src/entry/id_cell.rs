//! The text of a cell as part of an id.

use std::borrow::Cow;

use super::number::{is_integer, is_number, without_padding};
use super::time::Moment;
use super::{Column, EntryError, Ids, Kind, Row, Rows};

/// The digits of the largest unsigned 64-bit integer, or of the smallest signed one with its sign.
const MAX_INTEGER_LENGTH: usize = 20;

impl Rows {
    /// One cell as an id would spell it; `None` for NULL.
    pub fn id_text(&self, row: usize, column: usize) -> Option<String> {
        id_text(self.get(row).cell(column), &self.columns()[column]).ok().map(Cow::into_owned)
    }
}

impl Ids {
    /// The first column's cells but for NULLs, if the whole block can be vouched for at once.
    pub fn of_plain_column(rows: &Rows) -> Option<Self> {
        let kind = &rows.columns()[0].kind;
        let cells = rows.iter().map(|row| {
            row.cell(0).map(|cell| if *kind == Kind::Integer { without_padding(cell) } else { cell })
        });
        (*kind != Kind::Binary && rows.is_ascii()).then(|| Self::of_ascii(cells, rows.byte_size()))
    }

    /// Appends the id in the first `arity` columns of a row.
    pub fn push_row(&mut self, row: Row<'_>, columns: &[Column], arity: usize) -> Result<(), EntryError> {
        if columns.len() < arity {
            return Err(EntryError::TooFewColumns { needed: arity, found: columns.len() });
        }
        self.push_columns(row, columns, 0..arity)
    }

    /// Appends the id in these columns, or nothing at all.
    #[inline]
    pub(super) fn push_columns(
        &mut self,
        row: Row<'_>,
        columns: &[Column],
        indexes: impl Iterator<Item = usize>,
    ) -> Result<(), EntryError> {
        self.try_push_parts(indexes.map(|index| id_text(row.cell(index), &columns[index])))
    }
}

#[inline]
fn id_text<'a>(cell: Option<&'a [u8]>, column: &Column) -> Result<Cow<'a, str>, EntryError> {
    let cell = cell.ok_or_else(|| EntryError::Null(column.name.clone()))?;
    let cell = match column.kind {
        Kind::Binary => return Ok(hex::encode(cell).into()),
        Kind::Integer => without_padding(cell),
        _ => cell,
    };
    str::from_utf8(cell).map(Cow::from).map_err(|_| EntryError::NotUtf8(column.name.clone()))
}

/// Whether a column of this kind could have given exactly this text. Databases are laxer: MariaDB
/// finds row 1 for `1:3` and row 0 for `hot:1`.
pub(super) fn is_id_text(text: &str, kind: &Kind) -> bool {
    let bytes = text.as_bytes();
    let is_hex = |byte: &u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    match kind {
        _ if bytes.is_empty() => false,
        Kind::Integer => is_integer(bytes) && text != "-0" && bytes.len() <= MAX_INTEGER_LENGTH,
        Kind::Decimal => is_number(bytes) && !text.contains(['e', 'E']),
        Kind::Float => is_number(bytes),
        Kind::Boolean => matches!(text, "t" | "f" | "1" | "0"),
        Kind::Uuid => {
            bytes.len() == 36
                && bytes.iter().enumerate().all(|(index, byte)| match index {
                    8 | 13 | 18 | 23 => *byte == b'-',
                    _ => is_hex(byte),
                })
        }
        Kind::Binary => bytes.len().is_multiple_of(2) && bytes.iter().all(is_hex),
        Kind::Date => bytes.len() == 10 && Moment::parse(bytes).is_some(),
        Kind::LocalTime | Kind::Instant => bytes.len() > 10 && Moment::parse(bytes).is_some(),
        Kind::Text | Kind::Json | Kind::Array(_) => true,
    }
}
