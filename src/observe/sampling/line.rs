//! One line of MONITOR: `1700000000.000001 [0 127.0.0.1:50440] "GET" "a\xff"`.

use std::borrow::Cow;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Line<'a> {
    pub micros: u64,
    pub database: i64,
    /// An address, `unix:PATH`, or `lua` inside a script.
    pub client: &'a str,
    quoted: &'a [u8],
}

impl<'a> Line<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (time, rest) = text.split_once(' ')?;
        let (seconds, micros) = time.split_once('.')?;
        let (database, rest) = rest.strip_prefix('[')?.split_once(' ')?;
        // An IPv6 address has brackets of its own, but no quote.
        let (client, quoted) = rest.split_at(rest.find('"')?);
        Some(Self {
            micros: seconds.parse::<u64>().ok()?.checked_mul(1_000_000)?.checked_add(micros.parse().ok()?)?,
            database: database.parse().ok()?,
            client: client.strip_suffix("] ")?,
            quoted: quoted.as_bytes(),
        })
    }

    /// The command and its arguments, still escaped.
    pub fn words(&self) -> Words<'a> {
        Words(self.quoted)
    }
}

#[derive(Clone)]
pub struct Words<'a>(&'a [u8]);

impl<'a> Iterator for Words<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let rest = self.0.strip_prefix(b"\"")?;
        let mut end = 0;
        loop {
            end += memchr::memchr2(b'"', b'\\', rest.get(end..)?)?;
            if rest[end] == b'"' {
                self.0 = rest.get(end + 2..).unwrap_or_default();
                return Some(&rest[..end]);
            }
            end += 2;
        }
    }
}

pub fn unescape(word: &[u8]) -> Cow<'_, [u8]> {
    if !word.contains(&b'\\') {
        return word.into();
    }
    let mut bytes = Vec::with_capacity(word.len());
    let mut rest = word;
    while let Some(&first) = rest.first() {
        let mut coded = [0];
        let (byte, length) = match rest {
            [b'\\', b'x', high, low, ..] if hex::decode_to_slice([*high, *low], &mut coded).is_ok() => {
                (coded[0], 4)
            }
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', b'a', ..] => (0x07, 2),
            [b'\\', b'b', ..] => (0x08, 2),
            [b'\\', escaped, ..] => (*escaped, 2),
            _ => (first, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
    bytes.into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn reads_every_kind_of_client() {
        for client in ["127.0.0.1:50440", "[::1]:43346", "unix:/run/my redis.sock", "lua"] {
            let text = format!(r#"1798789756.209038 [3 {client}] "GET" "a""#);
            let line = Line::parse(&text).unwrap();
            assert_eq!((line.micros, line.database, line.client), (1_798_789_756_209_038, 3, client));
        }
    }

    #[test]
    fn words_keep_their_quotes_spaces_and_bytes() {
        let line = Line::parse(r#"1.000001 [0 lua] "set" "a \"b\" \\" "" "\n\xe4\x00] \"""#).unwrap();
        let words: Vec<_> = line.words().map(|word| unescape(word).into_owned()).collect();
        assert_eq!(words, [&b"set"[..], b"a \"b\" \\", b"", b"\n\xe4\x00] \""]);
    }

    #[test]
    fn a_line_cut_anywhere_gives_only_whole_words() {
        let text = r#"1.000001 [0 lua] "mget" "a\"" "\xff\\""#;
        let whole: Vec<_> = Line::parse(text).unwrap().words().collect();
        for end in 0..text.len() {
            let words: Vec<_> = Line::parse(&text[..end]).iter().flat_map(Line::words).collect();
            assert!(whole.starts_with(&words) && words.len() < whole.len(), "{end}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_words_come_back(words in prop::collection::vec(any::<Vec<u8>>(), 1..5)) {
            let quoted = words.iter().map(|word| format!(" \"{}\"", word.escape_ascii()));
            let text = format!("1.000001 [0 lua]{}", quoted.collect::<String>());
            let found: Vec<_> = Line::parse(&text).unwrap().words().map(unescape).collect();
            prop_assert_eq!(found, words);
        }

        #[test]
        fn no_text_gives_more_than_it_holds(text in r#"[0-9]{0,22}\.?[0-9]{0,22}( \[-?[0-9]{0,22} lua\])?["\\ xé\]0-9a]{0,20}"#) {
            let words = Line::parse(&text).into_iter().flat_map(|line| line.words().collect::<Vec<_>>());
            prop_assert!(words.map(|word| unescape(word).len()).sum::<usize>() <= text.len());
        }
    }
}
