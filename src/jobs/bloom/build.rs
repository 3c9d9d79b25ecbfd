//! Scanning the table into a filter: in memory, in a staging key, or straight into the live one.

use futures_util::TryStreamExt;

use super::items::Census;
use super::remote::{FilterKind, Remote};
use super::report::Proof;
use super::spec::Bloom;
use super::staging::{self, Staging};
use super::tail::Newest;
use super::{bitmap, live, module, proof};
use crate::entry::Ids;
use crate::filter::{Bitmap, Format, Geometry, Inserter, Target};
use crate::format::bytes;
use crate::runner::{JobError, Pass};

const FEW_ITEMS: u64 = 10;
const MERGE_TRIES: usize = 4;
/// Items sent to a module before the next block is read.
const ITEMS_AT_ONCE: usize = 4000;

/// Where a scan's items go.
pub(super) enum Sink<'a> {
    Memory(Inserter<'a>),
    Server(&'a Remote),
    Nowhere,
}

pub(super) struct Build<'a> {
    pub job: &'a Bloom,
    pub pass: &'a Pass,
    pub live: Remote,
    /// Of the latest scan.
    pub census: Census,
    /// The latest scan, if it went into memory.
    pub bitmap: Option<Bitmap>,
    /// What a new RedisBloom filter is sized for.
    pub target: Target,
    can_load: Option<bool>,
}

impl<'a> Build<'a> {
    pub fn new(job: &'a Bloom, pass: &'a Pass, live: Remote) -> Self {
        Self { job, pass, live, census: Census::default(), bitmap: None, target: job.target, can_load: None }
    }

    pub async fn scan(&mut self, mut sink: Sink<'_>) -> Result<(), JobError> {
        let (recipe, mut census) = (&self.job.recipe, Census::default());
        let mut blocks = self.job.ids.scan();
        while let Some(rows) = blocks.try_next().await? {
            let ids = recipe.ids_of(&rows)?;
            match &mut sink {
                Sink::Memory(inserter) => recipe.each_item(ids.iter(), |item| inserter.insert(item))?,
                Sink::Server(remote) => {
                    for items in recipe.items(ids.iter())?.chunks(ITEMS_AT_ONCE) {
                        remote.add(items).await?;
                    }
                }
                Sink::Nowhere => {}
            }
            census.count(rows.len(), &ids);
            self.pass.progress.advance(rows.len() as u64);
        }
        self.census = census;
        Ok(())
    }

    /// Scans into memory, unless the latest scan went there.
    pub async fn in_memory(&mut self) -> Result<&Bitmap, JobError> {
        let geometry = self.new_geometry();
        let bitmap = match self.bitmap.take() {
            Some(bitmap) => bitmap,
            None if !geometry.is_storable() => {
                let size = bytes(geometry.bytes());
                return Err(self.live.refusal(&format!("would take {size}, past the limit of 512 MB")));
            }
            None => {
                let mut bitmap = Bitmap::new(self.live.format, geometry);
                self.scan(Sink::Memory(bitmap.inserter())).await?;
                bitmap
            }
        };
        Ok(self.bitmap.insert(bitmap))
    }

    /// Sizes a new RedisBloom filter for this many ids and some growth, unless it is large enough.
    pub fn make_room_for(&mut self, ids: u64) {
        if self.live.kind == FilterKind::Module && ids > self.target.capacity {
            self.target.capacity = ids + ids / 4;
            self.bitmap = None;
        }
    }

    /// Puts the cover on top of `capacity`. Otherwise a table that just fits would have to be scanned twice.
    pub fn make_room_for_cover(&mut self, newest: Option<&Newest>) {
        let capacity = self.job.target.capacity;
        let cover = newest.and_then(|newest| newest.start(self.job, capacity).cover);
        self.target.capacity = self.target.capacity.max(capacity + cover.map_or(0, |cover| cover.size()));
    }

