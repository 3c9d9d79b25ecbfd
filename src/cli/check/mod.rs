//! `cacheopsd check`: loads the configuration, and with `--connect` also runs the *preflight* against the servers.

mod preflight;

use clap::builder::styling::{AnsiColor, Style};

use super::logging::in_colour;
use super::output::say;
use super::{Exit, Failure, Global};
use crate::config::Config;
use crate::duration::unix_millis;
use crate::format::table;
use crate::runner::Schedule;
use preflight::{Finding, Level, Preflight};

/// Validate the configuration, show each job's next runs, and optionally try the servers
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cacheopsd check
  cacheopsd check --connect
  cacheopsd check --connect --json")]
pub struct Arguments {
    /// Also try Redis and the databases, writing nothing, and print the least Redis ACL
    #[arg(long)]
    connect: bool,
    /// Print what --connect finds as one JSON object
    #[arg(long, requires = "connect")]
    json: bool,
}

pub(super) async fn run(arguments: Arguments, global: &Global) -> Result<Exit, Failure> {
    let config = global.load()?;
    if !arguments.json {
        show_schedules(&config);
    }
    if !arguments.connect {
        preflight::warnings(&config).iter().for_each(show_finding);
        return Ok(Exit::Done);
    }
    let observer = config.services().observer;
    let preflight = Preflight::run(&config).await;
    // Otherwise running daemons would take our lookups and queries for the application's.
    let _ = tokio::time::timeout(std::time::Duration::from_secs(1), observer.announce()).await;
    let is_ok = preflight.count(Level::Problem) == 0;
    if arguments.json {
        say(
            serde_json::json!({ "ok": is_ok, "findings": preflight.findings, "acl": preflight.acl, "jobs": preflight.outlooks }),
        );
    } else {
        show_preflight(&preflight);
    }
    Ok(if is_ok { Exit::Done } else { Exit::Failed })
}

fn show_schedules(config: &Config) {
    let rows = config.jobs.iter().map(|job| {
        let (schedule, runs) = match &job.schedule {
            Some(schedule) => (schedule.to_string(), next_runs(schedule, unix_millis())),
            None => ("by hand only".to_owned(), String::new()),
        };
        [job.name.clone(), job.kind.name.to_owned(), schedule, runs]
    });
    say(table(&["JOB", "KIND", "SCHEDULE", "NEXT RUNS"], rows));
    say("\nThe configuration is valid.");
}

fn show_preflight(preflight: &Preflight) {
    say("");
    preflight.findings.iter().for_each(show_finding);
    say(format_args!(
        "\nThe least Redis ACL for these jobs. Run it on every node, and give the user a password:\n\n{}",
        preflight.acl
    ));
    let rows = preflight.outlooks.iter().map(|outlook| {
        let verdict = match (outlook.can_run, outlook.notes.is_empty()) {
            (false, _) => "cannot run",
            (true, true) => "runs in full",
            (true, false) => "runs, but",
        };
        [outlook.job.clone(), verdict.to_owned(), outlook.notes.join("\n")]
    });
    say(format_args!("\n{}", table(&["JOB", "ON THESE SERVERS", ""], rows)));
    let counted = |level, noun| match preflight.count(level) {
        0 => format!("no {noun}s"),
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    };
    say(format_args!(
        "\nFound {} and {}.",
        counted(Level::Problem, "problem"),
        counted(Level::Warning, "warning")
    ));
}

fn show_finding(Finding { level, subject, text, remedy, .. }: &Finding) {
    let (word, colour) = match level {
        Level::Ok => ("ok", AnsiColor::Green),
        Level::Warning => ("warning", AnsiColor::Yellow),
        Level::Problem => ("PROBLEM", AnsiColor::Red),
    };
    let style = if in_colour(&std::io::stdout()) { colour.on_default().bold() } else { Style::new() };
    say(format_args!("{style}{word:7}{style:#}  {subject}: {text}"));
    if let Some(remedy) = remedy {
        say(format_args!("{:7}  Remedy: {remedy}", ""));
    }
}

fn next_runs(schedule: &Schedule, now: i64) -> String {
    let times = std::iter::successors(schedule.next_after(now), |&last| schedule.next_after(last));
    let shown = times.take(3).filter_map(|millis| {
        let time = jiff::Timestamp::from_millisecond(millis).ok()?;
        Some(format!("{:.0}", time.display_with_offset(schedule.zone().to_offset(time))))
    });
    shown.collect::<Vec<_>>().join("\n")
}
