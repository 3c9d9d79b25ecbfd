//! A webhook receiver that keeps what it accepts, and can refuse or hang.

use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use serde_json::Value;
use tokio::runtime::Runtime;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mood {
    Accepting,
    Refusing,
    Hanging,
}

pub struct Inbox {
    port: u16,
    state: Arc<Mutex<(Mood, Vec<String>)>>,
    _runtime: Runtime,
}

impl Inbox {
    pub fn open() -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (port, state) =
            (listener.local_addr().unwrap().port(), Arc::new(Mutex::new((Mood::Accepting, Vec::new()))));
        let shared = state.clone();
        let receive = async move |uri: axum::http::Uri, body: String| {
            let mood = shared.lock().unwrap().0;
            match mood {
                Mood::Accepting => shared.lock().unwrap().1.push(body),
                // Error pages often quote the path, which is the secret.
                Mood::Refusing => return (StatusCode::SERVICE_UNAVAILABLE, format!("cannot serve {uri}")),
                Mood::Hanging => std::future::pending().await,
            }
            (StatusCode::OK, String::new())
        };
        runtime.spawn(axum::serve(listener, axum::Router::new().fallback(receive)).into_future());
        Self { port, state, _runtime: runtime }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}/{path}", self.port)
    }

    pub fn set_mood(&self, mood: Mood) {
        self.state.lock().unwrap().0 = mood;
    }

    pub fn bodies(&self) -> Vec<String> {
        self.state.lock().unwrap().1.clone()
    }

    /// How often it has been told that a rule is `firing` or `resolved`.
    pub fn count(&self, rule: &str, status: &str) -> usize {
        let alerts = |body: &String| {
            serde_json::from_str::<Value>(body).unwrap()["alerts"].as_array().unwrap().clone()
        };
        let matches = |alert: &Value| alert["labels"]["alertname"] == rule && alert["status"] == status;
        self.bodies().iter().flat_map(alerts).filter(matches).count()
    }
}
