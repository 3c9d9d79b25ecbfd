//! What a reply says about the application, and why it may have left no entry. Nothing here does I/O.

use std::time::Duration;

use reqwest::header::HeaderMap;

use crate::duration::unix_millis;
use crate::notify::retry_after;
use crate::text::printable;

/// Headers in which common CDNs and caching proxies say `HIT`.
const CACHE_HEADERS: [&str; 7] = [
    "cache-status",
    "cf-cache-status",
    "x-cache",
    "x-cache-status",
    "x-litespeed-cache",
    "x-proxy-cache",
    "x-vercel-cache",
];
const LOGIN_WORDS: [&str; 6] = ["login", "signin", "sign_in", "sign-in", "auth", "sso"];
const LOG_IN: &str = "give it credentials under fill_headers, or use a URL that needs none";

#[derive(Debug, Clone, Default)]
pub(super) struct Reply {
    /// 0 if there was no reply.
    status: u16,
    /// Why there was none.
    silence: String,
    pub retry_after: Option<Duration>,
    /// Without its query, which may hold a token.
    location: String,
    /// The header which shows that a cache in front of the application answered.
    cache_header: Option<&'static str>,
    asks_for_password: bool,
    pub body_bytes: usize,
}

impl Reply {
    pub fn none(silence: String) -> Self {
        Self { silence, ..Self::default() }
    }

    pub fn of(status: u16, headers: &HeaderMap) -> Self {
        let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let says_hit = |name: &&str| text(name).to_ascii_lowercase().contains("hit");
        let has_aged = text("age").parse::<u64>().is_ok_and(|seconds| seconds > 0);
        let location = text("location").split(['?', '#', ';']).next().unwrap_or_default();
        Self {
            status,
            retry_after: retry_after(headers, unix_millis()),
            location: location.rsplit('@').next().unwrap_or_default().chars().take(100).collect(),
            cache_header: CACHE_HEADERS.into_iter().find(says_hit).or(has_aged.then_some("age")),
            ..Self::default()
        }
    }

    pub fn note_body(&mut self, chunk: &[u8]) {
        let has = |field: &str| memchr::memmem::find(chunk, field.as_bytes()).is_some();
        self.asks_for_password |=
            ["type=\"password\"", "type='password'", "type=password"].into_iter().any(has);
        self.body_bytes += chunk.len();
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The application says that there is no such thing.
    pub fn is_not_found(&self) -> bool {
        matches!(self.status, 404 | 410)
    }

    /// It may be a sign of overload, and another try may succeed.
    pub fn is_failure(&self) -> bool {
        self.is_outage() || self.status >= 500
    }

    /// A failure that cannot be the fault of one id, as a plain 500 can.
    pub fn is_outage(&self) -> bool {
        matches!(self.status, 0 | 429 | 502..=504)
    }

    /// Why such a reply would leave no entry, if it shows that by itself.
    pub fn fault(&self) -> Option<String> {
        let (status, location) = (self.status, printable(self.location.as_bytes()));
        let leads_to_login = LOGIN_WORDS.iter().any(|word| location.to_ascii_lowercase().contains(word));
        Some(match status {
            0 => self.silence.clone(),
            200..300 => match self.cache_header {
                Some(name) => format!(
                    "its {name} header shows that a CDN or a caching proxy answered; point fill_url at the \
                     application itself, and set Host under fill_headers"
                ),
                None if self.asks_for_password => format!("the reply looks like a login page; {LOG_IN}"),
                None => return None,
            },
            300..400 if leads_to_login => {
                format!("HTTP {status} redirects to a login page, {location}; {LOG_IN}")
            }
            300..400 => {
                format!("HTTP {status} redirects to {location}; none is followed, so correct fill_url")
            }
            401 | 403 => format!("HTTP {status} asks for a login; {LOG_IN}"),
            400 | 421 => format!("HTTP {status}; the application may want another Host under fill_headers"),
            404 | 410 => format!("HTTP {status}; check the path in fill_url, and Host under fill_headers"),
            _ => format!("HTTP {status}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn fault(status: u16, name: &'static str, value: &str) -> String {
        let headers = [(name.parse().unwrap(), value.parse().unwrap())].into_iter().collect();
        Reply::of(status, &headers).fault().unwrap_or_default()
    }

    #[test]
    fn headers_name_the_cause_and_give_no_secret_away() {
        assert!(fault(200, "x-cache", "Hit from cloudfront").contains("CDN"));
        assert!(fault(200, "age", "12").contains("CDN"));
        assert_eq!([fault(200, "age", "0"), fault(200, "cf-cache-status", "DYNAMIC")], ["", ""]);
        let login = fault(302, "location", "https://me:hunter2@id.test/Login;s=hunter2?token=hunter2");
        assert!(login.contains("login page, id.test/Login;") && !login.contains("hunter2"), "{login}");
        assert!(fault(301, "location", "/products/1/").contains("redirects to /products/1/; none is"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_reply_gives_one_short_line_and_a_pause_that_ends(
            status in 100..1000u16,
            name in "location|age|retry-after|x-cache",
            value in "([-.:/@?9e\t é]|inf|NaN|login|Sat, 02 Jan 9999 16:00:00 GMT){0,40}|[-.9e]{1,30}",
            body: Vec<u8>,
        ) {
            let value = reqwest::header::HeaderValue::from_bytes(value.as_bytes()).unwrap();
            let mut reply = Reply::of(status, &[(name.parse().unwrap(), value)].into_iter().collect());
            reply.note_body(&body);
            prop_assert!(reply.fault().is_none_or(|fault| fault.len() < 600 && !fault.contains(char::is_control)));
            prop_assert!(reply.retry_after <= Some(Duration::from_secs(86_400)));
        }
    }
}
