//! Keeping what a [`Learner`] has learned.
//!
//! The state folder has all of it, as a line of JSON for each *page* of ids, so that it is never in memory
//! twice. Its *head*, the first pages, is also shared through Redis. A host whose own file is older than the
//! head goes on with that file where the head ends.

use std::io::BufRead;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::learner::Learner;
use crate::duration::unix_millis;
use crate::entry::{Id, Ids, Layout};
use crate::state::{Document, Folder, State};

const IDS_IN_A_PAGE: usize = 1000;
/// Redis's memory is the application's, and a larger value would take it milliseconds to store.
const MOST_SHARED_BYTES: usize = 512 << 10;
/// Scores are stored as logarithms, with this many steps for each doubling.
const STEPS: f32 = 8.0;
const FILE: &str = "remembered-pages";

#[derive(Clone, Default, Serialize, Deserialize)]
struct Page {
    ids: Ids,
    /// Each step of score, with the number of ids in a row that have it.
    scores: Vec<(i16, u16)>,
}

impl Page {
    fn push(&mut self, id: &Id, score: f32) {
        let step = (score.log2() * STEPS).round() as i16;
        self.ids.push(id.as_ref());
        match self.scores.last_mut() {
            Some((last, ids)) if *last == step => *ids += 1,
            _ => self.scores.push((step, 1)),
        }
    }

    fn scored(&self) -> impl Iterator<Item = (Id, f32)> {
        let run =
            |&(step, ids): &(i16, u16)| std::iter::repeat_n((f32::from(step) / STEPS).exp2(), ids.into());
        self.ids.iter().map(|id| id.to_id()).zip(self.scores.iter().flat_map(run))
    }
}

/// It is also the file's first line, there without pages.
#[derive(Clone, Serialize, Deserialize)]
pub struct Head {
    /// The key's placeholders. Ids outlast any other change of the key, such as a new version in its prefix.
    placeholders: Vec<String>,
    cache: String,
    made_millis: i64,
    reads: f64,
    pages: Vec<Page>,
    /// The pages are within the limit, so no host has more.
    is_whole: bool,
}

impl Document for Head {
    const NAME: &'static str = "remembered";
    const VERSION: u32 = 1;
}

/// What one job remembers of one cache.
#[derive(Clone)]
pub struct Remembered {
    pub(super) state: State,
    pub(super) job: String,
    pub(super) cache: String,
    pub(super) layout: Layout,
    pub(super) wanted: usize,
}

pub(super) struct Recalled {
    made_millis: Option<i64>,
    reads: f64,
    /// Hottest first, with their scores.
    pub ids: Box<dyn Iterator<Item = (Id, f32)> + Send>,
}

impl Remembered {
    pub const DOCUMENTS: [&str; 2] = [Head::NAME, FILE];

    /// A learner that goes on where the last one stopped, on any host, and when that was.
    pub async fn resume(&self) -> (Learner, Option<i64>) {
        let Recalled { made_millis, reads, ids } = self.recall().await;
        let mut learner = Learner::new(self.wanted, reads);
        let restored = tokio::task::spawn_blocking(move || {
            ids.for_each(|(id, score)| learner.restore(&id.as_ref().to_text(), score));
            learner
        });
        (restored.await.expect("restoring does not panic"), made_millis)
    }

    pub async fn is_empty(&self) -> bool {
        self.recall().await.ids.next().is_none()
    }

    pub async fn has_sampled_reads(&self) -> bool {
        self.recall().await.reads > 0.0
    }

    /// When the newest that this process has heard of was made.
    pub fn shared_millis(&self) -> Option<i64> {
        self.state.known(&self.job).filter(|head| self.is_ours(head)).map(|head: Head| head.made_millis)
    }