    /// Whether a module's filter can be built in memory and uploaded.
    pub async fn can_load(&mut self) -> Result<bool, JobError> {
        if self.can_load.is_none() {
            self.can_load = Some(module::takes_our_bytes(self.staging()).await?);
        }
        Ok(self.can_load == Some(true))
    }

    fn staging(&self) -> Staging {
        Staging::beside(&self.live, &self.pass.services)
    }

    /// Of the filter that [`Self::stage`] would make.
    pub fn new_geometry(&self) -> Geometry {
        match self.live.kind {
            FilterKind::Bitmap(geometry) => geometry,
            FilterKind::Module => Format::RedisBloom.size(self.target),
        }
    }

    /// Adds the table to a filter. Returns whether that filter was seen to lose items meanwhile.
    pub async fn merge_into(&mut self, filter: &Remote) -> Result<bool, JobError> {
        if filter.kind == FilterKind::Module {
            self.scan(Sink::Server(filter)).await?;
            return Ok(!self.has_sample(filter).await?);
        }
        // The filter may be lost during a merge. Only a merge that finds nothing left to set rules that
        // out, and ordinarily that is the first or the second.
        let ours = self.in_memory().await?;
        for earlier_tries in 0..MERGE_TRIES {
            if !bitmap::merge(filter, ours.as_bytes()).await? {
                return Ok(earlier_tries > 1);
            }
        }
        Err(self.live.refusal("keeps losing bits; something else is rewriting or evicting it"))
    }

    /// The table as a new filter, checked and ready to publish.
    pub async fn stage(&mut self) -> Result<Staging, JobError> {
        let staging = self.staging();
        let kind = self.live.kind;
        match kind {
            FilterKind::Bitmap(_) => bitmap::upload(&staging, self.in_memory().await?.as_bytes()).await?,
            FilterKind::Module if self.can_load().await? => {
                self.in_memory().await?;
                let (target, rows) = (self.target, self.census.rows);
                module::load(&staging, target, rows, self.in_memory().await?.as_bytes()).await?;
            }
            FilterKind::Module => {
                module::reserve(&staging, self.target).await?;
                staging.keep_during(self.scan(Sink::Server(&staging.remote))).await?;
            }
        }
        self.has_sample(&staging.remote).await?.then_some(staging).ok_or_else(staging::vanished)
    }

    async fn has_sample(&self, filter: &Remote) -> Result<bool, JobError> {
        Ok(filter.has_all(&self.job.recipe.items(self.census.sample.iter())?).await?)
    }

    /// The live filter, with adds that stop once one of these ids is gone from it.
    pub fn live_guarded_by(&self, known_ids: &Ids) -> Result<Remote, JobError> {
        Ok(self.live.guarded_by(self.job.recipe.items(known_ids.iter())?))
    }

    /// What a filter that we did not make says about our settings. It is an error if it contradicts them.
    ///
    /// `was_absent` says that the key appeared during the scan, so it may hold only rows that the scan lacks.
    pub async fn prove(&self, was_absent: bool) -> Result<Proof, JobError> {
        let Self { job, live, census, .. } = self;
        let is_nearly_empty = live::items_in(live).await?.unwrap_or(0) <= (census.rows / 5).max(FEW_ITEMS);
        if was_absent && is_nearly_empty {
            return Ok(Proof::Empty);
        }
        if let (FilterKind::Bitmap(_), Some(ours)) = (live.kind, &self.bitmap) {
            let theirs = bitmap::download(live).await?;
            return proof::of_bitmap(job, ours, &theirs, &census.sample).map_err(|why| live.refusal(&why));
        }
        let present = live.count_present(&job.recipe.items(census.sample.iter())?).await?;
        match proof::by_rows(present, census.sample.len(), live::measure(live).await?.error_rate) {
            Some(proof) => Ok(proof),
            None if is_nearly_empty => Ok(Proof::Empty),
            None => Err(live.refusal("lacks the table's rows, so the item or the encoding is wrong")),
        }
    }
}
