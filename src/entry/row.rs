//! One kind of row for every database: typed columns, and cells in a canonical text.

use std::sync::Arc;

/// What a column holds, and the text in which its cells arrive.
///
/// A cell that does not fit its kind (a zero date, text in an SQLite INTEGER column) is plain text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Kind {
    /// `-12`
    Integer,
    /// `19.90`, with its scale; `NaN`, `Infinity` and `-Infinity`.
    Decimal,
    /// `1.5`, `1e+20`, in any spelling that parses; `NaN`, `Infinity` and `-Infinity`.
    Float,
    /// `t` or `1`, `f` or `0`.
    Boolean,
    /// UTF-8. Every type not named here arrives as its text.
    Text,
    /// Lower case, with hyphens.
    Uuid,
    /// A JSON document, spaced in any way.
    Json,
    /// The bytes themselves.
    Binary,
    /// `2024-01-02`
    Date,
    /// `2024-01-02 03:04:05.678` (or with `T`), with no zone.
    LocalTime,
    /// `2024-01-02 03:04:05.678+00` (or with `T`, `Z`, `+08:00`); UTC if it has no offset.
    Instant,
    /// PostgreSQL's array text, `{1,NULL,"a b"}`, of any depth; binary members are `\x` and hex.
    Array(Box<Kind>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
}

/// A block of rows in one buffer.
#[derive(Clone, Default)]
pub struct Rows {
    columns: Arc<[Column]>,
    bytes: Vec<u8>,
    /// For each cell, twice the offset of its end, plus one if it is NULL.
    ends: Vec<usize>,
}

impl Rows {
    pub fn new(columns: Arc<[Column]>) -> Self {
        Self { columns, ..Self::default() }
    }

    /// Appends the next cell; a row is complete after one for each column.
    #[inline]
    pub fn push_cell(&mut self, cell: Option<&[u8]>) {
        self.bytes.extend_from_slice(cell.unwrap_or_default());
        self.ends.push(self.bytes.len() * 2 + usize::from(cell.is_none()));
    }

    pub fn reserve(&mut self, rows: usize, bytes: usize) {
        self.ends.reserve(rows * self.columns.len());
        self.bytes.reserve(bytes);
    }

    pub fn columns(&self) -> &Arc<[Column]> {
        &self.columns
    }

    pub fn len(&self) -> usize {
        self.ends.len().checked_div(self.columns.len()).unwrap_or(0)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn is_ascii(&self) -> bool {
        self.bytes.is_ascii()
    }

    /// The size of all cells together.
    pub fn byte_size(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Row<'_> {
        let first = index * self.columns.len();
        let start = first.checked_sub(1).map_or(0, |previous| self.ends[previous] / 2);
        Row { bytes: &self.bytes, start, ends: &self.ends[first..first + self.columns.len()] }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Row<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    bytes: &'a [u8],
    start: usize,
    ends: &'a [usize],
}

impl<'a> Row<'a> {
    /// The cell of this column; `None` is NULL.
    #[inline]
    pub fn cell(&self, column: usize) -> Option<&'a [u8]> {
        let start = column.checked_sub(1).map_or(self.start, |previous| self.ends[previous] / 2);
        let end = self.ends[column];
        end.is_multiple_of(2).then(|| &self.bytes[start..end / 2])
    }

    /// Tells whether a row changed between two reads, without keeping or rendering it.
    pub fn digest(&self) -> u64 {
        let shape = self.ends.iter().fold(0u64, |shape, end| {
            (shape.rotate_left(23) ^ (end - self.start * 2) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        });
        let end = self.ends.last().map_or(self.start, |end| end / 2);
        xxhash_rust::xxh3::xxh3_64(&self.bytes[self.start..end]) ^ shape
    }
}
