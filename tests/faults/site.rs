//! A web site of *articles*, which are named by *slugs* and never invalidated. Follow jobs do that for it.
//!
//! | Key | Holds | Filled by |
//! |---|---|---|
//! | `page:SLUG` | Text that only the site can make | A visit, or a request from a warmup with `remember` |
//! | `article:SLUG` | JSON | The same |
//! | `slugs` | A filter | A bloom job with `new_ids_from` |
//!
//! Its visitors never stop. Its edits are among the [`crate::application`]'s steps, and stop with them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, Method, Response, Uri};
use redis::cmd;
use serde_json::json;
use tokio::runtime::Runtime;

use crate::following::PROMPT_READER;
use crate::link::Link;
use crate::support::Load;
use crate::support::sql::{Session, Sql};

pub const CACHES: [&str; 2] = ["page", "article"];
/// Every visitor reads these. The first is never edited, and is left to the daemons to fill.
pub const HOT: [&str; 6] = ["front", "news", "sport", "tea and 茶", "a?b=c#d", "weather"];
pub const TTL_SECONDS: i64 = 86_400;
pub const TOKEN: &str = "site-token-secret";
/// A part of every page.
pub const PROSE: &str = "a-page-of-prose";
/// The default `fill_concurrency`.
const MOST_AT_ONCE_FROM_A_DAEMON: usize = 8;
const COLD_ARTICLES: usize = 60;

#[derive(Default)]
pub struct Records {
    /// Each article's version. It is held during a commit, so a reader sees what a query would.
    pub articles: BTreeMap<String, u64>,
    /// Requests that promise 3 forbids.
    pub forbidden: Vec<String>,
    /// While it is set, every request gets a 503 that asks for a pause of so many seconds.
    pub retry_after: Option<u64>,
    pub refused: Vec<Instant>,
    pub leaves_the_front_page: bool,
    under_way: usize,
}

#[derive(Clone)]
pub struct Editor(Arc<Mutex<Records>>);

pub struct Site {
    pub editor: Editor,
    port: u16,
    _visitors: Load,
    _server: Runtime,
}

impl Site {
    pub fn start(link: &Link, sql: &Sql) -> Self {
        let editor = Editor(Arc::default());
        sql.execute("CREATE TABLE articles (slug text PRIMARY KEY, version bigint)");
        let (session, cold) = (sql.session(), (0..COLD_ARTICLES).map(|_| new_slug()));
        HOT.map(String::from).into_iter().chain(cold).for_each(|slug| editor.publish(&session, slug));

        let server =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = server.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (port, serving) = (listener.local_addr().unwrap().port(), editor.clone());
        let shared_link = Arc::new(Mutex::new(link.another()));
        let serve = async move |method: Method, uri: Uri, headers: HeaderMap| {
            let answer = move || serving.answer(&shared_link, &method, &uri, &headers);
            tokio::task::spawn_blocking(answer).await.unwrap()
        };
        server.spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());

        let (visited, mut link) = (editor.clone(), link.another());
        let _visitors = Load::repeat(Duration::from_millis(20), move || visited.visit(&mut link));
        Self { editor, port, _visitors, _server: server }
    }

    pub fn fill_url(&self) -> String {
        format!("http://127.0.0.1:{}/articles/{{slug}}", self.port)
    }

    pub fn records(&self) -> MutexGuard<'_, Records> {
        self.editor.records()
    }
}

impl Editor {
    fn records(&self) -> MutexGuard<'_, Records> {
        self.0.lock().unwrap()
    }

    fn any_slug(&self) -> String {
        fastrand::choice(self.records().articles.keys()).unwrap().clone()
    }

    /// Makes the article, or its next version.
    fn publish(&self, session: &Session, slug: String) {
        let mut records = self.records();
        let version = records.articles.get(&slug).map_or(1, |version| version + 1);
        session.execute(&format!(
            "INSERT INTO articles VALUES ('{slug}', 1) ON CONFLICT (slug) DO UPDATE SET version = {version}"
        ));
        records.articles.insert(slug, version);
    }

    pub fn edit(&self, session: &Session) {
        let slug = if fastrand::bool() { HOT[fastrand::usize(1..HOT.len())].into() } else { self.any_slug() };
        if slug != HOT[0] {
            self.publish(session, slug);
        }
    }

    /// One article goes, and one comes whose slug no headroom could foresee.
    pub fn replace(&self, session: &Session) {
        let slug = self.any_slug();
        if !HOT.contains(&&*slug) {
            let mut records = self.records();
            session.execute(&format!("DELETE FROM articles WHERE slug = '{slug}'"));
            records.articles.remove(&slug);
            drop(records);
            self.publish(session, new_slug());
        }
    }

    fn visit(&self, link: &mut Link) {
        for slug in HOT.into_iter().chain([&*self.any_slug()]) {
            if is_a_miss(link, slug) && !(slug == HOT[0] && self.records().leaves_the_front_page) {
                self.fill(link, slug);
            }
        }
    }

    /// With a pause between the query and the SETs, in which the row can change. False if there is no row.
    fn fill(&self, link: &mut Link, slug: &str) -> bool {
        let began = Instant::now();
        let Some(version) = self.records().articles.get(slug).copied() else { return false };
        std::thread::sleep(Duration::from_millis(fastrand::u64(..20)));
        let values = [format!("{PROSE} {version}"), json!({ "slug": slug, "version": version }).to_string()];
        for (cache, value) in CACHES.into_iter().zip(values) {
            let key = format!("{cache}:{slug}");
            link.attempt::<()>(cmd("SET").arg(&key).arg(value).arg(("EX", TTL_SECONDS)));
            if began.elapsed() > PROMPT_READER {
                link.insist::<()>(cmd("DEL").arg(&key));
            }
        }
        true
    }

    fn answer(
        &self,
        link: &Mutex<Link>,
        method: &Method,
        uri: &Uri,
        headers: &HeaderMap,
    ) -> Response<String> {
        let piece = uri.path().strip_prefix("/articles/").filter(|piece| !piece.contains('/'));
        let has_token = headers.get("authorization").is_some_and(|token| token == TOKEN);
        let mut records = self.records();
        if method != Method::GET || piece.is_none() || uri.query().is_some() || !has_token {
            records.forbidden.push(format!("{method} {uri}"));
        }
        if let Some(seconds) = records.retry_after {
            records.refused.push(Instant::now());
            // Error pages often quote the request.
            let page = format!("cannot serve {headers:?}");
            return Response::builder().status(503).header("retry-after", seconds).body(page).unwrap();
        }
        records.under_way += 1;
        if records.under_way > 2 * MOST_AT_ONCE_FROM_A_DAEMON {
            records.forbidden.push("too many requests at once".into());
        }
        drop(records);
        let slug = percent_encoding::percent_decode_str(piece.unwrap_or_default()).decode_utf8_lossy();
        let link = &mut *link.lock().unwrap();
        let is_found = !is_a_miss(link, &slug) || self.fill(link, &slug);
        self.records().under_way -= 1;
        Response::builder().status(if is_found { 200 } else { 404 }).body(PROSE.into()).unwrap()
    }
}

fn is_a_miss(link: &mut Link, slug: &str) -> bool {
    link.attempt::<Option<String>>(cmd("GET").arg(format!("page:{slug}"))).flatten().is_none()
}

fn new_slug() -> String {
    format!("{:016x}", fastrand::u64(..))
}
