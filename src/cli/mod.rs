//! The command line: one file for each command, and the only place that prints or picks an exit code.
//!
//! A command that did its work ends with an `Exit`, which says how well. One that could not ends with a `Failure`.

mod alert;
mod check;
mod common;
mod daemon;
mod drill;
mod init;
mod logging;
mod output;
mod pause;
mod ranking;
mod reference;
mod run;
mod status;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use common::{Exit, Failure, Global, stop_on_signal};

/// Keeps an application's Redis cache healthy
#[derive(Parser)]
#[command(name = "cacheopsd", version, max_term_width = 100)]
#[command(after_help = "\
Examples:
  cacheopsd demo
  cacheopsd run audit --redis redis://127.0.0.1:6379
  cacheopsd init --database postgres://cacheops@db/shop --redis redis://cache --table products
  cacheopsd --config cacheopsd.toml check --connect")]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the scheduled jobs until SIGTERM; SIGHUP reloads the configuration
    #[command(after_help = "Examples:\n  cacheopsd daemon\n  cacheopsd --config cacheopsd.toml daemon")]
    Daemon,
    Run(run::Arguments),
    Init(init::Arguments),
    Check(check::Arguments),
    #[command(after_help = "Examples:\n  cacheopsd status\n  cacheopsd status --json")]
    Status(status::Arguments),
    Ranking(ranking::Arguments),
    /// Stop a job's scheduled passes and its watch, on every host
    #[command(after_help = "Examples:\n  cacheopsd pause warmup\n  cacheopsd pause warmup refresh")]
    Pause(pause::Arguments),
    /// Let a paused job run again
    #[command(after_help = "Examples:\n  cacheopsd resume warmup")]
    Resume(pause::Arguments),
    #[command(after_help = "\
Examples:
  cacheopsd alert test
  cacheopsd alert test oncall
  cacheopsd alert silence hit_rate --for 2h --reason migration
  cacheopsd alert silence hit_rate --clear")]
    Alert(alert::Arguments),
    /// See every job at work on a private Redis and a small SQLite shop
    #[command(after_help = "Examples:\n  cacheopsd demo")]
    Demo,
    #[command(after_help = "Examples:\n  cacheopsd drill\n  cacheopsd drill --json")]
    Drill(drill::Arguments),
    Completions(reference::Completions),
    Schema(reference::Schema),
    /// Print the manual page
    #[command(after_help = "Examples:\n  cacheopsd man | man -l -")]
    Man,
}

/// Runs the command that the arguments name.
pub fn main() -> ExitCode {
    let Cli { global, command } = Cli::parse();
    crate::store::install_tls_provider();
    if !matches!(command, Command::Daemon) {
        logging::for_terminal();
    }
    let result = runtime().map_err(Failure::other).and_then(|runtime| {
        let result = runtime.block_on(dispatch_until_signalled(command, &global));
        // A lookup in DNS or a read of standard input cannot be cancelled, and must not hold up the exit.
        runtime.shutdown_background();
        result
    });
    let exit = result.unwrap_or_else(|failure| {
        output::note(&failure);
        match failure {
            Failure::Configuration(_) => Exit::BadConfiguration,
            Failure::Usage(_) => Exit::Usage,
            Failure::Other(_) => Exit::Failed,
        }
    });
    exit.into()
}

/// The kernel spares the first process of a container any signal that it has no handler for. So there
/// the commands that otherwise just die of one need a handler too.
async fn dispatch_until_signalled(command: Command, global: &Global) -> Result<Exit, Failure> {
    let has_handler =
        matches!(command, Command::Daemon | Command::Run(_) | Command::Demo | Command::Drill(_));
    if has_handler || std::process::id() != 1 {
        return dispatch(command, global).await;
    }
    let ended = stop_on_signal()?.run_until_cancelled_owned(dispatch(command, global)).await;
    ended.unwrap_or_else(|| Err(Failure::other("stopped by a signal")))
}

async fn dispatch(command: Command, global: &Global) -> Result<Exit, Failure> {
    match command {
        Command::Daemon => daemon::run(global).await,
        Command::Status(arguments) => status::run(arguments, global).await,
        Command::Ranking(arguments) => ranking::run(arguments, global).await,
        Command::Run(arguments) => run::run(arguments, global).await,
        Command::Check(arguments) => check::run(arguments, global).await,
        Command::Pause(arguments) => pause::run(arguments, global, true).await,
        Command::Resume(arguments) => pause::run(arguments, global, false).await,
        Command::Alert(arguments) => alert::run(arguments, global).await,
        Command::Demo => drill::demo().await,
        Command::Drill(arguments) => drill::run(arguments).await,
        Command::Completions(arguments) => reference::completions(arguments, Cli::command()),
        Command::Schema(arguments) => reference::schema(arguments),
        Command::Init(arguments) => init::run(arguments, global).await,
        Command::Man => reference::manual(Cli::command()),
    }
}

/// Redis works on one core, so more threads than this only take memory from the host.
fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    let cores = std::thread::available_parallelism().map_or(2, usize::from);
    tokio::runtime::Builder::new_multi_thread().worker_threads(cores.clamp(2, 4)).enable_all().build()
}
