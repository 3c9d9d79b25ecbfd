//! What the passes and the watch of one refresh job share.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::list::List;
use super::plan::{Role, Timing};
use super::report::RefreshReport;
use super::tracker::Tracker;
use crate::cache::{Backend, Cache, CacheError, Session, SessionOptions};
use crate::duration::unix_millis;
use crate::format::count;
use crate::mutex::lock;
use crate::observe::SharedScans;
use crate::runner::Progress;

/// A new session asks again whether the database is a primary, and what its columns are.
const SESSION_LIFE: Duration = Duration::from_secs(300);

/// Where, and how much, one pass or watch may write.
#[derive(Clone)]
pub struct Scope {
    pub backend: Backend,
    pub scans: SharedScans,
    pub dry_run: bool,
    /// How many more due ids it may take.
    pub allowance: Arc<AtomicU64>,
    pub progress: Progress,
}

/// What has happened since the job was built.
#[derive(Debug, Clone, Default)]
pub struct Ledger {
    /// The counts only; the rest of a report comes from the tracker.
    pub totals: RefreshReport,
    pub unreadable: u64,
    pub untracked: u64,
    pub last_withholding: &'static str,
    /// When a pass last gathered the evidence.
    pub examined: Option<Instant>,
    pub last_rejection: Option<String>,
    /// Whether the last survey was of a list.
    pub listed: bool,
    pub surveyed_millis: Option<i64>,
    /// How long the last survey took.
    pub survey_time: Duration,
    at_last_pass: RefreshReport,
}

pub struct Refresher {
    pub cache: Arc<Cache>,
    pub timing: Timing,
    pub list: Option<List>,
    pub max_entries: usize,
    /// Held during a survey.
    pub surveying: tokio::sync::Mutex<()>,
    /// Ends a survey in the background.
    pub overtaken: tokio::sync::Notify,
    tracker: Mutex<Tracker>,
    ledger: Mutex<Ledger>,
    /// With the time at which to open another.
    session: tokio::sync::Mutex<Option<(Arc<Session>, Instant)>>,
}

impl Refresher {
    pub fn new(cache: Arc<Cache>, timing: Timing, list: Option<List>, max_entries: usize) -> Self {
        Self {
            ledger: Mutex::new(Ledger { listed: list.is_some(), ..Ledger::default() }),
            tracker: Mutex::new(Tracker::new(max_entries)),
            surveying: Default::default(),
            overtaken: Default::default(),
            session: Default::default(),
            cache,
            timing,
            list,
            max_entries,
        }
    }

    pub fn tracker(&self) -> MutexGuard<'_, Tracker> {
        lock(&self.tracker)
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.ledger)
    }

    /// Why the tracker has its ids.
    pub fn role(&self) -> Role {
        if self.ledger().listed { Role::Listed } else { Role::Scanned }
    }

    pub async fn session(&self, scope: &Scope) -> Result<Arc<Session>, CacheError> {
        let mut held = self.session.lock().await;
        if let Some((session, _)) = held.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Ok(session.clone());
        }
        let session = Session::open(
            &scope.backend,
            &self.cache,
            SessionOptions { dry_run: scope.dry_run, ..SessionOptions::default() },
        )
        .await?;
        if let Some((old, _)) = held.replace((session.clone(), Instant::now() + SESSION_LIFE)) {
            self.ledger().totals.retracted += old.retractions_so_far().retracted;
        }
        Ok(session)
    }

    /// The session, if the database still answers and is still a primary.
    pub async fn confirmed_session(&self, scope: &Scope) -> Result<Arc<Session>, CacheError> {
        let was_open = self.session.lock().await.is_some();
        if let Some(database) = self.cache.database().filter(|_| was_open)
            && let Err(error) = database.require_primary().await
        {
            self.retire_session().await;
            return Err(error.into());
        }
        self.session(scope).await
    }

    /// After an error the database may be another server, or its table have other columns.
    pub async fn retire_session(&self) {
        if let Some((_, until)) = self.session.lock().await.as_mut() {
            *until = Instant::now();
        }
    }

    /// Counts what the second reads did, and says so if any could not be made.
    pub async fn collect_second_reads(&self, wait: bool) -> Option<String> {
        let (session, _) = self.session.lock().await.clone()?;
        let retractions = if wait { session.finish().await } else { session.retractions_so_far() };
        self.ledger().totals.retracted += retractions.retracted;
        retractions.shortfall()
    }

    /// With the counts since the job was built.
    pub fn report(&self) -> RefreshReport {
        let census = self.tracker().census(unix_millis());
        let ledger = self.ledger();
        RefreshReport {
            tracked: census.tracked,
            backlog: census.overdue,
            oldest_overdue_seconds: census.oldest_overdue_millis as f64 / 1000.0,
            withheld: census.withheld,
            rejected: census.rejected,
            unreadable: ledger.unreadable,
            untracked: ledger.untracked,
            survey_seconds: ledger.survey_time.as_secs(),
            ..ledger.totals.clone()
        }
    }

    /// Its counts include what the watch did in between.
    pub fn report_since_last_pass(&self) -> RefreshReport {
        let report = self.report();
        let before = std::mem::replace(&mut self.ledger().at_last_pass, report.clone());
        report.since(&before)
    }

    /// What is being left undone, although nothing failed.
    pub fn shortcoming(&self, report: &RefreshReport) -> Option<String> {
        let RefreshReport { withheld, rejected, untracked, unreadable, tracked, .. } = *report;
        let rejection = self.ledger().last_rejection.clone().unwrap_or_default();
        let withholding = self.ledger().last_withholding;
        let notes = [
            (withheld, format!("entries have lost their rows, but {withholding}")),
            (rejected, format!("entries cannot be rebuilt, such as {rejection}")),
            (untracked, format!("more entries are not tracked, because max_entries is {}", self.max_entries)),
            (
                if unreadable >= tracked { unreadable } else { 0 },
                "entries cannot be read; a verify job says which setting would fit them".into(),
            ),
        ];
        let notes: Vec<_> = notes
            .iter()
            .filter(|note| note.0 > 0)
            .map(|(number, note)| format!("{} {note}", count(*number)))
            .collect();
        (!notes.is_empty()).then(|| notes.join("; "))
    }
}
