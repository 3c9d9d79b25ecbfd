//! `cacheopsd check`

use super::output::say;
use super::{Exit, Failure, Global};
use crate::duration::unix_millis;
use crate::jobs::Schedule;
use crate::report::format::table;

/// Validate the configuration and show each job's next runs
#[derive(clap::Args)]
pub struct Arguments {}

pub(super) async fn run(_arguments: Arguments, global: &Global) -> Result<Exit, Failure> {
    let config = global.load()?;
    let rows = config.jobs.iter().map(|job| {
        let (schedule, runs) = match &job.schedule {
            Some(schedule) => (schedule.to_string(), next_runs(schedule, unix_millis())),
            None => ("by hand only".to_owned(), String::new()),
        };
        [job.name.clone(), job.kind.to_owned(), schedule, runs]
    });
    say(table(&["JOB", "KIND", "SCHEDULE", "NEXT RUNS"], rows));
    say("\nThe configuration is valid.");
    Ok(Exit::Done)
}

fn next_runs(schedule: &Schedule, now: i64) -> String {
    let times = std::iter::successors(schedule.next_after(now), |&last| schedule.next_after(last));
    let shown = times.take(3).filter_map(|millis| {
        let time = jiff::Timestamp::from_millisecond(millis).ok()?;
        Some(format!("{:.0}", time.display_with_offset(schedule.zone().to_offset(time))))
    });
    shown.collect::<Vec<_>>().join("\n")
}
