//! Cold restart: Redis comes back empty, and every first read of a key is a query.

use std::convert::Infallible;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::common::{MAIN_FILE, UNDEFENDED};
use crate::drill::application::Application;
use crate::drill::shop::{PRODUCTS, popular_product};
use crate::drill::stage::{Stage, wait_until};
use crate::drill::traffic::steady;
use crate::drill::{Comparison, DrillError, Figures, Goal};

const HOTTEST: u64 = 5000;
const REQUESTS: usize = 4000;
const PER_SECOND: u32 = 2000;

pub async fn run() -> Result<Comparison, DrillError> {
    let undefended = restart(UNDEFENDED, None).await?;
    let by_query = restart("warmup", Some("plain")).await?;
    let by_url = restart("fill_url", Some("by_url")).await?;
    Ok(Comparison {
        scenario: "cold-restart",
        description: "Redis restarts with nothing in it. The daemon notices and refills the hottest 5,000 products,\n\
                      from SQL or by asking the application. Visitors then return, at 2,000 requests a second.",
        goals: vec![
            Goal { goal: "warmup: a hit rate of 90%", met: by_query.hit_rate >= 0.9 },
            Goal { goal: "fill_url: a hit rate of 90%", met: by_url.hit_rate >= 0.9 },
        ],
        runs: vec![undefended, by_query, by_url],
    })
}

/// `warmed` names the cache that the daemon keeps warm. Both describe the application's keys.
async fn restart(defence: &'static str, warmed: Option<&str>) -> Result<Figures, DrillError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let main_file = format!(
        "{MAIN_FILE}[caches.by_url]\nkey = 'product:{{id}}'\nfill_url = 'http://{address}/products/{{id}}'\n"
    );
    let warmup = format!(
        "kind = 'warmup'\ncache = '{}'\nevery = '1h'\nids = 'SELECT id FROM products ORDER BY id LIMIT {HOTTEST}'",
        warmed.unwrap_or("plain")
    );
    let mut stage = Stage::standalone(&main_file, &[("warmup", &warmup)]).await?;
    let application = Application::start(&stage, "plain", None, Duration::ZERO).await?;
    let _site = AbortOnDropHandle::new(tokio::spawn(serve_pages(listener, application.clone())));

    let is_warm =
        async || Ok(warmed.is_none() || !application.ask_each("EXISTS", 1..=HOTTEST).await?.contains(&false));
    application.bulk_load(1..=HOTTEST, Duration::from_secs(3600)).await?;
    if warmed.is_some() {
        stage.start_daemon().await?;
        wait_until("the first warmup", async || Ok(stage.has_run("warmup").await)).await?;
    }

    stage.restart_redis()?;
    let refill_and_visit = async {
        wait_until("the refill", is_warm).await?;
        let mut random = fastrand::Rng::with_seed(1);
        let products = (0..REQUESTS).map(|_| popular_product(&mut random, PRODUCTS));
        Ok(steady(&application, PER_SECOND, products).await)
    };
    Figures::measure(defence, &stage, &application, refill_and_visit).await
}

/// The application's product pages, at `/products/ID`.
async fn serve_pages(listener: TcpListener, application: Application) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let application = application.clone();
        let page = service_fn(move |request: Request<_>| {
            let product = request.uri().path().strip_prefix("/products/").and_then(|id| id.parse().ok());
            let application = application.clone();
            async move {
                let mut response = Response::new(String::new());
                *response.status_mut() = match application.serve(0, product.unwrap_or(0)).await {
                    Some((true, _)) => StatusCode::OK,
                    Some((false, _)) => StatusCode::NOT_FOUND,
                    None => StatusCode::INTERNAL_SERVER_ERROR,
                };
                Ok::<_, Infallible>(response)
            }
        });
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), page));
    }
}
