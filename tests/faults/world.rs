//! The servers, the two daemons, the application and the site that the faults strike.

use std::path::PathBuf;
use std::time::Duration;

use crate::application::{self, Application};
use crate::link::Link;
use crate::site::{self, Site};
use crate::support::sql::{Engine, Sql};
use crate::support::{Cluster, Daemon, Inbox, Project, Proxy, Redis, command, shop, wait_until};

pub const REDIS_PASSWORD: &str = "redis-ops-secret";
pub const WEBHOOK_TOKEN: &str = "webhook-token-secret";
/// The daemon that is never killed, so that its footprint shows any leak.
pub const SURVIVOR: usize = 1;
pub const FOREIGN_KEYS: u64 = 1200;

/// The pause after the snapshot is what lets the application's updates fall between our read and our write.
const SLOW_ROWS: &str = "SELECT products.* FROM products, (SELECT pg_sleep(0.1)) pause WHERE id IN (:ids)";
const SLOW_STOCK: &str = "SELECT id, stock FROM products, (SELECT pg_sleep(0.1)) pause WHERE id IN (:ids)";

pub enum Servers {
    /// The daemons reach it through the proxy.
    One(Redis, Proxy),
    Many(Cluster),
}

pub struct World {
    // Dropped in this order.
    pub application: Application,
    pub daemons: Vec<Daemon>,
    pub site: Site,
    pub projects: Vec<Project>,
    pub servers: Servers,
    pub sql_proxy: Proxy,
    pub sql: Sql,
    pub inbox: Inbox,
    /// What daemons that are gone had written.
    pub old_logs: String,
    /// In seconds since 1970.
    pub foreign_expiry: i64,
    /// On the [`crate::clock`]: when any lease that the last outage stranded has been taken over.
    pub takeover_ends: Duration,
    pub random: fastrand::Rng,
}

impl Servers {
    pub fn all(&self) -> &[Redis] {
        match self {
            Self::One(redis, _) => std::slice::from_ref(redis),
            Self::Many(cluster) => &cluster.nodes,
        }
    }

    pub fn primaries(&self) -> Vec<&Redis> {
        match self {
            Self::One(redis, _) => vec![redis],
            Self::Many(cluster) => cluster.primaries(),
        }
    }

    pub fn owner(&self, key: &str) -> &Redis {
        match self {
            Self::One(redis, _) => redis,
            Self::Many(cluster) => cluster.owner(key),
        }
    }

    pub fn add_the_daemons_user(&self) {
        for node in self.all() {
            node.add_user(
                "ops",
                REDIS_PASSWORD,
                "~* &* +@all -keys -flushall -flushdb -config +config|get -debug",
            );
        }
    }
}

impl World {
    pub fn start(is_cluster: bool, seed: u64) -> Self {
        let sql = crate::rig::server(Engine::Postgres, &["max_slot_wal_keep_size=1GB"], None);
        let (sql, inbox) = (shop::with_products(sql, application::PRODUCTS), Inbox::open());
        sql.execute("CREATE TABLE switch AS SELECT 1 AS id");
        let (servers, url) = if is_cluster {
            let cluster = Cluster::with_replicas();
            let url = cluster.url();
            (Servers::Many(cluster), url)
        } else {
            let redis = Redis::start();
            let proxy = Proxy::to(redis.port());
            let url = proxy.reroute(&redis.url());
            (Servers::One(redis, proxy), url)
        };
        servers.add_the_daemons_user();
        let (url, sql_proxy) =
            (url.replace("://", &format!("://ops:{REDIS_PASSWORD}@")), Proxy::to(sql.port()));
        let link = Link::new(servers.all()[0].url(), is_cluster);
        let site = Site::start(&link, &sql);
        let projects: Vec<Project> =
            (0..2).map(|_| project(&url, &sql_proxy.reroute(&sql.url()), &inbox, &site)).collect();
        let daemons = projects.iter().map(start_daemon).collect();
        let application = Application::start(link, site.editor.clone(), &sql, seed);
        let random = fastrand::Rng::with_seed(seed);
        let mut world = Self {
            application,
            daemons,
            site,
            projects,
            servers,
            sql_proxy,
            sql,
            inbox,
            old_logs: String::new(),
            foreign_expiry: 0,
            takeover_ends: Duration::ZERO,
            random,
        };
        world.furnish();
        world
    }

