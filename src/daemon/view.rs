//! What the daemon knows about itself, for its pages. It outlasts a reload.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Mutex, MutexGuard};

use super::core_tasks::Fault;
use super::page::inquiry::{Inquiry, Running};
use super::vitals::{TrendPoint, Vitals};
use crate::duration::unix_millis;
use crate::mutex::lock;
use crate::runner::{NamedJob, Outcome, Report, Roster, Run, Services, Top};

pub(super) struct View(Mutex<Facts>);

pub(super) struct Facts {
    pub services: Services,
    pub roster: Roster,
    pub fault: Fault,
    /// Whether the pages are being served.
    pub is_served: bool,
    /// Why the last reload was refused, if it was.
    pub reload_refusal: Option<String>,
    /// Says so while a daemon with another configuration shares our namespace.
    pub namespace_conflict: Option<String>,
    /// Redis's answer while it takes no writes.
    pub write_refusal: Option<String>,
    /// The jobs whose hottest entries were put in, but are no longer there.
    pub tops_gone: HashSet<String>,
    /// Why some primary cannot be looked at; `None` while all can.
    pub redis_trouble: Option<String>,
    /// The jobs whose pass this process is running.
    pub running: HashMap<String, Running>,
    pub inquiry: Inquiry,
    /// The passes that this process has run, by job.
    pub runs: HashMap<String, Runs>,
    pub vitals: Vitals,
    /// The last hour, oldest first.
    pub trend: VecDeque<TrendPoint>,
}

#[derive(Clone, Default)]
pub(super) struct Runs {
    pub by_outcome: HashMap<Outcome, u64>,
    pub seconds: f64,
}

impl View {
    pub fn new(services: &Services, roster: &Roster, fault: &Fault) -> Self {
        Self(Mutex::new(Facts {
            services: services.clone(),
            roster: roster.clone(),
            fault: fault.clone(),
            is_served: false,
            reload_refusal: None,
            namespace_conflict: None,
            write_refusal: None,
            tops_gone: HashSet::new(),
            redis_trouble: Some("Redis has not been reached yet".to_owned()),
            running: HashMap::new(),
            inquiry: Inquiry::default(),
            runs: HashMap::new(),
            vitals: Vitals::default(),
            trend: VecDeque::new(),
        }))
    }

    pub fn facts(&self) -> MutexGuard<'_, Facts> {
        lock(&self.0)
    }

    /// Changes over to another Redis or state folder.
    pub fn attach(&self, services: &Services, roster: &Roster) {
        let mut facts = self.facts();
        (facts.services, facts.roster) = (services.clone(), roster.clone());
    }

    /// Makes a pass, shows it while it runs, and then counts and logs it.
    pub async fn record(&self, job: &NamedJob, run: Run) {
        let services = self.facts().services.clone();
        let before = services.board().pass(job).map(|posting| posting.report);
        let running = Running { started_millis: unix_millis(), progress: run.progress() };
        self.facts().running.insert(job.name.clone(), running.clone());
        let report = tokio::select! {
            report = run.finish() => report,
            never = running.keep_telling(&services, job) => match never {},
        };
        let next = job.schedule.as_ref().and_then(|schedule| schedule.next_after(report.started_millis));
        log(
            &report,
            before.as_ref().filter(|_| next.is_some_and(|next| next - report.started_millis < 15_000)),
        );

        let mut facts = self.facts();
        facts.running.remove(&job.name);
        let runs = facts.runs.entry(job.name.clone()).or_default();
        *runs.by_outcome.entry(report.outcome).or_default() += 1;
        runs.seconds += report.seconds;
    }
}

impl Facts {
    /// The scheduled jobs whose hottest entries are not in Redis.
    pub fn cold_jobs(&self) -> Vec<NamedJob> {
        let is_cold = |job: &&NamedJob| {
            let is_in = Top::of(job, &self.services).is_some() && !self.tops_gone.contains(&job.name);
            job.schedule.is_some() && !is_in && job.needs.ranking.is_some()
        };
        self.roster.lineup().jobs.iter().filter(is_cold).cloned().collect()
    }

    /// Why the cache should not take traffic; empty if it may.
    pub fn reasons_not_ready(&self) -> Vec<String> {
        let redis = self
            .redis_trouble
            .clone()
            .or(self.write_refusal.as_ref().map(|error| format!("{error}, so it takes no writes")));
        let jobs = self
            .cold_jobs()
            .into_iter()
            .map(|job| format!("{}: its hottest entries are not in yet", job.name));
        redis.into_iter().chain(jobs).collect()
    }
}

/// A job that runs every few seconds is logged only when something about it changes.
fn log(report: &Report, before: Option<&Report>) {
    let is_routine = before.is_some_and(|before| {
        (before.outcome, &before.message) == (report.outcome, &report.message)
            && before.started_millis / 60_000 == report.started_millis / 60_000
    });
    let (job, outcome, seconds) = (&report.job, report.outcome.name(), report.seconds);
    let summary = crate::text::printable_line(&report.summary());
    match report.outcome {
        _ if is_routine => tracing::debug!(job, outcome, seconds, "{summary}"),
        Outcome::Ok | Outcome::Skipped => tracing::info!(job, outcome, seconds, "{summary}"),
        Outcome::Partial => tracing::warn!(job, outcome, seconds, "{summary}"),
        Outcome::Failed => tracing::error!(job, outcome, seconds, "{summary}"),
    }
}
