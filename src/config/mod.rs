//! Reads the main file, the environment and the job files, and builds what they describe.
//!
//! The *main file* has the servers, caches and channels, and each *job file* one job. A *document* is one
//! file's values with the *problems* found in them. The *parts* are what was built, which a reload shares.

mod caches;
mod document;
mod environment;
mod error;
mod job_files;
mod main_file;
mod parts;
mod state_dir;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

pub use error::ConfigError;
pub use job_files::{documents as job_documents, schema as job_schema};
pub use main_file::{HttpSettings, LogFormat, LogSettings, MainFile};

use crate::cache::{Cache, Gates};
use crate::database::Database;
use crate::notify::Channel;
use crate::problem::Problem;
use crate::runner::{Inventory, NamedJob, Roster, Services, Setup, Tables};
use crate::state::{Folder, State, user_folder};
use crate::store::{Purpose, RedisSettings, Store};
use document::Document;
use parts::{Assembly, Parts};

pub const DEFAULT_PATH: &str = "/etc/cacheopsd/cacheopsd.toml";

/// Where a configuration comes from.
#[derive(Debug, Clone, Default)]
pub struct Sources {
    pub file: PathBuf,
    /// Variables such as `CACHEOPSD_REDIS__URL`; others are ignored.
    pub environment: Vec<(String, String)>,
    /// Replaces every address in `[redis]`.
    pub redis_url: Option<crate::secret::Secret>,
}

impl Sources {
    /// Just this file, whatever the environment says.
    #[cfg(feature = "internals")]
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { file: path.into(), ..Self::default() }
    }
}

/// A configuration with nothing wrong in it. No connection has been made yet.
pub struct Config {
    pub store: Store,
    pub state_dir: PathBuf,
    pub http: HttpSettings,
    pub log: LogSettings,
    pub databases: Vec<Database>,
    pub caches: Vec<Arc<Cache>>,
    pub channels: Vec<Channel>,
    /// By kind, in the order in which they had best run, then by name.
    pub jobs: Vec<NamedJob>,
    /// What the running jobs see of it. A reload keeps the same one, unless `[redis]` or `state_dir` changed.
    pub roster: Roster,
    /// A digest of this host and the main file's path, which a restart does not change.
    pub installation: u64,
    parts: Parts,
}

impl Config {
    /// Reads and checks everything, offline.
    pub fn load(sources: &Sources) -> Result<Self, ConfigError> {
        Self::load_beside(sources, &Parts::default())
    }

    /// The same, but whatever has not changed is shared with this configuration, and so keeps running.
    pub fn reload(&self, sources: &Sources) -> Result<Self, ConfigError> {
        Self::load_beside(sources, &self.parts)
    }

    fn load_beside(sources: &Sources, running: &Parts) -> Result<Self, ConfigError> {
        let needs_no_file =
            sources.file == Path::new(DEFAULT_PATH) && environment::names_redis(&sources.environment);
        let mut document = match sources.file.try_exists() {
            Ok(false) if needs_no_file => Document::empty("the environment"),
            _ => Document::read(&sources.file)?,
        };
        document.override_from(&sources.environment);
        let main = main_file::extract(&mut document);
        let file = std::path::absolute(&sources.file).unwrap_or_default();
        let base = file.parent().unwrap_or(Path::new(""));
        let mut assembly = Assembly { base, running, parts: Parts::default() };

        let redis = match &sources.redis_url {
            Some(url) => main.redis.map(|redis| redis.redirected(url)),
            None => main.redis,
        };
        let store =
            redis.and_then(|redis| document.check("redis", Store::new(&redis, base, Purpose::Maintenance)));
        let server =
            serde_json::json!({ "redis": document.raw(&["redis"]), "state": document.raw(&["state_dir"]) });
        let (store, roster) = assembly.keep("redis", &server, [], (store, Roster::default()));

        let mut tables = Tables { roster, ..Tables::default() };
        tables.databases =
            build_each(&mut document, &mut assembly, "databases", main.databases, |name, settings, _| {
                Ok((Database::new(name, &settings, base)?, BTreeSet::new()))
            });
        tables.channels =
            build_each(&mut document, &mut assembly, "channels", main.channels, |name, settings, _| {
                Ok((Channel::new(name, &settings, base)?, BTreeSet::new()))
            });
        // A reload must not end a pause that an application has asked for.
        let gates = assembly.keep("gates", &serde_json::Value::Null, [], Gates::default());
        tables.caches =
            build_each(&mut document, &mut assembly, "caches", main.caches, |name, settings, raw| {
                let mut setup = Setup::new(base, &tables);
                setup.database = settings.database.as_deref();
                Ok((Arc::new(caches::build(name, &settings, raw, &setup, &gates)?), setup.into_used()))
            });

        let jobs_dir = base.join(main.jobs_dir.as_deref().unwrap_or(Path::new("jobs")));
        let mut errors = ConfigError::default();
        let jobs =
            job_files::load(&jobs_dir, &mut tables, &mut assembly, &mut errors).unwrap_or_else(|error| {
                document
                    .report(Problem::new("jobs_dir", format!("cannot read {}: {error}", jobs_dir.display())));
                Vec::new()
            });
        errors.0.splice(0..0, document.into_problems());
        match store {
            Some(store) if errors.0.is_empty() => Ok(Self {
                store,
                state_dir: main
                    .state_dir
                    .map_or_else(|| state_dir::default_for(&file), |folder| base.join(folder)),
                http: main.http,
                log: main.log,
                databases: tables.databases.into_values().flatten().collect(),
                caches: tables.caches.into_values().flatten().collect(),
                channels: tables.channels.into_values().flatten().collect(),
                jobs,
                roster: tables.roster,
                installation: xxh3_64(format!("{:?} {file:?}", gethostname::gethostname()).as_bytes()),
                parts: assembly.parts,
            }),
            _ => Err(errors),
        }
    }

