//! Avalanche: entries that were loaded together expire together.

use std::collections::BTreeMap;
use std::time::Duration;

use redis::cmd;

use super::common::{Cliff, MAIN_FILE, REFRESH, UNDEFENDED, WARMUP, with_refresh};
use crate::drill::application::Application;
use crate::drill::stage::Stage;
use crate::drill::traffic::{Served, steady};
use crate::drill::{Comparison, DrillError, Figures, Goal};
use crate::reader::Options;
use crate::store::Batch;

const KEYS: u64 = 5000;
const SECONDS: usize = 4;

pub async fn run() -> Result<Comparison, DrillError> {
    let undefended = all_due(UNDEFENDED, "plain", None).await?;
    let jitter = spread_by_warmup().await?;
    let refresh = all_due("refresh", "logical", Some(with_refresh())).await?;
    Ok(Comparison {
        scenario: "avalanche",
        description: "5,000 keys are loaded at once, and each is read once a second. With jitter, warmup gives them\n\
                      1h ± 5m and time is wound forward to the busiest second of their expiries.",
        goals: vec![
            Goal { goal: "jitter: a peak under 25 queries a second", met: jitter.peak_qps < 25 },
            Goal { goal: "refresh: a peak under 25 queries a second", met: refresh.peak_qps < 25 },
        ],
        runs: vec![undefended, jitter, refresh],
    })
}

async fn read_every_key(application: &Application) -> Vec<Served> {
    steady(application, KEYS as u32, (1..=KEYS).cycle().take(KEYS as usize * SECONDS)).await
}

async fn all_due(
    defence: &'static str,
    cache: &str,
    options: Option<Options>,
) -> Result<Figures, DrillError> {
    let stage = Stage::standalone(MAIN_FILE, &[REFRESH]).await?;
    let cliff = Cliff::before(stage, cache, options, KEYS, Duration::ZERO).await?;
    cliff.measure(defence, read_every_key(&cliff.application)).await
}

/// The application is the undefended one: only the TTLs differ.
async fn spread_by_warmup() -> Result<Figures, DrillError> {
    let stage = Stage::standalone(MAIN_FILE, &[WARMUP]).await?;
    stage.run("warmup").await?;
    let application = Application::start(&stage, "plain", None, Duration::ZERO).await?;

    let (keys, ttls) = (application.keys(1..=KEYS), application.ask_each("PTTL", 1..=KEYS).await?);
    let skipped = busiest_second(&ttls) * 1000 - Cliff::LIFE.as_millis() as i64;
    // A key that would have expired in the skipped time would also have been loaded again.
    let mut wind = Batch::default();
    for (key, ttl) in keys.iter().zip(ttls).filter(|(_, ttl)| *ttl > skipped) {
        wind.push(key, cmd("PEXPIRE").arg(key).arg(ttl - skipped).take());
    }
    stage.store.send(wind).await?.decode::<()>()?;
    Figures::measure("jitter", &stage, &application, async { Ok(read_every_key(&application).await) }).await
}

fn busiest_second(ttl_millis: &[i64]) -> i64 {
    let mut expiries = BTreeMap::new();
    ttl_millis.iter().for_each(|ttl| *expiries.entry(ttl / 1000).or_insert(0) += 1);
    expiries.into_iter().max_by_key(|&(_, count)| count).map_or(0, |(second, _)| second)
}
