//! A chat or paging service on loopback, which holds each request to that service's contract.

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::Value;

use crate::contracts::{self, ROUTING_KEY, SIGNING_SECRET, TOKEN};
use crate::support::wait_for;

#[derive(Debug, Clone)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub query: BTreeMap<String, String>,
    pub headers: BTreeMap<String, String>,
    pub bytes: usize,
    pub json: Value,
    pub at: Instant,
}

#[derive(Debug, Clone)]
pub struct Reply {
    pub status: u16,
    pub header: String,
    pub body: String,
}

impl Reply {
    pub fn new(status: u16, body: impl ToString) -> Self {
        Self { status, header: String::new(), body: body.to_string() }
    }

    pub fn with_header(self, header: &str) -> Self {
        Self { header: format!("{header}\r\n"), ..self }
    }
}

#[derive(Default)]
struct Record {
    requests: Vec<Request>,
    accepted: Vec<(Request, String)>,
    scripted: VecDeque<Reply>,
    outage: Option<Reply>,
}

pub struct Fake {
    kind: &'static str,
    port: u16,
    record: Arc<Mutex<Record>>,
    closed: Arc<AtomicBool>,
}

impl Fake {
    pub fn start(kind: &'static str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let fake = Self { kind, port, record: Arc::default(), closed: Arc::default() };
        let (record, closed) = (fake.record.clone(), fake.closed.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().take_while(|_| !closed.load(Ordering::SeqCst)).flatten() {
                serve(kind, stream, &record);
            }
        });
        fake
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}{}", self.port, contracts::path(self.kind))
    }

    /// The body of its `[channels.NAME]` table.
    pub fn settings(&self) -> String {
        let extra = match self.kind {
            "dingtalk" | "feishu" => format!("secret = {SIGNING_SECRET:?}"),
            "pagerduty" => format!("routing_key = {ROUTING_KEY:?}"),
            "webhook" => format!("token = {TOKEN:?}"),
            "telegram" => "chat_id = -1001".into(),
            _ => String::new(),
        };
        format!("kind = {:?}\nurl = {:?}\n{extra}\n", self.kind, self.url())
    }

    /// Answers the next request so, whatever it holds.
    pub fn answer_once(&self, reply: Reply) {
        self.record.lock().unwrap().scripted.push_back(reply);
    }

    /// Answers every request so, until it is given `None`.
    pub fn answer_always(&self, reply: Option<Reply>) {
        self.record.lock().unwrap().outage = reply;
    }

    pub fn requests(&self) -> Vec<Request> {
        self.record.lock().unwrap().requests.clone()
    }

    /// Each request that met the contract, with the text that a person would read.
    pub fn accepted(&self) -> Vec<(Request, String)> {
        self.record.lock().unwrap().accepted.clone()
    }

    pub fn texts(&self) -> Vec<String> {
        self.accepted().into_iter().map(|(_, text)| text).collect()
    }

    /// What a `webhook` has accepted about one rule.
    pub fn alerts(&self, rule: &str, status: &str) -> Vec<Value> {
        let all = self
            .accepted()
            .into_iter()
            .flat_map(|(request, _)| request.json["alerts"].as_array().unwrap().clone());
        all.filter(|alert| alert["labels"]["alertname"] == rule && alert["status"] == status).collect()
    }

    #[track_caller]
    pub fn wait_for_alert(&self, rule: &str, status: &str) -> Value {
        wait_for(&format!("{rule} to be {status}"), || self.alerts(rule, status).pop())
    }
}

impl Drop for Fake {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn serve(kind: &str, mut stream: TcpStream, record: &Mutex<Record>) -> Option<()> {
    let request = read_request(&stream)?;
    let mut record = record.lock().unwrap();
    record.requests.push(request.clone());
    let reply = record.scripted.pop_front().or(record.outage.clone()).unwrap_or_else(|| {
        let earlier: Vec<Instant> = record.accepted.iter().map(|(earlier, _)| earlier.at).collect();
        match contracts::check(kind, &request, &earlier) {
            Ok((reply, text)) => {
                record.accepted.push((request, text));
                reply
            }
            Err(reply) => reply,
        }
    });
    let Reply { status, header, body } = reply;
    let head =
        format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n{header}", body.len());
    stream.write_all(format!("{head}\r\n{body}").as_bytes()).ok()
}

fn read_request(stream: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let mut words = head.first()?.split(' ');
    let (method, target) = (words.next()?.to_owned(), words.next()?);
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let fields = head[1..].iter().filter_map(|line| line.split_once(": "));
    let headers: BTreeMap<_, _> =
        fields.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let mut body = vec![0; headers.get("content-length").map_or(Some(0), |length| length.parse().ok())?];
    reader.read_exact(&mut body).ok()?;
    Some(Request {
        method,
        path: path.to_owned(),
        query: url::form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
        headers,
        bytes: body.len(),
        json: serde_json::from_slice(&body).unwrap_or_default(),
        at: Instant::now(),
    })
}
