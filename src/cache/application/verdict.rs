//! One id's request, with its further tries, and the *verdict*: whether its key then exists.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::AskError;
use super::asking::{GUESSED_BYTES, UrlSession, Wanted};
use super::diagnosis::{UNEXPLAINED, likely_cause};
use super::gate::Slot;
use super::keys::spread;
use super::proof::OUTAGES_IN_A_ROW;
use super::reply::Reply;
use crate::backoff::Backoff;
use crate::cache::room::KEY_OVERHEAD;
use crate::cache::{CacheError, Outcome, Presence};
use crate::entry::IdRef;
use crate::mutex::lock;

/// After a plain 500, which may well be this id's own fault. An outage is not, and gets more.
const TRIES: usize = 2;
/// Some frameworks write the entry after they have replied.
const BETWEEN_LOOKS: Backoff =
    Backoff { first: Duration::from_millis(2), longest: Duration::from_millis(200) };
/// Where memory has no limit, one entry in this many is weighed, for the report.
const WEIGHED_EVERY: u64 = 32;
/// A refresh does not ask again so soon for an id that stayed absent, or such ids would starve the others.
const DUD_RESTS: Duration = Duration::from_secs(55);
const DUDS_EXAMINED: usize = 3;

impl UrlSession {
    /// What came of the last request for this id, if it left no entry and was only just made.
    pub(super) fn resting(&self, id: IdRef<'_>) -> Option<Outcome> {
        let history = lock(&self.application.history);
        let (since, outcome) = history.resting.get(&id.to_id())?;
        (since.elapsed() < DUD_RESTS).then(|| outcome.clone())
    }

    /// `None` if the session was stopped before another try.
    pub(super) async fn ask_for<'a>(
        &'a self,
        wanted: &Wanted<'_>,
        mut slot: Slot<'a>,
    ) -> Result<Option<Outcome>, CacheError> {
        let mut tries = 0;
        loop {
            let was_alone = slot.ticket.is_alone;
            let reply = self.application.ask(slot, &wanted.url).await;
            let presence = self.await_entry(&wanted.key, &reply).await?;
            if !presence.is_vacant {
                lock(&self.books).proof.note_filled();
                lock(&self.application.history).has_filled = true;
                let expiry = presence.expiry.unwrap_or(i64::MAX);
                // After a 404 the key holds the application's null marker.
                return Ok(Some(if reply.is_not_found() {
                    Outcome::NoRow
                } else {
                    Outcome::Written { expiry }
                }));
            }
            if lock(&self.books).proof.note_reply(reply.is_outage(), was_alone) {
                let origin = self.application.origin().to_owned();
                return Err(AskError::Down { origin, why: reply.fault().unwrap_or_default() }.into());
            }
            tries += 1;
            if !reply.is_failure() || tries >= if reply.is_outage() { OUTAGES_IN_A_ROW } else { TRIES } {
                return Ok(Some(self.judge_absence(wanted, &reply).await));
            }
            match self.stop.run_until_cancelled(self.application.enter(self.options.rate)).await {
                Some(entered) => slot = entered?,
                None => return Ok(None),
            }
        }
    }

    /// Waits up to `settle` for the key, then spreads its TTL and notes its size.
    async fn await_entry(&self, key: &[u8], reply: &Reply) -> Result<Presence, CacheError> {
        let (layout, started) = (&self.cache.layout, Instant::now());
        let is_limited = self.room.as_ref().is_some_and(|room| room.is_limited);
        let (share, weighs) = {
            let mut books = lock(&self.books);
            let weighs = is_limited || books.written.keys.is_multiple_of(WEIGHED_EVERY);
            (books.shares.next_lifetime().as_millis() as f64 / 1e6, weighs)
        };
        for looks in 0.. {
            let (presence, bytes) = spread(&self.store, layout, key, share, weighs).await?;
            if !presence.is_vacant {
                // Where the server will not say, the page stands in for the entry.
                let guess = (key.len() + reply.body_bytes * 5 / 4 + KEY_OVERHEAD) as u64;
                self.note_entry(weighs.then(|| bytes.unwrap_or(guess)), presence);
                return Ok(presence);
            }
            if !reply.is_success() || started.elapsed() >= layout.settings().settle.0 {
                break;
            }
            sleep(BETWEEN_LOOKS.wait(looks)).await;
        }
        Ok(Presence { is_vacant: true, ..Presence::default() })
    }

    fn note_entry(&self, bytes: Option<u64>, presence: Presence) {
        let books = &mut *lock(&self.books);
        let usual = books.entry_bytes.or(bytes).unwrap_or(GUESSED_BYTES);
        let bytes = bytes.unwrap_or(usual);
        // It rises at once and falls slowly, because too low a guess costs the application memory.
        books.entry_bytes = Some(bytes.max((usual * 7 + bytes) / 8));
        books.entries_expire = presence.expiry.is_some();
        books.written.keys += 1;
        books.written.bytes += bytes;
    }

    async fn judge_absence(&self, &Wanted { id, may_rest, .. }: &Wanted<'_>, reply: &Reply) -> Outcome {
        // A cache of one entry has no id that could be wrong.
        let has_no_row = reply.is_not_found() && self.cache.layout.arity() > 0;
        let outcome = if has_no_row {
            Outcome::NoRow
        } else {
            Outcome::Rejected(format!(
                "its key stayed absent: {}",
                reply.fault().as_deref().unwrap_or(UNEXPLAINED)
            ))
        };
        let has_filled = {
            let mut history = lock(&self.application.history);
            if history.resting.len() == history.resting.capacity() {
                history.resting.retain(|_, (since, _)| since.elapsed() < DUD_RESTS);
            }
            history.resting.extend(may_rest.then(|| (id.to_id(), (Instant::now(), outcome.clone()))));
            history.has_filled
        };
        let (requests, ids) = {
            let mut books = lock(&self.books);
            match has_no_row {
                true if has_filled => return outcome,
                true => books.proof.note_not_found(),
                false => books.proof.note_dud(),
            }
            books.last_duds.push_front(id.to_id());
            books.last_duds.truncate(DUDS_EXAMINED);
            if !books.proof.has_failed() || books.error.is_some() {
                return outcome;
            }
            (books.proof.unfilled(), Vec::from(books.last_duds.clone()))
        };
        let (origin, key) =
            (self.application.origin().to_owned(), self.cache.layout.settings().key.to_string());
        let cause = likely_cause(&self.store, reply, &ids).await;
        self.fail(AskError::NotFilling { origin, key, requests, cause }.into());
        outcome
    }
}
