//! Names with an id in them, such as `product:{id}`, and the way back from a name to its id.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use super::id_cell::is_id_text;
use super::{Id, IdRef, Kind};
use crate::text::glob_literal;

/// Splits of one key that are tried before it counts as no id. Real keys need a handful.
const MAX_SPLITS: usize = 256;

/// A key with a placeholder for each part of an id, such as `product:{id}`. It is made with `parse`.
#[derive(Clone, PartialEq, Eq)]
pub struct Template {
    source: String,
    names: Vec<String>,
    prefix: Vec<u8>,
    slots: Vec<Slot>,
}

/// A placeholder and the literal text that follows it.
#[derive(Clone, PartialEq, Eq)]
struct Slot {
    part: usize,
    after: Vec<u8>,
}

impl Template {
    /// As `parse`, but it may have no placeholder, and so be one fixed name.
    pub(crate) fn perhaps_fixed(source: &str) -> Result<Self, String> {
        let refuse = |why: &str| format!("{source:?}: {why}");
        let mut template =
            Self { source: source.to_owned(), names: Vec::new(), prefix: Vec::new(), slots: Vec::new() };
        let mut rest = source;
        while let Some(at) = rest.find(['{', '}']) {
            template.push_literal(&rest.as_bytes()[..at]);
            rest = &rest[at..];
            if rest.starts_with("{{") || rest.starts_with("}}") {
                template.push_literal(&rest.as_bytes()[..1]);
                rest = &rest[2..];
                continue;
            }
            let (name, after) = rest
                .strip_prefix('{')
                .and_then(|inside| inside.split_once('}'))
                .ok_or_else(|| refuse("a brace has no partner; write {{ and }} for literal braces"))?;
            template.push_placeholder(name).map_err(refuse)?;
            rest = after;
        }
        template.push_literal(rest.as_bytes());
        Ok(template)
    }

    /// Reads a cache's `key`. A fixed one that spells `{id}` was surely meant to have a placeholder.
    pub(super) fn deserialize_key<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let source = String::deserialize(deserializer)?;
        let needs_one = source.is_empty() || source.contains("{{id}}");
        if needs_one { source.parse() } else { Self::perhaps_fixed(&source) }.map_err(de::Error::custom)
    }

    /// The placeholders, each once, in the order of an id's parts.
    pub(crate) fn names(&self) -> &[String] {
        &self.names
    }

    /// How many parts an id has.
    pub(crate) fn arity(&self) -> usize {
        self.names.len()
    }

    /// Whether it renders as an id's text and nothing else.
    pub(crate) fn is_one_placeholder(&self) -> bool {
        self.slots.len() == 1 && self.literal_size() == 0
    }

    /// Appends the name for this id.
    #[inline]
    pub(crate) fn write(&self, id: IdRef<'_>, out: &mut Vec<u8>) {
        self.write_with(out, |part, out| out.extend_from_slice(id.parts().nth(part).unwrap_or_default()));
    }

    /// Appends the name, leaving each placeholder to `fill`, which gets its index in [`Self::names`].
    #[inline]
    pub(crate) fn write_with(&self, out: &mut Vec<u8>, mut fill: impl FnMut(usize, &mut Vec<u8>)) {
        out.extend_from_slice(&self.prefix);
        for slot in &self.slots {
            fill(slot.part, out);
            out.extend_from_slice(&slot.after);
        }
    }

    pub(crate) fn render(&self, id: IdRef<'_>) -> Vec<u8> {
        let mut name = Vec::with_capacity(self.source.len() + 20);
        self.write(id, &mut name);
        name
    }

    /// A SCAN pattern that matches every name, and others that [`Self::parse`] then refuses.
    pub(crate) fn glob(&self) -> Vec<u8> {
        let mut pattern = glob_literal(&self.prefix);
        for slot in &self.slots {
            pattern.push(b'*');
            pattern.extend(glob_literal(&slot.after));
        }
        pattern
    }

    /// The one id that renders as `key`, with each part spelt as the database spells its kind.
    /// A key that two ids could have produced is no id.
    pub(crate) fn parse(&self, key: &[u8], kinds: &[Kind]) -> Option<Id> {
        let rest = str::from_utf8(key.strip_prefix(self.prefix.as_slice())?).ok()?;
        match &self.slots[..] {
            [] if !rest.is_empty() => return None,
            [only] if only.after.is_empty() => {
                return is_id_text(rest, kinds.first().unwrap_or(&Kind::Text)).then(|| rest.into());
            }
            _ => {}
        }
        let mut search = Search { kinds, parts: Vec::new(), found: Vec::new(), splits: 0 };
        search.split(&self.slots, rest);
        (search.found.len() == 1 && search.splits <= MAX_SPLITS).then(|| search.found.remove(0))
    }

    /// The same names, for ids whose parts are in the order of `key`. `{key}` stands for all of `key`.
    /// Fails with a placeholder that `key` does not have.
    pub(crate) fn following(&self, key: &Self) -> Result<Self, String> {
        let mut derived = Self { names: key.names.clone(), slots: Vec::new(), ..self.clone() };
        for slot in &self.slots {
            let name = &self.names[slot.part];
            match key.names.iter().position(|known| known == name) {
                Some(part) => derived.slots.push(Slot { part, after: Vec::new() }),
                None if name == "key" => {
                    derived.push_literal(&key.prefix);
                    derived.slots.extend(key.slots.iter().cloned());
                }
                None => return Err(name.clone()),
            }
            derived.push_literal(&slot.after);
        }
        Ok(derived)
    }

    pub(super) fn renders_like(&self, other: &Self) -> bool {
        self.prefix == other.prefix && self.slots == other.slots
    }

    pub(crate) fn uses_every_part(&self) -> bool {
        (0..self.arity()).all(|part| self.slots.iter().any(|slot| slot.part == part))
    }

    /// The number of literal bytes: of two templates that match a key, the longer one is meant.
    pub(super) fn literal_size(&self) -> usize {
        self.prefix.len() + self.slots.iter().map(|slot| slot.after.len()).sum::<usize>()
    }

    fn push_literal(&mut self, text: &[u8]) {
        self.slots.last_mut().map_or(&mut self.prefix, |slot| &mut slot.after).extend_from_slice(text);
    }

    fn push_placeholder(&mut self, name: &str) -> Result<(), &'static str> {
        if name.is_empty() || !name.chars().all(|letter| letter.is_alphanumeric() || letter == '_') {
            return Err("a placeholder is a column name in braces; write {{ and }} for literal braces");
        }
        if self.slots.last().is_some_and(|slot| slot.after.is_empty()) {
            return Err("two placeholders need some text between them");
        }
        let part = self.names.iter().position(|known| known == name).unwrap_or_else(|| {
            self.names.push(name.to_owned());
            self.names.len() - 1
        });
        self.slots.push(Slot { part, after: Vec::new() });
        Ok(())
    }
}

