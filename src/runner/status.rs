//! How a job stands across all hosts, and when its next pass is due.

use super::{Details, Loss, NamedJob, Posting, Report, Roster, Schedule, Services};
use crate::duration::unix_millis;
use crate::format::relative;

/// A time further ahead than this is by a clock that is ahead of ours, or that has since been set back.
const CLOCK_TOLERANCE_MILLIS: i64 = 60_000;

pub struct JobStatus {
    pub job: NamedJob,
    pub paused: bool,
    pub last: Option<Posting>,
    pub watch: Option<Report>,
    /// When the next pass should start; it may be long past. 0 for a scheduled job that never ran.
    pub due_millis: Option<i64>,
    /// Its next pass refills a cold cache.
    pub recovering: bool,
}

impl JobStatus {
    /// As of the last [`State::sync`](crate::state::State::sync).
    pub fn of(job: &NamedJob, services: &Services) -> Self {
        let (board, loss, fills_cache) = (services.board(), services.last_loss(), job.job.fills_cache());
        let last = board.pass(job);
        let history = History {
            last: last.as_ref(),
            heard_millis: board.pass_heard_millis(job),
            loss: fills_cache.then_some(&loss),
            wish_millis: board.wish_millis(job),
        };
        let next = job.schedule.as_ref().map(|schedule| history.next_pass(schedule, unix_millis()));
        Self {
            job: job.clone(),
            paused: services.is_paused(&job.name),
            watch: board.watch(job),
            due_millis: next.and_then(|next| next.due_millis),
            recovering: next.is_some_and(|next| next.recovering),
            last,
        }
    }

    pub fn of_all(roster: &Roster, services: &Services) -> Vec<Self> {
        roster.lineup().jobs.iter().map(|job| Self::of(job, services)).collect()
    }

    /// The last pass's report, and then the watch's.
    pub fn reports(&self) -> impl Iterator<Item = &Report> {
        self.last.iter().map(|last| &last.report).chain(&self.watch)
    }

    /// The latest findings, from the pass or the watch.
    pub fn findings(&self) -> Option<(&Report, &Details)> {
        let found = self.reports().filter_map(|report| Some((report, report.details.as_ref()?)));
        found.max_by_key(|(report, _)| report.finished_millis())
    }

    /// When it runs next, in words.
    pub fn next_run(&self, now_millis: i64) -> String {
        match self.due_millis {
            _ if self.paused => "paused".to_owned(),
            None => "by hand".to_owned(),
            Some(due) if due == 0 || due.abs_diff(now_millis) < 1000 => "now".to_owned(),
            Some(due) if due > now_millis => relative(due, now_millis),
            Some(due) => format!("due {}", relative(due, now_millis)),
        }
    }
}

/// All that decides a job's next pass, besides its schedule.
struct History<'a> {
    last: Option<&'a Posting>,
    /// When this process heard that the last pass had ended, if it was there to hear it.
    heard_millis: Option<i64>,
    /// `None` for a job that does not fill a cache.
    loss: Option<&'a Loss>,
    wish_millis: Option<i64>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct NextPass {
    due_millis: Option<i64>,
    recovering: bool,
}

