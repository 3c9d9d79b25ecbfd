//! Going through a server's keys without getting in the application's way.
//!
//! A *scan* is one walk over one node's keys. It fetches their names a *page* at a time, and its
//! [`Pace`] decides how large a page is and how long to rest before the next. As with SCAN itself, a
//! page may be empty and a name may come twice. A *background* scan is one that nobody waits for.

use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use redis::Pipeline;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::pace::Pace;
use crate::store::{Failure, Node, Store, StoreError, decode};

/// A page that took longer for each key was held up by something else, such as a crowded host.
const MOST_TIME_A_KEY: Duration = Duration::from_micros(20);

pub type Names = Vec<Vec<u8>>;
pub type Pages = BoxStream<'static, Result<Names, StoreError>>;

#[derive(Debug)]
pub struct Scan {
    node: Node,
    pattern: Option<Vec<u8>>,
    /// `None` once every key has been seen.
    cursor: Option<u64>,
    /// How many keys the server has been asked to look at, and may be.
    keys_done: u64,
    most_keys: u64,
    largest_page: usize,
    is_random: bool,
    is_in_background: bool,
    deadline: Option<Deadline>,
    pages_under_way: usize,
    pace: Pace,
}

#[derive(Debug, Clone, Copy)]
struct Deadline {
    start: Instant,
    time: Duration,
    keys: u64,
}

/// Questions about a page that are under way. [`Scan::answers`] waits for them.
pub struct Asked<T> {
    answers: AbortOnDropHandle<(Result<T, StoreError>, Instant)>,
    /// When they were sent, and when the next page's names came.
    asked: Instant,
    named: Instant,
    size: usize,
}

impl Scan {
    pub fn of(node: &Node) -> Self {
        Self {
            node: node.clone(),
            pattern: None,
            cursor: Some(0),
            keys_done: 0,
            most_keys: u64::MAX,
            largest_page: usize::MAX,
            is_random: false,
            is_in_background: false,
            deadline: None,
            pages_under_way: 0,
            pace: Pace::default(),
        }
    }

    /// One scan of each primary, each set up by `adjust`, with their pages by turns.
    pub async fn of_primaries(store: &Store, adjust: impl Fn(Self) -> Self) -> Result<Pages, StoreError> {
        let primaries = store.primaries().await?;
        Ok(stream::select_all(primaries.iter().map(|node| adjust(Self::of(node)).pages())).boxed())
    }

    pub fn matching(self, glob: impl Into<Vec<u8>>) -> Self {
        Self { pattern: Some(glob.into()), ..self }
    }

    /// Begins in the middle: at an earlier scan's [`Self::cursor`], or at any number for a sample.
    pub fn starting_at(self, cursor: u64) -> Self {
        Self { cursor: Some(cursor), ..self }
    }

    /// Ends once the server has looked at about this many keys, whether or not they matched.
    pub fn up_to(self, keys: u64) -> Self {
        Self { most_keys: keys, ..self }
    }

    /// Keeps pages small, so that a sample from several nodes comes from all of them.
    pub fn in_pages_of(self, keys: usize) -> Self {
        Self { largest_page: keys.max(1), ..self }
    }

    /// Shares half a percent of the server's time with all other background scans, even if the server is idle.
    pub fn in_background(self) -> Self {
        Self { is_in_background: true, ..self }
    }

    /// Lets a background scan take more than its share, as far as it must to be through this many keys by then.
    pub fn done_by(self, deadline: impl Into<Instant>, keys: u64) -> Self {
        let start = Instant::now();
        Self { deadline: Some(Deadline { start, time: deadline.into() - start, keys }), ..self }
    }

