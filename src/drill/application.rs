//! The shop's web application: plain cache-aside, or the reader.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use redis::{FromRedisValue, Value, cmd};

use super::DrillError;
use super::shop::NEW_STOCK;
use super::stage::{PATIENCE, Stage};
use crate::database::{Database, DatabaseSettings, RowQuery};
use crate::entry::{Id, Ids, Kind, Layout, Renderer};
use crate::mutex::lock;
use crate::reader::{Options, Outcome, Reader, SetupError};
use crate::store::{Batch, Store};

/// Each has its own connection to Redis and, with the reader, its own memory.
pub const INSTANCES: usize = 5;

#[derive(Clone)]
pub struct Application {
    catalog: Arc<Catalog>,
    instances: Arc<[Instance]>,
    /// For setting the cache up and looking at it, apart from the traffic.
    store: Store,
}

enum Instance {
    /// GET; on a miss the query, and SET with a fixed TTL.
    Plain(Store),
    Defended(Reader),
}

/// The application's own access to the database.
struct Catalog {
    database: Database,
    query: RowQuery,
    layout: Layout,
    /// Renders values without any envelope.
    renderer: Renderer,
    delay: Duration,
    queries: Mutex<Vec<Instant>>,
}

impl Catalog {
    async fn values(&self, ids: &Ids) -> Result<Vec<Vec<u8>>, DrillError> {
        let rows = self.database.rows(&self.query, ids, &[Kind::Integer]).await?;
        let render = |row| {
            let mut value = Vec::new();
            Ok(self.renderer.write_text(row, 0, &mut value).map(|()| value)?)
        };
        rows.iter().map(render).collect()
    }

    async fn load(self: Arc<Self>, id: Id) -> Result<Option<Vec<u8>>, DrillError> {
        lock(&self.queries).push(Instant::now());
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        Ok(self.values(&Ids::from_iter([id.as_ref()])).await?.pop())
    }
}

/// The reader's defaults, but with time limits that a busy laptop does not trip.
pub fn reader_options() -> Options {
    Options { lock_wait: PATIENCE, load_timeout: PATIENCE, redis_timeout: PATIENCE, ..Options::default() }
}

impl Application {
    /// Reads through `cache` with the reader or, given no options, without. Each query takes `delay` more.
    pub async fn start(
        stage: &Stage,
        cache: &str,
        options: Option<Options>,
        delay: Duration,
    ) -> Result<Self, DrillError> {
        let cache = stage.cache(cache);
        let settings = DatabaseSettings { connections: 8, ..DatabaseSettings::for_url("sqlite:shop.db") };
        let database =
            Database::new("shop", &settings, &stage.shop_file().with_file_name("")).map_err(SetupError)?;
        let (query, _) = cache.query().expect("the application's caches have one");
        let mut bare = cache.layout.settings().clone();
        bare.envelope = None;
        let renderer = Layout::new(&bare).map_err(SetupError)?.bind(&database.describe(query).await?)?;

        let mut instances = Vec::new();
        for _ in 0..INSTANCES {
            let store = stage.new_store()?;
            for primary in store.primaries().await? {
                primary.query::<Value>(cmd("PING")).await?;
            }
            instances.push(match &options {
                Some(options) => {
                    Instance::Defended(Reader::new(&store, cache.layout.settings(), options.clone())?)
                }
                None => Instance::Plain(store),
            });
        }
        let (query, layout) = (query.clone(), cache.layout.clone());
        let catalog = Catalog { database, query, layout, renderer, delay, queries: Mutex::default() };
        Ok(Self { catalog: Arc::new(catalog), instances: instances.into(), store: stage.store.clone() })
    }

    /// Serves the request of this number. Returns whether it found a row and how, or `None` if it failed.
    pub async fn serve(&self, number: usize, product: u64) -> Option<(bool, Outcome)> {
        let (catalog, id) = (self.catalog.clone(), Id::from(product));
        match &self.instances[number % self.instances.len()] {
            Instance::Defended(reader) => {
                let answer = reader.get(product, || catalog.load(id)).await.ok()?;
                Some((answer.value.is_some(), answer.outcome))
            }
            Instance::Plain(store) => {
                let key = catalog.layout.key(id.as_ref(), 0);
                if store.run::<Option<Vec<u8>>>(&key, cmd("GET").arg(&key).take()).await.ok()?.is_some() {
                    return Some((true, Outcome::Hit));
                }
                let ttl = catalog.layout.ttl().as_millis() as u64;
                let Some(value) = catalog.load(id).await.ok()? else { return Some((false, Outcome::Loaded)) };
                store
                    .run::<()>(&key, cmd("SET").arg(&key).arg(value).arg("PX").arg(ttl).take())
                    .await
                    .ok()?;
                Some((true, Outcome::Loaded))
            }
        }
    }

    /// When each query since the last call began.
    pub fn take_queries(&self) -> Vec<Instant> {
        std::mem::take(&mut lock(&self.catalog.queries))
    }

    pub fn keys(&self, products: RangeInclusive<u64>) -> Vec<Vec<u8>> {
        products.map(|product| self.catalog.layout.key(Id::from(product).as_ref(), 0)).collect()
    }

    /// Sends this command for the key of each product.
    pub async fn ask_each<T: FromRedisValue>(
        &self,
        command: &str,
        products: RangeInclusive<u64>,
    ) -> Result<Vec<T>, DrillError> {
        let mut batch = Batch::default();
        self.keys(products).iter().for_each(|key| batch.push(key, cmd(command).arg(key).take()));
        Ok(self.store.send(batch).await?.decode()?)
    }

    /// How many of these restocked products are cached with their old stock.
    pub async fn stale_entries(&self, products: RangeInclusive<u64>) -> Result<u64, DrillError> {
        let entries: Vec<Option<String>> = self.ask_each("GET", products).await?;
        Ok(entries.iter().flatten().filter(|entry| !entry.contains(NEW_STOCK)).count() as u64)
    }

    /// Caches these products as a bulk load would, all due at the same moment, `life` from now.
    /// Returns that moment in Unix milliseconds.
    pub async fn bulk_load(&self, products: RangeInclusive<u64>, life: Duration) -> Result<i64, DrillError> {
        let mut ids = Ids::default();
        products.clone().for_each(|product| ids.push(Id::from(product).as_ref()));
        // SQLite returns them in the order of their ids.
        let values = self.catalog.values(&ids).await?;
        let due = crate::duration::unix_millis() + life.as_millis() as i64;
        let mut batch = Batch::with_capacity(values.len());
        for (key, value) in self.keys(products).iter().zip(values) {
            let mut set = cmd("SET");
            set.arg(key).arg(self.catalog.layout.seal(&value, due));
            if !self.catalog.layout.has_envelope() {
                set.arg("PXAT").arg(due);
            }
            batch.push(key, set);
        }
        self.store.send(batch).await?.decode::<()>()?;
        Ok(due)
    }

    /// Whether each of these envelopes now expires after `due`.
    pub async fn is_rebuilt(&self, products: RangeInclusive<u64>, due: i64) -> Result<bool, DrillError> {
        let values: Vec<Vec<u8>> = self.ask_each("GET", products).await?;
        Ok(values.iter().all(|value| self.catalog.layout.expiry_of(value) > Some(due)))
    }
}
