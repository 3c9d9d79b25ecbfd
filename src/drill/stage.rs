//! A whole installation in a temporary folder: Redis, the shop, a configuration, and its jobs.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::cmd;
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;

use super::server::{Cluster, SHARDS, Server};
use super::{DrillError, shop};
use crate::cache::Cache;
use crate::config::{Config, Sources};
use crate::daemon::Daemon;
use crate::database::Database;
use crate::entry::Ids;
use crate::jobs::follow::report::FollowReport;
use crate::reader::SetupError;
use crate::runner::{NamedJob, Options, Outcome, Report, Roster, Run, Services};
use crate::store::{Purpose, RedisSettings, Store};

/// Only a broken run waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A file of the jobs folder: its stem and its text.
pub type JobFile<'a> = (&'a str, &'a str);

/// Dropping it ends the jobs, then the servers, and then removes the files.
pub struct Stage {
    daemon: Option<Daemon>,
    backstage: Backstage,
    servers: Vec<Server>,
    folder: TempDir,
    sources: Sources,
    services: Services,
    roster: Roster,
    /// The daemon's own databases, once it runs.
    databases: Vec<Database>,
    /// For the stage's own commands.
    pub store: Store,
}

/// Jobs get their own threads, as they would have in a process of their own.
struct Backstage(Option<Runtime>);

impl Backstage {
    fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<T> {
        self.0.as_ref().expect("taken only when dropped").spawn(work)
    }
}

impl Drop for Backstage {
    fn drop(&mut self) {
        // A runtime cannot be dropped on a thread that is running another.
        let runtime = self.0.take();
        let _ = std::thread::spawn(move || drop(runtime)).join();
    }
}

