//! What the daemon does besides the jobs. Each chore has its own loop, so that a server that hangs
//! delays no other. That Redis is down is logged by the check for lost data, and not here.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::context::Context;
use super::vitals::{self, TREND_MILLIS, TrendPoint};
use crate::alerts::Alerts;
use crate::cache::{Backend, Cache, CacheError, replay_journal};
use crate::runner::cadence::until_beat;
use crate::runner::{Announcer, NamedJob, Services, Top};
use crate::store::Failure;

const SYNC_INTERVAL: Duration = Duration::from_millis(500);
const PUBLISH_INTERVAL: Duration = Duration::from_secs(1);
const SLOW_INTERVAL: Duration = Duration::from_secs(2);

/// Exchanges shared documents, and the count of our own reads, with the other hosts.
pub(super) async fn share_state(services: Services) {
    let sync = async {
        loop {
            sleep(until_beat(SYNC_INTERVAL)).await;
            let _ = services.state.sync().await;
        }
    };
    let publish = async {
        loop {
            sleep(until_beat(PUBLISH_INTERVAL)).await;
            let _ = services.observer.publish().await;
        }
    };
    tokio::join!(sync, publish);
}

/// Tells the other daemons of our jobs. Being a write, it also shows whether Redis takes any.
pub(super) async fn announce(
    context: Context,
    announcer: Arc<Mutex<Announcer>>,
    announced: watch::Sender<()>,
) {
    let (store, mut was_refused) = (context.services.impatient().store, false);
    loop {
        let (mut announcer, lineup) = (announcer.lock().await, context.roster.lineup());
        let result = announcer.announce(&store, &lineup.works).await;
        let neighbours = announcer.neighbours();
        drop(announcer);
        let conflict = neighbours.conflict_with(&lineup.works, store.namespace());
        context.roster.meet(neighbours);
        // One refusal may be a failover or a resharding under way.
        let refusal = result.err().filter(|error| error.failure == Failure::Unavailable);
        let is_lasting = std::mem::replace(&mut was_refused, refusal.is_some());
        {
            let mut facts = context.view.facts();
            facts.write_refusal = refusal.filter(|_| is_lasting).map(|error| error.to_string());
            if let (Some(conflict), None) = (&conflict, &facts.namespace_conflict) {
                tracing::warn!("{conflict}");
            }
            facts.namespace_conflict = conflict;
        }
        announced.send_replace(());
        sleep(if was_refused { SYNC_INTERVAL } else { until_beat(SLOW_INTERVAL) }).await;
    }
}

/// Notices that the hottest entries have gone without a flush, as when someone deletes them by pattern.
pub(super) async fn check_tops(context: Context) {
    let services = context.services.impatient();
    loop {
        let lineup = context.roster.lineup();
        let with_top = |job: &NamedJob| Some((job.name.clone(), Top::of(job, &services)?));
        let (names, tops): (Vec<_>, Vec<_>) = lineup.jobs.iter().filter_map(with_top).unzip();
        let are_gone = Top::are_gone(&tops, &services.store).await.unwrap_or_default();
        let gone: HashSet<String> = are_gone.into_iter().map(|place| names[place].clone()).collect();
        let any_is_gone = !gone.is_empty();
        context.view.facts().tops_gone = gone;
        sleep(until_beat(if any_is_gone { SYNC_INTERVAL } else { SLOW_INTERVAL })).await;
    }
}

/// Makes the second reads that other writers, or our own last life, still owe. Each cache's replay has a
/// task of its own, so that a database that hangs delays no other.
pub(super) async fn replay_journals(services: Services) {
    let (mut replays, mut running, mut failing) = (JoinSet::new(), HashSet::new(), HashSet::new());
    loop {
        let (backend, caches) = (services.backend(), services.caches());
        let names: Vec<&str> = caches.iter().map(|cache| cache.name.as_str()).collect();
        for (cache, has_journal) in caches.iter().zip(backend.have_journals(&names).await) {
            if has_journal && running.insert(cache.name.clone()) {
                replays.spawn(replay(services.backend(), cache.clone(), failing.remove(&cache.name)));
            }
        }
        sleep(until_beat(SLOW_INTERVAL)).await;
        while let Some(ended) = replays.try_join_next() {
            let (name, has_failed) = ended.expect("a replay panicked");
            running.remove(&name);
            failing.extend(has_failed.then_some(name));
        }
    }
}

/// Returns the cache's name, and whether it failed.
async fn replay(backend: Backend, cache: Arc<Cache>, was_failing: bool) -> (String, bool) {
    let result = replay_journal(&backend, &cache).await;
    match &result {
        Ok(0) | Err(CacheError::Store(_)) => {}
        Ok(retracted) => {
            tracing::warn!(
                cache = cache.name,
                retracted,
                "took back entries that an interrupted run left stale"
            )
        }
        Err(_) if was_failing => {}
        Err(error) => tracing::warn!(cache = cache.name, "cannot finish an interrupted run yet: {error}"),
    }
    (cache.name.clone(), result.is_err())
}

/// Measures the servers, once there are pages to show the figures on.
pub(super) async fn measure(context: Context) {
    context.until(|| context.view.facts().is_served).await;
    let may_sample =
        || context.roster.lineup().jobs.iter().filter_map(NamedJob::downcast).all(Alerts::may_sample);
    let show = |vitals, point: Option<TrendPoint>| {
        let mut facts = context.view.facts();
        if let Some(point) = point {
            facts.trend.retain(|old| (0..TREND_MILLIS).contains(&(point.millis - old.millis)));
            facts.trend.push_back(point);
        }
        facts.vitals = vitals;
    };
    vitals::keep_measuring(&context.services.observer, may_sample, show).await;
}
