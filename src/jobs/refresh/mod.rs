//! The refresh job: rebuilds entries before they expire, and when an application asks.
//!
//! A *survey* finds the entries, by SCAN or from a *list* of ids to keep present, and notes their expiries in
//! the *tracker*. An entry is *due* from `ahead` before its expiry. A pass makes a survey and rebuilds what is
//! due. Between passes the watch does the same, and serves *requests*: ids that applications want rebuilt now.

mod list;
mod plan;
mod rebuild;
mod refresher;
pub mod report;
mod requests;
mod survey;
mod tracker;
mod watch;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::cache::{Cache, CacheError};
use crate::database::Query;
use crate::duration::{Period, unix_millis};
use crate::entry::OnMiss;
use crate::ids::Ranker;
use crate::problem::Problem;
use crate::runner::{Details, Ended, Job, JobError, JobSettings, Needs, Pass, Setup, Watch};
use list::List;
use plan::Timing;
use refresher::{Refresher, Scope};
use report::RefreshReport;

const EXAMINE_EVERY: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The `[caches.NAME]` table to keep fresh.
    pub cache: String,
    /// Rebuild an entry this long before it expires. Default: a tenth of the cache's `ttl`.
    pub ahead: Option<Period>,
    /// A query for the ids to keep present. Without a list, the entries are found by SCAN.
    pub ids: Option<Query>,
    /// The name of a warmup job whose `ids` or `remember` to use instead.
    pub ids_from: Option<String>,
    /// How often the list is read again. Default: 1h for a query, and 1m for remembered ids.
    pub ids_every: Option<Period>,
    /// The most entries to track, at about 100 bytes of memory each.
    #[serde(default = "default_max_entries")]
    pub max_entries: usize,
}

fn default_max_entries() -> usize {
    1_000_000
}

impl JobSettings for Settings {
    type Findings = RefreshReport;

    const KIND: &'static str = "refresh";

    fn build(self, setup: &Setup) -> Result<Arc<dyn Job>, Vec<Problem>> {
        let cache = setup.cache(&self.cache)?;
        let mut problems = self.broken_rules(&cache);
        let timing = Timing::new(&cache.layout, self.ahead.map(|ahead| ahead.0));
        let timing = timing.map_err(|problem| problems.push(problem));
        let ranker = self.ranker(setup, &cache).map_err(|more| problems.extend(more));
        match (timing, ranker) {
            (Ok(timing), Ok(ranker)) if problems.is_empty() => {
                let list = ranker.map(|ranker| {
                    let usual = Duration::from_secs(if ranker.query().is_some() { 3600 } else { 60 });
                    List::new(crate::runner::List {
                        ranker,
                        warmup: self.ids_from.as_deref().map(|name| setup.id_of(name)),
                        every: self.ids_every.map_or(usual, |every| every.0),
                        most: self.max_entries,
                    })
                });
                Ok(Arc::new(Refresh(Arc::new(Refresher::new(cache, timing, list, self.max_entries)))))
            }
            _ => Err(problems),
        }
    }
}

impl Settings {
    fn broken_rules(&self, cache: &Cache) -> Vec<Problem> {
        let unlisted = self.ids.is_none() && self.ids_from.is_none() && cache.layout.arity() > 0;
        let rules = [
            (self.ids.is_some() && self.ids_from.is_some(), "ids_from", "give only one of ids and ids_from"),
            (unlisted && self.ids_every.is_some(), "ids_every", "needs ids or ids_from"),
            (self.max_entries == 0, "max_entries", "must be at least 1"),
            (
                unlisted && cache.layout.settings().on_miss == OnMiss::NotFound,
                "ids",
                "the cache has on_miss = \"not_found\", and SCAN cannot find a missing entry: give ids or ids_from",
            ),
            (
                unlisted && cache.is_opaque(),
                "ids",
                "with fill_url only an absent key can be filled, and SCAN finds none: give ids or ids_from",
            ),
            (
                unlisted && !cache.is_opaque() && !cache.layout.has_envelope(),
                "ids",
                "the cache has no envelope, and refreshing every entry would keep cold ones for ever: \
                 give ids or ids_from",
            ),
        ];
        Problem::of_broken(rules)
    }

