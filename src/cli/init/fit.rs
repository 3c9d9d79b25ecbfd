//! One family's entries beside their rows, and the `[caches.NAME]` table that comes of it.

use std::sync::Arc;

use toml::{Table, Value};

use super::columns::{deletion_mark, is_in_entry, live_condition, looks_secret};
use super::error::InitError;
use super::families::{Family, USUAL_TTL, lifetime_of, longest_ttl};
use super::search::{Differences, Search, commonest, layout_of, with_hint};
use super::subject::Subject;
use crate::cache::{Cache, Found};
use crate::duration::{Period, unix_millis};
use crate::entry::{Column, Layout, Shape, Stored, marker_setting, serializer};
use crate::store::Store;

const LONGEST_MARKER: usize = 32;

pub struct Fit {
    /// With the id that this family's keys hold.
    pub subject: Subject,
    pub settings: Table,
    pub remarks: Vec<String>,
    /// The SQL that leaves soft-deleted rows out.
    pub live_condition: Option<String>,
    pub ttl: Period,
    /// Its keys stay after their envelopes expire, so they can be read stale.
    pub outlives_envelope: bool,
    /// How many of the sampled entries it explains.
    pub entries: usize,
}

/// What a family's entries turned out to be.
pub enum Contents {
    Fits(Box<Fit>),
    /// So many of its entries come from this serializer.
    Serialized(usize, &'static str),
    Unrelated,
}

impl Fit {
    fn new(subject: &Subject, key: &str) -> Self {
        let fields = [("key", key.to_owned()), ("query", String::new()), ("ttl", USUAL_TTL.to_string())];
        Self {
            subject: subject.clone(),
            settings: fields.into_iter().map(|(name, text)| (name.to_owned(), text.into())).collect(),
            remarks: Vec::new(),
            live_condition: None,
            ttl: USUAL_TTL,
            outlives_envelope: false,
            entries: 0,
        }
    }

    pub fn guess(subject: &Subject, key: &str, why: String) -> Self {
        let mut fit = Self::new(subject, key);
        fit.mark_guessed(why);
        let columns = subject.selectable(|_| false);
        fit.leave_out_deleted(&columns, |_| Vec::new());
        fit.select(&columns);
        fit
    }

    pub async fn find(store: &Store, subject: &Subject, family: &Family) -> Result<Contents, InitError> {
        let mut fit = Self::new(subject, &family.template);
        fit.settings.extend(family.copies.map(|copies| ("copies".to_owned(), Value::Integer(copies as i64))));
        fit.settings.extend(family.has_dashes.then(|| ("uuid_keys".to_owned(), true.into())));
        let Some(layout) = layout_of(&fit.settings) else { return Ok(Contents::Unrelated) };
        let sample = async |columns: &[Column]| {
            let query = subject.row_query(columns, None).parse()?;
            let cache = Arc::new(Cache::new("", layout.clone(), query, subject.database.clone()));
            Ok::<_, InitError>(cache.sample(store, &family.keys, usize::MAX).await?)
        };
        // A column that looks like a secret is read only once the entries prove to have it.
        let (mut stored, mut fetched) = sample(&subject.selectable(|_| false)).await?;
        let columns = subject.selectable(|secret| stored.iter().any(|entry| is_in_entry(secret, entry)));
        if columns.len() > fetched.rows.columns().len() {
            (stored, fetched) = sample(&columns).await?;
        }

        let present = || stored.iter().enumerate().filter(|(_, found)| **found != Stored::Absent);
        let without_row = present().filter(|(index, _)| fetched.found[*index] == Found::Missing);
        let marker = null_marker(without_row.filter_map(|(_, stored)| text_of(stored)));
        let is_entry =
            |stored: &Stored| marker.as_ref().is_none_or(|(marker, _)| text_of(stored) != Some(marker));
        let entries = present().filter_map(|(index, stored)| Some((fetched.row(index)?, stored)));
        let search = Search {
            columns: fetched.rows.columns(),
            id: &subject.id,
            entries: entries.filter(|entry| is_entry(entry.1)).collect(),
        };
        let (settings, differences) = search.best(fit.settings);
        if !search.explains(&settings, &differences) {
            let serializers =
                commonest(search.entries.iter().filter_map(|(_, stored)| serializer(text_of(stored)?)));
            return Ok(serializers
                .first()
                .map_or(Contents::Unrelated, |&(by, count)| Contents::Serialized(count, by)));
        }

        fit.entries = search.entries.len();
        fit.settings = marker.and_then(|(_, hint)| with_hint(&settings, &hint)).unwrap_or(settings);
        fit.remarks.push(format!(
            "{} entries under {} hold rows of {}.",
            fit.entries, family.template, subject.name
        ));
        fit.adopt_keyv();
        fit.remark_on(&search, &differences);
        fit.learn_lifetime(longest_ttl(store, &family.keys).await?, &search);
        let fresh = || search.entries.iter().zip(&differences).filter(|(_, found)| found.is_empty());
        fit.leave_out_deleted(search.columns, |mark| fresh().map(|((row, _), _)| row.cell(mark)).collect());
        fit.select(search.columns);
        Ok(Contents::Fits(Box::new(fit)))
    }

    fn mark_guessed(&mut self, why: String) {
        self.settings.insert("guessed".into(), true.into());
        self.remarks.push(why);
        self.remarks.push(
            "  So no job that writes them is scheduled. Correct them, and then remove `guessed`.".into(),
        );
    }

