//! Everything about a cache that needs no columns: its keys, lifetimes, markers and envelope.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;

use super::cell::CellStyle;
use super::envelope::Envelope;
use super::json::JsonStyle;
use super::number::is_integer;
use super::time::{TimeFormat, TimeStyle, parse_zone, write_integer};
use super::wrapper::Wrapper;
use super::{CacheSettings, ExpiryUnit, FieldCase, Format, Id, IdRef, Kind, Lifetimes, Template, meaning};
use crate::problem::Problem;

const MAX_COPIES: usize = 1000;
/// Redis's own limit on a string.
const MAX_VALUE_SIZE: u64 = 512 * 1024 * 1024;

/// Checked settings; cheap to clone.
#[derive(Debug, Clone)]
pub struct Layout(pub(super) Arc<Checked>);

#[derive(Debug)]
pub(super) struct Checked {
    pub settings: CacheSettings,
    pub style: CellStyle,
    pub envelope: Option<Envelope>,
    pub object_wrapper: Option<Wrapper>,
    pub wrappers: BTreeMap<String, Wrapper>,
    null_marker: Option<Vec<u8>>,
    null_key: Option<Template>,
    lock: Option<Template>,
}

impl Layout {
    pub fn new(settings: &CacheSettings) -> Result<Self, Vec<Problem>> {
        let mut problems = Problems(broken_rules(settings));
        let format = problems.read("time_format", settings.time_format.as_deref(), TimeFormat::parse);
        let zone = problems.read("time_zone", settings.time_zone.as_deref(), parse_zone);
        let database_zone =
            problems.read("database_time_zone", settings.database_time_zone.as_deref(), parse_zone);
        let binary_marker =
            problems.read("null_marker_hex", settings.null_marker_hex.as_deref(), hex::decode);
        let style = CellStyle {
            json: JsonStyle { spaced: settings.spaced, escape: settings.escape },
            time: TimeStyle {
                format: format.unwrap_or(TimeFormat::Rfc3339),
                zone: zone.unwrap_or(TimeZone::UTC),
                database_zone,
            },
            decimals: settings.decimals,
            big_integers: settings.big_integers,
            booleans: settings.booleans,
            scale: 0,
            field_case: settings.field_case,
            variant: None,
        };
        let wrappers = settings.wrap.iter().filter_map(|(column, text)| {
            Some((
                column.clone(),
                problems.read(&format!("wrap.{column}"), Some(text.as_str()), Wrapper::parse)?,
            ))
        });
        let checked = Checked {
            wrappers: wrappers.collect(),
            object_wrapper: problems.read("wrap_object", settings.wrap_object.as_deref(), Wrapper::parse),
            null_marker: binary_marker.or(settings.null_marker.clone().map(Vec::from)),
            null_key: problems
                .read("null_key", settings.null_key.as_ref(), |own| companion(own, settings, true)),
            lock: problems.read("lock", settings.lock.as_ref(), |own| companion(own, settings, false)),
            envelope: settings
                .envelope
                .as_ref()
                .map(|envelope| Envelope::new(envelope, style.json, &style.time)),
            settings: settings.clone(),
            style,
        };
        if problems.0.is_empty() { Ok(Self(Arc::new(checked))) } else { Err(problems.0) }
    }

    pub fn settings(&self) -> &CacheSettings {
        &self.0.settings
    }

    /// The number of parts in an id.
    pub fn arity(&self) -> usize {
        self.settings().key.arity()
    }

    /// The number of keys that hold each entry.
    #[inline]
    pub fn copies(&self) -> usize {
        self.settings().copies.unwrap_or(1)
    }

    /// Appends the key of one copy. Without `copies`, there is only copy 0 and it has no number.
    #[inline]
    pub fn write_key(&self, id: IdRef<'_>, copy: usize, out: &mut Vec<u8>) {
        self.write_name(&self.settings().key, id, out);
        if self.settings().copies.is_some() {
            out.push(b':');
            write_integer(copy, out);
        }
    }

