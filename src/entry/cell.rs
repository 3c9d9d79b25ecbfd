//! One cell as a JSON value.

use base64::prelude::*;
use jiff::tz::Offset;

use super::array::write_array;
use super::json::{JsonStyle, NotUtf8, write_quoted};
use super::number::{is_big_integer, is_integer, is_number, without_padding, write_scaled};
use super::time::{self, Moment, TimeFormat, TimeStyle};
use super::{Booleans, ColumnType, Kind, Numbers, meaning};

/// Every setting that bears on how one column's cells are written.
#[derive(Debug, Clone)]
pub struct CellStyle {
    pub json: JsonStyle,
    pub time: TimeStyle,
    pub decimals: Numbers,
    pub big_integers: Numbers,
    pub booleans: Booleans,
    pub scale: u8,
}

impl CellStyle {
    /// The kind as which a column is read under `types`, and the style that goes with it.
    pub fn retyped(&self, declared: &Kind, wanted: ColumnType) -> (Kind, Self) {
        let mut style = self.clone();
        let kind = match (wanted, declared) {
            (ColumnType::String, Kind::Boolean) => {
                style.booleans = Booleans::String;
                Kind::Boolean
            }
            (ColumnType::Number, Kind::Boolean) => {
                style.booleans = Booleans::Number;
                Kind::Boolean
            }
            (ColumnType::String, Kind::Integer | Kind::Decimal) => {
                style.decimals = Numbers::String;
                Kind::Decimal
            }
            (ColumnType::Number, _) => {
                style.decimals = Numbers::Number;
                Kind::Decimal
            }
            (ColumnType::String, _) => Kind::Text,
            (ColumnType::Boolean, _) => Kind::Boolean,
            (ColumnType::Json, _) => Kind::Json,
            (ColumnType::Time, _) => Kind::LocalTime,
            (ColumnType::UtcTime, _) => Kind::Instant,
            (ColumnType::Uuid, _) => Kind::Uuid,
        };
        (kind, style)
    }

    /// Appends the cell; one that does not fit its kind becomes a string.
    #[inline]
    pub fn write(&self, kind: &Kind, cell: &[u8], out: &mut Vec<u8>) -> Result<(), NotUtf8> {
        let fitted = match kind {
            Kind::Text => None,
            Kind::Integer => self.write_number(cell, Numbers::Number, out),
            Kind::Decimal => self.write_number(cell, self.decimals, out),
            Kind::Boolean => self.write_boolean(cell, out),
            Kind::LocalTime => self.write_time(cell, None, out),
            Kind::Instant => self.write_time(cell, Some(Offset::UTC), out),
            Kind::Date => self.write_date(cell, out),
            Kind::Float => write_float(cell, out),
            Kind::Uuid => write_binary_uuid(cell, out),
            Kind::Json => meaning::document(cell).map(|document| self.json.write_document(document, out)),
            Kind::Binary => write_base64(cell, out),
            Kind::Array(member) => {
                let start = out.len();
                write_array(self, member, cell, out).or_else(|| {
                    out.truncate(start);
                    None
                })
            }
        };
        fitted.map_or_else(|| self.json.write_string(cell, out), Ok)
    }

    #[inline]
    fn write_number(&self, cell: &[u8], form: Numbers, out: &mut Vec<u8>) -> Option<()> {
        let number = Some(without_padding(cell)).filter(|number| is_number(number))?;
        let quoted =
            form == Numbers::String || self.big_integers == Numbers::String && is_big_integer(number);
        if quoted {
            out.push(b'"');
        }
        match self.scale {
            0 => out.extend_from_slice(number),
            scale => write_scaled(number, scale, out),
        }
        if quoted {
            out.push(b'"');
        }
        Some(())
    }

    #[inline]
    fn write_boolean(&self, cell: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let truth = match cell {
            b"t" | b"1" | b"true" | b"\x01" => true,
            b"f" | b"0" | b"false" | b"\x00" => false,
            _ => is_integer(cell).then_some(true)?,
        };
        let word: &[u8] = if truth { b"true" } else { b"false" };
        match self.booleans {
            Booleans::Boolean => out.extend_from_slice(word),
            Booleans::Number => out.push(b'0' + u8::from(truth)),
            Booleans::String => write_quoted(word, out),
        }
        Some(())
    }

    #[inline]
    fn write_time(&self, cell: &[u8], assumed: Option<Offset>, out: &mut Vec<u8>) -> Option<()> {
        let moment = Moment::parse(cell)?;
        self.time.write(Moment { offset: moment.offset.or(assumed), ..moment }, self.json, out);
        Some(())
    }

    fn write_date(&self, cell: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let moment = Moment::parse(cell).filter(|_| self.time.format.covers_dates())?;
        match self.time.format {
            TimeFormat::Array => time::write_array(moment.clock, false, self.json, out),
            _ => self.time.write(moment, self.json, out),
        }
        Some(())
    }
}

/// The shortest text that reads back as the same float, however the database spelt it.
fn write_float(cell: &[u8], out: &mut Vec<u8>) -> Option<()> {
    match str::from_utf8(cell).ok()?.parse::<f64>().ok()? {
        number if number.is_finite() => return serde_json::to_writer(out, &number).ok(),
        f64::INFINITY => write_quoted(b"Infinity", out),
        f64::NEG_INFINITY => write_quoted(b"-Infinity", out),
        _ => write_quoted(b"NaN", out),
    }
    Some(())
}

fn write_base64(cell: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let length = base64::encoded_len(cell.len(), true)?;
    let start = out.len() + 1;
    out.resize(start + length + 1, b'"');
    BASE64_STANDARD.encode_slice(cell, &mut out[start..start + length]).ok().map(drop)
}

/// MySQL's BINARY(16). A UUID that is text already needs nothing.
fn write_binary_uuid(cell: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut digits = [0; 32];
    hex::encode_to_slice(cell, &mut digits).ok()?;
    for group in [0..8, 8..12, 12..16, 16..20, 20..32] {
        out.push(if group.start == 0 { b'"' } else { b'-' });
        out.extend_from_slice(&digits[group]);
    }
    out.push(b'"');
    Some(())
}