    /// keyv's reader changes some strings, which the samples may not happen to include.
    fn adopt_keyv(&mut self) {
        let part = |name| self.settings.get("envelope")?.get(name)?.as_str();
        let wrapper = self.settings.get("wrap_object").and_then(Value::as_str);
        if part("data").zip(part("expiry")) == Some(("value", "expires"))
            || wrapper.is_some_and(|text| text.starts_with("{\"value\":$value"))
        {
            self.settings.insert("escape".into(), "keyv".into());
        }
    }

    fn remark_on(&mut self, search: &Search<'_>, differences: &Differences) {
        let samples: Vec<_> = search.entries.iter().map(|(row, stored)| (*stored, Some(*row))).collect();
        let fields = commonest(differences.iter().flatten().map(|difference| difference.field.as_str()));
        let fields: Vec<&str> = fields.into_iter().map(|(name, _)| name).collect();
        match search.renderer(&self.settings).map(|renderer| renderer.shape_of(&samples)) {
            Some(Shape::Other(why)) => self.mark_guessed(format!("  These settings only come close: {why}.")),
            _ if fields.is_empty() => {}
            _ => self.remarks.push(format!(
                "  Some differ from their rows in {}; `run verify` shows whether they are stale.",
                fields.join(", ")
            )),
        }
        for name in ["time_zone", "database_time_zone"] {
            if self.settings.get(name).and_then(Value::as_str).is_some_and(|zone| !zone.contains('/')) {
                self.remarks
                    .push(format!("  If the application's zone has summer time, give {name} its name."));
            }
        }
    }

    /// The youngest entry shows nearly the whole lifetime.
    fn learn_lifetime(&mut self, in_redis: Option<i64>, search: &Search<'_>) {
        let layout = layout_of(&self.settings);
        let expiries =
            search.entries.iter().filter_map(|(_, stored)| layout.as_ref()?.expiry_of(text_of(stored)?));
        let logical = expiries.max().map(|expiry| expiry - unix_millis());
        self.outlives_envelope =
            logical.is_some_and(|logical| in_redis.is_none_or(|left| left > logical + 2000));
        match logical.or(in_redis).filter(|&millis| millis > 0) {
            Some(millis) => {
                self.ttl = lifetime_of(millis);
                self.settings.insert("ttl".into(), self.ttl.to_string().into());
            }
            None => self.remarks.push(format!("  They show no lifetime, so ours get a ttl of {USUAL_TTL}.")),
        }
    }

    fn leave_out_deleted<'a>(
        &mut self,
        columns: &[Column],
        cells_of: impl Fn(usize) -> Vec<Option<&'a [u8]>>,
    ) {
        let Some(mark) = deletion_mark(columns) else { return };
        let column = &columns[mark];
        self.live_condition = live_condition(&self.subject.quote(column), &column.kind, &cells_of(mark));
        if self.live_condition.is_some() {
            self.remarks
                .push(format!("  The query leaves out the rows that {} marks as deleted.", column.name));
        }
    }

    /// Writes the query. It lists its columns, so that a migration does not change the entries.
    fn select(&mut self, columns: &[Column]) {
        let excluded = self.settings.remove("exclude");
        let names = || excluded.iter().flat_map(Value::as_array).flatten();
        let is_excluded = |column: &Column| names().any(|name| name.as_str() == Some(&column.name));
        let raw = self.settings.get("column").and_then(Value::as_str);
        let is_written = |column: &Column| !is_excluded(column) && raw.is_none_or(|raw| raw == column.name);
        let (selected, unselected): (Vec<Column>, Vec<Column>) = columns
            .iter()
            .cloned()
            .partition(|column| is_written(column) || self.subject.id.contains(column));
        let for_the_key: Vec<&str> =
            selected.iter().filter(|column| is_excluded(column)).map(|column| column.name.as_str()).collect();
        self.settings.extend((!for_the_key.is_empty()).then(|| ("exclude".to_owned(), for_the_key.into())));
        for by_column in
            self.settings.iter_mut().filter(|(name, _)| !matches!(name.as_str(), "constants" | "envelope"))
        {
            if let (_, Value::Table(by_column)) = by_column {
                by_column.retain(|name, _| unselected.iter().all(|column| column.name != name));
            }
        }
        self.settings
            .insert("query".into(), self.subject.row_query(&selected, self.live_condition.as_deref()).into());
        let secrets =
            self.subject.columns.iter().filter(|column| looks_secret(column) && !selected.contains(column));
        self.remarks
            .extend(secrets.map(|column| format!("  {} looks like a secret, and is left out.", column.name)));
    }

    /// The plain family with the most entries comes first.
    pub fn rank(&self) -> impl Ord + use<> {
        let is_raw = self.settings.contains_key("column");
        (self.is_guessed(), self.outlives_envelope, is_raw, std::cmp::Reverse(self.entries))
    }

    pub fn layout(&self) -> Option<Layout> {
        layout_of(&self.settings)
    }

    pub fn is_guessed(&self) -> bool {
        self.settings.contains_key("guessed")
    }
}

fn text_of(stored: &Stored) -> Option<&[u8]> {
    if let Stored::Text(text) = stored { Some(text) } else { None }
}

/// Among the values of keys that have no row: the one that says so, with its setting.
fn null_marker<'a>(values: impl Iterator<Item = &'a [u8]>) -> Option<(&'a [u8], String)> {
    commonest(values).into_iter().find_map(|(value, count)| {
        // An unusual word that occurs once may just as well be what is left of a deleted row.
        let repeated = || {
            let word = str::from_utf8(value)
                .ok()
                .filter(|word| word.len() <= LONGEST_MARKER && !word.starts_with('{'));
            word.filter(|_| count > 1).map(|word| format!("null_marker = {}", serde_json::Value::from(word)))
        };
        Some((value, marker_setting(value).or_else(repeated)?))
    })
}
