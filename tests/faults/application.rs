//! A cache-aside application. It does one thing at a time, so any stale entry is the daemons' doing.
//!
//! | Cache | Holds | Filled by |
//! |---|---|---|
//! | `product` | JSON | The application and a warmup |
//! | `hash` | Hashes | The application and a warmup |
//! | `logical` | Envelopes with no TTL | A refresh of a list |
//! | `timed` | Envelopes with a TTL | The application; a refresh finds them by SCAN |
//! | `listed` | JSON, whose absence reads as "no such row" | A refresh of a list |

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use cacheopsd::internals::duration::unix_millis;
use cacheopsd::internals::filter::{Format, Target};
use redis::cmd;

use crate::link::Link;
use crate::site::Editor;
use crate::support::Load;
use crate::support::sql::{Session, Sql};

pub const PRODUCTS: u64 = 1000;
pub const CACHES: [&str; 5] = ["product", "hash", "logical", "timed", "listed"];
/// The lists of `hash` and `listed` are this many of the lowest ids.
pub const LISTED: usize = 100;
/// The application never invalidates this product, so its own entry must stay.
pub const UNCHANGING: u64 = 2;
/// The logical lifetime of the `timed` entries that the application writes.
pub const TIMED_MILLIS: i64 = 4000;
/// Small enough for a long run's deletions to wear it out, so that it gets replaced.
pub const FILTER: Target = Target { capacity: 8000, error_rate: 0.001 };
/// Well inside `settle`. A slower commit has a longer bound, and a fault of its own. So after one that is
/// slow by accident, the application deletes again.
const PROMPT_COMMIT: Duration = Duration::from_millis(300);
/// Far fewer than the headroom, however long the daemons are away.
const MOST_INSERTS_A_ROUND: u32 = 100;

pub struct Model {
    /// Each live product's stock.
    pub rows: BTreeMap<u64, i64>,
    /// Committed ids that the filter rejected while it had not been lost.
    pub rejected: Vec<u64>,
    /// Live ids whose `listed` entry went, though the application had not deleted it.
    pub vanished: Vec<u64>,
    /// False from when Redis loses its data until the filter is back.
    pub expects_data: bool,
    /// When every `timed` key expires, in seconds since 1970.
    pub deadline: i64,
    pub is_working: bool,
    pub inserts: u32,
    pub session: Session,
    pub redis: Link,
    /// Ids whose `listed` entry it has seen since it last deleted it.
    seen: BTreeSet<u64>,
    next_id: u64,
    editor: Editor,
    random: fastrand::Rng,
}

pub struct Application {
    model: Arc<Mutex<Model>>,
    _load: Load,
}

impl Application {
    pub fn start(redis: Link, editor: Editor, sql: &Sql, seed: u64) -> Self {
        let model = Arc::new(Mutex::new(Model {
            rows: (1..=PRODUCTS).map(|id| (id, id as i64 % 500)).collect(),
            rejected: Vec::new(),
            vanished: Vec::new(),
            expects_data: false,
            deadline: unix_millis() / 1000 + 86_400,
            seen: BTreeSet::new(),
            is_working: false,
            inserts: 0,
            session: sql.session(),
            next_id: PRODUCTS + 1,
            redis,
            editor,
            random: fastrand::Rng::with_seed(seed),
        }));
        let shared = model.clone();
        Self { model, _load: Load::repeat(Duration::from_millis(3), move || shared.lock().unwrap().step()) }
    }

    /// The application waits for as long as this is held.
    pub fn hold(&self) -> MutexGuard<'_, Model> {
        self.model.lock().unwrap()
    }
}

impl Model {
    fn step(&mut self) {
        if !self.is_working {
            return;
        }
        let (id, listed) = (self.one_of_first(self.rows.len()), self.one_of_first(LISTED));
        self.read_listed(listed);
        match self.random.u8(..20) {
            _ if id == UNCHANGING || listed == UNCHANGING => {}
            0..5 => self.update(id),
            5 => self.update(listed),
            6 if self.inserts < MOST_INSERTS_A_ROUND => self.replace(id),
            _ => self.read(id),
        }
        match self.random.u8(..50) {
            0..4 => self.editor.edit(&self.session),
            4 if self.inserts < MOST_INSERTS_A_ROUND => self.editor.replace(&self.session),
            _ => {}
        }
        let hot = cmd("GET").arg("product:1").take();
        (0..4).for_each(|_| _ = self.redis.attempt::<()>(&hot));
    }

