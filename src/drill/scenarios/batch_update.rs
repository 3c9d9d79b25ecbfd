//! Batch update: a job changes thousands of cached rows, and invalidates nothing.

use std::time::Duration;

use super::common::{MAIN_FILE, UNDEFENDED, WARMUP};
use crate::drill::application::Application;
use crate::drill::shop::{self, popular_product};
use crate::drill::stage::{Stage, wait_until};
use crate::drill::traffic::steady;
use crate::drill::{Comparison, DrillError, Figures, Goal};

const KEYS: u64 = 5000;
const REQUESTS_A_SECOND: u32 = 2000;
const SECONDS: usize = 2;
const FOLLOW: &str = "kind = 'follow'\ncache = 'plain'\nevery = '1h'\n\
    changed = 'SELECT id, updated_at FROM products WHERE updated_at > :after'\n";

pub async fn run() -> Result<Comparison, DrillError> {
    let undefended = update(UNDEFENDED, None).await?;
    let follow = update("follow", Some("refill = 0")).await?;
    let refill = update("follow and refill", Some("")).await?;
    let is_fresh = |run: &Figures| run.stale_entries == Some(0);
    Ok(Comparison {
        scenario: "batch-update",
        description: "One UPDATE changes 5,000 cached rows under 2,000 requests a second, and nothing invalidates them.\n\
                      The follow job polls, since the shop is SQLite.",
        goals: vec![
            Goal { goal: "follow: no stale entry", met: is_fresh(&follow) },
            Goal {
                goal: "follow and refill: no stale entry, and a tenth of the queries",
                met: is_fresh(&refill) && refill.queries * 10 <= follow.queries,
            },
        ],
        runs: vec![undefended, follow, refill],
    })
}

/// With a follow job that has these further keys, or without one.
async fn update(defence: &'static str, follow: Option<&str>) -> Result<Figures, DrillError> {
    let job = format!("{FOLLOW}{}", follow.unwrap_or_default());
    let mut stage = Stage::standalone(MAIN_FILE, &[WARMUP, ("follow", &job)]).await?;
    stage.run("warmup").await?;
    let application = Application::start(&stage, "plain", None, Duration::ZERO).await?;
    if follow.is_some() {
        stage.start_daemon().await?;
        stage.wait_until_following().await?;
    }
    let traffic = async {
        shop::restock(&stage.shop_file(), 1..=KEYS)?;
        let mut random = fastrand::Rng::with_seed(1);
        let products = std::iter::repeat_with(|| popular_product(&mut random, KEYS));
        let served =
            steady(&application, REQUESTS_A_SECOND, products.take(REQUESTS_A_SECOND as usize * SECONDS))
                .await;
        if follow.is_some() {
            let is_fresh = async || Ok(application.stale_entries(1..=KEYS).await? == 0);
            wait_until("the changes to be followed", is_fresh).await?;
        }
        Ok(served)
    };
    let figures = Figures::measure(defence, &stage, &application, traffic).await?;
    Ok(Figures { stale_entries: Some(application.stale_entries(1..=KEYS).await?), ..figures })
}
