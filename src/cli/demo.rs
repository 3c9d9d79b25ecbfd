//! `cacheopsd demo`

use super::output::{describe, say};
use super::{Exit, Failure};
use crate::drill::demo::{self, Scene};

/// See every job at work on a private Redis and a small SQLite shop
#[derive(clap::Args)]
pub struct Arguments {}

pub(super) async fn run(_arguments: Arguments) -> Result<Exit, Failure> {
    super::drill::until_interrupted(async {
        demo::run(show).await?;
        say(
            "\nThe private Redis and the shop are gone. Next: `cacheopsd drill` measures the defences, and\n\
             `cacheopsd init` writes a configuration for a table of your own.",
        );
        Ok(())
    })
    .await
}

fn show(scene: Scene<'_>) {
    match scene {
        Scene::Heading(text) => say(format_args!("\n== {text} ==")),
        Scene::Remark(text) => say(text),
        Scene::Report(report) => say(format_args!("$ cacheopsd run {}\n{}", report.job, describe(report))),
    }
}
