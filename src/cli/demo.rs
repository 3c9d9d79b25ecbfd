//! `cacheopsd demo`

use super::{Exit, Failure};

#[derive(clap::Args)]
pub struct Arguments {}

pub(super) async fn run(_arguments: Arguments) -> Result<Exit, Failure> {
    Err(Failure::other("this build has no such command"))
}