struct Search<'a> {
    kinds: &'a [Kind],
    parts: Vec<(usize, &'a str)>,
    found: Vec<Id>,
    splits: usize,
}

impl<'a> Search<'a> {
    fn split(&mut self, slots: &[Slot], rest: &'a str) {
        let Some((slot, later)) = slots.split_first() else {
            let mut parts = self.parts.clone();
            parts.sort_unstable();
            parts.dedup();
            return self.found.push(Id::from_parts(parts.iter().map(|(_, text)| text)));
        };
        let last_end = rest.len().saturating_sub(slot.after.len());
        let first_end = if later.is_empty() { last_end } else { 0 };
        for end in (first_end..=last_end).filter(|&end| rest.as_bytes()[end..].starts_with(&slot.after)) {
            self.splits += 1;
            if self.splits > MAX_SPLITS {
                return;
            }
            let text = &rest[..end];
            let agrees = self.parts.iter().all(|&(part, earlier)| part != slot.part || earlier == text);
            if agrees && is_id_text(text, self.kinds.get(slot.part).unwrap_or(&Kind::Text)) {
                self.parts.push((slot.part, text));
                self.split(later, &rest[end + slot.after.len()..]);
                self.parts.pop();
            }
        }
    }
}

impl FromStr for Template {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        let template = Self::perhaps_fixed(source)?;
        if template.slots.is_empty() {
            return Err(format!(
                "{source:?}: there is no placeholder such as {{id}} (as a hash tag: {{{{{{id}}}}}})"
            ));
        }
        Ok(template)
    }
}

impl fmt::Display for Template {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.source)
    }
}

impl fmt::Debug for Template {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.source, formatter)
    }
}

impl<'de> Deserialize<'de> for Template {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl JsonSchema for Template {
    fn schema_name() -> Cow<'static, str> {
        "Template".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "type": "string", "examples": ["product:{id}", "stock:{shop_id}:{sku}"] })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn braces_and_glob_characters_are_literal() {
        let template: Template = "a*[{{{id}}}]:{id}".parse().unwrap();
        assert_eq!(template.render(Id::from("7").as_ref()), b"a*[{7}]:7");
        assert_eq!(template.glob(), br"a\*\[{*}\]:*");
        assert_eq!(template.parse(b"a*[{7}]:7", &[Kind::Integer]), Some("7".into()));
        assert_eq!(template.parse(b"a*[{7}]:8", &[Kind::Integer]), None);
        for broken in ["product", "p:{id", "p:id}", "p:{}", "p:{a}{b}", "p:{{id}}", "p:{a b}"] {
            assert!(broken.parse::<Template>().is_err(), "{broken}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_key_gives_back_its_id(prefix in "(?s).{0,40}", suffix in "(?s).{0,40}", shop in any::<i64>(), sku in "[^:]{1,12}") {
            let literal = |text: &str| text.replace('{', "{{").replace('}', "}}");
            let template: Template = format!("{}{{shop}}:{{sku}}{}", literal(&prefix), literal(&suffix)).parse().unwrap();
            let id = Id::from_parts([shop.to_string(), sku.clone()]);
            let key = template.render(id.as_ref());
            prop_assert_eq!(String::from_utf8_lossy(&key), format!("{prefix}{shop}:{sku}{suffix}"));
            prop_assert_eq!(template.parse(&key, &[Kind::Integer, Kind::Text]), Some(id));
        }

        #[test]
        fn whatever_parses_renders_as_the_same_key(source in "([ab:é]|\\{[xy]\\}|\\{\\{|\\}){1,6}", key in "[ab:é1{]{0,8}") {
            if let Ok(template) = source.parse::<Template>() && let Some(id) = template.parse(key.as_bytes(), &[]) {
                prop_assert_eq!(template.render(id.as_ref()), key.as_bytes());
            }
        }
    }
}
