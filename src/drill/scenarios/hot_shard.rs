//! One key takes nearly all reads, and so one shard of a cluster serves them.

use std::time::Duration;

use super::common::{MAIN_FILE, UNDEFENDED};
use crate::drill::application::{Application, reader_options};
use crate::drill::shop::BESTSELLER;
use crate::drill::stage::{JobFile, Stage, wait_until};
use crate::drill::traffic::{Served, steady};
use crate::drill::{Comparison, DrillError, Figures, Goal};
use crate::reader::{Options, Outcome};

const KEYS: u64 = 1000;
const PER_SECOND: u32 = 3000;
const MEASURED_REQUESTS: usize = 6000;
const HOTKEYS: JobFile =
    ("hotkeys", "kind = 'hotkeys'\nevery = '1s'\n[split]\nprefixes = ['product:']\nabove = 200\ncopies = 9");

pub async fn run() -> Result<Comparison, DrillError> {
    let mut stage = Stage::cluster(MAIN_FILE, &[HOTKEYS]).await?;
    let plain = Application::start(&stage, "plain", None, Duration::ZERO).await?;
    plain.bulk_load(1..=KEYS, Duration::from_secs(3600)).await?;
    let undefended = measure(UNDEFENDED, &stage, &plain).await?;

    stage.start_daemon().await?;
    let without_memory = Options { hot_ttl: Duration::ZERO, ..reader_options() };
    let split = defended("split", &stage, without_memory, Outcome::Split).await?;
    let local = defended("local cache", &stage, reader_options(), Outcome::Local).await?;
    Ok(Comparison {
        scenario: "hot-shard",
        description: "3,000 requests a second to three shards, 90% of them for one key. The defended runs count\n\
                      from when the hotkeys job has found that key and every instance knows.",
        goals: vec![Goal {
            goal: "split: 40% of reads or less on the busiest shard",
            met: split.busiest_shard_share() <= 0.4,
        }],
        runs: vec![undefended, split, local],
    })
}

async fn defended(
    defence: &'static str,
    stage: &Stage,
    options: Options,
    sign: Outcome,
) -> Result<Figures, DrillError> {
    let application = Application::start(stage, "plain", Some(options), Duration::ZERO).await?;
    wait_until("the hotkeys job to find the hot key", async || {
        let served = traffic(&application, 1000).await;
        Ok(served.iter().filter(|request| request.outcome == Some(sign)).count() > served.len() * 8 / 10)
    })
    .await?;
    measure(defence, stage, &application).await
}

async fn measure(
    defence: &'static str,
    stage: &Stage,
    application: &Application,
) -> Result<Figures, DrillError> {
    Figures::measure(defence, stage, application, async { Ok(traffic(application, MEASURED_REQUESTS).await) })
        .await
}

async fn traffic(application: &Application, requests: usize) -> Vec<Served> {
    let mut random = fastrand::Rng::with_seed(1);
    let products =
        (0..requests).map(|_| if random.u8(..10) == 0 { random.u64(1..=KEYS) } else { BESTSELLER });
    steady(application, PER_SECOND, products).await
}
