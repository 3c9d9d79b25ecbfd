//! `cacheopsd drill`

use clap::ValueEnum;

use super::output::say;
use super::{Exit, Failure};
use crate::drill::{DrillError, Scenario};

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

/// A signal drops the work, which ends its servers and removes its files.
pub(super) async fn until_interrupted(
    work: impl Future<Output = Result<(), DrillError>>,
) -> Result<Exit, Failure> {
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
            super::output::note("Interrupted. The private servers and their files are gone.");
            Ok(Exit::Partial)
        }
    }
}
