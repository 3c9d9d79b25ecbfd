//! Key names grouped by pattern, with their id-like parts folded: `user:42:cart` is `user:*:cart`.

use foldhash::{HashMap, HashSet};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::problem::Problem;

const MAX_SEGMENTS: usize = 8;
const MAX_NAME_BYTES: usize = 48;
/// Patterns held at once. Past this, names that vary without looking like ids are folded too.
const CAPACITY: usize = 4096;
/// This many rare names in one position are ids, such as user names or slugs.
const NAMES_THAT_ARE_IDS: usize = 32;
/// Applications do have many small families, so the first segment needs more evidence.
const FIRST_NAMES_THAT_ARE_IDS: usize = 256;
/// A name on this many keys is a family, whatever varies beside it.
const KEYS_OF_A_FAMILY: u64 = 8;
const MAX_FAMILIES: usize = 128;
const JAVA_STRING: &[u8] = b"\xac\xed\x00\x05t";
/// Stands for that header in a pattern.
const JAVA_MARK: &[u8] = b"(java)";

/// The starts of the key names that a job may change.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub struct Prefixes(pub Vec<String>);

impl Prefixes {
    pub fn cover(&self, key: &[u8]) -> bool {
        self.0.iter().any(|prefix| key.starts_with(prefix.as_bytes()))
    }

    /// One SCAN pattern for each.
    pub fn globs(&self) -> Vec<Vec<u8>> {
        self.0
            .iter()
            .map(|prefix| [crate::text::glob_literal(prefix.as_bytes()), b"*".to_vec()].concat())
            .collect()
    }

    pub fn problem(&self) -> Option<Problem> {
        let message = if self.0.is_empty() || self.0.iter().any(String::is_empty) {
            "list the starts of the keys that may be changed, such as [\"product:\"]"
        } else if self.0.iter().any(|prefix| prefix.contains('*')) {
            "a prefix is plain text, not a pattern: write \"product:\", not \"product:*\""
        } else {
            return None;
        };
        Some(Problem::new("prefixes", message))
    }
}

/// The pattern of one key, judged by its own text.
pub fn fold(key: &[u8]) -> Vec<u8> {
    let mut pattern = Vec::new();
    fold_into(key, &mut pattern);
    pattern
}

fn fold_into(key: &[u8], pattern: &mut Vec<u8>) {
    pattern.clear();
    match java_string_in(key) {
        Some((before, text)) => {
            fold_segments(before, pattern);
            pattern.extend_from_slice(JAVA_MARK);
            fold_segments(text, pattern);
        }
        None => fold_segments(key, pattern),
    }
}

/// Spring's RedisTemplate by default writes a name as Java serializes a string, possibly after a plain
/// prefix: a header, the length in two bytes, and the text.
fn java_string_in(key: &[u8]) -> Option<(&[u8], &[u8])> {
    let (before, rest) = key.split_at(memchr::memchr(JAVA_STRING[0], key)?);
    let (length, text) = rest.strip_prefix(JAVA_STRING)?.split_first_chunk()?;
    (usize::from(u16::from_be_bytes(*length)) == text.len()).then_some((before, text))
}

fn fold_segments(key: &[u8], pattern: &mut Vec<u8>) {
    for (index, segment) in key.splitn(MAX_SEGMENTS + 1, |&byte| byte == b':').enumerate() {
        if index > 0 {
            pattern.push(b':');
        }
        if index == MAX_SEGMENTS || is_opaque(segment) {
            pattern.push(b'*');
        } else {
            fold_words(segment, pattern);
        }
    }
}

/// Numbers, digests, addresses and binary: ids whose inner punctuation means nothing.
fn is_opaque(segment: &[u8]) -> bool {
    (!segment.is_empty() && segment.iter().all(u8::is_ascii_digit))
        || segment.iter().any(|&byte| byte == b'@' || byte.is_ascii_control())
        || (!segment.is_ascii() && std::str::from_utf8(segment).is_err())
}

fn is_uuid(text: &[u8]) -> bool {
    text.len() == 36
        && text.iter().enumerate().all(|(index, byte)| match index {
            8 | 13 | 18 | 23 => *byte == b'-',
            _ => byte.is_ascii_hexdigit(),
        })
}

/// Folds the words of a segment such as `user_42` or `{7}`. A run of ids is one `*`.
fn fold_words(segment: &[u8], pattern: &mut Vec<u8>) {
    let start = pattern.len();
    let mut rest = segment;
    while !rest.is_empty() {
        let (name, is_id, length) = if rest.get(..36).is_some_and(is_uuid) {
            (&rest[..0], true, 36)
        } else {
            let length = rest.iter().position(u8::is_ascii_punctuation).unwrap_or(rest.len()).max(1);
            let name = name_in(&rest[..length]);
            (name, name.len() < length, length)
        };
        pattern.extend_from_slice(name);
        match pattern[start..] {
            [.., b'*', b'-' | b'.'] if is_id => drop(pattern.pop()),
            _ if is_id => pattern.push(b'*'),
            _ => {}
        }
        rest = &rest[length..];
    }
    if pattern.len() - start > MAX_NAME_BYTES {
        pattern.truncate(start);
        pattern.push(b'*');
    }
}

