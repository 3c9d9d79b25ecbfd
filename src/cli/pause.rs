//! `cacheopsd pause` and `cacheopsd resume`

use super::output::{note, say};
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
    for job in super::run::select(&config, &arguments.jobs)? {
        let change = if paused { "paused" } else { "resumed" };
        if services.set_paused(&job.name, paused).await.map_err(Failure::other)? {
            say(format_args!("{}: {change}", job.name));
        } else {
            let folder = services.state.folder().path().display();
            note(format_args!(
                "{}: {change} in {folder} only, because Redis did not take it; a daemon that uses this folder passes it on",
                job.name
            ));
            exit = Exit::Partial;
        }
    }
    Ok(exit)
}
