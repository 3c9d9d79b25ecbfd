//! One walk over a node's keys for all the jobs that want one at about the same time.
//!
//! SCAN costs the server as much for a pattern that matches ten keys as for one that matches them all. So a job
//! puts a *request* in the node's queue, and the next *lap*, a [`Scan`] from start to end, serves all that are waiting.
//! A lap begins after its requests were made, so it finds every key that a scan of their own would.
//!
//! A lap waits for nobody. A job that falls behind is given the cursor, and goes on alone.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::scan::{Names, Pages, Scan};
use crate::mutex::lock;
use crate::store::{Failure, Node, Store, StoreError};
use crate::text::literal_start_of_glob;

/// How long an urgent request waits for the lap before it to end.
const LONGEST_URGENT_WAIT: Duration = Duration::from_secs(1);
/// A job with this many names unread has fallen behind.
const MOST_UNREAD: usize = 20_000;
/// Pages with fewer names are joined, if they have piled up.
const SMALL_PAGE: usize = 500;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Urgency {
    /// Somebody is waiting for it.
    Now,
    /// In the background, but with as much more of the server as it needs to end by then.
    By(Instant),
    Background,
}

/// Clones share their queues. Urgent requests have their own, so that they never wait for a slow lap.
#[derive(Clone, Default)]
pub struct SharedScans(Arc<Mutex<HashMap<QueueName, Arc<Queue>>>>);

/// The node's name, and whether the requests are urgent.
type QueueName = (String, bool);

#[derive(Default)]
struct Queue {
    waiting: Mutex<Vec<Request>>,
    /// Held during a lap.
    turn: tokio::sync::Mutex<()>,
}

struct Request {
    glob: Vec<u8>,
    prefix: Vec<u8>,
    urgency: Urgency,
    pages: mpsc::UnboundedSender<Names>,
    unread: Arc<AtomicUsize>,
    /// Takes what is left for the job to scan by itself.
    rest: oneshot::Sender<Result<Option<Scan>, StoreError>>,
}

impl SharedScans {
    /// The names on every primary that match `glob`, and maybe others that begin like it.
    pub async fn of_primaries(
        &self,
        store: &Store,
        glob: Vec<u8>,
        urgency: Urgency,
    ) -> Result<Pages, StoreError> {
        let primaries = store.primaries().await?;
        Ok(stream::select_all(primaries.iter().map(|node| self.request(node, &glob, urgency))).boxed())
    }

    fn request(&self, node: &Node, glob: &[u8], urgency: Urgency) -> Pages {
        let ((pages, names), (rest, ending)) = (mpsc::unbounded_channel(), oneshot::channel());
        let (unread, prefix) = (Arc::<AtomicUsize>::default(), literal_start_of_glob(glob));
        let queue =
            lock(&self.0).entry((node.name().to_owned(), urgency == Urgency::Now)).or_default().clone();
        let is_ours = {
            let ours = unread.clone();
            move |request: &Request| Arc::ptr_eq(&request.unread, &ours)
        };
        lock(&queue.waiting).push(Request {
            glob: glob.to_vec(),
            prefix,
            urgency,
            pages,
            unread: unread.clone(),
            rest,
        });
        let node = node.clone();
        tokio::spawn(async move {
            let _turn = match urgency {
                Urgency::Now => tokio::time::timeout(LONGEST_URGENT_WAIT, queue.turn.lock()).await.ok(),
                Urgency::By(end) => {
                    tokio::time::timeout((end - Instant::now()) / 2, queue.turn.lock()).await.ok()
                }
                Urgency::Background => Some(queue.turn.lock().await),
            };
            let requests = {
                let mut waiting = lock(&queue.waiting);
                if waiting.iter().any(is_ours) { std::mem::take(&mut *waiting) } else { return }
            };
            lap(&node, requests).await;
        });

        let shared = stream::unfold((names, unread), async |(mut names, unread)| {
            let mut page: Names = names.recv().await?;
            while page.len() < SMALL_PAGE
                && let Ok(more) = names.try_recv()
            {
                page.extend(more);
            }
            unread.fetch_sub(page.len(), Ordering::Relaxed);
            Some((Ok(page), (names, unread)))
        });
        let alone = stream::once(ending).flat_map(|rest| {
            match rest.unwrap_or_else(|_| Err(StoreError::new(Failure::Other, "a scan was cut short"))) {
                Ok(rest) => stream::iter(rest).flat_map(Scan::pages).boxed(),
                Err(error) => stream::iter([Err(error)]).boxed(),
            }
        });
        shared.chain(alone).boxed()
    }
}

async fn lap(node: &Node, mut requests: Vec<Request>) {
    let ended = serve(node, &mut requests).await;
    requests.into_iter().for_each(|request| _ = request.rest.send(ended.clone().map(|()| None)));
}

/// Takes out the requests that are given up, or fall behind.
async fn serve(node: &Node, requests: &mut Vec<Request>) -> Result<(), StoreError> {
    let deadline = requests.iter().filter_map(|request| request.urgency.deadline()).min();
    let keys = if deadline.is_some() { node.key_count().await? } else { None };
    let mut scan = deadline.map_or(requests[0].urgency, Urgency::By).pace(Scan::of(node), keys);
    if requests.iter().all(|request| request.glob == requests[0].glob) {
        scan = scan.matching(requests[0].glob.clone());
    }
    loop {
        scan.rest().await;
        requests.retain(|request| !request.pages.is_closed());
        if requests.is_empty() {
            return Ok(());
        }
        let Some(mut names) = scan.next_page().await? else { return Ok(()) };
        let is_only_one = requests.len() == 1;
        for request in requests.iter() {
            let is_wanted = |name: &Vec<u8>| name.starts_with(&request.prefix);
            request.send(match is_only_one {
                true => names.extract_if(.., |name| is_wanted(name)).collect(),
                false => names.iter().filter(|name| is_wanted(name)).cloned().collect(),
            });
        }
        let Some(cursor) = scan.cursor() else { return Ok(()) };
        for behind in requests.extract_if(.., |request| request.unread.load(Ordering::Relaxed) > MOST_UNREAD)
        {
            let rest = Scan::of(node).matching(behind.glob).starting_at(cursor);
            let left = keys.map(|keys| keys.saturating_sub(scan.keys_done()));
            let _ = behind.rest.send(Ok(Some(behind.urgency.pace(rest, left))));
        }
    }
}

impl Request {
    fn send(&self, page: Names) {
        if !page.is_empty() {
            self.unread.fetch_add(page.len(), Ordering::Relaxed);
            let _ = self.pages.send(page);
        }
    }
}

impl Urgency {
    fn deadline(self) -> Option<Instant> {
        if let Self::By(end) = self { Some(end) } else { None }
    }

    /// `keys` is how many the scan has to get through. Without that, it cannot be paced to end in time.
    fn pace(self, scan: Scan, keys: Option<u64>) -> Scan {
        match (self, keys) {
            (Self::Now, _) | (Self::By(_), None) => scan,
            (Self::By(end), Some(keys)) => scan.in_background().done_by(end, keys),
            (Self::Background, _) => scan.in_background(),
        }
    }
}