    /// Writes the file, which blocks, and returns what to [`Self::share`].
    pub fn keep(&self, learner: &Learner) -> Head {
        let mut head = Head {
            placeholders: self.layout.settings().key.names().to_vec(),
            cache: self.cache.clone(),
            made_millis: unix_millis().max(self.shared_millis().map_or(0, |last| last + 1)),
            reads: learner.reads(),
            pages: Vec::new(),
            is_whole: true,
        };
        let first_line = serde_json::to_string(&head);
        let mut ids =
            learner.hottest().filter_map(|(id, score)| Some((Id::parse(id, self.layout.arity())?, score)));
        let mut pages = std::iter::from_fn(|| {
            let mut page = Page::default();
            ids.by_ref().take(IDS_IN_A_PAGE).for_each(|(id, score)| page.push(&id, score));
            (!page.ids.is_empty()).then_some(page)
        })
        .peekable();
        let mut bytes = 0;
        while let Some(page) = pages.next_if(|_| bytes < MOST_SHARED_BYTES) {
            bytes += page.ids.byte_size();
            head.pages.push(page);
        }
        head.is_whole = bytes < MOST_SHARED_BYTES;
        let lines = head.pages.iter().cloned().chain(pages).map(|page| serde_json::to_string(&page));
        // The folder reports its own failures.
        let _ = self.state.folder().save_lines(
            FILE,
            &self.job,
            std::iter::once(first_line).chain(lines).flatten(),
        );
        head
    }

    /// Returns when it was made.
    pub async fn share(&self, head: Head) -> i64 {
        if let Err(error) = self.state.put(&self.job, &head).await {
            tracing::warn!("{error}");
        }
        head.made_millis
    }

    pub(super) async fn recall(&self) -> Recalled {
        let shared = self.state.get(&self.job).await.filter(|head| self.is_ours(head));
        let local = self.open(self.state.folder());
        let (made_millis, reads, ids): (_, _, Box<dyn Iterator<Item = _> + Send>) = match (shared, local) {
            (None, None) => (None, 0.0, Box::new(std::iter::empty())),
            (Some(head), local)
                if local.as_ref().is_none_or(|(own, _)| own.made_millis < head.made_millis) =>
            {
                let top: Vec<(Id, f32)> = head.pages.iter().flat_map(Page::scored).collect();
                // A host that started with nothing has not outlived what we remember.
                let rest = local.filter(|(own, _)| !head.is_whole || head.reads < own.reads / 2.0);
                let seen: HashSet<Id> =
                    top.iter().filter(|_| rest.is_some()).map(|(id, _)| id.clone()).collect();
                let lowest = top.last().map_or(f32::MAX, |(_, score)| *score);
                let rest =
                    rest.into_iter().flat_map(|(_, ids)| ids).filter(move |(id, _)| !seen.contains(id));
                let rest = rest.map(move |(id, score)| (id, score.min(lowest)));
                (Some(head.made_millis), head.reads, Box::new(top.into_iter().chain(rest)))
            }
            (_, Some((own, ids))) => (Some(own.made_millis), own.reads, Box::new(ids)),
            (Some(_), None) => unreachable!("the arm above takes a head without a file"),
        };
        // A damaged file can still be valid JSON.
        let arity = self.layout.arity();
        let ids = ids.filter(move |(id, score)| id.as_ref().parts().count() == arity && score.is_finite());
        Recalled { made_millis, reads, ids: Box::new(ids.take(self.wanted)) }
    }

    /// A damaged line ends the ids.
    fn open(&self, folder: &Folder) -> Option<(Head, impl Iterator<Item = (Id, f32)> + Send + use<>)> {
        let mut lines = folder.open(FILE, &self.job)?.lines().map_while(Result::ok);
        let head = serde_json::from_str(&lines.next()?).ok().filter(|head| self.is_ours(head))?;
        let pages = lines.map_while(|line| serde_json::from_str::<Page>(&line).ok());
        Some((head, pages.flat_map(|page| page.scored().collect::<Vec<_>>())))
    }

    fn is_ours(&self, head: &Head) -> bool {
        head.cache == self.cache && head.placeholders == self.layout.settings().key.names()
    }
}