    /// Keys of another application that all expire together, and an entry that shows who wrote it.
    pub fn furnish(&mut self) {
        self.foreign_expiry = cacheopsd::internals::duration::unix_millis() / 1000 + 12 * 3600;
        let theirs = |n| {
            command(&["SET", &format!("{{other}}:{n}"), "theirs", "EXAT", &self.foreign_expiry.to_string()])
        };
        self.servers.owner("{other}").load((0..FOREIGN_KEYS).map(theirs));
        let key = format!("product:{}", application::UNCHANGING);
        let row = self.sql.value(&format!(
            "SELECT row_to_json(products) FROM products WHERE id = {}",
            application::UNCHANGING
        ));
        self.servers.owner(&key).run(&["SET", &key, &format!("{row} ")]);
    }

    pub fn replace_daemon(&mut self, index: usize) {
        self.daemons[index].kill();
        self.old_logs += &self.daemons[index].log();
        self.daemons[index] = start_daemon(&self.projects[index]);
    }

    pub fn set_clock(&self, index: usize, offset: &str) {
        // In one step, since the daemon reads it all the time.
        std::fs::rename(self.projects[index].write("clock.new", offset), self.projects[index].path("clock"))
            .unwrap();
    }

    /// Waits until a daemon has just journaled a large batch, whose second read is then a second away.
    pub fn wait_for_journal(&self, index: usize) {
        let old = self.state_files(index);
        let is_new_record = |file: PathBuf| {
            let is_record = file.file_name().unwrap().to_string_lossy().starts_with("journal.product");
            is_record && !old.contains(&file) && file.metadata().is_ok_and(|file| file.len() > 2000)
        };
        wait_until("a journal record", || self.state_files(index).into_iter().any(is_new_record));
    }

    pub fn state_files(&self, index: usize) -> Vec<PathBuf> {
        let list = |folder: PathBuf| {
            std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
        };
        list(self.projects[index].state_dir()).flat_map(list).collect()
    }
}

