//! The read-only pages. None of them waits for a server, and none reads a request body.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::view::View;
use super::{ListenError, metrics};

/// Stops listening when it is dropped.
pub(super) struct Server {
    address: SocketAddr,
    _task: AbortOnDropHandle<std::io::Result<()>>,
}

impl Server {
    pub async fn start(address: SocketAddr, view: &Arc<View>) -> Result<Self, ListenError> {
        let listener = TcpListener::bind(address).await.map_err(|error| ListenError(address, error))?;
        let pages = Router::new()
            .route("/metrics", get(metrics))
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(readiness))
            .with_state(view.clone());
        Ok(Self {
            address,
            _task: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, pages).into_future())),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

async fn metrics(State(view): State<Arc<View>>) -> impl IntoResponse {
    let text = metrics::render(&view.facts());
    text.map(|text| ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], text))
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

async fn readiness(State(view): State<Arc<View>>) -> impl IntoResponse {
    match &view.facts().reasons_not_ready()[..] {
        [] => (StatusCode::OK, "ready\n".to_owned()),
        reasons => (StatusCode::SERVICE_UNAVAILABLE, reasons.join("\n") + "\n"),
    }
}