    #[inline]
    fn write_name(&self, template: &Template, id: IdRef<'_>, out: &mut Vec<u8>) {
        if !self.settings().uuid_keys {
            return template.write(id, out);
        }
        template.write_with(out, |part, out| write_dashed(id.parts().nth(part).unwrap_or_default(), out));
    }

    fn name(&self, template: &Template, id: IdRef<'_>) -> Vec<u8> {
        let mut name = Vec::with_capacity(64);
        self.write_name(template, id, &mut name);
        name
    }

    fn parse_name(&self, template: &Template, name: &[u8], kinds: &[Kind]) -> Option<Id> {
        if !self.settings().uuid_keys {
            return template.parse(name, kinds);
        }
        let spelt = kinds.iter().map(|kind| if *kind == Kind::Binary { Kind::Uuid } else { kind.clone() });
        let id = template.parse(name, &spelt.collect::<Vec<_>>())?;
        let parts = id.as_ref().parts().map(String::from_utf8_lossy).zip(kinds);
        Some(Id::from_parts(
            parts.map(|(part, kind)| if *kind == Kind::Binary { part.replace('-', "").into() } else { part }),
        ))
    }

    pub fn key(&self, id: IdRef<'_>, copy: usize) -> Vec<u8> {
        let mut key = Vec::with_capacity(64);
        self.write_key(id, copy, &mut key);
        key
    }

    /// A SCAN pattern for every key of this cache. It matches others too: see [`Self::parse_key`].
    pub fn glob(&self) -> Vec<u8> {
        let mut pattern = self.settings().key.glob();
        if self.settings().copies.is_some() {
            pattern.extend_from_slice(b":*");
        }
        pattern
    }

    /// The id of an entry's key, or of any of its copies. Keys of other families give `None`.
    pub fn parse_key(&self, key: &[u8], kinds: &[Kind]) -> Option<Id> {
        let template = &self.settings().key;
        let id = self.parse_name(template, self.without_copy_number(key)?, kinds)?;
        let is_companion = [&self.0.null_key, &self.0.lock].into_iter().flatten().any(|other| {
            other.literal_size() > template.literal_size() && self.parse_name(other, key, kinds).is_some()
        });
        (!is_companion && !self.is_of_nested_family(&id, kinds)).then_some(id)
    }

    /// A SCAN pattern for the null markers, if they have keys of their own.
    pub fn null_glob(&self) -> Option<Vec<u8>> {
        self.0.null_key.as_ref().map(Template::glob)
    }

    /// A pattern for the application's rebuild locks, if it has any.
    pub fn lock_glob(&self) -> Option<Vec<u8>> {
        self.0.lock.as_ref().map(Template::glob)
    }

    /// The id of a null marker's key, read as strictly as [`Self::parse_key`] reads an entry's.
    pub fn parse_null_key(&self, key: &[u8], kinds: &[Kind]) -> Option<Id> {
        let id = self.parse_name(self.0.null_key.as_ref()?, key, kinds)?;
        (!self.is_of_nested_family(&id, kinds) && self.parse_key(key, kinds).is_none()).then_some(id)
    }

    fn is_of_nested_family(&self, id: &Id, kinds: &[Kind]) -> bool {
        let is_text = |index| kinds.get(index).is_none_or(|kind: &Kind| *kind == Kind::Text);
        !self.settings().colons_in_ids
            && id.as_ref().parts().enumerate().any(|(index, part)| is_text(index) && part.contains(&b':'))
    }