/// The start of a word that is not an id: all of `cart` and `v2`, `user` of `user42`, none of `9f3c`.
fn name_in(word: &[u8]) -> &[u8] {
    let is_hex = word.len() >= 8 && word.iter().all(u8::is_ascii_hexdigit);
    match word.iter().position(u8::is_ascii_digit) {
        _ if is_hex => &[],
        None => word,
        Some(1) if word.len() == 2 && word[0].eq_ignore_ascii_case(&b'v') => word,
        Some(digits) if word.len() < 20 && word[digits..].iter().all(u8::is_ascii_digit) => &word[..digits],
        Some(_) => &[],
    }
}

/// What is added up for each group.
pub trait Total: Default {
    fn merge(&mut self, other: Self);
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Group<T> {
    /// Show it with [`crate::text::printable`].
    pub pattern: Vec<u8>,
    /// How many times [`Groups::add`] was called for it.
    pub keys: u64,
    pub total: T,
}

/// A total for each pattern, in bounded memory. No key is ever dropped: groups only merge.
#[derive(Default)]
pub struct Groups<T> {
    totals: HashMap<Vec<u8>, (u64, T)>,
    /// The starts of patterns after which any name is an id, but for the families listed.
    id_positions: HashMap<Vec<u8>, HashSet<Vec<u8>>>,
    scratch: Vec<u8>,
}

impl<T: Total> Groups<T> {
    /// Counts a key, and lets `update` add it to its group's total.
    pub fn add(&mut self, key: &[u8], update: impl FnOnce(&mut T)) {
        let mut pattern = std::mem::take(&mut self.scratch);
        fold_into(key, &mut pattern);
        if !self.id_positions.is_empty() {
            pattern = self.generalise(&pattern);
        }
        let (keys, total) = match self.totals.get_mut(&pattern) {
            Some(group) => group,
            None => self.totals.entry(pattern.clone()).or_default(),
        };
        *keys += 1;
        update(total);
        self.scratch = pattern;
        if self.totals.len() > CAPACITY {
            self.learn();
            self.merge_smallest();
        }
    }

    /// The groups, with the most keys first. Afterwards `pattern_of` gives their patterns.
    pub fn take(&mut self) -> Vec<Group<T>> {
        self.learn();
        let mut groups: Vec<_> =
            self.totals.drain().map(|(pattern, (keys, total))| Group { pattern, keys, total }).collect();
        groups
            .sort_by(|left, right| right.keys.cmp(&left.keys).then_with(|| left.pattern.cmp(&right.pattern)));
        groups
    }

    /// A key's pattern, with what the other keys have shown to be ids.
    pub fn pattern_of(&self, key: &[u8]) -> Vec<u8> {
        self.generalise(&fold(key))
    }

    fn generalise(&self, pattern: &[u8]) -> Vec<u8> {
        let mut general = Vec::with_capacity(pattern.len() + 1);
        for name in pattern.split(|&byte| byte == b':') {
            let is_id = self.id_positions.get(&general).is_some_and(|families| !families.contains(name));
            general.extend_from_slice(if is_id { b"*" } else { name });
            general.push(b':');
        }
        general.pop();
        general
    }

    /// Finds the positions that hold many rare names, from the left, and folds them.
    fn learn(&mut self) {
        for depth in 0..MAX_SEGMENTS {
            let mut names_after: HashMap<&[u8], HashMap<&[u8], u64>> = HashMap::default();
            for (pattern, (keys, _)) in &self.totals {
                let segments = || pattern.split(|&byte| byte == b':');
                if let Some(name) = segments().nth(depth) {
                    let start: usize = segments().take(depth).map(|segment| segment.len() + 1).sum();
                    *names_after.entry(&pattern[..start]).or_default().entry(name).or_default() += keys;
                }
            }
            let known = self.id_positions.len();
            let enough = if depth == 0 { FIRST_NAMES_THAT_ARE_IDS } else { NAMES_THAT_ARE_IDS };
            for (start, names) in names_after {
                let mut families: Vec<_> =
                    names.iter().filter(|(_, keys)| **keys >= KEYS_OF_A_FAMILY).collect();
                families.sort_by_key(|(name, keys)| (std::cmp::Reverse(**keys), **name));
                families.truncate(MAX_FAMILIES);
                if names.len() - families.len() >= enough && self.id_positions.len() < CAPACITY {
                    // Where most of the names recur, recurring does not make one a family.
                    if families.len() == MAX_FAMILIES {
                        let common = *families[MAX_FAMILIES - 1].1;
                        families.retain(|(_, keys)| **keys >= KEYS_OF_A_FAMILY * common);
                    }
                    let families = families.into_iter().map(|(name, _)| name.to_vec()).collect();
                    self.id_positions.entry(start.to_vec()).or_insert(families);
                }
            }
            if self.id_positions.len() > known {
                for (pattern, total) in std::mem::take(&mut self.totals) {
                    self.merge_into(self.generalise(&pattern), total);
                }
            }
        }
    }

