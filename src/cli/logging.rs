//! Where log lines go.

use std::io::IsTerminal;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Only our own events: the libraries' can hold SQL, URLs and values.
fn own_events(level: Level) -> Targets {
    Targets::new().with_target(env!("CARGO_CRATE_NAME"), level)
}

fn in_colour() -> bool {
    std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Warnings only, since a command's result says the rest.
pub fn for_terminal() {
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(in_colour());
    let _ = tracing_subscriber::registry()
        .with(lines.without_time().with_target(false))
        .with(own_events(Level::WARN))
        .try_init();
}
