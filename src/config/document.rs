//! One TOML file, turned into typed settings in a way that finds every mistake and not just the first.

use std::collections::HashSet;
use std::path::Path;

use figment::error::{Actual, Kind};
use figment::providers::{Format, Serialized, Toml};
use figment::value::{Dict, Value};
use figment::{Error, Figment};
use serde::de::DeserializeOwned;

use super::{ConfigError, environment};
use crate::problem::{Problem, unknown_name};

const LARGEST_FILE: u64 = 1024 * 1024;
/// Each problem costs one more reading of its table.
const MOST_PROBLEMS: usize = 100;

pub(super) struct Document {
    source: String,
    values: Dict,
    /// Dotted keys that the environment set, with their variables.
    overridden: Vec<(String, String)>,
    problems: Vec<Problem>,
    /// Keys that were left out or filled in to get past a problem. What follows from that is not reported.
    patched: Vec<String>,
    /// Keys that a misspelt one was meant to be. That they are missing is the same mistake.
    misspelt: Vec<String>,
}

impl Document {
    pub fn empty(source: &str) -> Self {
        Self {
            source: source.to_owned(),
            values: Dict::new(),
            overridden: Vec::new(),
            problems: Vec::new(),
            patched: Vec::new(),
            misspelt: Vec::new(),
        }
    }

    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let source = path.display().to_string();
        let fail = |message: String| ConfigError(vec![(source.clone(), Problem::new("", message))]);
        if std::fs::metadata(path).is_ok_and(|file| file.len() > LARGEST_FILE) {
            return Err(fail("it is larger than 1 MiB".to_owned()));
        }
        let text = std::fs::read_to_string(path).map_err(|error| fail(format!("cannot read it: {error}")))?;
        let values = Toml::from_str(&text).map_err(|error| {
            // The parser's own message would show the line, which may hold a password.
            let before = &text[..error.span().map_or(0, |span| text.floor_char_boundary(span.start))];
            let (line, column) = (
                before.split('\n').count(),
                before.rsplit('\n').next().unwrap_or_default().chars().count() + 1,
            );
            // These are invisible in an editor, or look like the right character.
            let cause = match text[before.len()..].chars().next() {
                Some('\r') => "a line ends in CR alone; save the file with LF or CRLF".to_owned(),
                Some('\u{a0}' | '\u{3000}') => "a space is not a plain one".to_owned(),
                Some('“' | '”' | '‘' | '’') => "a quote is not a straight one".to_owned(),
                _ => error.message().replace('\n', ", "),
            };
            fail(format!("line {line}, column {column}: not valid TOML: {cause}"))
        })?;
        Ok(Self { values, ..Self::empty(&source) })
    }

    pub fn override_from(&mut self, variables: &[(String, String)]) {
        (self.values, self.overridden) = environment::merge(std::mem::take(&mut self.values), variables);
    }

    pub fn report(&mut self, problem: Problem) {
        let follows =
            |patched: &String| problem.key == *patched || problem.key.starts_with(&format!("{patched}."));
        let is_misspelt = problem.message.starts_with("missing") && self.misspelt.contains(&problem.key);
        if !is_misspelt && !self.patched.iter().any(follows) {
            self.problems.push(problem);
        }
    }

    /// Reports the problems of a table's own checks.
    pub fn check<T>(&mut self, table: &str, result: Result<T, Vec<Problem>>) -> Option<T> {
        let under = |problem: Problem| if table.is_empty() { problem } else { problem.under(table) };
        result.map_err(|problems| problems.into_iter().for_each(|problem| self.report(under(problem)))).ok()
    }

    pub fn into_problems(self) -> Vec<(String, Problem)> {
        let locate = |problem: Problem| {
            let variable =
                self.overridden.iter().find(|(key, _)| *key == problem.key).map(|(_, variable)| variable);
            (variable.unwrap_or(&self.source).clone(), problem)
        };
        self.problems.iter().cloned().map(locate).collect()
    }

    pub fn refuse_keys_except(&mut self, known: &[&str]) {
        let unknown = self.values.keys().filter(|key| !known.contains(&key.as_str())).take(MOST_PROBLEMS);
        self.problems
            .extend(unknown.map(|key| Problem::new(key, unknown_name("key", key, known.iter().copied()))));
    }

    /// Moves these top-level keys into a document of their own.
    pub fn split_off(&mut self, keys: &[&str]) -> Self {
        let values = keys.iter().filter_map(|&key| self.values.remove_entry(key)).collect();
        Self { values, ..Self::empty(&self.source) }
    }

    /// The settings at `path`, as they were written.
    pub fn raw(&self, path: &[&str]) -> serde_json::Value {
        serde_json::to_value(self.at(path)).unwrap_or_default()
    }

    fn at(&self, path: &[&str]) -> Option<Value> {
        let Some((first, rest)) = path.split_first() else { return Some(self.values.clone().into()) };
        rest.iter().try_fold(self.values.get(*first)?, |value, &key| value.as_dict()?.get(key)).cloned()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }

    /// The NAME of each `[section.NAME]`.
    pub fn table_names(&mut self, section: &str) -> Vec<String> {
        match self.values.get(section).map(Value::as_dict) {
            None => Vec::new(),
            Some(Some(tables)) if tables.values().all(|table| table.as_dict().is_some()) => {
                tables.keys().cloned().collect()
            }
            Some(_) => {
                self.report(Problem::new(
                    section,
                    format!("expected tables with names, such as [{section}.main]"),
                ));
                Vec::new()
            }
        }
    }

    pub fn optional<T: DeserializeOwned>(&mut self, key: &str) -> Option<T> {
        self.values.contains_key(key).then(|| self.extract(&[key], &[])).flatten()
    }

    /// Reads the value at `path`. After each problem the offending key is dropped, or a missing one
    /// filled in, and it is read again; so `Some` does not mean that there was none.
    ///
    /// `also_known` are further keys to suggest in place of an unknown one.
    pub fn extract<T: DeserializeOwned>(&mut self, path: &[&str], also_known: &[&str]) -> Option<T> {
        let mut holder = Dict::from([(String::new(), self.at(path).unwrap_or_else(|| Dict::new().into()))]);
        let mut filled = HashSet::new();
        for _ in 0..MOST_PROBLEMS {
            let figment = Figment::from(Serialized::default("value", &holder[""]));
            // Lossy, so that text from the environment can be a number or a flag.
            let error = match figment.extract_inner_lossy("value") {
                Ok(settings) => return Some(settings),
                Err(error) => error,
            };
            let inner = offending_path(&error);
            let key =
                path.iter().copied().chain(inner.iter().map(String::as_str)).collect::<Vec<_>>().join(".");
            self.report(Problem::new(
                &key,
                describe(&error, if inner.len() == 1 { also_known } else { &[] }),
            ));
            let first_time = matches!(error.kind, Kind::MissingField(_)) && filled.insert(key.clone());
            if let Some(meant) = intended_key(&error) {
                self.misspelt.push(
                    key.rsplit_once('.')
                        .map_or_else(|| meant.to_owned(), |(table, _)| format!("{table}.{meant}")),
                );
            }
            self.patched.push(key);
            let full: Vec<String> = std::iter::once(String::new()).chain(inner).collect();
            if !patch(&mut holder, &full, &error, first_time) {
                return None;
            }
        }
        None
    }
}

