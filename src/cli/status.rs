//! `cacheopsd status`

use futures_util::future::join_all;
use serde_json::json;

use super::common::meet_daemons;
use super::output::{note, say};
use super::{Exit, Failure, Global};
use crate::duration::unix_millis;
use crate::format::{relative, table, timestamp};
use crate::runner::{JobStatus, Outcome, Report, pass_lease};
use crate::store::Lock;
use crate::text::printable_line;

/// Show how each job stands, across all hosts
#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(arguments: Arguments, global: &Global) -> Result<Exit, Failure> {
    let config = global.load()?;
    let mut services = config.services().impatient();
    services.state = services.state.read_only();
    let trouble = services.state.sync().await.err();
    let conflict = if trouble.is_none() { meet_daemons(&config).await } else { None };
    let statuses = JobStatus::of_all(&config.roster, &services);
    let holder = async |status: &JobStatus| {
        let key = trouble.is_none().then(|| pass_lease(&services, &status.job))?;
        Lock::holder(&services.store, &key).await.ok()?
    };
    let holders = join_all(statuses.iter().map(holder)).await;
    let (jobs, loss) = (statuses.iter().zip(holders), services.last_loss());

    if arguments.json {
        let last_loss = (loss.noticed_millis > 0)
            .then(|| json!({ "at": timestamp(loss.noticed_millis), "cause": loss.cause }));
        let error = trouble.as_ref().map(ToString::to_string);
        say(json!({
            "redis": { "address": services.store.address(), "up": trouble.is_none(), "error": error, "last_loss": last_loss },
            "namespace_conflict": conflict,
            "jobs": jobs.map(|(status, holder)| as_json(status, holder)).collect::<Vec<_>>(),
        }));
    } else {
        let now = unix_millis();
        say(table(
            &["JOB", "OUTCOME", "LAST RUN", "TOOK", "NEXT RUN", "HOLDER", "RESULT"],
            jobs.map(|(status, holder)| as_row(status, holder, now)),
        ));
        if loss.noticed_millis > 0 {
            let when = relative(loss.noticed_millis, now);
            say(format_args!("\nThe cache last went cold {when}: {}", printable_line(&loss.cause)));
        }
    }
    let Some(error) = trouble else { return Ok(Exit::Done) };
    let folder = services.state.folder().path().display();
    note(format_args!("{error}\nThis is what {folder} remembers; other hosts may know more."));
    Ok(Exit::Partial)
}

fn as_json(status: &JobStatus, holder: Option<String>) -> serde_json::Value {
    let JobStatus { job, last, .. } = status;
    json!({
        "job": job.name,
        "kind": job.kind.name,
        "paused": status.paused,
        "schedule": job.schedule.as_ref().map(ToString::to_string),
        "next_run": status.due_millis.filter(|_| !status.paused).map(|due| timestamp(if due > 0 { due } else { unix_millis() })),
        "holder": holder,
        "last_success": last.as_ref().and_then(|last| last.last_success_millis).map(timestamp),
        "last": last.as_ref().map(|last| last.report.to_json(job.kind)),
        "watch": status.watch.as_ref().map(|watch| watch.to_json(job.kind)),
    })
}

fn as_row(status: &JobStatus, holder: Option<String>, now: i64) -> [String; 7] {
    let report = status.last.as_ref().map(|last| &last.report);
    let cell = |text: Option<String>| text.map_or_else(|| "-".to_owned(), |text| printable_line(&text));
    let failing_watch = status.watch.iter().filter(|watch| watch.outcome != Outcome::Ok);
    let trouble = failing_watch.map(|watch| format!("watch: {}", watch.summary()));
    let results = report.map(Report::summary).into_iter().chain(trouble);
    [
        status.job.name.clone(),
        report.map_or("never run", |report| report.outcome.name()).to_owned(),
        cell(report.map(|report| relative(report.finished_millis(), now))),
        cell(report.map(|report| format!("{:.2}s", report.seconds))),
        status.next_run(now),
        cell(holder),
        cell(results.reduce(|pass, watch| format!("{pass}; {watch}"))),
    ]
}
