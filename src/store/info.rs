//! The reply to INFO.

use std::collections::BTreeMap;
use std::str::FromStr;

/// INFO's fields by name. Lines that are not `name:value` are skipped.
#[derive(Debug, Clone, Default)]
pub struct Info(BTreeMap<String, String>);

impl Info {
    pub fn parse(text: &str) -> Self {
        let fields =
            text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(':'));
        Self(fields.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }

    /// With the limit that the settings state, unless the server has given one.
    pub(super) fn or_max_memory(mut self, stated: Option<u64>) -> Self {
        if let (None, Some(limit)) = (self.max_memory(), stated) {
            self.0.insert("maxmemory".to_owned(), limit.to_string());
        }
        self
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn get<T: FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.parse().ok()
    }

    /// One part of a field such as `db0:keys=1,expires=0`.
    pub fn part<T: FromStr>(&self, name: &str, part: &str) -> Option<T> {
        let mut parts = self.text(name)?.split(',').filter_map(|pair| pair.split_once('='));
        parts.find(|(found, _)| *found == part)?.1.parse().ok()
    }

    /// `None` for an empty database, and where the server hides it.
    pub fn key_count(&self, database: i64) -> Option<u64> {
        self.part(&format!("db{database}"), "keys")
    }

    /// The names that start with this, such as `cmdstat_`.
    pub fn names_from<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.keys().map(String::as_str).filter(move |name| name.starts_with(prefix))
    }

    /// The memory that counts towards `maxmemory`.
    pub fn counted_memory(&self) -> Option<u64> {
        Some(
            self.get::<u64>("used_memory")?
                .saturating_sub(self.get("mem_not_counted_for_evict").unwrap_or(0)),
        )
    }

    /// `None` where there is no limit, or it is not known. The field is 0 in the first case.
    pub fn max_memory(&self) -> Option<u64> {
        self.get("maxmemory").filter(|&limit| limit > 0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn reads_fields_and_their_parts() {
        let info = Info::parse(
            "# Keyspace\r\nnoise\r\nmaxmemory:0\r\nslave0:ip=::1,port=7\r\ndb3:keys=12,expires=2\r\n",
        );
        assert_eq!(info.part("db3", "expires"), Some(2));
        assert_eq!(info.part("slave0", "ip"), Some("::1".to_owned()));
        assert_eq!(info.max_memory(), None);
        assert_eq!(info.names_from("db").collect::<Vec<_>>(), ["db3"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_field_is_found_among_any_other_lines(noise in "[#:=,a-cé\r\n 0-9]{0,60}", keys: u64) {
            let info = Info::parse(&format!("{noise}\r\ndb0:a=b,keys={keys},c\r\n{noise}"));
            prop_assert_eq!(info.key_count(0), Some(keys));
            prop_assert_eq!(info.counted_memory(), None);
        }
    }
}