    /// Draws this many names by RANDOMKEY instead, whatever the pattern. A cluster's node scans slot by
    /// slot, so the start of its scan is no fair sample.
    pub fn at_random(self, keys: u64) -> Self {
        Self { is_random: true, ..self.up_to(keys) }
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Where a later scan can go on; `None` if this one has seen every key.
    pub fn cursor(&self) -> Option<u64> {
        self.cursor
    }

    /// How many keys the server has been asked to look at.
    pub fn keys_done(&self) -> u64 {
        self.keys_done
    }

    pub fn is_over(&self) -> bool {
        self.cursor.is_none() || self.keys_done >= self.most_keys
    }

    /// `None` at the end. After an error it can be called again.
    pub async fn next_page(&mut self) -> Result<Option<Names>, StoreError> {
        if self.is_over() {
            return Ok(None);
        }
        self.rest().await;
        let (asked, size) = (Instant::now(), self.next_size());
        let names = self.fetch(size).await?;
        let work = self.pace.note_page(size, asked, Instant::now());
        self.charge(work.min(MOST_TIME_A_KEY * size as u32));
        Ok(Some(names))
    }

    pub fn pages(self) -> Pages {
        stream::try_unfold(self, async |mut scan| Ok(scan.next_page().await?.map(|page| (page, scan))))
            .boxed()
    }

    /// Starts `questions` about the last page, and meanwhile fetches the next one. That is empty if the scan is over.
    pub async fn next_page_with<T: Send + 'static>(
        &mut self,
        questions: impl Future<Output = Result<T, StoreError>> + Send + 'static,
    ) -> Result<(Asked<T>, Names), StoreError> {
        self.rest().await;
        let (asked, size) = (Instant::now(), self.next_size());
        let answers = AbortOnDropHandle::new(tokio::spawn(async { (questions.await, Instant::now()) }));
        let names = if self.is_over() { Names::new() } else { self.fetch(size).await? };
        self.pages_under_way += 1;
        Ok((Asked { answers, asked, named: Instant::now(), size }, names))
    }

    pub async fn answers<T>(&mut self, asked: Asked<T>) -> Result<T, StoreError> {
        self.pages_under_way -= 1;
        let cut_short = |_| StoreError::new(Failure::Other, "a scan was cut short");
        let (answers, answered) = asked.answers.await.map_err(cut_short)?;
        let work = self.pace.note_page(asked.size, asked.asked, answered.max(asked.named));
        self.charge(work.min(MOST_TIME_A_KEY * asked.size as u32));
        answers
    }

    /// Whether a page may be sent before the last one's answers are in, so that an idle server never waits for us.
    pub fn may_run_ahead(&self) -> bool {
        !self.is_in_background && self.pace.is_unhindered()
    }

    fn next_size(&self) -> usize {
        (self.most_keys - self.keys_done).min(self.pace.page().min(self.largest_page) as u64) as usize
    }

    async fn fetch(&mut self, size: usize) -> Result<Names, StoreError> {
        let names = if self.is_random {
            let mut draws = Pipeline::with_capacity(size);
            (0..size).for_each(|_| _ = draws.cmd("RANDOMKEY"));
            let names =
                self.node.pipeline(&draws).await?.into_iter().filter_map(|name| decode(name).transpose());
            names.collect::<Result<_, _>>().map_err(|error| error.at(self.node.name()))?
        } else {
            let matching = self.pattern.as_ref().map(|pattern| ("MATCH", pattern));
            let scan = redis::cmd("SCAN").arg(self.cursor).arg("COUNT").arg(size).arg(matching).take();
            let (cursor, names) = self.node.query(scan).await?;
            self.cursor = Some(cursor).filter(|&cursor| cursor != 0);
            names
        };
        self.keys_done += size as u64;
        Ok(names)
    }

    /// Waits until the server has had its rest. Every page and [`Self::beside`] does so by itself.
    pub async fn rest(&mut self) {
        if self.keys_done == 0 {
            // Other scans may have used up the allowance.
            self.charge(Duration::ZERO);
        }
        // The allowance is far less than a busy server would be asked for, so only the distance needs measuring.
        let is_within_allowance = self.is_in_background && self.deadline.is_none();
        if self.pages_under_way == 0 && !(is_within_allowance && self.pace.knows_round_trip()) {
            self.pace.check_traffic(&self.node).await;
        }
        self.pace.rest().await;
    }

    /// Does other work on this node at the scan's pace. `commands` are those that the [`Node`] cannot count,
    /// in a script or on another connection, so that they are not taken for the application's.
    pub async fn beside<T>(&mut self, commands: usize, work: impl Future<Output = T>) -> T {
        self.rest().await;
        self.at_once(commands, work).await
    }

    /// Like [`Self::beside`], but the rest that is due comes after the work.
    pub async fn at_once<T>(&mut self, commands: usize, work: impl Future<Output = T>) -> T {
        let asked = Instant::now();
        let outcome = work.await;
        let work = self.pace.note_other_work(commands, asked);
        self.charge(work);
        outcome
    }

    fn charge(&mut self, work: Duration) {
        if self.is_in_background {
            let latest = self.deadline.map(|Deadline { start, time, keys }| {
                start + time.mul_f64((self.keys_done as f64 / keys.max(1) as f64).min(1.0))
            });
            self.pace.rest_until(self.node.allowance().charge(work, Instant::now(), latest));
        }
    }
}