    fn one_of_first(&mut self, count: usize) -> u64 {
        *self.rows.keys().nth(self.random.usize(..count)).unwrap()
    }

    pub fn expect_loss_of_data(&mut self) {
        self.expects_data = false;
        self.seen.clear();
    }

    /// Invalidates some rows inside a transaction that commits only after this long.
    pub fn update_slowly(&mut self, delay: Duration) {
        let ids: Vec<u64> = self.rows.keys().copied().filter(|&id| id != UNCHANGING).take(20).collect();
        self.session.execute("BEGIN");
        for &id in &ids {
            self.session.execute(&format!("UPDATE products SET stock = stock + 1 WHERE id = {id}"));
            self.rows.entry(id).and_modify(|stock| *stock += 1);
            self.invalidate(id);
        }
        std::thread::sleep(delay);
        self.session.execute("COMMIT");
    }

    fn update(&mut self, id: u64) {
        let stock = self.random.i64(1000..1_000_000);
        self.change(id, &format!("UPDATE products SET stock = {stock} WHERE id = {id}"));
        self.rows.insert(id, stock);
    }

    /// One product goes, and another comes.
    fn replace(&mut self, id: u64) {
        let new = self.next_id;
        self.change(new, &format!("INSERT INTO products SELECT {new}, name, category, price, 0, active, description, updated_at FROM products WHERE id = {id}"));
        (self.next_id, self.inserts) = (new + 1, self.inserts + 1);
        self.rows.insert(new, 0);
        self.read(new);
        if id != 1 {
            self.change(id, &format!("DELETE FROM products WHERE id = {id}"));
            self.rows.remove(&id);
        }
    }

    /// Invalidates after the commit, or inside the transaction.
    fn change(&mut self, id: u64, statement: &str) {
        self.session.execute(&format!("BEGIN; {statement}"));
        let early = self.random.bool().then(Instant::now).inspect(|_| self.invalidate(id));
        self.session.execute("COMMIT");
        if early.is_none_or(|began| began.elapsed() > PROMPT_COMMIT) {
            self.invalidate(id);
        }
    }

    fn invalidate(&mut self, id: u64) {
        self.seen.remove(&id);
        for cache in CACHES {
            self.redis.insist::<()>(cmd("DEL").arg(format!("{cache}:{id}")));
        }
    }

    fn read_listed(&mut self, id: u64) {
        match self.redis.attempt::<bool>(cmd("EXISTS").arg(format!("listed:{id}"))) {
            Some(true) if self.expects_data => _ = self.seen.insert(id),
            Some(false) if self.seen.remove(&id) => self.vanished.push(id),
            _ => {}
        }
    }

    fn read(&mut self, id: u64) {
        let mut lookup = cmd("BITFIELD").arg("bloom").take();
        for position in Format::Guava.positions(id.to_string().as_bytes(), Format::Guava.size(FILTER)) {
            lookup.arg(("GET", "u1", position));
        }
        if self.expects_data && self.redis.attempt::<Vec<u8>>(&lookup).is_some_and(|bits| bits.contains(&0)) {
            self.rejected.push(id);
        }
        let key = format!("product:{id}");
        if self.redis.attempt::<Option<String>>(cmd("GET").arg(&key)) == Some(None) {
            let row =
                self.session.query(&format!("SELECT row_to_json(products) FROM products WHERE id = {id}"));
            self.redis.attempt::<()>(cmd("SET").arg(&key).arg(&row[0][0]).arg(("EX", 86_400)));
        }
        // A quarter of the products are enough to keep the refresh of `timed` busy.
        if id.is_multiple_of(4) {
            let (stock, deadline) = (self.rows[&id], self.deadline);
            let envelope = serde_json::json!({ "data": { "id": id, "stock": stock }, "expiry": unix_millis() + TIMED_MILLIS });
            self.redis.attempt::<()>(
                cmd("SET").arg(format!("timed:{id}")).arg(envelope.to_string()).arg(("NX", "EXAT", deadline)),
            );
            let fill = "if redis.call('EXISTS', KEYS[1]) == 0 then redis.call('HSET', KEYS[1], unpack(ARGV)) redis.call('EXPIRE', KEYS[1], 86400) end";
            self.redis.attempt::<()>(cmd("EVAL").arg((
                fill,
                1,
                format!("hash:{id}"),
                "id",
                id,
                "stock",
                stock,
            )));
        }
    }
}
