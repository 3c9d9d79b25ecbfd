//! The structure of some JSON documents, without their values.
//!
//! A *form* is a value's JSON type, or for a time its notation. An *outline* counts the forms found at
//! one place of the documents, and holds the outlines of the members and elements below it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::meaning::{bytes, elements, members, string};
use super::time::Moment;
use crate::text::printable;

const MAX_DEPTH: usize = 8;
const MOST_ELEMENTS: usize = 20;
const MOST_OUTLINED: usize = 2000;
/// Fewer objects than this may have the same members by chance, and their names may be data.
const FEWEST_ALIKE: u32 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Form {
    Boolean,
    Number,
    Text,
    Date,
    LocalTime,
    ZonedTime,
    SpacedLocalTime,
    SpacedZonedTime,
    Array,
    Object,
}

impl Form {
    fn of_text(text: &[u8]) -> Self {
        match (Moment::parse(text).map(|moment| moment.offset.is_some()), text.get(10)) {
            (None, _) => Self::Text,
            (_, None) => Self::Date,
            (Some(false), Some(b'T')) => Self::LocalTime,
            (Some(true), Some(b'T')) => Self::ZonedTime,
            (Some(false), _) => Self::SpacedLocalTime,
            (Some(true), _) => Self::SpacedZonedTime,
        }
    }

    fn words(self) -> &'static str {
        match self {
            Self::Boolean => "a boolean",
            Self::Number => "a number",
            Self::Text => "a string",
            Self::Date => "a date",
            Self::LocalTime => "a time without an offset",
            Self::ZonedTime => "a time with an offset",
            Self::SpacedLocalTime => "a time with a space and no offset",
            Self::SpacedZonedTime => "a time with a space and an offset",
            Self::Array => "an array",
            Self::Object => "an object",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outline {
    /// How many values were here, nulls included.
    seen: u32,
    /// How many were none of null, zero, false and "", which some applications leave out.
    filled: u32,
    forms: BTreeMap<Form, u32>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    members: BTreeMap<String, Outline>,
    #[serde(skip_serializing_if = "Option::is_none")]
    elements: Option<Box<Outline>>,
    /// The members' names say nothing here, and are not compared.
    is_open: bool,
}

impl Outline {
    /// For entries whose own fields are compared by other means.
    pub(super) fn of_fields() -> Self {
        Self { is_open: true, ..Self::default() }
    }

    pub(super) fn add_json(&mut self, value: &[u8]) {
        self.add(value, MAX_DEPTH);
    }

    /// A hash's fields are text, whatever they look like.
    pub(super) fn add_hash(&mut self, fields: &[(Vec<u8>, Vec<u8>)]) {
        self.count(Form::Object, true);
        for (name, text) in fields {
            let member = self.members.entry(String::from_utf8_lossy(name).into_owned()).or_default();
            member.count(Form::of_text(text), !text.is_empty());
        }
    }

    fn count(&mut self, form: Form, is_filled: bool) {
        self.seen += 1;
        self.filled += u32::from(is_filled);
        *self.forms.entry(form).or_default() += 1;
    }

    fn add(&mut self, value: &[u8], depth: usize) {
        let form = match value.first() {
            None | Some(b'n') => return self.seen += 1,
            Some(b't' | b'f') => Form::Boolean,
            Some(b'"') => string(value).map_or(Form::Text, |text| Form::of_text(text.as_bytes())),
            Some(b'[') => Form::Array,
            Some(b'{') => Form::Object,
            Some(_) => Form::Number,
        };
        self.count(form, !matches!(value, b"0" | b"false" | b"\"\"" | b"[]" | b"{}"));
        let Some(depth) = depth.checked_sub(1) else { return };
        for (name, member) in members(value).into_iter().flatten().take(MOST_OUTLINED) {
            self.members.entry(name.0.into_owned()).or_default().add(bytes(member), depth);
        }
        for element in elements(value).into_iter().flatten().take(MOST_ELEMENTS) {
            self.elements.get_or_insert_default().add(bytes(element), depth);
        }
    }

    fn objects(&self) -> u32 {
        self.forms.get(&Form::Object).copied().unwrap_or(0)
    }

    pub fn has_member(&self, name: &str) -> bool {
        self.members.contains_key(name)
    }

    pub fn is_empty(&self) -> bool {
        self.seen == 0
    }

    /// The part that can be expected of other rows too. It holds no name that may be data.
    pub fn lasting(mut self) -> Self {
        let objects = self.objects();
        let are_alike = objects >= FEWEST_ALIKE && self.members.values().all(|member| member.seen == objects);
        if !self.is_open && !are_alike {
            (self.is_open, self.members) = (true, BTreeMap::new());
        }
        self.members = self.members.into_iter().map(|(name, member)| (name, member.lasting())).collect();
        self.elements = self.elements.map(|elements| Box::new(elements.lasting()));
        self
    }

    /// How most of the application's documents, which this outlines, differ from every one of ours.
    pub fn contradiction(&self, ours: &Self) -> Option<String> {
        self.contradiction_at("", ours)
    }

    fn contradiction_at(&self, path: &str, ours: &Self) -> Option<String> {
        let (our_form, _) = ours.forms.iter().max_by_key(|(_, count)| **count)?;
        let unknown = || self.forms.iter().filter(|(form, _)| !ours.forms.contains_key(form));
        if unknown().map(|(_, count)| count).sum::<u32>() * 2 > self.forms.values().sum() {
            let (form, _) = unknown().max_by_key(|(_, count)| **count)?;
            let place = if path.is_empty() { "value" } else { path };
            return Some(format!(
                "their {place} is {}, and ours would be {}",
                form.words(),
                our_form.words()
            ));
        }
        let below = |name: &str| {
            format!("{path}{}{}", if path.is_empty() { "" } else { "." }, printable(name.as_bytes()))
        };
        if !self.is_open && self.objects() > 0 && ours.objects() > 0 {
            // One object's names may be data, such as the addresses in a map of subscribers.
            let named = |(name, member): (&String, &Self)| match member.seen {
                1 => format!("a member of {}", if path.is_empty() { "the value" } else { path }),
                _ => below(name),
            };
            match (self.member_beyond(ours).map(named), ours.member_beyond(self).map(named)) {
                (Some(theirs), Some(ours)) => {
                    return Some(format!("they have {theirs} where we would write {ours}"));
                }
                (Some(theirs), None) => return Some(format!("they have {theirs}, which we would not write")),
                (None, Some(ours)) => return Some(format!("they lack {ours}, which we would write")),
                (None, None) => {}
            }
        }
        let in_member =
            |(name, member): (&String, &Self)| member.contradiction_at(&below(name), ours.members.get(name)?);
        let in_elements =
            || self.elements.as_ref()?.contradiction_at(&format!("{path}[]"), ours.elements.as_ref()?);
        self.members.iter().find_map(in_member).or_else(in_elements)
    }

    /// A member that most of these objects fill, and none of the other's has.
    fn member_beyond(&self, other: &Self) -> Option<(&String, &Self)> {
        self.members
            .iter()
            .find(|(name, member)| member.filled * 2 > self.objects() && !other.has_member(name))
    }
}
