//! Measurements of the other jobs, from their reports on the board. Pure.

use std::time::Duration;

use super::metric::{Measurement, Metric};
use super::rules::Rule;
use crate::duration::Period;
use crate::format::{count, percent, timestamp};
use crate::jobs::audit::report::{AuditReport, Cliff};
use crate::jobs::bloom::report::BloomReport;
use crate::jobs::follow::report::FollowReport;
use crate::jobs::hotkeys::report::HotkeysReport;
use crate::jobs::refresh::report::RefreshReport;
use crate::jobs::verify::report::VerifyReport;
use crate::notify::KeyNote;
use crate::runner::{JobStatus, Outcome};
use crate::text::printable;

/// A watch that keeps failing says so more often than this; one that has recovered may say nothing.
const WATCH_FAILURE_MILLIS: i64 = 90_000;
const KEYS_NAMED: usize = 5;

pub fn failing(status: &JobStatus, now: i64) -> Measurement {
    let name = &status.job.name;
    let watch = status.watch.as_ref().filter(|watch| now - watch.started_millis < WATCH_FAILURE_MILLIS);
    let pass = status.last.as_ref().map(|last| &last.report);
    let reports = [("last pass", pass), ("watch", watch)].into_iter();
    let mut bad = reports
        .filter_map(|(what, report)| Some((what, report.filter(|report| report.outcome != Outcome::Ok)?)));
    match bad.next() {
        Some((what, report)) => {
            let ended = if report.outcome == Outcome::Failed { "failed" } else { "was partial" };
            let reason =
                report.message.as_ref().map(|message| format!(": {}", printable(message.as_bytes())));
            Measurement {
                details: vec![format!("It ran on {}.", printable(report.host.as_bytes()))],
                ..Measurement::measured(
                    1.0,
                    format!("The {what} of job {name} {ended}{}", reason.unwrap_or_default()),
                )
            }
        }
        None if pass.is_none() => Measurement::unknown(format!("Job {name} has not run yet")),
        None => Measurement::measured(0.0, format!("Job {name} is working")),
    }
}

/// The milliseconds since a pass should have begun. Time in which no daemon watched it does not count.
pub fn lateness(status: &JobStatus, watched_since: i64, now: i64) -> i64 {
    status.due_millis.map_or(0, |due| (now - due.max(watched_since)).max(0))
}

/// A pass stays due until it ends, so one that is running has its time limit on top.
pub fn overdue(status: &JobStatus, lateness: i64, is_running: bool) -> Measurement {
    let allowance = if is_running { status.job.time_limit.as_millis() as i64 } else { 0 };
    let (name, seconds) = (&status.job.name, (lateness - allowance).max(0) as u64 / 1000);
    let state = if seconds == 0 { "on time".into() } else { format!("{} late", Period::seconds(seconds)) };
    Measurement::measured(seconds as f64, format!("Job {name} is {state}"))
}

/// `None` if the metric is not about this kind of job.
pub fn findings(rule: &Rule, status: &JobStatus, now: i64) -> Option<Measurement> {
    let kind = match rule.metric {
        Metric::HotKey => "hotkeys",
        Metric::FilterLost | Metric::FilterOverfull => "bloom",
        Metric::RefreshBacklog => "refresh",
        Metric::FollowLag => "follow",
        Metric::StaleEntries => "verify",
        _ => "audit",
    };
    if status.job.kind.name != kind {
        return None;
    }
    let name = &status.job.name;
    let measurement = status.findings().and_then(|(_, details)| match rule.metric {
        Metric::HotKey => hot_keys(details.of()?),
        Metric::FilterLost => Some(filter_lost(name, details.of()?, rule.window, now)),
        Metric::FilterOverfull => filter_overfull(name, details.of()?),
        Metric::RefreshBacklog => Some(refresh_backlog(name, details.of()?)),
        Metric::FollowLag => follow_lag(name, details.of()?, now),
        Metric::StaleEntries => stale_entries(rule, name, details.of()?),
        _ => Some(expiry_cliff(details.of()?, rule.window, now)),
    });
    Some(measurement.unwrap_or_else(|| Measurement::unknown(format!("Job {name} has not measured it"))))
}

fn filter_lost(name: &str, report: &BloomReport, window: Duration, now: i64) -> Measurement {
    match report.lost_millis.filter(|lost| report.open || now - lost < window.as_millis() as i64) {
        None => Measurement::measured(0.0, format!("The filter of job {name} has not been lost")),
        Some(lost) => {
            let state = if report.open { "lets everything through until it is rebuilt" } else { "is back" };
            Measurement::measured(
                1.0,
                format!("The filter of job {name} was lost at {}, and {state}", timestamp(lost)),
            )
        }
    }
}

