//! A tour of the shipped configuration and jobs, on a private Redis and a small SQLite shop.

use std::time::{Duration, Instant};

use super::application::Application;
use super::shop::{self, BESTSELLER, PRODUCTS, popular_product};
use super::stage::{JobFile, Stage, wait_until};
use super::traffic::steady;
use super::{DrillError, Figures};
use crate::format::count;
use crate::runner::Report;

const MAIN_FILE: &str = include_str!("../../config/cacheopsd.toml");
const JOBS: &[JobFile] = &[
    ("warmup", include_str!("../../jobs/warmup.toml")),
    ("bloom", include_str!("../../jobs/bloom.toml")),
    ("refresh", include_str!("../../jobs/refresh.toml")),
    ("hotkeys", include_str!("../../jobs/hotkeys.toml")),
    ("audit", include_str!("../../jobs/audit.toml")),
    ("verify", include_str!("../../jobs/verify.toml")),
    ("follow", include_str!("../../jobs/follow.toml")),
    ("alerts", include_str!("../../jobs/alerts.toml")),
    ("remember", "kind = 'warmup'\ncache = 'product'\nevery = '30m'\nremember = 10_000"),
];

/// As many as the shipped warmup takes.
const TOP_PRODUCTS: u64 = 1000;
/// The access log has no view of this product, or of those after it.
const FIRST_ON_SALE: u64 = 7001;
const VISITS: usize = 3000;
const PER_SECOND: u32 = 3000;

/// Something to show, as soon as it has happened.
pub enum Scene<'a> {
    /// What comes next.
    Heading(&'a str),
    Remark(&'a str),
    Report(&'a Report),
}

/// Everything that it starts or creates is gone when it returns, or is dropped.
pub async fn run(show: impl Fn(Scene<'_>)) -> Result<(), DrillError> {
    let mut stage = Stage::standalone(MAIN_FILE, JOBS).await?;
    let application = Application::start(&stage, "product", None, Duration::ZERO).await?;
    show(Scene::Remark(&format!(
        "A shop of {} products in SQLite, a plain cache-aside application, and a private Redis at {}.",
        count(PRODUCTS),
        stage.address()
    )));
    show(Scene::Heading("Visitors arrive at a cold cache"));
    show(Scene::Remark(&visit(&stage, &application, BESTSELLER).await?));
    run_each_job(&stage, &application, &show).await?;
    stage.start_daemon().await?;
    stage.wait_until_following().await?;
    watch_the_daemon(&stage, &application, &show).await?;
    stage.stop_daemon().await;
    Ok(())
}

async fn run_each_job(
    stage: &Stage,
    application: &Application,
    show: &impl Fn(Scene<'_>),
) -> Result<(), DrillError> {
    show(Scene::Heading("The cache is emptied again, and this time warmed first, from the access log"));
    stage.flush().await?;
    show(Scene::Report(&stage.run("warmup").await?));
    show(Scene::Remark(&visit(stage, application, BESTSELLER).await?));

    show(Scene::Heading("A bloom filter turns away absent ids, and 100 expiring entries are rebuilt"));
    show(Scene::Report(&stage.run("bloom").await?));
    let logical = Application::start(stage, "product_logical", None, Duration::ZERO).await?;
    logical.bulk_load(1..=100, Duration::ZERO).await?;
    show(Scene::Report(&stage.run("refresh").await?));

    show(Scene::Heading("What is hot, what the cache holds, and whether anyone should be woken"));
    let mut random = fastrand::Rng::with_seed(1);
    let mut rush = || if random.bool() { BESTSELLER } else { popular_product(&mut random, TOP_PRODUCTS) };
    for job in ["hotkeys", "audit", "alerts"] {
        show(Scene::Report(&under_traffic(application, &mut rush, stage.run(job)).await?));
    }

    show(Scene::Heading("Three rows change, and nobody invalidates their entries"));
    shop::restock(&stage.shop_file(), 2..=4)?;
    show(Scene::Report(&stage.run("verify").await?));
    show(Scene::Report(&stage.run("follow").await?));
    Ok(())
}

async fn watch_the_daemon(
    stage: &Stage,
    application: &Application,
    show: &impl Fn(Scene<'_>),
) -> Result<(), DrillError> {
    show(Scene::Heading("The daemon starts. A sale begins, on products that no access log has seen"));
    let (mut random, began) = (fastrand::Rng::with_seed(2), Instant::now());
    let sale = || FIRST_ON_SALE - 1 + popular_product(&mut random, TOP_PRODUCTS);
    let is_learned = async || {
        let ranking = stage.ranking("remember").await;
        let on_sale =
            ranking.iter().filter(|id| id.to_text().parse().is_ok_and(|id: u64| id >= FIRST_ON_SALE));
        Ok(on_sale.count() as u64 >= TOP_PRODUCTS * 9 / 10)
    };
    under_traffic(application, sale, wait_until("the ranking to be learned", is_learned)).await?;
    let ranking = stage.ranking("remember").await;
    let hottest: Vec<String> = ranking.iter().take(5).map(|id| id.to_text()).collect();
    show(Scene::Remark(&format!(
        "After {:.0}s of traffic, a warmup with `remember` has ranked {} ids. The hottest are {}.",
        began.elapsed().as_secs_f64(),
        count(ranking.len() as u64),
        hottest.join(", ")
    )));

    show(Scene::Heading("Another row changes, and this time the daemon is following"));
    let (changed, began) = (FIRST_ON_SALE..=FIRST_ON_SALE, Instant::now());
    shop::restock(&stage.shop_file(), changed.clone())?;
    let is_gone = async || Ok(application.stale_entries(changed.clone()).await? == 0);
    wait_until("the change to be followed", is_gone).await?;
    show(Scene::Remark(&format!(
        "The stale entry of product {FIRST_ON_SALE} was gone {} ms after the UPDATE. SQLite is polled every 250 ms.",
        began.elapsed().as_millis()
    )));

    show(Scene::Heading("Redis is flushed"));
    stage.flush().await?;
    let (cache, began) = (stage.cache("product"), Instant::now());
    wait_until("the refill", async || Ok(cache.absent(&stage.store, &ranking).await?.is_empty())).await?;
    show(Scene::Remark(&format!(
        "With no command from anyone, the remembered products were back after {:.1}s.",
        began.elapsed().as_secs_f64()
    )));
    show(Scene::Remark(&visit(stage, application, FIRST_ON_SALE).await?));
    Ok(())
}

/// Visitors want the products from `first` on, and the earlier ones more often.
async fn visit(stage: &Stage, application: &Application, first: u64) -> Result<String, DrillError> {
    let mut random = fastrand::Rng::with_seed(1);
    let products = (0..VISITS).map(|_| first - 1 + popular_product(&mut random, TOP_PRODUCTS));
    let traffic = async { Ok(steady(application, PER_SECOND, products).await) };
    let figures = Figures::measure("", stage, application, traffic).await?;
    Ok(format!(
        "{} requests for popular products made {} database queries: a hit rate of {:.1}%.",
        count(figures.requests),
        count(figures.application_queries()),
        figures.hit_rate * 100.0
    ))
}

/// Visitors keep asking for `next_product` until the work is done.
async fn under_traffic<T>(
    application: &Application,
    mut next_product: impl FnMut() -> u64,
    work: impl Future<Output = T>,
) -> T {
    let traffic = async {
        loop {
            steady(application, PER_SECOND, std::iter::repeat_with(&mut next_product).take(VISITS)).await;
        }
    };
    tokio::select! {
        never = traffic => never,
        done = work => done,
    }
}
