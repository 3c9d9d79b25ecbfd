//! Filling by asking: for each absent key, in order, a request and then a look for the key.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::Application;
use super::keys::{memory_usage, presences};
use super::proof::Proof;
use crate::cache::look::each;
use crate::cache::options::{EXAMPLES, SessionOptions, Tally};
use crate::cache::room::Room;
use crate::cache::turn::{Turn, Turns};
use crate::cache::{Backend, Cache, CacheError, Example, Fill, Filled, Outcome, Presence};
use crate::entry::{Id, IdRef, Ids, Lifetimes};
use crate::mutex::lock;
use crate::store::Store;
use crate::text::printable;

/// Visitors fill keys too, so a look that is older than this is made again.
const PRESENCE_LASTS: Duration = Duration::from_secs(1);
/// What an entry is taken to weigh until one has been weighed.
pub(super) const GUESSED_BYTES: u64 = 1024;

/// A session of a cache with `fill_url`.
pub(in crate::cache) struct UrlSession {
    pub(super) store: Store,
    pub(super) cache: Arc<Cache>,
    pub(super) application: Arc<Application>,
    pub(super) options: SessionOptions,
    pub(super) room: Option<Room>,
    turns: Turns,
    pub(super) stop: CancellationToken,
    pub(super) books: Mutex<Books>,
    judged: Notify,
}

pub(super) struct Books {
    pub proof: Proof,
    pub last_duds: VecDeque<Id>,
    /// Once it is set, nothing more is asked.
    pub error: Option<CacheError>,
    pub written: Tally,
    /// What an entry takes in Redis, lately.
    pub entry_bytes: Option<u64>,
    pub entries_expire: bool,
    /// Shares of the jitter, in millionths.
    pub shares: Lifetimes,
}

/// An id that is to be asked for.
pub(super) struct Wanted<'a> {
    /// In the fill's ids.
    place: usize,
    pub id: IdRef<'a>,
    pub key: Vec<u8>,
    pub url: Url,
    /// If it stays absent, it is not asked for again for a while.
    pub may_rest: bool,
}

/// Counts a request as pending until it is dropped.
struct Pending<'a>(&'a UrlSession);

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        lock(&self.0.books).proof.pending -= 1;
        self.0.judged.notify_waiters();
    }
}

impl UrlSession {
    pub async fn open(
        backend: &Backend,
        cache: &Arc<Cache>,
        application: &Arc<Application>,
        options: SessionOptions,
    ) -> Result<Self, CacheError> {
        let half = Duration::from_secs(500);
        Ok(Self {
            store: backend.store.clone(),
            cache: cache.clone(),
            application: application.clone(),
            room: Room::of_session(backend, options).await?,
            options,
            turns: Turns::default(),
            stop: CancellationToken::new(),
            judged: Notify::new(),
            books: Mutex::new(Books {
                proof: Proof::default(),
                last_duds: VecDeque::new(),
                error: None,
                written: Tally::default(),
                entry_bytes: None,
                entries_expire: true,
                shares: Lifetimes::new(half, half, fastrand::u64(..)),
            }),
        })
    }

    pub fn stop(&self) {
        self.stop.cancel();
    }

    pub fn is_full(&self) -> bool {
        self.room.as_ref().is_some_and(Room::is_full)
    }

    pub fn written(&self) -> Tally {
        lock(&self.books).written.clone()
    }

    pub fn take_turn(&self) -> Turn {
        self.turns.take()
    }

    /// Why requests have stopped, if they have.
    pub fn error(&self) -> Option<CacheError> {
        lock(&self.books).error.clone()
    }

    /// A present entry is a hit, so only an absent one can be asked for. [`Fill::All`] deletes first.
    ///
    /// When requests stop, it answers for the ids that it had got to. [`Self::error`] says why.
    pub async fn fill(&self, ids: &Ids, fill: Fill, mut turn: Turn) -> Result<Vec<Filled>, CacheError> {
        let keys: Vec<Vec<u8>> = ids.iter().map(|id| self.cache.layout.key(id, 0)).collect();
        let before = presences(&self.store, keys.iter().map(Vec::as_slice)).await?;
        let looked = Instant::now();
        if fill == Fill::All && !self.options.dry_run {
            let null_keys: Vec<Vec<u8>> = ids.iter().map_while(|id| self.cache.layout.null_key(id)).collect();
            let all = keys.iter().chain(&null_keys).map(Vec::as_slice);
            self.store.send(each("UNLINK", all)).await?.decode::<()>()?;
        }
        self.weigh_one_of(keys.iter().zip(&before).filter(|(_, it)| !it.is_vacant).map(|(key, _)| key)).await;
        let may_rest = matches!(fill, Fill::ExpiringOrMissing(_));
        let (mut outcomes, mut wanted) = (vec![None; ids.len()], VecDeque::new());
        for (place, (id, key)) in ids.iter().zip(keys).enumerate() {
            let is_due = fill == Fill::All || (before[place].is_vacant && !matches!(fill, Fill::Expiring(_)));
            match is_due.then(|| self.application.url.of(id)) {
                None => outcomes[place] = Some(Outcome::Unchanged),
                Some(Err(why)) => outcomes[place] = Some(Outcome::Rejected(why.to_owned())),
                Some(Ok(url)) => match may_rest.then(|| self.resting(id)).flatten() {
                    None => wanted.push_back(Wanted { place, id, key, url, may_rest }),
                    resting => outcomes[place] = resting,
                },
            }
        }
        // Before the turn comes, so that no round trip stands between two batches' requests.
        self.announce(&wanted).await;
        if self.stop.run_until_cancelled(turn.wait()).await.is_some() {
            lock(&self.books).proof.note_present(before.iter().filter(|it| !it.is_vacant).count());
            self.ask_for_all(wanted, looked, turn, &mut outcomes).await;
        }
        let filled = |(outcome, before): (Option<Outcome>, Presence)| match outcome? {
            Outcome::NoRow if !before.is_vacant => Some(Filled { outcome: Outcome::Removed, before }),
            outcome => Some(Filled { outcome, before }),
        };
        Ok(outcomes.into_iter().zip(before).map_while(filled).collect())
    }