fn offending_path(error: &Error) -> Vec<String> {
    // `extract_inner` adds its own key at the end.
    let mut path = error.path.clone();
    path.pop_if(|last| last == "value");
    match &error.kind {
        Kind::MissingField(field) => path.push(field.to_string()),
        Kind::UnknownField(field, _) if path.last() != Some(field) => path.push(field.clone()),
        _ => {}
    }
    path
}

/// A misspelt key also makes the right one missing, which is the same mistake.
fn intended_key(error: &Error) -> Option<&'static str> {
    let Kind::UnknownField(field, expected) = &error.kind else { return None };
    crate::problem::nearest(field, expected.iter().copied())
}

/// Changes the values so that reading gets past this error. Returns false if it cannot.
fn patch(table: &mut Dict, path: &[String], error: &Error, first_time: bool) -> bool {
    let (key, rest) = path.split_first().expect("the path starts at the holder");
    if let (Some(Value::Dict(_, inner)), false) = (table.get_mut(key), rest.is_empty())
        && patch(inner, rest, error, first_time)
    {
        return true;
    }
    match error.kind {
        // Text stands in for most required keys. If it will not do, the table around it goes.
        Kind::MissingField(_) if rest.is_empty() => {
            first_time && table.insert(key.clone(), "1s".into()).is_none()
        }
        _ => !key.is_empty() && table.remove(key).is_some(),
    }
}

fn describe(error: &Error, also_known: &[&str]) -> String {
    match &error.kind {
        Kind::MissingField(_) => "missing".to_owned(),
        Kind::UnknownField(field, expected) => {
            unknown_name("key", field, expected.iter().chain(also_known).copied())
        }
        Kind::UnknownVariant(value, expected) => unknown_name("value", value, expected.iter().copied()),
        // The value itself is left out: it may be a secret under the wrong key.
        Kind::InvalidType(found, expected) => {
            format!("expected {}, found {}", plain(expected), type_of(found))
        }
        Kind::InvalidValue(_, expected) => format!("expected {}", plain(expected)),
        kind => kind.to_string(),
    }
}

fn plain(expected: &str) -> &str {
    match expected {
        "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number from 0 up",
        "f32" | "f64" => "a number",
        "a sequence" => "a list",
        _ if expected.starts_with("struct ") || expected == "a map" => "a table",
        _ => expected,
    }
}

fn type_of(found: &Actual) -> &'static str {
    match found {
        Actual::Bool(_) => "true or false",
        Actual::Unsigned(_) | Actual::Signed(_) => "a whole number",
        Actual::Float(_) => "a fraction",
        Actual::Char(_) | Actual::Str(_) => "text",
        Actual::Seq => "a list",
        Actual::Map => "a table",
        _ => "something else",
    }
}
