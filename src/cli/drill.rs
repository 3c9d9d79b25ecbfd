//! `cacheopsd drill` and `cacheopsd demo`

use clap::ValueEnum;

use super::output::{describe, note, say};
use super::{Exit, Failure};
use crate::drill::demo::{self, Scene};
use crate::drill::{DrillError, Scenario};

/// The demo shows only the top of a longer report.
const LINES_OF_A_REPORT: usize = 6;

/// Run the classic cache failures on private servers, undefended and then defended
#[derive(clap::Args)]
pub struct Arguments {
    /// The scenarios to run [default: all]
    #[arg(value_name = "SCENARIO", ignore_case = true)]
    scenarios: Vec<Scenario>,
    /// Print one JSON object for each scenario
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(arguments: Arguments) -> Result<Exit, Failure> {
    let scenarios =
        if arguments.scenarios.is_empty() { Scenario::value_variants() } else { &arguments.scenarios };
    until_interrupted(async {
        for (place, scenario) in scenarios.iter().enumerate() {
            let comparison = scenario.run().await?;
            if arguments.json {
                say(serde_json::json!(comparison));
            } else {
                say(format_args!("{}{}", if place == 0 { "" } else { "\n" }, comparison.describe()));
            }
        }
        Ok(())
    })
    .await
}

pub(super) async fn demo() -> Result<Exit, Failure> {
    until_interrupted(async {
        demo::run(show).await?;
        say("\nThe private Redis and the shop are gone. Next: `cacheopsd drill`, or `cacheopsd init` for your own cache.");
        Ok(())
    })
    .await
}

fn show(scene: Scene<'_>) {
    match scene {
        Scene::Heading(text) => say(format_args!("\n== {text} ==")),
        Scene::Remark(text) => say(text),
        Scene::Report(report) => {
            let text = describe(report);
            let is_cut = text.lines().count() > LINES_OF_A_REPORT;
            let head = if is_cut { format!(" | head -{LINES_OF_A_REPORT}") } else { String::new() };
            say(format_args!("$ cacheopsd run {}{head}", report.job));
            say(text.split_inclusive('\n').take(LINES_OF_A_REPORT).collect::<String>());
        }
    }
}

/// A signal drops the work, which ends its servers and removes its files.
async fn until_interrupted(work: impl Future<Output = Result<(), DrillError>>) -> Result<Exit, Failure> {
    let stop = super::stop_on_signal()?;
    let mut hangup =
        tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup()).map_err(Failure::other)?;
    let result = tokio::select! {
        biased;
        () = stop.cancelled() => None,
        _ = hangup.recv() => None,
        // Ctrl-C reaches the private server too, whose end may be noticed first.
        result = work => Some(result).filter(|_| !stop.is_cancelled()),
    };
    match result {
        Some(result) => result.map(|()| Exit::Done).map_err(Failure::other),
        None => {
            note("Interrupted. The private servers and their files are gone.");
            Ok(Exit::Partial)
        }
    }
}