    /// Gives the turn away once the last request has gone, and returns when all have been judged.
    async fn ask_for_all(
        &self,
        mut wanted: VecDeque<Wanted<'_>>,
        looked: Instant,
        turn: Turn,
        outcomes: &mut [Option<Outcome>],
    ) {
        let (sender, mut admitted) = tokio::sync::mpsc::unbounded_channel();
        let mut settled = Vec::new();
        let admit_each = async {
            let (_turn, sender, mut looked) = (turn, sender, looked);
            while let Some(next) = wanted.pop_front() {
                if !self.has_room_for(&next).await? {
                    settled.push((next.place, Outcome::NoRoom));
                    continue;
                }
                if self.options.dry_run {
                    settled.push((next.place, self.pretend(&next)));
                    continue;
                }
                let pending = self.wait_for_verdicts().await;
                if self.stop.is_cancelled() {
                    break;
                }
                let slot = self.application.enter(self.options.rate).await?;
                wanted.push_front(next);
                if looked.elapsed() > PRESENCE_LASTS {
                    looked = Instant::now();
                    self.look_again(&mut wanted, &mut settled).await?;
                }
                if let Some(next) = wanted.pop_front() {
                    let _ = sender.send((next, slot, pending));
                }
            }
            Ok(())
        };
        let admit_each = async {
            if let Some(Err(error)) = self.stop.run_until_cancelled(admit_each).await {
                self.fail(error);
            }
        };
        let ask_each = async {
            let mut asking = FuturesUnordered::new();
            loop {
                tokio::select! {
                    Some((wanted, slot, pending)) = admitted.recv() => asking.push(async move {
                        let outcome = self.ask_for(&wanted, slot).await.map_err(|error| self.fail(error));
                        drop::<Pending>(pending);
                        (wanted.place, outcome.ok().flatten())
                    }),
                    Some((place, outcome)) = asking.next() => outcomes[place] = outcome,
                    else => break,
                }
            }
        };
        tokio::join!(admit_each, ask_each);
        settled.into_iter().for_each(|(place, outcome)| outcomes[place] = Some(outcome));
    }

    pub(super) fn fail(&self, error: CacheError) {
        lock(&self.books).error.get_or_insert(error);
        self.stop.cancel();
    }

    async fn announce(&self, wanted: &VecDeque<Wanted<'_>>) {
        if !self.options.dry_run {
            let keys: Vec<&[u8]> = wanted.iter().map(|it| it.key.as_slice()).collect();
            self.cache.announce_asking(&self.store, keys.into_iter()).await;
        }
    }

    /// Takes out those that have been filled meanwhile.
    async fn look_again(
        &self,
        wanted: &mut VecDeque<Wanted<'_>>,
        settled: &mut Vec<(usize, Outcome)>,
    ) -> Result<(), CacheError> {
        let keys: Vec<&[u8]> = wanted.iter().map(|it| it.key.as_slice()).collect();
        let mut found = presences(&self.store, keys.into_iter()).await?.into_iter();
        wanted.retain(|it| {
            let is_vacant = found.next().is_some_and(|presence| presence.is_vacant);
            settled.extend((!is_vacant).then_some((it.place, Outcome::Unchanged)));
            is_vacant
        });
        self.announce(wanted).await;
        Ok(())
    }

    /// Waits until few enough requests lack their verdict. A verdict that ends the requests stops the session.
    async fn wait_for_verdicts(&self) -> Pending<'_> {
        loop {
            let judged = self.judged.notified();
            {
                let proof = &mut lock(&self.books).proof;
                if proof.pending == 0 || proof.allows_another(self.application.ceiling) {
                    proof.pending += 1;
                    return Pending(self);
                }
            }
            judged.await;
        }
    }

    async fn has_room_for(&self, wanted: &Wanted<'_>) -> Result<bool, CacheError> {
        let Some(room) = &self.room else { return Ok(true) };
        let (bytes, pending, expire) = {
            let books = lock(&self.books);
            (books.entry_bytes.unwrap_or(GUESSED_BYTES), books.proof.pending as u64, books.entries_expire)
        };
        room.admit_one(&wanted.key, bytes, pending * bytes, expire).await
    }

    /// The application's own entries are the best guess at what ours will take.
    async fn weigh_one_of(&self, mut present: impl Iterator<Item = &Vec<u8>>) {
        let is_wanted = self.room.is_some() && lock(&self.books).entry_bytes.is_none();
        if let Some(key) = present.next().filter(|_| is_wanted) {
            let bytes = self.store.run(key, memory_usage(key)).await.unwrap_or(GUESSED_BYTES);
            lock(&self.books).entry_bytes.get_or_insert(bytes);
        }
    }

    fn pretend(&self, wanted: &Wanted<'_>) -> Outcome {
        let books = &mut *lock(&self.books);
        books.written.bytes += books.entry_bytes.unwrap_or(GUESSED_BYTES);
        if books.written.examples.len() < EXAMPLES {
            let (key, value) = (printable(&wanted.key), format!("GET {}", wanted.url));
            books.written.examples.push(Example { key, value, ttl_seconds: None, is_request: true });
        }
        Outcome::Written { expiry: i64::MAX }
    }
}
