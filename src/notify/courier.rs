//! Empties one channel's queue. Each channel has its own courier, so none waits for another.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::queue::{Queue, Step};
use super::{Alert, Answer, Channel, Verdict};

pub struct Courier {
    channel: Channel,
    state: Mutex<(Queue, Deliveries)>,
    arrived: Notify,
}

/// How a channel has fared since this process started.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Deliveries {
    pub waiting: usize,
    pub delivered: u64,
    pub failed_requests: u64,
    pub dropped: u64,
    /// Why the latest request failed, if it did.
    pub error: Option<String>,
}

impl Courier {
    pub fn new(channel: Channel) -> Self {
        Self { channel, state: Mutex::default(), arrived: Notify::new() }
    }

    pub fn channel(&self) -> &Channel {
        &self.channel
    }

    /// Alerts that are handed over together go out together, as far as they fit.
    pub fn push(&self, alerts: impl IntoIterator<Item = Alert>) {
        let (queue, _) = &mut *self.state();
        alerts.into_iter().for_each(|alert| queue.push(alert));
        self.arrived.notify_one();
    }

    /// What has not been delivered, oldest first. An alert stays here until its receiver accepts it.
    pub fn undelivered(&self) -> Vec<Alert> {
        self.state().0.alerts().cloned().collect()
    }

    pub fn clear(&self) {
        self.state().0.clear();
    }

    pub fn deliveries(&self) -> Deliveries {
        let (queue, deliveries) = &*self.state();
        Deliveries { waiting: queue.alerts().count(), dropped: queue.dropped, ..deliveries.clone() }
    }

    /// Returns once a request has been accepted, however many tries that takes. Dropping it loses
    /// nothing.
    pub async fn deliver_next(&self) {
        loop {
            let step = self.state().0.next(self.channel.rates(), Instant::now());
            let (answer, sent) = match step {
                Step::Send(alerts) => (self.channel.send(&alerts).await, alerts),
                Step::SendBare(alert) => (self.channel.send_bare(&alert).await, vec![alert]),
                Step::WaitUntil(time) => {
                    let _ = timeout_at(time, self.arrived.notified()).await;
                    continue;
                }
                Step::Idle => {
                    self.arrived.notified().await;
                    continue;
                }
            };
            self.record(&sent, &answer);
            if answer.verdict == Verdict::Delivered {
                return;
            }
        }
    }

    fn record(&self, sent: &[Alert], answer: &Answer) {
        let (queue, deliveries) = &mut *self.state();
        queue.record(sent, answer, Instant::now(), fastrand::f64());
        let channel = self.channel.name();
        if answer.verdict == Verdict::Delivered {
            tracing::info!(channel, alerts = answer.alerts, "delivered");
            deliveries.delivered += answer.alerts as u64;
            deliveries.error = None;
        } else {
            tracing::warn!(channel, answer = answer.text, "not delivered; it stays in the queue");
            deliveries.failed_requests += 1;
            deliveries.error = Some(answer.text.clone());
        }
    }

    fn state(&self) -> MutexGuard<'_, (Queue, Deliveries)> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
