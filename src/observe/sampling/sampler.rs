//! Deciding when to listen to which node, for all subscribers together.
//!
//! Each node that somebody wants has one *listener*, a task that ends with the last such subscription.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use super::clients::Clients;
use super::monitor::{self, Manner};
use super::outcomes::Outcomes;
use super::{Burst, Caches, LastRefusal, SampleError};
use crate::backoff::Backoff;
use crate::mutex::lock;
use crate::observe::in_time;
use crate::store::{Node, Store};

const SHORTEST_BURST: Duration = Duration::from_millis(5);
/// What one burst should hold. Its bytes stay in the server's memory if nobody reads them.
const BURST_BYTES: f64 = 1024.0 * 1024.0;
const BURST_USES: f64 = 2000.0;
const MOST_SLICES: usize = 5;
const USES_A_SLICE: usize = 5;
/// The part of its time for which even the busiest node is listened to. MONITOR halves its speed.
const LEAST_DUTY: f64 = 0.005;
/// After this many bursts without a use, a node is listened to only now and then.
const IDLE_AFTER: u32 = 10;
const IDLE_PAUSE: Duration = Duration::from_secs(2);
const RETRIES: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(2) };
const FIND_PRIMARIES_EVERY: Duration = Duration::from_secs(2);
/// A subscriber that falls further behind loses bursts.
const BURSTS_QUEUED: usize = 256;

/// How much of a node's time a subscriber asks for. The highest request is served.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effort {
    /// For ever: a quarter of a quiet node's time, and about a thousand commands a second of a busy one's.
    Background,
    /// For a result within seconds: most of a quiet node's time, and little more of a busy one's.
    Eager,
    /// Most of any node's time, for a moment.
    Full,
}

impl Effort {
    /// The part of the time to spend listening.
    fn duty(self, commands_a_second: f64) -> f64 {
        let (most, free_commands_a_second) = match self {
            Self::Background => (0.25, 1000.0),
            Self::Eager => (0.8, 3000.0),
            Self::Full => (0.8, f64::INFINITY),
        };
        (free_commands_a_second / commands_a_second.max(1.0)).clamp(LEAST_DUTY, most)
    }

    fn longest_burst(self) -> Duration {
        Duration::from_millis(if self == Self::Full { 50 } else { 100 })
    }
}

/// One node's burst, or why it has none.
#[derive(Debug, Clone)]
pub struct Sampled {
    pub node: Node,
    pub burst: Result<Arc<Burst>, SampleError>,
}

#[derive(Clone)]
pub struct Sampler(Arc<Shared>);

struct Shared {
    store: Store,
    caches: Mutex<Arc<Caches>>,
    audience: Mutex<Audience>,
    /// Somebody wants more than before.
    demand: Notify,
}

#[derive(Default)]
struct Audience {
    subscribers: Vec<Subscriber>,
    primaries: Vec<Node>,
    listeners: HashMap<String, JoinHandle<()>>,
    refusals: HashMap<String, LastRefusal>,
}

struct Subscriber {
    /// Without one it wants every primary, with outcomes.
    node: Option<Node>,
    effort: Effort,
    even_if_endless: bool,
    sender: mpsc::Sender<Sampled>,
}

/// Nodes are listened to for as long as it lives and [`Self::next`] is being called.
pub struct Subscription {
    sampler: Sampler,
    node: Option<Node>,
    sender: mpsc::Sender<Sampled>,
    receiver: mpsc::Receiver<Sampled>,
    next_search: Instant,
}

impl Sampler {
    pub fn new(store: &Store) -> Self {
        let caches = Mutex::new(Arc::new(Caches::new(store.namespace(), [])));
        Self(Arc::new(Shared {
            store: store.clone(),
            caches,
            audience: Mutex::default(),
            demand: Notify::new(),
        }))
    }

    pub fn caches(&self) -> Arc<Caches> {
        lock(&self.0.caches).clone()
    }

    pub(in crate::observe) fn set_caches(&self, caches: Caches) {
        *lock(&self.0.caches) = Arc::new(caches);
    }

    /// The application's uses on every primary, with the outcome of each lookup.
    pub fn subscribe(&self, effort: Effort) -> Subscription {
        self.enrol(None, effort, false)
    }

    /// One node's uses with [`Effort::Full`], which need not have outcomes. `even_if_endless` accepts
    /// the risk where the server cannot end a burst, as on a replica.
    pub fn subscribe_to(&self, node: &Node, even_if_endless: bool) -> Subscription {
        self.enrol(Some(node.clone()), Effort::Full, even_if_endless)
    }

