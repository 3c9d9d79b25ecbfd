//! One stream of ids for a query, a file, a scan and a remembered ranking.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio::time::{Instant, sleep_until};

use super::file::IdsFile;
use super::query::IdsQuery;
use super::remembered::Remembered;
use crate::database::DatabaseError;
use crate::entry::{EntryError, Id, IdRef, Ids, Kind, Layout, Rows};
use crate::observe::{Pages, Scan, SharedScans, Urgency};
use crate::store::{Store, StoreError};

const IDS_IN_A_BLOCK: usize = 4096;
/// Small, so that a sample comes from every primary.
const SAMPLE_PAGE: usize = 100;

#[derive(Clone)]
pub enum Source {
    Query(IdsQuery),
    File(Arc<IdsFile>),
    Remembered(Remembered),
    /// The empty id, which is the only one of a key with no placeholder.
    OneEntry,
    /// The ids in the cache's keys and its null markers' keys, on every primary. One can come more than once.
    Scan(SharedScans, Urgency),
    /// The same from a random place, for a reader that will stop early. SCAN's order is that of a hash, so any
    /// stretch of it is a fair sample.
    Sample {
        /// Nobody waits for it, so it keeps to the background, and ends at this time with what it has found.
        unhurried_until: Option<Instant>,
    },
}

#[derive(Default)]
pub struct Block {
    pub ids: Ids,
    /// The rows of a query that name no id, such as a NULL: each one's number, and why.
    pub bad_rows: Vec<(u64, EntryError)>,
}

pub type Blocks = BoxStream<'static, Result<Block, IdsError>>;

#[derive(Debug, thiserror::Error)]
pub enum IdsError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Database(#[from] DatabaseError),
    /// The file or the query does not hold this cache's ids.
    #[error("{0}")]
    NotIds(String),
}

impl Source {
    /// A query starts when the stream is first polled. A file is refused whole, before its first block.
    ///
    /// `kinds` has the kind of each part of an id. With none, any text counts as an id.
    pub async fn blocks(&self, store: &Store, layout: &Layout, kinds: &[Kind]) -> Result<Blocks, IdsError> {
        match self {
            Self::Query(query) => Ok(of_query(query, layout.arity())),
            Self::File(file) => {
                let ids = file.ids(&layout.settings().key, kinds).map_err(IdsError::NotIds)?;
                Ok(in_blocks(ids))
            }
            Self::OneEntry => Ok(in_blocks([Id::from("").as_ref()].into_iter().collect())),
            Self::Remembered(remembered) => {
                let mut ids = Ids::default();
                for (id, _) in remembered.recall().await.ids {
                    ids.extend(Some(id.as_ref()).filter(|id| is_of_kinds(*id, layout, kinds)));
                }
                Ok(in_blocks(ids))
            }
            Self::Scan(scans, urgency) => {
                of_keys(layout, kinds, |glob| scans.of_primaries(store, glob, *urgency)).await
            }
            Self::Sample { unhurried_until } => {
                of_keys(layout, kinds, |glob| sample(store, glob, *unhurried_until)).await
            }
        }
    }
}

/// A key such as `product:list` is read like any entry, and so is remembered, but it names no row.
pub fn is_of_kinds(id: IdRef<'_>, layout: &Layout, kinds: &[Kind]) -> bool {
    kinds.iter().all(|kind| *kind == Kind::Text) || layout.parse_key(&layout.key(id, 0), kinds).is_some()
}

fn in_blocks(ids: Ids) -> Blocks {
    let mut position = 0;
    let blocks = std::iter::from_fn(move || {
        let mut block = Block::default();
        position = ids.copy_some(position, IDS_IN_A_BLOCK, &mut block.ids);
        (!block.ids.is_empty()).then_some(Ok(block))
    });
    stream::iter(blocks).boxed()
}

fn of_query(query: &IdsQuery, arity: usize) -> Blocks {
    let mut number = 0;
    let mut block_of = move |rows: Rows| {
        let mut block = Block::default();
        for row in rows.iter() {
            number += 1;
            match block.ids.push_row(row, rows.columns(), arity) {
                Err(error @ EntryError::TooFewColumns { .. }) => {
                    return Err(IdsError::NotIds(format!("ids: {error}")));
                }
                Err(error) => block.bad_rows.push((number, error)),
                Ok(()) => {}
            }
        }
        Ok(block)
    };
    query.scan().map(move |rows| block_of(rows?)).boxed()
}

async fn of_keys<F: Future<Output = Result<Pages, StoreError>>>(
    layout: &Layout,
    kinds: &[Kind],
    scan: impl Fn(Vec<u8>) -> F,
) -> Result<Blocks, IdsError> {
    let blocks = |pages: Pages, parse: fn(&Layout, &[u8], &[Kind]) -> Option<Id>| {
        let (layout, kinds) = (layout.clone(), kinds.to_vec());
        pages.map_ok(move |keys| {
            let mut block = Block::default();
            let ids = keys.iter().filter_map(|key| parse(&layout, key, &kinds));
            ids.for_each(|id| block.ids.push(id.as_ref()));
            block
        })
    };
    let mut scans = vec![blocks(scan(layout.glob()).await?, Layout::parse_key)];
    if let Some(glob) = layout.null_glob() {
        scans.push(blocks(scan(glob).await?, Layout::parse_null_key));
    }
    Ok(stream::select_all(scans).err_into().boxed())
}

async fn sample(store: &Store, glob: Vec<u8>, unhurried_until: Option<Instant>) -> Result<Pages, StoreError> {
    let mut scans = Vec::new();
    for node in store.primaries().await? {
        let from = |start| Scan::of(&node).matching(glob.clone()).starting_at(start).in_pages_of(SAMPLE_PAGE);
        // What lies before the random start follows, in case the rest is too short.
        let stretches = [fastrand::u32(..).into(), 0].map(from);
        scans.push(match unhurried_until {
            None => stream::iter(stretches.map(Scan::pages)).flatten().boxed(),
            Some(end) => {
                let stretches = stretches.map(|stretch| stretch.in_background().pages());
                stream::iter(stretches).flatten().take_until(sleep_until(end)).boxed()
            }
        });
    }
    // Strictly by turns, or the quickest shard would give most of the sample.
    let by_turns = stream::unfold(VecDeque::from(scans), async |mut scans| {
        loop {
            let mut scan = scans.pop_front()?;
            if let Some(page) = scan.next().await {
                scans.push_back(scan);
                return Some((page, scans));
            }
        }
    });
    Ok(by_turns.boxed())
}
