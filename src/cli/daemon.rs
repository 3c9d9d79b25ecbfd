//! `cacheopsd daemon`

use tokio::signal::unix::{SignalKind, signal};

use super::{Exit, Failure, Global, logging};
use crate::daemon::Daemon;

pub(super) async fn run(global: &Global) -> Result<Exit, Failure> {
    let mut hangup = signal(SignalKind::hangup()).map_err(Failure::other)?;
    let stop = super::stop_on_signal()?;
    let config = global.load()?;
    let log = config.log.clone();
    logging::for_daemon(&log);
    let mut daemon = Daemon::start(config).await.map_err(Failure::other)?;
    while let Some(Some(())) = stop.run_until_cancelled(hangup.recv()).await {
        let config = global.load();
        if config.as_ref().is_ok_and(|config| config.log != log) {
            tracing::warn!("a change to [log] takes effect at the next start");
        }
        daemon.reload(config).await;
    }
    daemon.stop().await;
    Ok(Exit::Done)
}
