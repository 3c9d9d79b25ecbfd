//! Whether the entries that are already in Redis have the shape that we would write.

use super::compare::{Found, hash_fields, object_fields};
use super::{ExpiryUnit, FieldCase, Kind, Renderer, Row, Stored, hint};
use crate::text::printable;

const MAX_NAMES_SHOWN: usize = 8;

/// What one sample says. One stray key must not stop a job, so evidence comes in strengths.
enum Evidence<'a> {
    Nothing,
    Agrees,
    /// An object serializer is in use, and a single such entry proves it.
    Serialized(&'static str),
    /// Counts unless more samples agree.
    Disagrees(String),
    /// Counts if no sample agrees.
    Doubt(String),
    /// Counts if no sample agrees and the texts vary. A null marker that the settings omit never does.
    OtherText(&'a [u8]),
}

impl Renderer {
    /// Why these entries are not of our shape, if they are not. It names no value.
    pub fn contradiction(&self, samples: &[Stored]) -> Option<String> {
        self.contradiction_given(samples.iter().map(|stored| (stored, None)))
    }

    /// The same, with each entry's row where it is known. Only the row can tell a field that the
    /// application does not keep from a NULL that it leaves out.
    pub fn contradiction_given<'a>(
        &self,
        samples: impl IntoIterator<Item = (&'a Stored, Option<Row<'a>>)>,
    ) -> Option<String> {
        let (mut agreeing, mut disagreeing, mut doubts, mut texts) = (0, Vec::new(), Vec::new(), Vec::new());
        for (stored, row) in samples {
            match self.evidence(stored, row) {
                Evidence::Nothing => {}
                Evidence::Agrees => agreeing += 1,
                Evidence::Serialized(by) => {
                    return Some(format!("they hold {by}, which cacheopsd cannot write"));
                }
                Evidence::Disagrees(why) => disagreeing.push(why),
                Evidence::Doubt(why) => doubts.push(why),
                Evidence::OtherText(text) => texts.push(text),
            }
        }
        if !disagreeing.is_empty() && disagreeing.len() >= agreeing {
            return disagreeing.into_iter().next();
        }
        if texts.iter().any(|text| *text != texts[0]) {
            doubts.push(match self.layout.is_hash() {
                true => "they are of the Redis type string, and the settings describe a hash".into(),
                false => "they are not JSON objects; for one column's text, set format = \"raw\"".into(),
            });
        }
        doubts.into_iter().next().filter(|_| agreeing == 0)
    }

    fn evidence<'a>(&self, stored: &'a Stored, row: Option<Row<'_>>) -> Evidence<'a> {
        let hash = self.layout.is_hash();
        match stored {
            Stored::Absent => Evidence::Nothing,
            Stored::Text(value) if self.is_null_marker(value) => Evidence::Nothing,
            Stored::Text(value) if !hash => self.text_evidence(value, row),
            Stored::Text(value) if value.len() <= "NULL_CACHE".len() && object_fields(value).is_none() => {
                Evidence::OtherText(value)
            }
            Stored::Hash(fields) if hash => self.field_evidence(&hash_fields(fields), row),
            _ => Evidence::Disagrees(format!(
                "they are of the Redis type {}, and the settings describe a {}",
                printable(stored.redis_type().as_bytes()),
                if hash { "hash" } else { "string" }
            )),
        }
    }

    /// Spring keeps its own marker in JDK serialization even when values are JSON.
    fn is_null_marker(&self, value: &[u8]) -> bool {
        self.layout.null_marker() == Some(value)
            || value.starts_with(b"\xac\xed") && memchr::memmem::find(value, b"support.NullValue").is_some()
    }

    fn text_evidence<'a>(&self, value: &'a [u8], row: Option<Row<'_>>) -> Evidence<'a> {
        let envelope = self.layout.0.envelope.as_ref();
        if let (Some(column), None) = (self.raw_column, envelope) {
            return self.raw_evidence(value, column, row);
        }
        if let Some(by) = serializer(value).or_else(|| php_serializer(value)) {
            return Evidence::Serialized(by);
        }
        let Some(envelope) = envelope else { return self.data_evidence(value, row) };
        let opened = envelope.open(value);
        let Some((data, (_, unit))) = opened.and_then(|opened| Some((opened.data, opened.expiry?))) else {
            let Some(found) = object_fields(value) else { return Evidence::OtherText(value) };
            return Evidence::Doubt(format!(
                "they are not envelopes with the fields {:?} and {:?} and a readable expiry, but have {}{}",
                envelope.settings.data,
                envelope.settings.expiry,
                list(found.keys()),
                advice(hint::for_envelope(self, value)),
            ));
        };
        match self.data_evidence(data, row) {
            Evidence::Agrees if unit != envelope.settings.unit => {
                let unit = match unit {
                    ExpiryUnit::Seconds => "seconds",
                    ExpiryUnit::Millis => "millis",
                    ExpiryUnit::Iso => "iso",
                };
                Evidence::Doubt(format!("their expiry is in another unit; set envelope.unit = \"{unit}\""))
            }
            evidence => evidence,
        }
    }

    /// SQL can build any shape, so little is known without the row.
    fn raw_evidence<'a>(&self, value: &'a [u8], column: usize, row: Option<Row<'_>>) -> Evidence<'a> {
        if self.columns[column].kind == Kind::Binary {
            return Evidence::Agrees;
        }
        if let Some(by) = serializer(value) {
            return Evidence::Serialized(by);
        }
        match row.and_then(|row| object_fields(row.cell(column)?)).zip(object_fields(value)) {
            Some((ours, theirs)) => {
                let extra: Vec<_> = theirs.keys().filter(|name| !ours.contains_key(*name)).collect();
                if extra.is_empty() {
                    return Evidence::Agrees;
                }
                Evidence::Disagrees(format!("they have the fields {}, which the column lacks", list(extra)))
            }
            None => Evidence::Agrees,
        }
    }

    fn data_evidence<'a>(&self, data: &'a [u8], row: Option<Row<'_>>) -> Evidence<'a> {
        if self.raw_column.is_some() {
            return Evidence::Agrees;
        }
        if let Some(setting) = hint::for_envelope(self, data) {
            return Evidence::Disagrees(format!("they are in an envelope{}", advice(Some(setting))));
        }
        let object = self.layout.0.object_wrapper.as_ref().map_or(Some(data), |wrapper| wrapper.open(data));
        match (object.and_then(object_fields), hint::for_wrapped_object(data)) {
            (Some(found), _) if found.is_empty() => Evidence::Nothing,
            (Some(found), _) => self.field_evidence(&found, row),
            (None, Some(setting)) => Evidence::Disagrees(format!("they carry a class name; set {setting}")),
            (None, None) if object_fields(data).is_some() => {
                Evidence::Disagrees("they are not wrapped as `wrap_object` says".into())
            }
            (None, None) => Evidence::OtherText(data),
        }
    }

    fn field_evidence(&self, found: &Found<'_>, row: Option<Row<'_>>) -> Evidence<'static> {
        let constants = self.constants.iter().map(|(name, _)| name);
        let ours: Vec<&String> =
            constants.clone().chain(self.fields.iter().map(|field| &field.name)).collect();
        let extra: Vec<_> = found.keys().filter(|name| !ours.iter().any(|our| our == name)).collect();

        let keeps_nulls = !self.layout.is_hash() && found.values().any(|value| *value == b"null");
        let expected = self.fields.iter().filter(|field| {
            // Go's `omitempty` leaves out zero values as well.
            let has_value = |row: Row<'_>| !matches!(row.cell(field.column), None | Some(b"" | b"0" | b"f"));
            !extra.is_empty()
                || keeps_nulls && field.null.is_some()
                || row.map_or_else(|| self.id_columns.contains(&field.column), has_value)
        });
        let missing: Vec<_> = (constants.chain(expected.map(|field| &field.name)))
            .filter(|name| !found.contains_key(name.as_str()))
            .collect();

        let case =
            [("camel", FieldCase::Camel), ("pascal", FieldCase::Pascal)].into_iter().find(|(_, case)| {
                missing.iter().any(|name| extra.iter().any(|other| case.apply(name) == **other))
            });
        let advice = advice(case.map(|(name, _)| format!("field_case = \"{name}\"")));
        Evidence::Disagrees(match (extra.is_empty(), missing.is_empty()) {
            (true, true) => return Evidence::Agrees,
            (false, true) => format!("they have the fields {}, which we would not write", list(extra)),
            (true, false) => format!("they lack the fields {}, which we would write", list(missing)),
            (false, false) => {
                format!("they have the fields {} where we would write {}{advice}", list(extra), list(missing))
            }
        })
    }
}

