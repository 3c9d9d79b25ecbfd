//! Where log lines go: to standard error as text or JSON, or to systemd's *journal*.

mod journald;

use std::io::IsTerminal;

use tracing::Level;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::{LogFormat, LogSettings};
use journald::Journald;

/// Only our own events: the libraries' can hold SQL, URLs and values.
fn own_events(level: Level) -> Targets {
    Targets::new().with_target(env!("CARGO_CRATE_NAME"), level)
}

pub fn in_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Warnings only, since a command's result says the rest.
pub fn for_terminal() {
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(in_colour(&std::io::stderr()));
    let _ = tracing_subscriber::registry()
        .with(lines.without_time().with_target(false))
        .with(own_events(Level::WARN))
        .try_init();
}

pub fn for_daemon(settings: &LogSettings) {
    let under_systemd = std::env::var_os("JOURNAL_STREAM").is_some() && !std::io::stderr().is_terminal();
    let lines = || {
        tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_target(false)
            .log_internal_errors(false)
    };
    let text = || lines().with_ansi(in_colour(&std::io::stderr())).boxed();
    let output =
        match settings.format.unwrap_or(if under_systemd { LogFormat::Journald } else { LogFormat::Text }) {
            LogFormat::Text => text(),
            LogFormat::Json => lines().json().flatten_event(true).boxed(),
            // Its socket is missing in a container.
            LogFormat::Journald => {
                Journald::connect(journald::SOCKET.as_ref()).map_or_else(|_| text(), Layer::boxed)
            }
        };
    let level = settings.level.map_or(Level::INFO, Level::from);
    let _ = tracing_subscriber::registry().with(output).with(own_events(level)).try_init();
}
