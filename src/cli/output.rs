//! Standard output and standard error. A reader that has gone away, as `head` does, is no error.

use std::fmt::Display;
use std::io::Write;

use crate::runner::Report;

/// A result, on standard output.
pub fn say(text: impl Display) {
    let _ = writeln!(std::io::stdout().lock(), "{}", text.to_string().trim_end_matches('\n'));
}

/// Anything else, on standard error.
pub fn note(text: impl Display) {
    let _ = writeln!(std::io::stderr().lock(), "{text}");
}

/// A report as text: its headline, then whatever its kind has to show.
pub fn describe(report: &Report) -> String {
    let dry_run = if report.dry_run { " (dry run)" } else { "" };
    let summary = crate::text::printable_line(&report.summary());
    let details = report.details.as_ref().map(|details| details.describe()).unwrap_or_default();
    let gap = if details.is_empty() { "" } else { "\n\n" };
    let Report { job, outcome, seconds, .. } = report;
    format!("{job}: {}{dry_run} in {seconds:.2}s: {summary}{gap}{details}", outcome.name())
}
