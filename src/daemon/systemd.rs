//! Notifications for a `Type=notify` unit. Outside one they do nothing.

use std::time::Duration;

use sd_notify::NotifyState;

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}

pub fn ready(status: &str) {
    notify(&[NotifyState::Ready, NotifyState::Status(status)]);
}

pub fn reloading() {
    let states: Vec<_> =
        [NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now().ok()).collect();
    notify(&states);
}

pub fn stopping() {
    notify(&[NotifyState::Stopping]);
}

/// How often to call [`feed_watchdog`], if the unit has one.
pub fn watchdog_interval() -> Option<Duration> {
    sd_notify::watchdog_enabled().map(|limit| limit / 3)
}

pub fn feed_watchdog() {
    if watchdog_interval().is_some() {
        notify(&[NotifyState::Watchdog]);
    }
}
