//! `cacheopsd ranking`

use std::io::{BufWriter, Write};
use std::time::Duration;

use tokio::time::timeout;

use super::common::{meet_daemons, select};
use super::output::note;
use super::{Exit, Failure, Global};
use crate::format::count;
use crate::ids::is_of_kinds;

/// For the database to say what its ids look like.
const PATIENCE: Duration = Duration::from_secs(2);

/// Print a warmup's last ranking, hottest first, in the form that --ids reads
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cacheopsd ranking warmup | head
  cacheopsd ranking warmup | cacheopsd --config new.toml run warmup --ids -")]
pub struct Arguments {
    /// A warmup's file name without .toml
    job: String,
}

pub(super) async fn run(arguments: Arguments, global: &Global) -> Result<Exit, Failure> {
    let config = global.load()?;
    meet_daemons(&config).await;
    let job = match &select(&config, &[arguments.job])?[..] {
        [job] => config.roster.job(&job.name).unwrap_or(job.clone()),
        several => {
            let names: Vec<&str> = several.iter().map(|job| job.name.as_str()).collect();
            return Err(Failure::Usage(format!("name one job: {}", names.join(", "))));
        }
    };
    let needs = job.job.needs();
    let (Some(ranker), [cache]) = (&needs.ranking, &needs.caches[..]) else {
        return Err(Failure::Usage(format!("{} is not a warmup with `ids` or `remember`", job.name)));
    };
    let ids = ranker
        .hottest(&config.services_by_hand().state.read_only(), &job.id, &cache.layout, usize::MAX)
        .await;
    if ids.is_empty() {
        let origin = match ranker.query() {
            Some(_) => "a pass that reads all of `ids` makes one",
            None => "the daemon learns it from the application's reads",
        };
        return Err(Failure::other(format!("{} has no ranking yet: {origin}", job.name)));
    }
    // The ranking is worth having even while the database is down.
    let kinds = timeout(PATIENCE, cache.id_kinds()).await.ok().and_then(Result::ok).unwrap_or_default();
    let (mut out, mut left_out) = (BufWriter::new(std::io::stdout().lock()), 0);
    for id in ids.iter().filter(|id| is_of_kinds(*id, &cache.layout, &kinds)).map(|id| id.to_text()) {
        // Strangers can put anything into a key, and a line would not give these back.
        if id.is_empty()
            || id.trim() != id
            || id.contains(|letter: char| letter.is_control() || letter == '\u{feff}')
        {
            left_out += 1;
        } else if let Err(error) = writeln!(out, "{id}") {
            return unless_reader_left(error);
        }
    }
    if left_out > 0 {
        note(format_args!("left out {} that cannot be written on a line", count(left_out)));
    }
    out.flush().map_or_else(unless_reader_left, |()| Ok(Exit::Done))
}

fn unless_reader_left(error: std::io::Error) -> Result<Exit, Failure> {
    if error.kind() == std::io::ErrorKind::BrokenPipe { Ok(Exit::Done) } else { Err(Failure::other(error)) }
}
