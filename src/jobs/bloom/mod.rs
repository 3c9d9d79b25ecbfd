//! Builds a bloom filter that the application reads unchanged, and keeps it free of false negatives.
//!
//! The *live* filter is the one that the application reads. A pass *scans* the table's ids and *merges*
//! them into it, which only sets bits, or *replaces* it, which also drops the ids of deleted rows. A
//! filter is *worn* when those ids make it pass too many others. The *headroom* is the ids above the
//! table's highest, which are put in before they have rows.
//!
//! Between passes the watch adds new rows, and tests a few *known ids* that the last pass put in. If they
//! are gone, the filter is *lost*, and the watch *opens* it: it lets everything through until a pass has
//! rebuilt it.

mod bitmap;
mod build;
mod decision;
mod followed;
mod headroom;
mod items;
mod live;
mod module;
mod pass;
mod proof;
mod record;
mod remote;
pub mod report;
mod settings;
mod spec;
mod staging;
mod tail;
mod watch;

use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::database::Lane;
use crate::filter::Storage;
use crate::ids::IdsQuery;
use crate::problem::Problem;
use crate::runner::{Ended, Job, JobError, JobSettings, Needs, Pass, Setup, Watch};
use crate::state::Document;
use crate::text::glob_literal;
use followed::Followed;
use items::Recipe;
pub use settings::Settings;
use spec::Bloom;

impl JobSettings for Settings {
    type Findings = report::BloomReport;

    const KIND: &'static str = "bloom";
    const DOCUMENTS: &'static [&'static str] = &[record::Record::NAME, record::Alarm::NAME];

    fn build(self, setup: &Setup) -> Result<Arc<dyn Job>, Vec<Problem>> {
        let mut problems = self.broken_rules();
        let size = self.size().map_err(|problem| problems.push(problem));
        let ids = setup.ids_query(self.ids.clone(), None).map_err(|more| problems.extend(more));
        if let (Ok(ids), Some(new_ids)) = (&ids, &self.new_ids) {
            let refusal = new_ids.check(ids.database.engine()).err();
            problems.extend(refusal.map(|error| Problem::new("new_ids", format!("the query {error}"))));
        }
        let recipe = Recipe::of(&self);
        if let Some(name) = &self.new_ids_from {
            let refusal = |why: String| vec![Problem::new("new_ids_from", why)];
            problems.extend(match setup.job("new_ids_from", name).map(|job| job.job.needs().changes) {
                Ok(Some(origin)) if origin.arity == recipe.arity() => Vec::new(),
                Ok(Some(_)) => {
                    refusal(format!("the ids of the job {name:?} have another number of parts than `item`"))
                }
                Ok(None) => refusal(format!("{name:?} is not a follow job")),
                Err(more) => more,
            });
        }
        match (size, ids) {
            (Ok((geometry, target)), Ok(ids)) if problems.is_empty() => {
                let polled_database = ids.database.in_lane(Lane::NewIds(self.key.clone()));
                let bloom =
                    Arc::new(Bloom { polled_database, recipe, settings: self, ids, geometry, target });
                Ok(Arc::new(BloomJob { followed: Arc::new(Followed::new(&bloom)), bloom }))
            }
            _ => Err(problems),
        }
    }
}

struct BloomJob {
    bloom: Arc<Bloom>,
    followed: Arc<Followed>,
}

impl Job for BloomJob {
    fn pass<'a>(&'a self, pass: &'a Pass) -> BoxFuture<'a, Result<Ended, JobError>> {
        Box::pin(pass::run(&self.bloom, pass))
    }

    fn watch<'a>(&'a self, watch: &'a Watch) -> Option<BoxFuture<'a, Result<(), JobError>>> {
        Some(Box::pin(watch::run(&self.bloom, watch)))
    }

    fn fills_cache(&self) -> bool {
        true
    }

    fn needs(&self) -> Needs {
        let new_ids = self.bloom.settings.new_ids_from.clone().map(|name| (name, self.followed.clone() as _));
        Needs { new_ids, ..self.bloom.needs() }
    }
}

impl Bloom {
    fn needs(&self) -> Needs {
        let mut commands = [staging::COMMANDS, &["exists"]].concat();
        let mut optional_commands = Vec::new();
        if self.storage() == Storage::Module {
            commands.extend(module::COMMANDS);
            optional_commands.extend(module::LOADING_COMMANDS);
        } else {
            commands.extend(bitmap::COMMANDS);
        }
        if self.storage() == Storage::BitmapWithConfig {
            commands.extend(["hmget", "hset"]);
        }
        let new_ids = self.settings.new_ids.as_ref().map(|query| {
            (
                "new_ids",
                IdsQuery { query: query.after_nothing(self.ids.database.engine()), ..self.ids.clone() },
            )
        });
        Needs {
            commands,
            optional_commands,
            keys: self.keys().iter().map(|key| glob_literal(key)).collect(),
            queries: [("ids", self.ids.clone())].into_iter().chain(new_ids).collect(),
            must_not_be_evicted: self.keys(),
            ..Needs::default()
        }
    }
}
