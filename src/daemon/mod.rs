//! The long-running process: it schedules and supervises the jobs, watches Redis, and serves HTTP.
//!
//! A *core task* is one that the daemon cannot do without; if one dies, the process ends, so that its
//! supervisor starts a whole one. An *attachment* is all the core tasks that work on one Redis and one
//! state folder. The *view* is what the daemon knows about itself, for its pages.

mod alerting;
mod chores;
mod cold;
mod context;
mod core_tasks;
mod gone_jobs;
mod http;
mod metrics;
mod page;
mod scheduler;
mod supervisor;
mod systemd;
mod view;
mod vitals;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::config::{Config, ConfigError};
use crate::runner::{Announcer, Services};
use context::Context;
use core_tasks::{CoreTasks, Fault};
pub use http::ListenError;
use http::Server;
use view::View;

/// Within the unit's `TimeoutStopSec` of 30 s.
const LONGEST_DRAIN: Duration = Duration::from_secs(25);
/// How long the jobs wait at the start for a Redis that does not answer.
const FIRST_CHECK_PATIENCE: Duration = Duration::from_secs(3);

pub struct Daemon {
    config: Config,
    view: Arc<View>,
    fault: Fault,
    server: Option<Server>,
    attachment: Attachment,
    _watchdog: CoreTasks,
}

impl Daemon {
    /// Needs neither Redis nor a database to be up.
    pub async fn start(config: Config) -> Result<Self, ListenError> {
        let (services, fault) = (config.services(), Fault::default());
        let view = Arc::new(View::new(&services, &config.roster, &fault));
        let server = Server::start(config.http.listen, &view, &fault).await?;
        view.facts().is_served = server.is_some();
        tracing::info!(
            version = env!("CARGO_PKG_VERSION"),
            jobs = config.jobs.len(),
            redis = config.store.address(),
            "started"
        );
        let watchdog = CoreTasks::new(&fault);
        if let Some(interval) = systemd::watchdog_interval() {
            watchdog.spawn("the watchdog", feed_watchdog(interval, view.clone()));
        }
        let attachment = Attachment::start(&config, services, &view, &fault);
        systemd::ready(&format!("{} jobs", config.jobs.len()));
        Ok(Self { config, view, fault, server, attachment, _watchdog: watchdog })
    }

    /// The configuration that is running, whose [`Config::reload`] gives the next.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Ends, with the reason, once a core task has died. The caller should then stop the daemon and exit.
    pub async fn fault(&self) -> String {
        self.fault.wait().await
    }

    /// Changes over to a new configuration, or keeps the old one if the new is unusable.
    ///
    /// Only the jobs whose settings changed are stopped and started again.
    pub async fn reload(&mut self, config: Result<Config, ConfigError>) {
        systemd::reloading();
        let result = match config {
            Ok(config) => self.change_over(config).await.map_err(|error| error.to_string()),
            Err(error) => Err(error.to_string()),
        };
        match &result {
            Ok(()) => {
                tracing::info!("reloaded the configuration");
                systemd::ready(&format!("{} jobs", self.config.jobs.len()));
            }
            Err(problems) => {
                problems.lines().for_each(|problem| {
                    tracing::error!("reload failed, keeping the old configuration: {problem}")
                });
                systemd::ready("the last reload failed; running on the old configuration");
            }
        }
        self.view.facts().reload_refusal = result.err();
    }

    async fn change_over(&mut self, config: Config) -> Result<(), ListenError> {
        if config.http.listen != self.config.http.listen {
            self.server = Server::start(config.http.listen, &self.view, &self.fault).await?;
        }
        self.view.facts().is_served = self.server.is_some();
        if config.roster.is_same(&self.config.roster) {
            config.publish(&self.attachment.services);
        } else {
            self.attachment.drain().await;
            let (mut services, earlier) = (config.services(), &self.attachment.services.state);
            if services.state.folder().path() == earlier.folder().path() {
                services.state.inherit(earlier);
            }
            self.view.attach(&services, &config.roster);
            self.attachment = Attachment::start(&config, services, &self.view, &self.fault);
        }
        self.config = config;
        Ok(())
    }

    pub async fn stop(self) {
        tracing::info!("stopping");
        systemd::stopping();
        self.attachment.drain().await;
        tracing::info!("stopped");
    }
}

async fn feed_watchdog(interval: Duration, view: Arc<View>) {
    loop {
        // Taking the lock also shows that no core task is stuck with it.
        if view.facts().fault.reason().is_none() {
            systemd::feed_watchdog();
        }
        sleep(interval).await;
    }
}

struct Attachment {
    services: Services,
    announcer: Arc<tokio::sync::Mutex<Announcer>>,
    tasks: CoreTasks,
}

impl Attachment {
    fn start(config: &Config, services: Services, view: &Arc<View>, fault: &Fault) -> Self {
        let tasks = CoreTasks::new(fault);
        let context =
            Context { services: services.clone(), roster: config.roster.clone(), view: view.clone() };
        let announcer = Arc::new(Announcer::new(&services.host, config.installation).into());
        let ((checked, mut first_check), (announced, mut first_announcement)) =
            (watch::channel(()), watch::channel(()));
        tasks.spawn("the check for lost data", cold::keep_watch(services.clone(), view.clone(), checked));
        tasks
            .spawn("the announcements", chores::announce(context.clone(), Arc::clone(&announcer), announced));
        tasks.spawn(
            "the removal of old state",
            gone_jobs::keep_forgetting(context.clone(), config.installation),
        );
        tasks.spawn("the sharing of state", chores::share_state(services.clone()));
        tasks.spawn("the check for readiness", chores::check_tops(context.clone()));
        tasks.spawn("the journal's replay", chores::replay_journals(services.clone()));
        tasks.spawn("the measuring", chores::measure(context.clone()));
        tasks.spawn_stopping_itself("the supervision of jobs", |stop| async move {
            // The first pass must know whether the cache went cold while we were down, and its job's id.
            let informed = async { tokio::join!(first_check.changed(), first_announcement.changed()) };
            stop.run_until_cancelled(timeout(FIRST_CHECK_PATIENCE, informed)).await;
            supervisor::supervise_all(context, stop).await;
        });
        Self { services, announcer, tasks }
    }

    async fn drain(&self) {
        let drained = async {
            self.tasks.stop().await;
            self.services.finish().await;
            let store = self.services.impatient().store;
            let withdraw = async { self.announcer.lock().await.withdraw(&store).await };
            let last_words = async {
                tokio::join!(self.services.state.sync(), self.services.observer.publish(), withdraw)
            };
            let _ = timeout(Duration::from_secs(1), last_words).await;
        };
        if timeout(LONGEST_DRAIN, drained).await.is_err() {
            tracing::warn!(
                "gave up waiting for the jobs; the journal has the second reads that are still owed"
            );
        }
    }
}