    /// For `run KIND --redis URL` with no file: each kind that needs none, on its defaults.
    pub fn for_url(url: &str) -> Result<Self, ConfigError> {
        let store = Store::new(&RedisSettings::from_url(url), Path::new("."), Purpose::Maintenance);
        let mut tables = Tables::default();
        let at_flag = |problem: Problem| ("--redis".to_owned(), Problem::new("", problem.message));
        Ok(Self {
            store: store.map_err(|problems| ConfigError(problems.into_iter().map(at_flag).collect()))?,
            state_dir: user_folder(),
            http: HttpSettings::default(),
            log: LogSettings::default(),
            databases: Vec::new(),
            caches: Vec::new(),
            channels: Vec::new(),
            jobs: job_files::without_files(&mut tables),
            roster: tables.roster,
            installation: 0,
            parts: Parts::default(),
        })
    }

    /// The job of this name or, failing that, every job of this kind.
    pub fn select(&self, name: &str) -> Result<Vec<NamedJob>, String> {
        let matching = |test: &dyn Fn(&NamedJob) -> bool| {
            Some(self.jobs.iter().filter(|job| test(job)).cloned().collect::<Vec<_>>())
                .filter(|jobs| !jobs.is_empty())
        };
        let names = self.jobs.iter().map(|job| job.name.as_str());
        matching(&|job| job.name == name)
            .or_else(|| matching(&|job| job.kind.name == name))
            .ok_or_else(|| crate::problem::unknown_name("job", name, names))
    }

    pub fn services(&self) -> Services {
        self.services_in(Folder::new(&self.state_dir, &self.store))
    }

    /// The same for a user at a terminal, whose own state folder stands in if the daemon's is closed to them.
    pub fn services_by_hand(&self) -> Services {
        let folder = Folder::new(&self.state_dir, &self.store);
        self.services_in(if folder.is_usable() { folder } else { Folder::new(&user_folder(), &self.store) })
    }

    fn services_in(&self, folder: Folder) -> Services {
        let services = Services::new(&self.store, State::new(folder, &self.store));
        self.publish(&services);
        services
    }

    /// Makes this the configuration that the running jobs see.
    pub fn publish(&self, services: &Services) {
        services.configure(Inventory {
            databases: self.databases.clone(),
            caches: self.caches.clone(),
            permanent_keys: self.jobs.iter().flat_map(|job| job.needs.must_not_be_evicted.clone()).collect(),
        });
        self.roster.configure(&self.databases, &self.caches, &self.jobs);
    }
}

/// Builds each named table of a section. One that has a problem maps to `None`.
///
/// `build` is also given the table as it was written, and also returns the tables that it used.
fn build_each<S, T: Clone + Send + Sync + 'static>(
    document: &mut Document,
    assembly: &mut Assembly,
    section: &str,
    tables: BTreeMap<String, Option<S>>,
    build: impl Fn(&str, S, &serde_json::Value) -> Result<(T, BTreeSet<String>), Vec<Problem>>,
) -> BTreeMap<String, Option<T>> {
    let written = document.raw(&[section]);
    let build = |(name, settings): (String, Option<S>)| {
        let (key, raw) = (format!("{section}.{name}"), &written[&name]);
        let built = settings.and_then(|settings| document.check(&key, build(&name, settings, raw)));
        (name, built.map(|(part, uses)| assembly.keep(&key, raw, uses, part)))
    };
    tables.into_iter().map(build).collect()
}