fn project(redis_url: &str, sql_url: &str, inbox: &Inbox, site: &Site) -> Project {
    let tables = format!(
        "timeout = '2s'\n[databases.shop]\nurl = {sql_url:?}\nquery_timeout = '2s'\n\
         [caches.product]\nkey = 'product:{{id}}'\nttl = '1d'\nquery = '{SLOW_ROWS}'\nnull_marker = 'NULL'\n\
         [caches.logical]\nkey = 'logical:{{id}}'\nttl = '4s'\nquery = '{SLOW_ROWS}'\nmax_removals = 1_000_000\n\
         envelope = {{ data = 'data', expiry = 'expiry', unit = 'millis' }}\n\
         [caches.timed]\nkey = 'timed:{{id}}'\nttl = '4s'\nquery = '{SLOW_STOCK}'\nmax_removals = 1_000_000\n\
         envelope = {{ data = 'data', expiry = 'expiry', unit = 'millis' }}\n\
         [caches.hash]\nkey = 'hash:{{id}}'\nttl = '1d'\nquery = '{SLOW_STOCK}'\nformat = 'hash'\n\
         [caches.listed]\nkey = 'listed:{{id}}'\nttl = '1d'\nquery = '{SLOW_STOCK}'\nmax_removals = 1_000_000\n\
         on_miss = 'not_found'\nnull_marker = 'NULL'\n\
         [caches.page]\nkey = 'page:{{slug}}'\nfill_url = '{}'\nfill_headers.Authorization = '{}'\n\
         [caches.article]\nkey = 'article:{{slug}}'\nttl = '1d'\nquery = 'SELECT * FROM articles WHERE slug IN (:ids)'\n\
         [channels.oncall]\nkind = 'webhook'\nurl = '{}'\n",
        site.fill_url(),
        site::TOKEN,
        inbox.url(WEBHOOK_TOKEN)
    );
    let (project, capacity) = (Project::new(redis_url, &tables), application::FILTER.capacity);
    let jobs = [
        ("warmup", "every = '1s'\ncache = 'product'\nids = 'SELECT id FROM products ORDER BY id'"),
        (
            "bloom",
            &format!(
                "every = '5s'\nkey = 'bloom'\nformat = 'guava'\ncapacity = {capacity}\nerror_rate = 0.001\n\
             ids = 'SELECT id FROM products'\nnew_ids = 'SELECT id FROM products WHERE id > :after'"
            ),
        ),
        (
            "refresh",
            "every = '3s'\ncache = 'logical'\nids = 'SELECT id FROM products ORDER BY id LIMIT 100'\nids_every = '3s'",
        ),
        ("hotkeys", "every = '2s'\n[split]\nprefixes = ['product:']\nabove = 200"),
        ("audit", "every = '3s'\n[smooth]\nprefixes = ['product:', 'import:']"),
        // It must not repair, or it would hide what the other jobs leave behind.
        ("verify", "every = '5s'\ncache = 'product'\nsample = 100"),
        ("alerts", "every = '500ms'\n[rules.job_failing]\nfor = '0s'\nkeep_firing_for = '0s'"),
    ];
    jobs.iter().for_each(|(kind, settings)| _ = project.job(kind, &format!("kind = '{kind}'\n{settings}")));
    let first = format!("ids = 'SELECT id FROM products ORDER BY id LIMIT {}'", application::LISTED);
    project.job("hash", &format!("kind = 'warmup'\nevery = '1s'\ncache = 'hash'\n{first}"));
    project.job(
        "listed",
        &format!("kind = 'refresh'\nevery = '3s'\ncache = 'listed'\nids_every = '3s'\n{first}"),
    );
    project.job("timed", "kind = 'refresh'\nevery = '3s'\ncache = 'timed'");
    project.job("switch", "kind = 'warmup'\nevery = '1s'\ncache = 'product'\nids = 'SELECT id FROM switch'");
    project.job("pages", "kind = 'warmup'\nevery = '1s'\ncache = 'page'\nremember = 20");
    // No scheduled sweep comes to hide a change that was missed.
    let follow = "kind = 'follow'\nevery = '1d'\nspread = '1s'\ntables.articles = 'slug'";
    site::CACHES.iter().for_each(|cache| _ = project.job(cache, &format!("{follow}\ncache = '{cache}'")));
    project.job(
        "slugs",
        &format!(
            "kind = 'bloom'\nevery = '10s'\nkey = 'slugs'\nformat = 'guava'\ncapacity = {capacity}\n\
             error_rate = 0.001\nids = 'SELECT slug FROM articles'\nnew_ids_from = 'page'"
        ),
    );
    project.write("clock", "+0");
    project
}

fn start_daemon(project: &Project) -> Daemon {
    let folders = ["/usr/lib", "/usr/lib64"].map(PathBuf::from).into_iter();
    let folders = folders.chain(std::fs::read_dir("/usr/lib").unwrap().flatten().map(|entry| entry.path()));
    let library = folders.map(|folder| folder.join("faketime/libfaketimeMT.so.1")).find(|file| file.exists());
    let mut daemon = project.command(&["daemon"]);
    daemon.env(
        "LD_PRELOAD",
        library.expect("libfaketime is missing: run scripts/test, or install libfaketime"),
    );
    daemon.env("FAKETIME_TIMESTAMP_FILE", project.path("clock")).env("FAKETIME_CACHE_DURATION", "1");
    project
        .daemon_from(daemon.env("FAKETIME_DONT_FAKE_MONOTONIC", "1").env("FAKETIME_FORCE_MONOTONIC_FIX", "0"))
}