impl History<'_> {
    fn next_pass(&self, schedule: &Schedule, now: i64) -> NextPass {
        let is_believable = |time: i64| time <= now + CLOCK_TOLERANCE_MILLIS;
        // Another host's pass that ended far in our future is taken to have ended when we heard of it.
        // Otherwise we would make it again at once, and that host, finding ours long past, would too.
        let lead =
            self.last.zip(self.heard_millis).map(|(last, heard)| last.report.finished_millis() - heard);
        let lead = lead.filter(|&lead| lead > CLOCK_TOLERANCE_MILLIS).unwrap_or(0);
        let Some(last) = self.last.filter(|last| is_believable(last.report.started_millis - lead)) else {
            return NextPass {
                due_millis: Some(0),
                recovering: self.loss.is_some_and(|loss| loss.noticed_millis > 0),
            };
        };
        let (started, retry) = (last.report.started_millis - lead, last.retry_millis.map(|at| at - lead));
        let unrepaired = self.loss.filter(|loss| last.loss_seen < loss.noticed_millis);
        // A refill that failed stays one, but follows its own backoff rather than the loss.
        let refill = unrepaired
            .filter(|loss| {
                retry.is_none() || (started <= loss.noticed_millis && is_believable(loss.noticed_millis))
            })
            .map(|loss| if is_believable(loss.noticed_millis) { loss.refill_millis } else { now });
        let wish = self.wish_millis.filter(|&wished| started < wished);
        let times = [schedule.next_after(started), retry, refill, wish];
        NextPass { due_millis: times.into_iter().flatten().min(), recovering: unrepaired.is_some() }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::backoff::Backoff;
    use crate::runner::Outcome;

    const HOUR: i64 = 3_600_000;
    const NOW: i64 = 100 * HOUR;
    const RETRY: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(4) };

    fn pass(previous: Option<&Posting>, started_millis: i64, retry: Option<Backoff>) -> Posting {
        let outcome = if retry.is_some() { Outcome::Failed } else { Outcome::Ok };
        Posting::after(previous, Report::example(outcome, started_millis, 0.0), retry, 0)
    }

    fn next(last: Option<&Posting>, loss: Option<&Loss>, wish_millis: Option<i64>) -> (i64, bool) {
        let next = History { last, heard_millis: None, loss, wish_millis }
            .next_pass(&Schedule::Every(Duration::from_secs(3600)), NOW);
        (next.due_millis.unwrap(), next.recovering)
    }

    #[test]
    fn a_job_that_never_ran_or_ran_in_the_future_is_due_at_once() {
        assert_eq!(next(None, None, None), (0, false));
        assert_eq!(next(Some(&pass(None, NOW + HOUR, None)), None, None), (0, false));
        assert_eq!(next(Some(&pass(None, NOW, None)), None, None), (NOW + HOUR, false));
    }

    #[test]
    fn two_hosts_whose_clocks_differ_keep_to_the_schedule() {
        let schedule = Schedule::Every(Duration::from_secs(30));
        for (lead, retry) in [(90_000, None), (HOUR, None), (HOUR, Some(RETRY))] {
            let (mut last, mut heard, mut passes) = (None, [None; 2], 0);
            for (now, host) in (NOW..NOW + 600_000).step_by(500).flat_map(|now| [(now, 0), (now, 1)]) {
                let clocks = [now, now + lead];
                let history =
                    History { last: last.as_ref(), heard_millis: heard[host], loss: None, wish_millis: None };
                if history.next_pass(&schedule, clocks[host]).due_millis.unwrap() <= clocks[host] {
                    (last, heard) = (Some(pass(last.as_ref(), clocks[host], retry)), clocks.map(Some));
                    passes += 1;
                }
            }
            // The host that is behind may get in first, and the other then repeats that one pass.
            let expected = if retry.is_some() { 150..=302 } else { 20..=40 };
            assert!(expected.contains(&passes), "{passes} passes with a lead of {lead} ms");
        }
    }

    #[test]
    fn failures_are_retried_ever_later_until_one_pass_succeeds() {
        let mut last = pass(None, NOW, None);
        for wait in [1000, 2000, 4000, 4000] {
            last = pass(Some(&last), NOW, Some(RETRY));
            assert_eq!(next(Some(&last), None, None).0, NOW + wait);
        }
        assert_eq!(next(Some(&pass(Some(&last), NOW, None)), None, None).0, NOW + HOUR);
    }

    #[test]
    fn a_loss_brings_a_refill_whose_failure_follows_its_own_backoff() {
        let loss = Loss { noticed_millis: NOW - 10, refill_millis: NOW - 5, ..Loss::default() };
        assert_eq!(next(Some(&pass(None, NOW - 20, None)), Some(&loss), None), (NOW - 5, true));
        assert_eq!(next(Some(&pass(None, NOW, Some(RETRY))), Some(&loss), None), (NOW + 1000, true));
    }

    #[test]
    fn a_wish_holds_until_a_pass_has_started_after_it() {
        assert_eq!(next(Some(&pass(None, NOW - 20, None)), None, Some(NOW - 10)).0, NOW - 10);
        assert_eq!(next(Some(&pass(None, NOW, None)), None, Some(NOW - 10)).0, NOW + HOUR);
    }
}