    /// The last resort, for names that vary a little in every position.
    fn merge_smallest(&mut self) {
        if self.totals.len() > CAPACITY / 2 {
            let mut groups: Vec<_> = self.totals.drain().collect();
            groups.sort_by_key(|(_, (keys, _))| std::cmp::Reverse(*keys));
            for (rank, (pattern, total)) in groups.into_iter().enumerate() {
                self.merge_into(if rank < CAPACITY / 2 { pattern } else { b"*".to_vec() }, total);
            }
        }
    }

    fn merge_into(&mut self, pattern: Vec<u8>, (keys, total): (u64, T)) {
        let group = self.totals.entry(pattern).or_default();
        group.0 += keys;
        group.1.merge(total);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Total for u64 {
        fn merge(&mut self, other: Self) {
            *self += other;
        }
    }

    fn word(random: &mut fastrand::Rng, letters: usize) -> String {
        (0..letters).map(|_| random.char('g'..='z')).collect()
    }

    fn grouped(keys: impl Iterator<Item = String>) -> Vec<(String, u64)> {
        let mut groups = Groups::<u64>::default();
        for key in keys {
            groups.add(key.as_bytes(), |total| *total += 1);
            assert!(groups.totals.len() <= CAPACITY);
        }
        let groups = groups.take();
        assert!(groups.iter().all(|group| group.keys == group.total));
        groups.into_iter().map(|group| (String::from_utf8(group.pattern).unwrap(), group.keys)).collect()
    }

    #[test]
    fn ids_fold_and_names_stay() {
        for (key, pattern) in [
            ("product:42", "product:*"),
            ("user:42:cart", "user:*:cart"),
            ("api:v2:user_42", "api:v2:user_*"),
            ("user7", "user*"),
            ("cart:{42}:items", "cart:{*}:items"),
            ("session:abcdefab-abcd-4bcd-abcd-0123456789ab", "session:*"),
            ("session_abcdefab-abcd-4bcd-abcd-0123456789ab", "session_*"),
            ("page:d41d8cd98f00b204e9800998ecf8427e", "page:*"),
            ("token:aZ3kQ9xP", "token:*"),
            ("login:ann@example.org", "login:*"),
            ("rate:10.0.0.1:2026-01-31", "rate:*:*"),
            ("/products/42/reviews", "/products/*/reviews"),
            ("products::42", "products::*"),
            ("商品:42", "商品:*"),
            ("settings", "settings"),
            ("", ""),
        ] {
            assert_eq!(String::from_utf8(fold(key.as_bytes())).unwrap(), pattern);
        }
        assert_eq!(fold(b"blob:\xff\x00"), b"blob:*");
        assert_eq!(fold(b"\xac\xed\x00\x05t\x00\x07user:42"), b"(java)user:*");
        assert_eq!(fold(b"shop:\xac\xed\x00\x05t\x00\x07user:42"), b"shop:(java)user:*");
    }

    #[test]
    fn names_that_vary_become_ids_beside_a_family() {
        let mut random = fastrand::Rng::with_seed(1);
        let keys = (0..30_000).map(|index| match index % 3 {
            0 => format!("user:admins:{index}"),
            _ => format!("user:{}:cart", word(&mut random, 9)),
        });
        assert_eq!(grouped(keys), [("user:*:cart".into(), 20_000), ("user:admins:*".into(), 10_000)]);
    }

    #[test]
    fn names_that_recur_in_their_thousands_are_still_ids() {
        let mut random = fastrand::Rng::with_seed(2);
        let users: Vec<_> = (0..1000).map(|_| word(&mut random, 9)).collect();
        let keys = (0..20_000).map(|index| format!("order:{}:{index}", users[index % 1000]));
        assert_eq!(grouped(keys), [("order:*:*".into(), 20_000)]);
    }

    #[test]
    fn no_key_is_lost_when_every_position_varies() {
        let mut random = fastrand::Rng::with_seed(3);
        let keys = (0..12_000).map(|_| [(); 5].map(|()| word(&mut random, 1)).join(":"));
        assert_eq!(grouped(keys).iter().map(|(_, keys)| keys).sum::<u64>(), 12_000);
    }

    #[test]
    fn any_bytes_give_a_short_pattern() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..2000 {
            let key: Vec<u8> =
                (0..random.usize(..600)).map(|_| random.choice(*b"ab19:-_{\xff").unwrap()).collect();
            assert!(fold(&key).len() <= (MAX_SEGMENTS + 1) * (MAX_NAME_BYTES + 1));
        }
    }
}
