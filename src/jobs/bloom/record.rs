//! The two documents in which the passes and the watch, on any host, tell each other about a filter.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::decision::TableSize;
use super::report::BloomReport;
use super::spec::Bloom;
use super::tail::{Start, Tail};
use crate::backoff::{Backoff, Reaction};
use crate::duration::unix_millis;
use crate::entry::Ids;
use crate::filter::Geometry;
use crate::runner::{JobError, Watch};
use crate::state::{Document, State, StateError};

/// A filter that is evicted over and over must not keep the database scanning.
const BETWEEN_PASSES: Backoff =
    Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(60) };

/// What the last pass left in the filter.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Record {
    /// Of the settings that decide which bits an id has.
    pub digest: u64,
    pub geometry: Geometry,
    /// When the pass wrote this.
    pub made_millis: i64,
    /// A few ids that must pass.
    #[serde(rename = "witnesses")]
    pub known_ids: Ids,
    /// The most rows that a scan has had since the filter was last made.
    pub most_rows: u64,
    #[serde(default)]
    pub size: Option<TableSize>,
    /// When the scan ended that the filter's successor began with, if it has one.
    #[serde(default)]
    pub successor_millis: Option<i64>,
    pub start: Start,
    pub report: BloomReport,
}

impl Document for Record {
    const NAME: &'static str = "filter";
    const VERSION: u32 = 1;
}

impl Record {
    pub fn digest(job: &Bloom) -> u64 {
        let (settings, item) = (&job.settings, job.recipe.item.as_ref().map(ToString::to_string));
        let described =
            serde_json::json!([settings.key, settings.format, job.geometry, item, job.recipe.encoding]);
        xxhash_rust::xxh3::xxh3_64(described.to_string().as_bytes())
    }

    pub fn table_size(&self) -> TableSize {
        // The records of version 0.1.0 have only the last scan's count.
        self.size.unwrap_or(TableSize { rows: self.report.items, short_since_millis: None })
    }

    /// `None` also if it is about other settings.
    pub fn known(job: &Bloom, state: &State, name: &str) -> Option<Self> {
        state.known::<Self>(name).filter(|record| record.digest == Self::digest(job))
    }

    pub async fn fetch(job: &Bloom, state: &State, name: &str) -> Option<Self> {
        state.get::<Self>(name).await.filter(|record| record.digest == Self::digest(job))
    }

    pub async fn save(&self, state: &State, name: &str) -> Result<(), StateError> {
        state.put(name, self).await.map(drop)
    }
}

/// The tail that follows on from the latest record.
#[derive(Default)]
pub(super) struct LatestTail(Option<(i64, Tail)>);

impl LatestTail {
    pub fn after(&mut self, record: Record) -> &mut Tail {
        self.0.take_if(|(began, _)| *began != record.made_millis);
        &mut self.0.get_or_insert_with(|| (record.made_millis, Tail::new(record.start))).1
    }
}

/// The watch's latest call for a pass ahead of the schedule.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Alarm {
    /// When that pass is due.
    pub pass_millis: i64,
    /// When the filter was last found lost.
    pub lost_millis: Option<i64>,
    /// How many calls came just before this one.
    streak: u32,
}

impl Document for Alarm {
    const NAME: &'static str = "filter-alarm";
    const VERSION: u32 = 1;
}

impl Alarm {
    pub fn known(state: &State, name: &str) -> Option<Self> {
        state.known(name)
    }

    pub async fn save(&self, state: &State, name: &str) -> Result<(), StateError> {
        state.put(name, self).await.map(drop)
    }

    pub async fn raise(watch: &Watch, is_lost: bool) -> Result<(), JobError> {
        let (state, name) = (&watch.services.state, &watch.job);
        let (last, now) = (Self::known(state, name).unwrap_or_default(), unix_millis());
        let Reaction { at_millis, streak } =
            BETWEEN_PASSES.react(Reaction { at_millis: last.pass_millis, streak: last.streak }, now);
        let alarm =
            Self { pass_millis: at_millis, streak, lost_millis: is_lost.then_some(now).or(last.lost_millis) };
        alarm.save(state, name).await?;
        watch.ask_for_pass(alarm.pass_millis).await
    }
}
