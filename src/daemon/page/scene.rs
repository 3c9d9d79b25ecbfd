//! What one rendering is made from, and when a figure in it counts as old.

use maud::{Markup, html};

use super::inquiry::PassUnderWay;
use crate::daemon::view::Facts;
use crate::duration::unix_millis;
use crate::format::{relative, timestamp};
use crate::jobs::bloom::report::BloomReport;
use crate::runner::{JobStatus, Loss, NamedJob, Report, Schedule};

/// Several measurements in a row have not come.
const MEASUREMENT_LIFE_MILLIS: i64 = 30_000;
/// The least and the most time that a report gets beyond the start of the pass that should replace it.
const GRACE_MILLIS: (i64, i64) = (15_000, 300_000);
const UNSCHEDULED_LIFE_MILLIS: i64 = 3_600_000;

pub(super) struct Scene<'a> {
    pub facts: &'a Facts,
    pub jobs: Vec<JobStatus>,
    pub loss: Loss,
    pub now: i64,
    cold_jobs: Vec<NamedJob>,
}

impl<'a> Scene<'a> {
    pub fn of(facts: &'a Facts) -> Self {
        Self {
            facts,
            jobs: JobStatus::of_all(&facts.roster, &facts.services),
            loss: facts.services.last_loss(),
            now: unix_millis(),
            cold_jobs: facts.cold_jobs(),
        }
    }

    /// `5s ago` or `in 5s`, which the script keeps counting.
    pub fn time(&self, millis: i64) -> Markup {
        html! { time datetime=(timestamp(millis)) title=(timestamp(millis)) data-millis=(millis) { (relative(millis, self.now)) } }
    }

    pub fn is_measurement_old(&self, millis: i64) -> bool {
        self.now - millis > MEASUREMENT_LIFE_MILLIS
    }

    pub fn is_report_old(&self, status: &JobStatus, report: &Report) -> bool {
        status.paused || self.now > old_from(status.job.schedule.as_ref(), report)
    }

    /// Whether Redis has lost its data since the report was made.
    pub fn is_before_loss(&self, report: &Report) -> bool {
        report.finished_millis() < self.loss.noticed_millis
    }

    /// Whether what the job puts in Redis is not there, or not all of it.
    pub fn is_cold(&self, status: &JobStatus) -> bool {
        status.recovering || self.cold_jobs.iter().any(|job| job.name == status.job.name)
    }

    pub fn is_filter_gone(&self, status: &JobStatus) -> bool {
        status.findings().is_some_and(|(report, details)| {
            let lacks_keys = self.facts.inquiry.lacks_keys(&status.job, report.finished_millis());
            details.of::<BloomReport>().is_some_and(|filter| filter.open || (filter.items > 0 && lacks_keys))
        })
    }

    /// On this host or another.
    pub fn pass_under_way(&self, status: &JobStatus) -> Option<PassUnderWay> {
        let here = self.facts.running.get(&status.job.name);
        here.map(|running| PassUnderWay::of(running, &self.facts.services.host))
            .or_else(|| self.facts.inquiry.pass_elsewhere(&status.job))
    }
}

fn old_from(schedule: Option<&Schedule>, report: &Report) -> i64 {
    let (started, finished) = (report.started_millis, report.finished_millis());
    match schedule.and_then(|schedule| schedule.next_after(started)) {
        Some(next) => {
            let grace = (next - started).clamp(GRACE_MILLIS.0, GRACE_MILLIS.1);
            next.max(finished) + (finished - started) + grace
        }
        None => finished + UNSCHEDULED_LIFE_MILLIS,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::runner::Outcome;

    #[test]
    fn a_report_is_old_once_the_next_should_long_have_come() {
        let old_from = |every: Option<u64>, seconds| {
            let report = Report::example(Outcome::Ok, 0, seconds);
            old_from(every.map(|every| Schedule::Every(Duration::from_secs(every))).as_ref(), &report) / 1000
        };
        assert_eq!(old_from(Some(10), 0.0), 25);
        assert_eq!(old_from(Some(3600), 60.0), 3960);
        assert_eq!(old_from(Some(10), 100.0), 215, "a pass that takes longer than its interval");
        assert_eq!(old_from(None, 1.0), 3601);
    }
}
