//! A secret URL, and HTTP requests to it that cannot give it away.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use reqwest::{Client, RequestBuilder, redirect};
use serde_json::Value;
use tokio::sync::OnceCell;
use url::{Host, Url};

use crate::secret::Secret;
use crate::text::printable;

const MAX_REPLY_BYTES: usize = 16 * 1024;
const MAX_QUOTED_CHARACTERS: usize = 200;
/// Shorter parts of a path are words such as `send` and `webhook`.
const SHORTEST_TOKEN: usize = 8;

pub struct Endpoint {
    url: Url,
    timeout: Duration,
    /// What must not be quoted, longest first.
    hidden: Vec<String>,
    client: OnceCell<Client>,
}

pub struct Request {
    pub body: Value,
    pub query: Vec<(&'static str, String)>,
    pub bearer: Option<Secret>,
}

impl From<Value> for Request {
    fn from(body: Value) -> Self {
        Self { body, query: Vec::new(), bearer: None }
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Reply {
    /// `Null` if the body is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }
}

impl Endpoint {
    /// Checks the URL and touches no network.
    pub fn new(url: &Secret, timeout: Duration) -> Result<Self, String> {
        let url = Url::parse(url.expose().trim()).map_err(|error| format!("it is not a URL: {error}"))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err("it must start with https:// or http://".into());
        }
        let mut endpoint = Self { url: url.clone(), timeout, hidden: Vec::new(), client: OnceCell::new() };
        let tokens = url.path().split(['/', ':', '@']).filter(|part| part.len() >= SHORTEST_TOKEN);
        let values = url.query().unwrap_or_default().split('&').filter_map(|pair| pair.rsplit('=').next());
        let whole = [url.as_str(), url.path(), url.host_str().unwrap_or_default()];
        for part in tokens.chain(values).chain(whole).chain(url.password()).filter(|part| part.len() > 3) {
            endpoint.hide(part);
            endpoint.hide(&percent_decode_str(part).decode_utf8_lossy());
        }
        Ok(endpoint)
    }

    pub(super) fn hide(&mut self, secret: &str) {
        self.hidden.push(secret.to_owned());
        self.hidden.sort_by_key(|text| std::cmp::Reverse(text.len()));
    }

    pub(super) fn url_mut(&mut self) -> &mut Url {
        &mut self.url
    }

    /// A GET that must succeed.
    pub async fn ping(&self) -> Result<(), String> {
        let reply = self.exchange(self.client().await?.get(self.url.clone())).await?;
        if reply.is_success() { Ok(()) } else { Err(self.describe(&reply)) }
    }

    pub(super) async fn post(&self, request: Request) -> Result<Reply, String> {
        let mut url = self.url.clone();
        if !request.query.is_empty() {
            let kept =
                self.url.query_pairs().filter(|(name, _)| request.query.iter().all(|(ours, _)| name != ours));
            url.query_pairs_mut().clear().extend_pairs(kept).extend_pairs(&request.query);
        }
        let mut post = self.client().await?.post(url).header(CONTENT_TYPE, "application/json");
        if let Some(token) = &request.bearer {
            post = post.bearer_auth(token.expose());
        }
        self.exchange(post.body(request.body.to_string())).await
    }

    /// The status and the start of the body. Error pages often echo the path.
    pub(super) fn describe(&self, reply: &Reply) -> String {
        format!("HTTP {} {}", reply.status, self.quote(&reply.body)).trim_end().to_owned()
    }

    fn quote(&self, text: &str) -> String {
        let scrubbed = self.hidden.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***"));
        let line = scrubbed.split_whitespace().collect::<Vec<_>>().join(" ");
        printable(line.chars().take(MAX_QUOTED_CHARACTERS).collect::<String>().as_bytes())
    }

    async fn exchange(&self, request: RequestBuilder) -> Result<Reply, String> {
        let mut response = request.send().await.map_err(|error| self.explain(error))?;
        let mut body = Vec::new();
        while body.len() < MAX_REPLY_BYTES
            && let Some(chunk) = response.chunk().await.map_err(|error| self.explain(error))?
        {
            body.extend_from_slice(&chunk);
        }
        Ok(Reply {
            status: response.status().as_u16(),
            headers: std::mem::take(response.headers_mut()),
            body: String::from_utf8_lossy(&body).into_owned(),
        })
    }

    fn explain(&self, error: reqwest::Error) -> String {
        if error.is_timeout() {
            return format!("no answer within {:?}", self.timeout);
        }
        let error = error.without_url();
        let mut cause: &dyn Error = &error;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        format!("no answer: {}", self.quote(&cause.to_string()))
    }

    async fn client(&self) -> Result<&Client, String> {
        self.client
            .get_or_try_init(|| async { self.build_client() })
            .await
            .map_err(|error| self.explain(error))
    }

    fn build_client(&self) -> reqwest::Result<Client> {
        crate::store::install_tls_provider();
        let mut builder = Client::builder()
            .user_agent(concat!("cacheopsd/", env!("CARGO_PKG_VERSION")))
            .timeout(self.timeout)
            // A redirect would turn the POST into a GET, and pass the URL on as the referrer.
            .redirect(redirect::Policy::none());
        if self.url.scheme() == "http" {
            // Loading the system's roots fails on a host that has none.
            builder = builder.tls_certs_only([]);
        }
        if self.is_loopback() {
            builder = builder.no_proxy();
        }
        builder.build()
    }

    fn is_loopback(&self) -> bool {
        match self.url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Endpoint").finish_non_exhaustive()
    }
}