/// Names the serializer behind a value that is not text.
fn serializer(value: &[u8]) -> Option<&'static str> {
    let is_control = |byte: &u8| *byte < b' ' && !byte.is_ascii_whitespace();
    match value {
        _ if str::from_utf8(value).is_ok() && !value.first().is_some_and(is_control) => None,
        [0xac, 0xed, ..] => Some("binary data (JDK serialization)"),
        [0x80, 2..=5, ..] => Some("binary data (Python pickle)"),
        [0x1f, 0x8b, ..] => Some("binary data (gzip)"),
        [0x00, 0x11, ..] | [0x04, 0x08, ..] => Some("binary data (Rails or Ruby Marshal)"),
        _ => Some("binary data (Kryo, Protocol Buffers, MessagePack or the like)"),
    }
}

fn php_serializer(value: &[u8]) -> Option<&'static str> {
    matches!(value, [b'a' | b'O', b':', b'0'..=b'9', .., b'}']).then_some("the output of PHP's serialize")
}

fn list(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut names: Vec<_> = names.into_iter().map(|name| printable(name.as_ref().as_bytes())).collect();
    if names.len() > MAX_NAMES_SHOWN {
        let more = names.split_off(MAX_NAMES_SHOWN).len();
        names.push(format!("and {more} more"));
    }
    format!("[{}]", names.join(", "))
}

fn advice(setting: Option<String>) -> String {
    setting.map(|setting| format!("; set {setting}")).unwrap_or_default()
}
