//! Requests to the application, and what became of each.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::application::Application;
use super::shop::PRODUCTS;
use crate::reader::Outcome;

/// A machine that cannot keep up slows the traffic down instead of filling its memory.
const MOST_IN_FLIGHT: usize = 2000;

pub struct Served {
    pub latency: Duration,
    /// `None` if the request failed, or was wrong about whether the product exists.
    pub outcome: Option<Outcome>,
}

fn send(requests: &mut JoinSet<Served>, application: &Application, number: usize, product: u64, at: Instant) {
    let application = application.clone();
    requests.spawn(async move {
        let right =
            application.serve(number, product).await.filter(|(found, _)| *found == (product <= PRODUCTS));
        Served { latency: at.elapsed(), outcome: right.map(|(_, outcome)| outcome) }
    });
}

/// So many readers ask for one product at the same instant, from which all their latencies count.
pub async fn burst(application: &Application, readers: usize, product: u64) -> Vec<Served> {
    let (mut requests, at) = (JoinSet::new(), Instant::now());
    (0..readers).for_each(|number| send(&mut requests, application, number, product, at));
    requests.join_all().await
}

/// Requests at an even pace, whether or not earlier ones have been answered.
pub async fn steady(
    application: &Application,
    per_second: u32,
    products: impl IntoIterator<Item = u64>,
) -> Vec<Served> {
    let (mut requests, mut served, started) = (JoinSet::new(), Vec::new(), Instant::now());
    for (number, product) in products.into_iter().enumerate() {
        let due = started + Duration::from_secs(number as u64) / per_second;
        if due > Instant::now() {
            tokio::time::sleep_until(due.into()).await;
        }
        if requests.len() >= MOST_IN_FLIGHT {
            served.extend(requests.join_next().await.and_then(Result::ok));
        }
        send(&mut requests, application, number, product, Instant::now());
    }
    served.extend(requests.join_all().await);
    served
}
