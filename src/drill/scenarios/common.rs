//! The configuration and the set-up that several scenarios share.

use std::time::Duration;

use crate::drill::application::{Application, reader_options};
use crate::drill::stage::{JobFile, Stage, wait_until};
use crate::drill::traffic::Served;
use crate::drill::{DrillError, Figures};
use crate::filter::Format;
use crate::reader::{FilterOptions, Options, Rebuild};

pub(super) const UNDEFENDED: &str = "undefended";

pub(super) const MAIN_FILE: &str = r#"
[databases.shop]
url = "sqlite:shop.db"

[caches.plain]
key = "product:{id}"
query = "SELECT * FROM products WHERE id IN (:ids)"
ttl = "1h"
jitter = "5m"

[caches.marked]
key = "product:marked:{id}"
query = "SELECT * FROM products WHERE id IN (:ids)"
ttl = "1h"
null_marker = "NULL_CACHE"

[caches.logical]
key = "product:logical:{id}"
query = "SELECT * FROM products WHERE id IN (:ids)"
ttl = "1h"
null_marker = "NULL_CACHE"
envelope = { data = "product", expiry = "expire_time", unit = "millis" }
"#;

pub(super) const WARMUP: JobFile = (
    "warmup",
    "kind = 'warmup'\ncache = 'plain'\nids = 'SELECT id FROM products WHERE id <= 5000 ORDER BY id'",
);

pub(super) const REFRESH: JobFile =
    ("refresh", "kind = 'refresh'\ncache = 'logical'\nevery = '1h'\nahead = '1s'");

pub(super) const BLOOM: JobFile = (
    "bloom",
    "kind = 'bloom'\nkey = 'bloom:products'\nformat = 'guava'\nids = 'SELECT id FROM products'\n\
     application_adds = true\ncapacity = 20_000\nerror_rate = 0.001",
);

/// As [`BLOOM`] builds it.
pub(super) fn filter() -> Option<FilterOptions> {
    Some(FilterOptions::new("bloom:products", Format::Guava, 20_000, 0.001))
}

/// For readers that leave expired envelopes to [`REFRESH`].
pub(super) fn with_refresh() -> Options {
    Options { rebuild: Rebuild::Daemon("logical".into()), ..reader_options() }
}

/// Entries that a bulk load left all due at one moment.
pub(super) struct Cliff {
    pub stage: Stage,
    pub application: Application,
    pub products: u64,
    pub due_millis: i64,
    refreshed: bool,
}

impl Cliff {
    /// From the bulk load to the moment when its entries are due.
    pub const LIFE: Duration = Duration::from_secs(2);

    /// Loads the first `products` into `cache`. If that is the logical one, the daemon starts too.
    pub async fn before(
        stage: Stage,
        cache: &str,
        options: Option<Options>,
        products: u64,
        query_delay: Duration,
    ) -> Result<Self, DrillError> {
        let application = Application::start(&stage, cache, options, query_delay).await?;
        let due_millis = application.bulk_load(1..=products, Self::LIFE).await?;
        let mut cliff = Self { stage, application, products, due_millis, refreshed: cache == "logical" };
        if cliff.refreshed {
            cliff.stage.start_daemon().await?;
        }
        Ok(cliff)
    }

    pub async fn reached(&self) {
        let left = self.due_millis + 1 - crate::duration::unix_millis();
        tokio::time::sleep(Duration::from_millis(left.max(0) as u64)).await;
    }

    /// Counts until the daemon has rebuilt every entry, so that none of its queries is missed.
    pub async fn measure(
        &self,
        defence: &'static str,
        traffic: impl Future<Output = Vec<Served>>,
    ) -> Result<Figures, DrillError> {
        let Self { stage, application, .. } = self;
        let is_rebuilt = async || application.is_rebuilt(1..=self.products, self.due_millis).await;
        let run = async {
            let served = traffic.await;
            if self.refreshed {
                wait_until("the refresh job", is_rebuilt).await?;
            }
            Ok(served)
        };
        Figures::measure(defence, stage, application, run).await
    }
}