impl Stage {
    pub async fn standalone(main_file: &str, jobs: &[JobFile<'_>]) -> Result<Self, DrillError> {
        Self::on(vec![Server::start(&[])?], main_file, jobs).await
    }

    pub async fn cluster(main_file: &str, jobs: &[JobFile<'_>]) -> Result<Self, DrillError> {
        Self::on(Cluster::start(SHARDS, &[])?.servers, main_file, jobs).await
    }

    async fn on(servers: Vec<Server>, main_file: &str, jobs: &[JobFile<'_>]) -> Result<Self, DrillError> {
        let folder = tempfile::Builder::new().prefix("cacheopsd-shop-").tempdir()?;
        let path = |name: &str| folder.path().join(name);
        fs::create_dir(path("config"))?;
        fs::create_dir(path("jobs"))?;
        fs::write(path("config/cacheopsd.toml"), main_file)?;
        jobs.iter().try_for_each(|(name, text)| fs::write(path(&format!("jobs/{name}.toml")), text))?;
        shop::execute(&path("config/shop.db"), shop::SCHEMA)?;

        // Whatever the files say, nothing here may touch a real server, port or state folder.
        let overrides = [
            ("CACHEOPSD_STATE_DIR", "../state"),
            ("CACHEOPSD_JOBS_DIR", "../jobs"),
            ("CACHEOPSD_HTTP__LISTEN", "127.0.0.1:0"),
        ];
        let sources = Sources {
            file: path("config/cacheopsd.toml"),
            environment: overrides.map(|(name, value)| (name.into(), value.into())).into(),
            redis_url: Some(servers[0].url().as_str().into()),
        };
        let config = Config::load(&sources)?;
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        Ok(Self {
            daemon: None,
            backstage: Backstage(Some(runtime)),
            store: connect(&servers[0])?,
            services: config.services(),
            roster: config.roster,
            databases: Vec::new(),
            servers,
            folder,
            sources,
        })
    }

    pub fn address(&self) -> String {
        self.servers[0].address()
    }

    /// Connections of their own, as another instance of the application would have.
    pub fn new_store(&self) -> Result<Store, DrillError> {
        connect(&self.servers[0])
    }

    pub fn shop_file(&self) -> PathBuf {
        self.folder.path().join("config/shop.db")
    }

    pub fn cache(&self, name: &str) -> Arc<Cache> {
        let cache = self.roster.lineup().caches.iter().find(|cache| cache.name == name).cloned();
        cache.expect("the stage's own main file has it")
    }

    fn job(&self, name: &str) -> NamedJob {
        self.roster.job(name).expect("it is one of the stage's own files")
    }

    /// One pass, as `cacheopsd run` makes it. A pass that fails is an error.
    pub async fn run(&self, name: &str) -> Result<Report, DrillError> {
        let (job, services) = (self.job(name), self.services.clone());
        let pass = self.backstage.spawn(async move {
            let report =
                match Run::claim(&job, &services, Options::default(), &CancellationToken::new()).await {
                    Ok(run) => run.finish().await,
                    Err(skipped) => *skipped,
                };
            let _ = services.observer.publish().await;
            report
        });
        let report = pass.await.map_err(|error| DrillError::Job(format!("{name}: {error}")))?;
        match report.outcome {
            Outcome::Ok | Outcome::Partial => Ok(report),
            Outcome::Failed | Outcome::Skipped => {
                Err(DrillError::Job(format!("{name}: {}", report.summary())))
            }
        }
    }

    /// Starts the daemon, which runs until the stage is dropped.
    pub async fn start_daemon(&mut self) -> Result<(), DrillError> {
        let config = Config::load(&self.sources)?;
        self.databases = config.databases.clone();
        let started = self.backstage.spawn(Daemon::start(config)).await;
        self.daemon = Some(started.map_err(|error| DrillError::Job(format!("daemon: {error}")))??);
        Ok(())
    }

    /// Stops the daemon as SIGTERM would.
    pub async fn stop_daemon(&mut self) {
        if let Some(daemon) = self.daemon.take() {
            let _ = self.backstage.spawn(daemon.stop()).await;
        }
    }

    /// Every statement that the daemon has sent to the database.
    pub fn daemon_queries(&self) -> u64 {
        self.databases.iter().map(Database::queries_sent).sum()
    }

    /// The GETs that each primary has served.
    pub async fn reads_by_shard(&self) -> Result<Vec<u64>, DrillError> {
        let mut reads = Vec::new();
        for primary in self.store.primaries().await? {
            reads.push(primary.info("commandstats").await?.part("cmdstat_get", "calls").unwrap_or(0));
        }
        Ok(reads)
    }

    /// Whether a pass of the job has ended.
    pub async fn has_run(&self, name: &str) -> bool {
        let _ = self.services.state.sync().await;
        self.services.board().pass(&self.job(name)).is_some()
    }

    /// Until the daemon's job `follow` has started and swept, that sweep could do the work of following.
    pub async fn wait_until_following(&self) -> Result<(), DrillError> {
        wait_until("the follow job", async || {
            let details = self.run("follow").await.ok().and_then(|report| report.details);
            let report = details.as_ref().and_then(|details| details.of::<FollowReport>());
            Ok(report.is_some_and(|report| report.gaps > 0 && report.unswept_millis.is_none()))
        })
        .await
    }

    /// A warmup's ranking, as `cacheopsd ranking` prints it.
    pub async fn ranking(&self, warmup: &str) -> Ids {
        let job = self.job(warmup);
        let needs = job.job.needs();
        let ranker = needs.ranking.expect("each of the stage's warmups has one");
        ranker.hottest(&self.services.state, &job.id, &needs.caches[0].layout, usize::MAX).await
    }

    /// It comes back empty, on the same port.
    pub fn restart_redis(&mut self) -> Result<(), DrillError> {
        Ok(self.servers[0].restart()?)
    }

    pub async fn flush(&self) -> Result<(), DrillError> {
        Ok(self.store.run(b"", cmd("FLUSHALL")).await?)
    }
}

fn connect(server: &Server) -> Result<Store, DrillError> {
    let settings = RedisSettings {
        timeout: crate::duration::Period(PATIENCE),
        ..RedisSettings::from_url(&server.url())
    };
    Ok(Store::new(&settings, ".".as_ref(), Purpose::Application).map_err(SetupError)?)
}

/// Polls until `condition` holds.
pub async fn wait_until(
    what: &'static str,
    mut condition: impl AsyncFnMut() -> Result<bool, DrillError>,
) -> Result<(), DrillError> {
    let started = Instant::now();
    while !condition().await? {
        if started.elapsed() > PATIENCE {
            return Err(DrillError::TimedOut(what));
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
    Ok(())
}