    fn without_copy_number<'a>(&self, key: &'a [u8]) -> Option<&'a [u8]> {
        let Some(copies) = self.settings().copies else { return Some(key) };
        let colon = memchr::memrchr(b':', key)?;
        let number = Some(&key[colon + 1..]).filter(|number| is_integer(number))?;
        (str::from_utf8(number).ok()?.parse::<usize>().ok()? < copies).then(|| &key[..colon])
    }

    /// A sorted set counts as a hash of scores.
    pub fn is_hash(&self) -> bool {
        matches!(self.settings().format, Format::Hash | Format::SortedSet)
    }

    pub fn is_sorted_set(&self) -> bool {
        self.settings().format == Format::SortedSet
    }

    pub fn envelope(&self) -> Option<&Envelope> {
        self.0.envelope.as_ref()
    }

    pub fn has_envelope(&self) -> bool {
        self.0.envelope.is_some()
    }

    /// What stands for "no such row": under [`Self::null_key`] if there is one, else under the entry's key.
    pub fn null_marker(&self) -> Option<&[u8]> {
        self.0.null_marker.as_deref()
    }

    /// Whether this value, under an entry's own key, means "no such row".
    pub fn is_null_marker(&self, value: &[u8]) -> bool {
        self.0.null_key.is_none() && self.null_marker() == Some(value)
    }

    pub fn null_key(&self, id: IdRef<'_>) -> Option<Vec<u8>> {
        self.0.null_key.as_ref().map(|template| self.name(template, id))
    }

    pub fn null_ttl(&self) -> Duration {
        self.settings().null_ttl.0
    }

    pub fn lock_key(&self, id: IdRef<'_>) -> Option<Vec<u8>> {
        self.0.lock.as_ref().map(|template| self.name(template, id))
    }

    /// Zero where `fill_url` leaves it to the application.
    pub fn ttl(&self) -> Duration {
        self.settings().ttl.map_or(Duration::ZERO, |ttl| ttl.0)
    }

    pub fn jitter(&self) -> Duration {
        self.settings().jitter.map_or(self.ttl() / 10, |jitter| jitter.0)
    }

    pub fn lifetimes(&self, seed: u64) -> Lifetimes {
        Lifetimes::new(self.ttl(), self.jitter(), seed)
    }

    /// An envelope's expiry in Unix milliseconds, whether it is in seconds, milliseconds or ISO text.
    pub fn expiry_of(&self, value: &[u8]) -> Option<i64> {
        self.open_envelope(value).map(|(_, expiry)| expiry)
    }

    /// An envelope's data, and its expiry in Unix milliseconds.
    pub fn open_envelope<'a>(&self, value: &'a [u8]) -> Option<(&'a [u8], i64)> {
        let opened = self.0.envelope.as_ref()?.open(value)?;
        Some((opened.data, opened.expiry?.0))
    }

    /// The value to store for this data: in the envelope if the cache has one, which takes only JSON.
    pub fn seal(&self, data: &[u8], expires_at_millis: i64) -> Option<Vec<u8>> {
        let Some(envelope) = &self.0.envelope else { return Some(data.to_vec()) };
        meaning::document(data)?;
        let mut value = [&envelope.opening, data].concat();
        envelope.close(expires_at_millis, &mut value);
        Some(value)
    }
}

/// Appends thirty-two hex digits as a UUID, and anything else as it is.
fn write_dashed(part: &[u8], out: &mut Vec<u8>) {
    if part.len() != 32 || !part.iter().all(u8::is_ascii_hexdigit) {
        return out.extend_from_slice(part);
    }
    out.extend([0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &part[group]).join(&b'-'));
}

struct Problems(Vec<Problem>);

impl Problems {
    /// Parses an optional setting, and notes it if that fails.
    fn read<I, T, E: ToString>(
        &mut self,
        key: &str,
        setting: Option<I>,
        parse: impl FnOnce(I) -> Result<T, E>,
    ) -> Option<T> {
        parse(setting?).map_err(|error| self.0.push(Problem::new(key, error))).ok()
    }
}

/// The template of a key that goes with an entry's key.
fn companion(own: &Template, settings: &CacheSettings, one_for_each_id: bool) -> Result<Template, String> {
    let template = own
        .following(&settings.key)
        .map_err(|name| format!("{{{name}}} is neither {{key}} nor a placeholder of `key`"))?;
    if settings.copies.is_none() && template.renders_like(&settings.key) {
        return Err("must differ from `key`".into());
    }
    if one_for_each_id && !template.uses_every_part() {
        return Err("needs {key}, or every placeholder of `key`".into());
    }
    Ok(template)
}

