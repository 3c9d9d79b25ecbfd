//! `cacheopsd pause` and `cacheopsd resume`

use super::common::{report_change, select};
use super::{Exit, Failure, Global};

#[derive(clap::Args)]
pub struct Arguments {
    /// A job file's name without .toml, or a kind of job
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<String>,
}

pub(super) async fn run(arguments: Arguments, global: &Global, paused: bool) -> Result<Exit, Failure> {
    let config = global.load()?;
    let services = config.services_by_hand();
    let mut exit = Exit::Done;
    for job in select(&config, &arguments.jobs)? {
        let is_shared = services.set_paused(&job.name, paused).await.map_err(Failure::other)?;
        let change = format!("{}: {}", job.name, if paused { "paused" } else { "resumed" });
        exit = exit.max(report_change(&change, is_shared, &services.state));
    }
    Ok(exit)
}