    fn enrol(&self, node: Option<Node>, effort: Effort, even_if_endless: bool) -> Subscription {
        let (sender, receiver) = mpsc::channel(BURSTS_QUEUED);
        let subscriber = Subscriber { node: node.clone(), effort, even_if_endless, sender: sender.clone() };
        lock(&self.0.audience).subscribers.push(subscriber);
        self.0.demand.notify_waiters();
        Subscription { sampler: self.clone(), node, sender, receiver, next_search: Instant::now() }
    }

    /// It also replaces a listener that has died.
    fn start_listeners(&self, nodes: &[Node]) {
        let listeners = &mut lock(&self.0.audience).listeners;
        listeners.retain(|_, listener| !listener.is_finished());
        for node in nodes {
            let start = || tokio::spawn(Listener::new(self.clone(), node.clone()).run());
            listeners.entry(node.name().to_owned()).or_insert_with(start);
        }
    }
}

impl Subscription {
    pub fn set_effort(&self, effort: Effort) {
        let subscribers = &mut lock(&self.sampler.0.audience).subscribers;
        let own = subscribers.iter_mut().find(|subscriber| subscriber.sender.same_channel(&self.sender));
        if own.is_some_and(|own| std::mem::replace(&mut own.effort, effort) < effort) {
            self.sampler.0.demand.notify_waiters();
        }
    }

    /// Waits for the next burst or failure on any node, for ever if no primary can be found. It is
    /// safe to cancel.
    pub async fn next(&mut self) -> Sampled {
        loop {
            if Instant::now() >= self.next_search {
                if let Some(node) = &self.node {
                    self.sampler.start_listeners(std::slice::from_ref(node));
                } else if let Ok(primaries) = in_time(self.sampler.0.store.primaries()).await {
                    lock(&self.sampler.0.audience).set_primaries(&primaries);
                    self.sampler.start_listeners(&primaries);
                }
                self.next_search = Instant::now() + FIND_PRIMARIES_EVERY;
            }
            if let Ok(Some(sampled)) = timeout_at(self.next_search, self.receiver.recv()).await {
                return sampled;
            }
        }
    }
}

/// What all subscribers together want of one node.
struct Demand {
    effort: Effort,
    outcomes: bool,
    even_if_endless: bool,
}

impl Audience {
    /// What a node refused as a replica, it may allow as a primary.
    fn set_primaries(&mut self, primaries: &[Node]) {
        for promoted in primaries.iter().filter(|node| !self.primaries.contains(node)) {
            self.refusals.remove(promoted.name());
        }
        self.primaries = primaries.to_vec();
    }

    fn subscribers_of(&mut self, node: &Node) -> impl Iterator<Item = &Subscriber> + Clone {
        self.subscribers.retain(|subscriber| !subscriber.sender.is_closed());
        let (is_primary, node) = (self.primaries.contains(node), node.clone());
        self.subscribers
            .iter()
            .filter(move |subscriber| subscriber.node.as_ref().map_or(is_primary, |own| *own == node))
    }

    /// With no demand the listener is struck off at once, so that a new subscriber starts another.
    fn demand_for(&mut self, node: &Node) -> Option<Demand> {
        let demand = {
            let subscribers = self.subscribers_of(node);
            subscribers.clone().map(|subscriber| subscriber.effort).max().map(|effort| Demand {
                effort,
                outcomes: subscribers.clone().any(|subscriber| subscriber.node.is_none()),
                even_if_endless: subscribers.clone().any(|subscriber| subscriber.even_if_endless),
            })
        };
        if demand.is_none() {
            self.listeners.remove(node.name());
        }
        demand
    }
}

struct Listener {
    sampler: Sampler,
    node: Node,
    clients: Clients,
    outcomes: Outcomes,
    length: Duration,
    slices: u32,
    by_exists: bool,
    commands_a_second: f64,
    empty_bursts: u32,
    last_ended: Option<Instant>,
}

impl Listener {
    fn new(sampler: Sampler, node: Node) -> Self {
        Self {
            sampler,
            node,
            clients: Clients::default(),
            outcomes: Outcomes::default(),
            length: SHORTEST_BURST,
            slices: 1,
            by_exists: false,
            commands_a_second: 0.0,
            empty_bursts: 0,
            last_ended: None,
        }
    }