fn filter_overfull(name: &str, report: &BloomReport) -> Option<Measurement> {
    let (rate, target) = (report.error_rate, report.target_error_rate);
    let summary = format!(
        "The filter of job {name} passes {:.3}% of absent ids, and is sized for {:.3}%",
        rate * 100.0,
        target * 100.0
    );
    (target > 0.0 && !report.open)
        .then(|| Measurement { details: report.remarks(), ..Measurement::measured(rate / target, summary) })
}

fn refresh_backlog(name: &str, report: &RefreshReport) -> Measurement {
    let oldest = Period::seconds(report.oldest_overdue_seconds as u64);
    let summary = match report.backlog {
        0 => format!("Job {name} has no expired entry"),
        entries => format!("Job {name} has {} expired entries, the oldest by {oldest}", count(entries)),
    };
    Measurement::measured(report.oldest_overdue_seconds, summary)
}

fn follow_lag(name: &str, report: &FollowReport, now: i64) -> Option<Measurement> {
    let (lag, unswept) = (report.lag_at(now)?, report.unswept_at(now));
    let time = Period::seconds(lag.max(unswept) as u64);
    let summary = match report.last_gap.filter(|_| unswept > lag) {
        Some(gap) => format!(
            "Job {name} may have missed changes {time} ago and has not swept since: {}",
            gap.explanation()
        ),
        None => format!("Job {name} is {time} behind the database"),
    };
    Some(Measurement::measured(lag.max(unswept), summary))
}

fn stale_entries(rule: &Rule, name: &str, report: &VerifyReport) -> Option<Measurement> {
    let wrong = (report.stale + report.orphaned + report.hiding).saturating_sub(report.repaired);
    let compared = report.checked.saturating_sub(report.unclear);
    let unclear = (report.unclear > 0).then(|| format!("; {} could not be compared", count(report.unclear)));
    let summary = format!(
        "Job {name} left {} of {} compared entries wrong{}",
        count(wrong),
        count(compared),
        unclear.unwrap_or_default()
    );
    if report.checked > 0 && compared == 0 {
        return Some(Measurement::unknown(format!(
            "Job {name} could compare none of {} entries",
            count(report.checked)
        )));
    }
    let share = wrong as f64 / compared.max(1) as f64;
    // A few entries can show that something is wrong, but cannot vouch for the many that were passed over.
    let is_known = compared > report.unclear || rule.is_breached_by(share);
    (report.checked > 0)
        .then(|| if is_known { Measurement::measured(share, summary) } else { Measurement::unknown(summary) })
}

fn hot_keys(report: &HotkeysReport) -> Option<Measurement> {
    // A key that has copies is being dealt with.
    let hot: Vec<_> =
        report.keys.iter().filter(|key| key.hot && !key.split && key.numbered_copies == 0).collect();
    let keys = hot.iter().take(KEYS_NAMED).map(|key| {
        let rate = count(key.per_second.unwrap_or_default().round() as u64);
        KeyNote {
            name: key.key.clone(),
            note: format!("{rate} a second, {} of all, on {}", percent(key.share), key.node),
        }
    });
    let summary = match hot.len() {
        0 => "No key is hot".into(),
        1 => "One key is hot".into(),
        several => format!("{several} keys are hot"),
    };
    report
        .has_rates()
        .then(|| Measurement { keys: keys.collect(), ..Measurement::measured(hot.len() as f64, summary) })
}

fn expiry_cliff(report: &AuditReport, within: Duration, now: i64) -> Measurement {
    let is_coming = |cliff: &&Cliff| {
        cliff.starts_millis <= now + within.as_millis() as i64
            && now < cliff.starts_millis + cliff.seconds as i64 * 1000
    };
    let remaining = |cliff: &Cliff| cliff.keys.saturating_sub(cliff.smoothed);
    let Some(cliff) = report.cliffs.iter().filter(is_coming).max_by_key(|cliff| remaining(cliff)) else {
        return Measurement::measured(0.0, format!("No expiry cliff is due within {}", Period(within)));
    };
    let share = cliff.share * remaining(cliff) as f64 / cliff.keys.max(1) as f64;
    let (keys, length, start) =
        (count(remaining(cliff)), Period::seconds(cliff.seconds), timestamp(cliff.starts_millis));
    Measurement {
        keys: vec![KeyNote { name: cliff.prefix.clone(), note: "most of them".into() }],
        ..Measurement::measured(
            share,
            format!("{keys} keys, {} of all, expire within {length} from {start}", percent(share)),
        )
    }
}
