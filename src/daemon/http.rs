//! The read-only pages. None of them waits for a server, and none reads a request body.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::core_tasks::{CoreTasks, Fault};
use super::page::inquiry::Inquiry;
use super::view::View;
use super::{metrics, page};

const LARGEST_REQUEST: usize = 64 * 1024;
/// So that clients cannot use up the file descriptors that the jobs need.
const MOST_CONNECTIONS: usize = 128;
const LONGEST_REQUEST: Duration = Duration::from_secs(5);
const LONGEST_CONNECTION: Duration = Duration::from_secs(30);
const TEXT: &str = "text/plain; charset=utf-8";
/// The status page may use its own script and style sheet, ask this daemon again, and do nothing else.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                              img-src data:; base-uri 'none'; form-action 'none'";

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {0}: {1}")]
pub struct ListenError(SocketAddr, std::io::Error);

/// Stops listening when it is dropped.
pub(super) struct Server {
    _task: CoreTasks,
}

impl Server {
    /// `None` if there is no address.
    pub async fn start(
        address: Option<SocketAddr>,
        view: &Arc<View>,
        fault: &Fault,
    ) -> Result<Option<Self>, ListenError> {
        let Some(address) = address else { return Ok(None) };
        let listener = TcpListener::bind(address).await.map_err(|error| ListenError(address, error))?;
        let task = CoreTasks::new(fault);
        task.spawn("the HTTP server", accept(listener, view.clone()));
        task.spawn("the status page's inquiry", keep_inquiring(view.clone()));
        Ok(Some(Self { _task: task }))
    }
}

async fn keep_inquiring(view: Arc<View>) {
    loop {
        let (services, lineup, running, is_visited) = {
            let facts = view.facts();
            let running = Vec::from_iter(facts.running.keys().cloned());
            (facts.services.clone(), facts.roster.lineup(), running, facts.inquiry.is_visited())
        };
        let seen = Inquiry::next(&services, &lineup.jobs, &running, is_visited).await;
        view.facts().inquiry.update(seen);
    }
}

async fn accept(listener: TcpListener, view: Arc<View>) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MOST_CONNECTIONS => match accepted {
                Ok((stream, _)) => _ = connections.spawn(serve(stream, view.clone())),
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

async fn serve(stream: TcpStream, view: Arc<View>) {
    let pages = service_fn(|request| {
        std::future::ready(Ok::<_, Infallible>(answer(request.method(), request.uri().path(), &view)))
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(LONGEST_REQUEST)
        .max_buf_size(LARGEST_REQUEST)
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), pages);
    let _ = tokio::time::timeout(LONGEST_CONNECTION, connection).await;
}

fn answer(method: &Method, path: &str, view: &View) -> Response<String> {
    let (status, content_type, body) = match path {
        _ if method != Method::GET && method != Method::HEAD => {
            (StatusCode::METHOD_NOT_ALLOWED, TEXT, "these pages are read-only\n".to_owned())
        }
        "/" => (StatusCode::OK, "text/html; charset=utf-8", page::render(&mut view.facts())),
        "/live.js" => (StatusCode::OK, "text/javascript; charset=utf-8", page::SCRIPT.to_owned()),
        "/style.css" => (StatusCode::OK, "text/css; charset=utf-8", page::STYLE.to_owned()),
        "/metrics" => match metrics::render(&view.facts()) {
            Ok(text) => (StatusCode::OK, metrics::CONTENT_TYPE, text),
            Err(_) => (StatusCode::INTERNAL_SERVER_ERROR, TEXT, String::new()),
        },
        "/healthz" => match view.facts().fault.reason() {
            None => (StatusCode::OK, TEXT, "ok\n".to_owned()),
            Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, TEXT, reason + "\n"),
        },
        "/readyz" => match &view.facts().reasons_not_ready()[..] {
            [] => (StatusCode::OK, TEXT, "ready\n".to_owned()),
            reasons => (StatusCode::SERVICE_UNAVAILABLE, TEXT, reasons.join("\n") + "\n"),
        },
        _ => (StatusCode::NOT_FOUND, TEXT, "there are /, /metrics, /healthz and /readyz\n".to_owned()),
    };
    Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, content_type)
        .header(header::ALLOW, "GET, HEAD")
        .header(header::CACHE_CONTROL, "no-store")
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(header::CONTENT_SECURITY_POLICY, CONTENT_POLICY)
        .body(body)
        .expect("the headers are constants")
}