    async fn run(mut self) {
        let (shared, mut failures) = (self.sampler.0.clone(), 0);
        loop {
            let more_is_wanted = shared.demand.notified();
            let Some(demand) = lock(&shared.audience).demand_for(&self.node) else { return };
            let started = Instant::now();
            let burst = self.listen(&demand).await.map(Arc::new);
            let ended = Instant::now();
            let sampled = Sampled { node: self.node.clone(), burst };
            lock(&shared.audience)
                .subscribers_of(&self.node)
                .for_each(|to| _ = to.sender.try_send(sampled.clone()));

            let pause = match &sampled.burst {
                Err(error) if error.is_lasting() => RETRIES.longest,
                Err(_) => RETRIES.wait(failures),
                Ok(_) if demand.effort == Effort::Background && self.empty_bursts >= IDLE_AFTER => IDLE_PAUSE,
                Ok(_) => {
                    // Connecting and looking for keys cost the server too. An idle one merely ends a WAIT late.
                    let cost = (ended - started).min(self.length * 2);
                    cost.mul_f64(1.0 / demand.effort.duty(self.commands_a_second) - 1.0)
                }
            };
            failures = if sampled.burst.is_ok() { 0 } else { failures + 1 };
            let _ = timeout_at(ended + pause, more_is_wanted).await;
        }
    }

    async fn listen(&mut self, demand: &Demand) -> Result<Burst, SampleError> {
        let name = self.node.name().to_owned();
        let refusal = lock(&self.sampler.0.audience).refusals.get(&name).and_then(LastRefusal::current);
        let manner = if demand.outcomes {
            let ours = self.clients.ours();
            Manner::WithOutcomes { slices: self.slices, by_exists: self.by_exists, ours }
        } else {
            Manner::Plain
        };
        self.length = self.length.min(demand.effort.longest_burst());
        let mut recorded = match refusal {
            Some(refusal) => Err(refusal),
            None => monitor::record(&self.node, self.length, manner).await.inspect_err(|error| {
                lock(&self.sampler.0.audience).refusals.entry(name).or_default().note(error);
            }),
        };
        if demand.even_if_endless && matches!(recorded, Err(SampleError::EndlessMonitor)) {
            recorded = monitor::record(&self.node, self.length, Manner::Endless).await;
        }
        let last_ended = self.last_ended.take();
        let (recording, presence) = recorded?;
        self.by_exists |= presence.events > 0 && presence.exists.is_empty();
        let is_ours = self.clients.sort(&self.node, &recording).await?;

        let (bytes, events) = (recording.bytes.max(1) as f64, recording.events.len());
        let mut burst = self.outcomes.burst(recording, &presence, &is_ours, &self.sampler.caches());
        let now = *self.last_ended.insert(Instant::now());
        burst.weight = last_ended.map_or(1.0, |last| (now - last).div_duration_f64(burst.duration).max(1.0));

        self.commands_a_second = (burst.commands.max(events as u64)) as f64 / burst.duration.as_secs_f64();
        self.empty_bursts = if burst.uses.is_empty() { self.empty_bursts.saturating_add(1) } else { 0 };
        self.slices = (burst.uses.len() / USES_A_SLICE).clamp(1, MOST_SLICES) as u32;
        self.length =
            next_length(burst.duration, bytes, events.max(1) as f64).min(demand.effort.longest_burst());
        Ok(burst)
    }
}

/// In whole milliseconds for each slice, as WAIT takes it.
fn next_length(last: Duration, bytes: f64, uses: f64) -> Duration {
    let fitting = last.mul_f64((BURST_BYTES / bytes).min(BURST_USES / uses).min(4.0));
    SHORTEST_BURST * (fitting.div_duration_f64(SHORTEST_BURST) as u32).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heavy_traffic_shortens_the_next_burst() {
        let lasted = Duration::from_millis(40);
        assert_eq!(next_length(lasted, 4.0 * BURST_BYTES, 1.0), Duration::from_millis(10));
        assert_eq!(next_length(lasted, 1.0, 100.0 * BURST_USES), SHORTEST_BURST);
        assert_eq!(next_length(lasted, 1.0, 1.0), 4 * lasted);
    }

    #[test]
    fn a_quiet_server_is_listened_to_for_longer_than_a_busy_one() {
        assert_eq!(
            [500.0, 10_000.0, 900_000.0].map(|rate| Effort::Background.duty(rate)),
            [0.25, 0.1, 0.005]
        );
        assert_eq!(Effort::Eager.duty(200_000.0), 0.015);
    }
}
