//! The URL at which an application fills an id's entry. Nothing here does I/O.
//!
//! Ids come from keys, and strangers can influence those. So an id only ever becomes one encoded *piece* of
//! the path or the query, and one that a server might take for more than that is rejected.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};
use url::Url;

use crate::entry::{IdRef, Template};

/// All but RFC 3986's unreserved characters.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Encoded, it still fits the 4 KiB request line that common servers allow.
const LONGEST_PART: usize = 1024;

pub(super) struct UrlTemplate {
    template: Template,
    /// Scheme, host and port.
    origin: String,
}

impl UrlTemplate {
    /// No error quotes the text, whose query may hold a token.
    pub fn new(text: &str, key: &Template) -> Result<Self, String> {
        let template = Template::perhaps_fixed(text.trim())
            .map_err(|_| "a placeholder is a name in braces, with some text between any two")?
            .following(key)
            .map_err(|name| format!("{{{name}}} is not a placeholder of `key`"))?;
        if !template.uses_every_part() {
            return Err("needs every placeholder of `key`, or different ids would share a URL".into());
        }
        // A URL's parser drops tabs and line breaks, so it would not see the slashes where we count them.
        if text.trim().contains(char::is_control) {
            return Err("must be one line, with no tab".into());
        }
        let mut sample = Vec::new();
        let (mut is_in_origin, mut ends_an_escape) = (false, false);
        template.write_with(&mut sample, |_, before| {
            is_in_origin |= before.iter().filter(|byte| b"/?".contains(byte)).count() < 3;
            ends_an_escape |= before.iter().rev().take(2).any(|&byte| byte == b'%');
            before.push(b'1');
        });
        let sample = String::from_utf8_lossy(&sample).to_ascii_lowercase();
        let after_scheme = sample.strip_prefix("http://").or(sample.strip_prefix("https://"));
        if after_scheme.is_none_or(|rest| rest.starts_with(['/', '\\'])) {
            return Err("must start with http:// or https://, and a host".into());
        }
        if is_in_origin {
            return Err("a placeholder can only be in the path or the query".into());
        }
        let url = Url::parse(&sample).map_err(|error| format!("it is not a URL: {error}"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("cannot hold a user or a password; set Authorization under fill_headers".into());
        }
        if url.fragment().is_some() || ends_an_escape {
            return Err("write a literal # as %23, and a literal % as %25".into());
        }
        Ok(Self { template, origin: url.origin().ascii_serialization() })
    }

    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// The error says why the id cannot be part of a URL.
    pub fn of(&self, id: IdRef<'_>) -> Result<Url, &'static str> {
        let (mut text, mut fault) = (Vec::with_capacity(128), None);
        self.template.write_with(&mut text, |index, text| {
            let part = id.parts().nth(index).unwrap_or_default();
            fault = fault.or(fault_of(part, !text.contains(&b'?')));
            text.extend(percent_encode(part, ENCODED).flat_map(str::bytes));
        });
        fault.map_or(Ok(()), Err)?;
        str::from_utf8(&text).ok().and_then(|text| Url::parse(text).ok()).ok_or("it makes no URL")
    }
}

fn fault_of(part: &[u8], is_in_path: bool) -> Option<&'static str> {
    if part.is_empty() || part.len() > LONGEST_PART {
        return Some("it is empty, or too long for a URL");
    }
    // Many servers decode a path before they route it, and each proxy on the way may decode it once more.
    let mut decoded = part.to_vec();
    while let std::borrow::Cow::Owned(again) = percent_decode(&decoded).into() {
        decoded = again;
    }
    // Servlet containers drop what follows a semicolon, and Windows drops trailing spaces.
    let segment = decoded.split(|byte| b";?#".contains(byte)).next().unwrap_or_default();
    let leaves_its_place =
        decoded.iter().any(|byte| b"/\\".contains(byte)) || segment.iter().all(|byte| b". ".contains(byte));
    if decoded.iter().any(u8::is_ascii_control) {
        Some("it has a control character, so it is not put in a URL")
    } else {
        (is_in_path && leaves_its_place).then_some("a server could take it for another path")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::entry::Id;

    fn template(text: &str) -> Result<UrlTemplate, String> {
        UrlTemplate::new(text, &"p:{id}".parse().unwrap())
    }

    fn url(text: &str, id: &str) -> Result<Url, &'static str> {
        template(text).unwrap().of(Id::from(id).as_ref())
    }

    #[test]
    fn only_the_path_and_the_query_of_one_web_origin_may_vary() {
        for text in [
            "http://{id}.shop.test/",
            "http://shop.test:{id}/",
            "http://shop.test{id}",
            "http:///{id}",
            "http://\t/{id}",
            "{id}",
            "shop.test/a/b/{id}",
            "ftp://shop.test/{id}",
            "http://me:hunter2@shop.test/{id}",
            "http://shop.test/#{id}",
            "http://shop.test/%2{id}",
            "http://shop.test/",
            "http://shop.test/{sku}?token=hunter2",
            "http://shop.test/{id?token=hunter2",
        ] {
            assert!(template(text).is_err_and(|why| !why.contains("hunter2")), "{text}");
        }
        assert_eq!(template(" HTTPS://Shop.test:443?id={id}\n").unwrap().origin(), "https://shop.test");
    }

    #[test]
    fn an_id_that_could_leave_its_place_in_the_path_is_rejected() {
        for id in
            ["", ".", "..", "...", ".. ", "..;x", ";", "a/b", "a\\b", "%2e%2E", "%252e", "a%2Fb", "a\nb"]
        {
            assert!(url("http://shop.test/p/{id}/", id).is_err(), "{id:?}");
        }
        assert_eq!(url("http://shop.test/p/{id}", "a b?é#.").unwrap().path(), "/p/a%20b%3F%C3%A9%23.");
        assert_eq!(url("http://shop.test/p?id={id}", "../a&b").unwrap().query(), Some("id=..%2Fa%26b"));
    }

    #[test]
    fn parts_go_by_name_and_a_fixed_key_has_a_fixed_url() {
        let pair = UrlTemplate::new("http://shop.test/{sku}?in={shop}", &"s:{shop}:{sku}".parse().unwrap());
        let url = pair.unwrap().of(Id::from_parts(["7", "x"]).as_ref()).unwrap();
        assert_eq!(url.as_str(), "http://shop.test/x?in=7");
        let home = UrlTemplate::new("http://shop.test", &Template::perhaps_fixed("home").unwrap()).unwrap();
        assert_eq!(home.of(Id::from("").as_ref()).unwrap().as_str(), "http://shop.test/");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn an_id_comes_back_as_exactly_one_piece(id in "([./\\\\%2eEfF5;?#&=@: +]|\\PC){0,6}") {
            if let Ok(url) = url("http://shop.test/p/{id}/view?id={id}&v=1", &id) {
                let decode = |segment: &str| percent_decode(segment.as_bytes()).decode_utf8_lossy().into_owned();
                prop_assert_eq!(url.origin().ascii_serialization(), "http://shop.test");
                prop_assert_eq!(url.path_segments().unwrap().map(decode).collect::<Vec<_>>(), ["p", &id, "view"]);
                let values: Vec<String> = url.query_pairs().map(|(_, value)| value.into_owned()).collect();
                prop_assert_eq!(values, [&id, "1"]);
            }
        }

        #[test]
        fn whatever_template_is_accepted_no_id_changes_its_origin(
            text in "https?:(//|/|\\\\|\t|\n| ){1,3}(h|[./\\\\?#@:%\t ]|\\{id\\}){0,4}\\{id\\}(h|[./?#@:]){0,2}",
            id in "[a1.@:]{1,3}",
        ) {
            if let Ok(template) = template(&text) && let Ok(url) = template.of(Id::from(id).as_ref()) {
                prop_assert_eq!(url.origin().ascii_serialization(), template.origin());
            }
        }
    }
}
