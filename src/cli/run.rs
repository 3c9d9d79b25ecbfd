//! `cacheopsd run`

use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::common::{meet_daemons, select};
use super::output::{describe, note, say};
use super::{Exit, Failure, Global};
use crate::config::{Config, Sources};
use crate::ids::IdsFile;
use crate::runner::{NamedJob, Options, Outcome, Progress, Report, Run, Services};
use crate::text::printable_line;

const LARGEST_IDS_FILE: u64 = 1024 * 1024 * 1024;

/// Run jobs now
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cacheopsd run warmup --dry-run
  cacheopsd run warmup --limit 100
  cacheopsd run warmup --ids bestsellers.txt
  cacheopsd run hotkeys --redis redis://127.0.0.1:6379 --watch
  cacheopsd run audit --redis redis://127.0.0.1:6379 --json")]
pub struct Arguments {
    /// A job file's name without .toml or, failing that, every job of that kind
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<String>,
    /// Show what would be done, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Print one JSON object for each job
    #[arg(long)]
    json: bool,
    /// Stop after this many ids, hottest first
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// Take the ids from this file, one a line, instead of the job's query; - is standard input
    #[arg(long, value_name = "FILE")]
    ids: Option<PathBuf>,
    /// If the job is running elsewhere, wait for that to end and then run it
    #[arg(long)]
    wait: bool,
    /// Use this server. Without --config, hotkeys, audit and alerts then need no file and write nothing
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// Replace a bloom filter instead of merging into it
    #[arg(long)]
    replace: bool,
    /// Let verify show the values that differ
    #[arg(long)]
    show_values: bool,
    /// Run again and again, redrawing the result, until interrupted
    #[arg(long)]
    watch: bool,
}

pub(super) async fn run(arguments: Arguments, global: &Global) -> Result<Exit, Failure> {
    let (config, unconfigured) = configure(&arguments, global)?;
    let mut jobs = select(&config, &arguments.jobs)?;
    let options = Options {
        dry_run: arguments.dry_run,
        limit: arguments.limit,
        ids: arguments.ids.as_deref().map(read_ids).transpose()?.map(Into::into),
        replace: arguments.replace,
        show_values: arguments.show_values,
        unconfigured,
        ..Options::default()
    };
    let services = if options.writes_nothing() { config.services() } else { config.services_by_hand() };
    let stop = super::stop_on_signal()?;
    if !unconfigured {
        stop.run_until_cancelled(meet_daemons(&config)).await;
        jobs = jobs.iter().filter_map(|job| config.roster.job(&job.name)).collect();
    }

    // Otherwise running daemons would take our lookups and queries for the application's.
    let publish = async || {
        let observer = &services.observer;
        let _ = if options.writes_nothing() { observer.announce().await } else { observer.publish().await };
    };
    let keep_publishing = async {
        loop {
            sleep(Duration::from_secs(1)).await;
            publish().await;
        }
    };
    let exit = tokio::select! {
        exit = run_all(&jobs, &services, &options, &arguments, &stop) => exit,
        never = keep_publishing => never,
    };
    services.finish().await;
    publish().await;
    Ok(exit)
}

/// Also says whether there is no file.
fn configure(arguments: &Arguments, global: &Global) -> Result<(Config, bool), Failure> {
    if let (Some(url), None) = (&arguments.redis, &global.config) {
        let bare = Config::for_url(url)?;
        if select(&bare, &arguments.jobs).is_ok() {
            return Ok((bare, true));
        }
    }
    let redis_url = arguments.redis.as_deref().map(Into::into);
    Ok((Config::load(&Sources { redis_url, ..global.sources() })?, false))
}

fn read_ids(path: &Path) -> Result<IdsFile, Failure> {
    let fail = |error: &dyn std::fmt::Display| {
        Failure::Usage(format!("cannot read the ids in {}: {error}", path.display()))
    };
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(std::io::stdin()),
        _ => Box::new(std::fs::File::open(path).map_err(|error| fail(&error))?),
    };
    let mut bytes = Vec::new();
    source.take(LARGEST_IDS_FILE + 1).read_to_end(&mut bytes).map_err(|error| fail(&error))?;
    if bytes.len() as u64 > LARGEST_IDS_FILE {
        return Err(fail(&"there is more than 1 GiB"));
    }
    IdsFile::decode(bytes).map_err(|why| fail(&why))
}

async fn run_all(
    jobs: &[NamedJob],
    services: &Services,
    options: &Options,
    arguments: &Arguments,
    stop: &CancellationToken,
) -> Exit {
    let redraws = arguments.watch && !arguments.json && std::io::stdout().is_terminal();
    loop {
        let mut worst = Exit::Done;
        for (place, job) in jobs.iter().enumerate() {
            if stop.is_cancelled() {
                return worst.max(Exit::Partial);
            }
            let report = run_one(job, services, options, arguments, stop).await;
            if arguments.watch && stop.is_cancelled() {
                return Exit::Done;
            }
            worst = worst.max(report.outcome.into());
            let clear = if redraws && place == 0 { "\x1b[H\x1b[2J" } else { "" };
            show(job, &report, arguments.json, clear);
        }
        if !arguments.watch {
            return worst;
        }
        if stop.run_until_cancelled(sleep(Duration::from_secs(1))).await.is_none() {
            return Exit::Done;
        }
    }
}

fn show(job: &NamedJob, report: &Report, as_json: bool, clear: &str) {
    let has_result = report.details.is_some();
    if as_json {
        say(report.to_json(job.kind));
    } else if has_result {
        say(format_args!("{clear}{}", describe(report)));
    }
    let message = report.message.as_deref().filter(|_| !has_result || report.outcome == Outcome::Failed);
    if let Some(message) = message.map(printable_line) {
        note(format_args!("{clear}{}: {}: {message}", report.job, report.outcome.name()));
    }
}

async fn run_one(
    job: &NamedJob,
    services: &Services,
    options: &Options,
    arguments: &Arguments,
    stop: &CancellationToken,
) -> Report {
    let mut announced = false;
    let run = loop {
        match Run::claim(job, services, options.clone(), stop).await {
            Ok(run) => break run,
            Err(skipped) if !arguments.wait || stop.is_cancelled() => return *skipped,
            Err(skipped) => {
                if !std::mem::replace(&mut announced, true) {
                    note(format_args!("{}: {}; waiting", job.name, skipped.summary()));
                }
                sleep(Duration::from_millis(200)).await;
            }
        }
    };
    if arguments.watch || !std::io::stderr().is_terminal() {
        return run.finish().await;
    }
    let bar = ProgressBar::no_length()
        .with_message(job.name.clone())
        .with_finish(indicatif::ProgressFinish::AndClear);
    tokio::select! {
        never = draw(&bar, run.progress()) => never,
        report = run.finish() => report,
    }
}

async fn draw<T>(bar: &ProgressBar, progress: Progress) -> T {
    loop {
        sleep(Duration::from_millis(100)).await;
        let (done, total) = progress.read();
        let template = match total {
            Some(_) => "{msg} {wide_bar} {human_pos}/{human_len} {eta} left",
            None => "{spinner} {msg} {human_pos} {elapsed}",
        };
        bar.set_style(
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
        );
        bar.set_length(total.unwrap_or(u64::MAX));
        bar.set_position(done);
    }
}