fn broken_rules(settings: &CacheSettings) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut refuse = |broken: bool, key: &str, message: &str| {
        problems.extend(broken.then(|| Problem::new(key, message)));
    };
    refuse(settings.ttl.is_none() && settings.fill_url.is_none(), "ttl", "missing");
    let periods = [("null_ttl", settings.null_ttl), ("removal_window", settings.removal_window)];
    for (key, period) in settings.ttl.map(|ttl| ("ttl", ttl)).into_iter().chain(periods) {
        refuse(period.0.as_millis() == 0, key, "must be at least 1ms");
    }
    refuse(
        settings.jitter.zip(settings.ttl).is_some_and(|(jitter, ttl)| jitter >= ttl),
        "jitter",
        "must be less than `ttl`",
    );
    if let Some(redis_ttl) = settings.redis_ttl {
        refuse(
            settings.envelope.is_none(),
            "redis_ttl",
            "needs an envelope; without one, `ttl` is the key's TTL",
        );
        refuse(Some(redis_ttl) < settings.ttl, "redis_ttl", "must be at least `ttl`");
    }
    let has_two_markers = settings.null_marker.is_some() && settings.null_marker_hex.is_some();
    refuse(has_two_markers, "null_marker_hex", "is in place of `null_marker`; set only one");
    let copies_fit = settings.copies.is_none_or(|copies| (1..=MAX_COPIES).contains(&copies));
    refuse(!copies_fit, "copies", &format!("must be from 1 to {MAX_COPIES}"));
    let size_fits = (1..=MAX_VALUE_SIZE).contains(&settings.max_value_size.as_u64());
    refuse(!size_fits, "max_value_size", "must be from 1 byte to 512 MiB");

    let (raw, sorted) = (settings.format == Format::Raw, settings.format == Format::SortedSet);
    let hash = sorted || settings.format == Format::Hash;
    refuse(sorted && settings.key.arity() > 0, "format", "a sorted set needs a key with no placeholder");
    refuse(
        raw && settings.column.is_none(),
        "column",
        "format = \"raw\" needs the name of the column to write",
    );
    refuse(!raw && settings.column.is_some(), "column", "needs format = \"raw\"");
    if let Some(envelope) = &settings.envelope {
        refuse(
            hash,
            "envelope",
            if sorted { "a sorted set cannot have one" } else { "a hash cannot have one" },
        );
        refuse(envelope.data == envelope.expiry, "envelope.expiry", "must differ from `data`");
        let misplaced = envelope.fractional && envelope.unit != ExpiryUnit::Seconds;
        refuse(misplaced, "envelope.fractional", "needs unit = \"seconds\"");
    }
    for (key, used) in [("wrap", !settings.wrap.is_empty()), ("wrap_object", settings.wrap_object.is_some())]
    {
        refuse(used && (raw || hash), key, "needs format = \"json\"");
    }
    for (key, used) in [
        ("field_case", settings.field_case != FieldCase::Unchanged),
        ("rename", !settings.rename.is_empty()),
        ("exclude", !settings.exclude.is_empty()),
        ("constants", !settings.constants.is_empty()),
        ("types", !settings.types.is_empty()),
        ("scales", !settings.scales.is_empty()),
        ("widths", !settings.widths.is_empty()),
        ("if_null", !settings.if_null.is_empty()),
    ] {
        refuse(used && raw, key, "has no effect on a raw column; shape it in the query");
        refuse(used && sorted, key, "has no effect on a sorted set; shape it in the query");
    }
    for (column, text) in &settings.if_null {
        let broken = settings.format == Format::Json && meaning::document(text.as_bytes()).is_none();
        refuse(broken, &format!("if_null.{column}"), "must be JSON, such as '\"\"' or '0'");
    }
    problems
}