    fn ranker(&self, setup: &Setup, cache: &Cache) -> Result<Option<Ranker>, Vec<Problem>> {
        match (&self.ids, &self.ids_from) {
            (Some(query), _) => setup.ids_query(query.clone(), Some(cache)).map(Ranker::Query).map(Some),
            (None, Some(name)) => match setup.job("ids_from", name)?.job.needs().ranking {
                Some(ranker) => Ok(Some(ranker)),
                None => Err(vec![Problem::new("ids_from", format!("the job {name:?} has no list of ids"))]),
            },
            (None, None) => Ok((cache.layout.arity() == 0).then_some(Ranker::OneEntry)),
        }
    }
}

struct Refresh(Arc<Refresher>);

impl Job for Refresh {
    fn pass<'a>(&'a self, pass: &'a Pass) -> BoxFuture<'a, Result<Ended, JobError>> {
        run(&self.0, pass).boxed()
    }

    fn watch<'a>(&'a self, watch: &'a Watch) -> Option<BoxFuture<'a, Result<(), JobError>>> {
        Some(watch::run(&self.0, watch).boxed())
    }

    fn fills_cache(&self) -> bool {
        self.0.list.is_some()
    }

    fn needs(&self) -> Needs {
        let list = self.0.list.as_ref().map(|list| &list.origin);
        Needs {
            commands: requests::COMMANDS.to_vec(),
            optional_commands: vec!["client|no-touch"],
            caches: vec![self.0.cache.clone()],
            queries: list
                .and_then(|list| list.ranker.query())
                .map(|ids| ("ids", ids.clone()))
                .into_iter()
                .collect(),
            list: list.cloned(),
            ..Needs::default()
        }
    }
}

async fn run(refresher: &Arc<Refresher>, pass: &Pass) -> Result<Ended, JobError> {
    let options = &pass.options;
    let scope = Scope {
        backend: pass.services.backend(),
        scans: pass.services.scans.clone(),
        dry_run: options.dry_run,
        allowance: Arc::new(options.limit.unwrap_or(u64::MAX).into()),
        progress: pass.progress.clone(),
    };
    let result = pass.stop.run_until_cancelled(work(refresher, pass, &scope)).await;
    // In a daemon the watch keeps starting second reads, so there may be no moment without one.
    let shortfall = refresher.collect_second_reads(!options.scheduled).await;
    let mut report = refresher.report_since_last_pass();
    // A survey that is left to the watch fills the tracker of the watch's host, which may be another.
    if options.scheduled
        && refresher.ledger().survey_time >= survey::LONGEST_IN_A_PASS
        && let Some(posted) = pass.watch_report().filter(|posted| posted.host != *pass.services.host)
        && let Some(&RefreshReport { tracked, unreadable, untracked, survey_seconds, .. }) =
            posted.details.as_ref().and_then(Details::of)
    {
        report = RefreshReport { tracked, unreadable, untracked, survey_seconds, ..report };
    }
    Ok(match (result, shortfall, refresher.shortcoming(&report)) {
        (Some(Err(error)), ..) if report.tracked == 0 => return Err(error),
        (Some(Err(error)), ..) if report.refreshed + report.removed == 0 => Ended::failed(report, error),
        (Some(Err(error)), ..) => Ended::interrupted(report, error),
        (None, ..) => Ended::interrupted(report, "stopped early"),
        (_, Some(shortfall), _) => Ended::interrupted(report, shortfall),
        (_, _, Some(shortcoming)) => Ended::partial(report, shortcoming),
        _ => Ended::ok(report),
    })
}

async fn work(refresher: &Arc<Refresher>, pass: &Pass, scope: &Scope) -> Result<(), JobError> {
    let options = &pass.options;
    let session = match refresher.confirmed_session(scope).await {
        // How overdue the entries are matters most while the database is down.
        Err(error) if !error.is_transient() => return Err(error.into()),
        session => session,
    };
    let kinds = session.as_ref().map_or(&[][..], |session| session.id_kinds());
    let surveyed = refresher.survey_for_pass(scope, kinds, options).await;
    let session = session?;
    session.recover().await?;
    if !options.dry_run && !options.scheduled && options.limit.is_none() && options.ids.is_none() {
        requests::serve_waiting(refresher, scope).await?;
    }
    refresher.rebuild_due(scope, Some(unix_millis())).await?;
    surveyed?;
    // A pass that writes nothing may still be the last chance to see the entries before a flush.
    if refresher.ledger().examined.is_none_or(|when| when.elapsed() > EXAMINE_EVERY) {
        match session.check_evidence().await {
            // A refusal has its own alert, and fails the first pass that would write.
            Ok(()) | Err(CacheError::OtherShape { .. }) => refresher.ledger().examined = Some(Instant::now()),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
