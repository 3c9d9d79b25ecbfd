//! A cache that its application fills.
//!
//! With `fill_url`, the entries are *opaque*: they may be of any Redis type, and we never read or write a
//! value. To fill an id we *ask* for it, with a GET to the application's *origin*, and then look for its key.

mod asked;
mod asking;
mod client;
mod diagnosis;
mod gate;
mod keys;
mod pace;
mod probe;
mod proof;
mod reply;
mod url;
mod verdict;

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

pub(super) use asking::UrlSession;
pub use gate::Gates;
pub(super) use keys::presences;
pub use probe::Probe;

use super::Outcome;
use crate::duration::Period;
use crate::entry::{CacheSettings, Id};
use crate::mutex::lock;
use crate::problem::Problem;
use client::Client;
use gate::{Gate, Slot, Spacing};
use pace::{Latency, Signal};
use reply::Reply;

const USUAL_CEILING: usize = 8;
const HIGHEST_CEILING: usize = 256;
const USUAL_TIMEOUT: Duration = Duration::from_secs(10);

/// Where and how to ask for one cache's entries.
pub struct Application {
    url: url::UrlTemplate,
    client: Client,
    gate: Arc<Gate>,
    ceiling: usize,
    rate: Option<u32>,
    spacing: Spacing,
    latency: Mutex<Latency>,
    history: Mutex<History>,
}

/// What the requests have shown, beyond one session.
#[derive(Default)]
struct History {
    /// Some request has filled a key, so the URL is right and a 404 means what it says.
    has_filled: bool,
    /// A refresh's ids that stayed absent: when, and with what outcome.
    resting: foldhash::HashMap<Id, (Instant, Outcome)>,
}

/// Why no more requests are sent.
#[derive(Debug, Clone, thiserror::Error)]
pub enum AskError {
    #[error("the application at {origin} keeps failing: {why}")]
    Down { origin: String, why: String },
    #[error("the application at {origin} has asked, with Retry-After, for no requests for another {left}")]
    Paused { origin: String, left: Period },
    #[error(
        "{requests} requests in a row to {origin} left no entry under {key}, so no more are sent: {cause}"
    )]
    NotFilling { origin: String, key: String, requests: usize, cause: String },
}

impl Application {
    /// `base` is where the paths of secret files start. No connection is made yet.
    pub fn new(settings: &CacheSettings, base: &Path, gates: &Gates) -> Result<Self, Vec<Problem>> {
        let (ceiling, rate) = (settings.fill_concurrency.unwrap_or(USUAL_CEILING), settings.fill_rate);
        let timeout = settings.fill_timeout.map_or(USUAL_TIMEOUT, |timeout| timeout.0);
        let rules = [
            (!(1..=HIGHEST_CEILING).contains(&ceiling), "fill_concurrency", "must be from 1 to 256"),
            (rate == Some(0), "fill_rate", "must be above zero"),
            (timeout.is_zero(), "fill_timeout", "must be at least 1ms"),
        ];
        let mut problems = Problem::of_broken(rules);
        let url = url::UrlTemplate::new(settings.fill_url.as_deref().unwrap_or_default(), &settings.key);
        let url = url.map_err(|why| problems.push(Problem::new("fill_url", why)));
        let client = Client::new(&settings.fill_headers, timeout, base).map_err(|more| problems.extend(more));
        match (url, client) {
            (Ok(url), Ok(client)) if problems.is_empty() => Ok(Self {
                gate: gates.of(url.origin()),
                url,
                client,
                ceiling,
                rate,
                spacing: Spacing::default(),
                latency: Mutex::default(),
                history: Mutex::default(),
            }),
            _ => Err(problems),
        }
    }

    /// Scheme, host and port: all of the URL that is safe to print.
    pub fn origin(&self) -> &str {
        self.url.origin()
    }

    /// Waits until a request may go. `rate` is the job's, where it has one.
    async fn enter(&self, rate: Option<u32>) -> Result<Slot<'_>, AskError> {
        let rate = rate.into_iter().chain(self.rate).min();
        self.spacing.before(rate, self.gate.enter(self.ceiling)).await.map_err(|left| AskError::Paused {
            origin: self.origin().to_owned(),
            left: Period::seconds(left.as_secs()),
        })
    }

    async fn ask(&self, mut slot: Slot<'_>, url: &::url::Url) -> Reply {
        let started = Instant::now();
        let reply = self.client.get(url).await;
        if reply.is_failure() {
            slot.signal = Signal::Failed(reply.retry_after);
        } else if reply.is_success() {
            slot.signal = lock(&self.latency).judge(started.elapsed(), slot.ticket.is_alone);
        }
        reply
    }
}
