//! What every command is given, the steps that several take, and how each ends.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::output::{note, say};
use crate::config::{Config, ConfigError, DEFAULT_PATH, Sources};
use crate::runner::{NamedJob, Neighbours, Outcome};
use crate::state::State;

#[derive(clap::Args)]
pub(super) struct Global {
    /// The main configuration file [default: /etc/cacheopsd/cacheopsd.toml]
    #[arg(long, global = true, value_name = "FILE", env = "CACHEOPSD_CONFIG")]
    pub config: Option<PathBuf>,
}

/// In rising order of concern, so that the worst of several can be picked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Exit {
    Done,
    RunningElsewhere,
    Partial,
    Failed,
    Usage,
    BadConfiguration,
}

impl From<Outcome> for Exit {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Ok => Self::Done,
            Outcome::Partial => Self::Partial,
            Outcome::Failed => Self::Failed,
            Outcome::Skipped => Self::RunningElsewhere,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Done => 0,
            Exit::Failed => 1,
            Exit::Usage => 2,
            Exit::Partial => 3,
            Exit::RunningElsewhere => 75,
            Exit::BadConfiguration => 78,
        })
    }
}

/// Why a command could not do its work.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Configuration(#[from] ConfigError),
    #[error("cacheopsd: {0}")]
    Usage(String),
    #[error("cacheopsd: {0}")]
    Other(String),
}

impl Failure {
    pub fn other(error: impl ToString) -> Self {
        Self::Other(error.to_string())
    }
}

impl Global {
    pub fn sources(&self) -> Sources {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        Sources {
            file: self.config.clone().unwrap_or_else(|| DEFAULT_PATH.into()),
            environment: std::env::vars_os().filter_map(text).collect(),
            redis_url: None,
        }
    }

    pub fn load(&self) -> Result<Config, ConfigError> {
        Config::load(&self.sources())
    }
}

/// The jobs that these names or kinds stand for, each once.
pub(super) fn select(config: &Config, names: &[String]) -> Result<Vec<NamedJob>, Failure> {
    let mut jobs: Vec<NamedJob> = Vec::new();
    for name in names {
        let mut more = config.select(name).map_err(Failure::Usage)?;
        more.retain(|job| jobs.iter().all(|chosen| chosen.name != job.name));
        jobs.extend(more);
    }
    Ok(jobs)
}

/// A job's state is stored under its id, so this takes over the ids that the running daemons use. If one of
/// them has another configuration, it prints a warning and returns it.
pub(super) async fn meet_daemons(config: &Config) -> Option<String> {
    let neighbours = Neighbours::ask(&config.store.with_patience(Duration::ZERO)).await.ok()?;
    let conflict = neighbours.conflict(&config.jobs, config.store.namespace());
    config.roster.meet(neighbours);
    conflict.inspect(|conflict| note(conflict))
}

/// Reports a change to the state, which reaches other hosts at once only if Redis took it.
pub(super) fn report_change(change: &str, is_shared: bool, state: &State) -> Exit {
    if is_shared {
        say(change);
        return Exit::Done;
    }
    let folder = state.folder().path().display();
    note(format_args!(
        "{change} in {folder} only, because Redis did not take it; a daemon that uses this folder passes it on"
    ));
    Exit::Partial
}

/// Cancelled by SIGINT or SIGTERM. A second SIGINT exits at once.
pub(super) fn stop_on_signal() -> Result<CancellationToken, Failure> {
    let listen = |kind| signal(kind).map_err(Failure::other);
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let stop = CancellationToken::new();
    let signalled = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        signalled.cancel();
        interrupt.recv().await;
        std::process::exit(130);
    });
    Ok(stop)
}
