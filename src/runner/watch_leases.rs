//! The leases of all watches. A daemon holds many for as long as it runs, so they share one key, and one
//! script takes, renews and gives back all of a daemon's.

use std::collections::{BTreeMap, HashSet};
use std::convert::Infallible;
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::Services;
use super::cadence::until_beat;
use crate::mutex::lock;
use crate::store::{Script, Store, StoreError};

/// How long a dead holder keeps the others out, for a lease of any kind.
pub const LEASE_LIFE: Duration = Duration::from_secs(6);
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// How soon a lease that another host holds is asked for again.
const ASK_AGAIN: Duration = Duration::from_millis(500);

/// Each daemon has a line: the server's time, the daemon's name, a tab, and the ids of its jobs. The
/// arguments are the life, our name and the ids that we want, and the reply is those that we now hold.
static EXCHANGE: Script = Script::new(
    r"local time = redis.call('TIME')
    local now, lines, taken, held, had = time[1] * 1000 + math.floor(time[2] / 1000), {}, {}, {}, false
    for line, made, holder, ids in string.gmatch(lookup('GET', KEYS[1]) or '', '((%d+) ([^\t]*)\t([^\n]*)\n)') do
      if holder == ARGV[2] then
        had = true
      elseif math.abs(now - made) < tonumber(ARGV[1]) then
        lines[#lines + 1] = line
        for id in string.gmatch(ids, '[^ ]+') do taken[id] = true end
      end
    end
    for at = 3, #ARGV do
      if not taken[ARGV[at]] then held[#held + 1] = ARGV[at] end
    end
    if #held > 0 then
      lines[#lines + 1] = string.format('%.0f ', now) .. ARGV[2] .. '\t' .. table.concat(held, ' ') .. '\n'
    elseif not had then
      return held
    end
    -- Since it removes first, a full server lets it write.
    redis.call('UNLINK', KEYS[1])
    if #lines > 0 then redis.call('SET', KEYS[1], table.concat(lines), 'PX', ARGV[1]) end
    return held",
);

/// One daemon's. They are taken and kept only while [`Self::keep`] runs.
pub struct WatchLeases {
    store: Store,
    holder: String,
    /// By the job's id.
    wanted: Mutex<BTreeMap<String, Signals>>,
    wanted_changed: Notify,
}

#[derive(Clone, Default)]
struct Signals {
    taken: CancellationToken,
    lost: CancellationToken,
}

/// Dropping it gives it back.
pub(super) struct WatchLease<'a> {
    leases: &'a WatchLeases,
    id: &'a str,
    /// Cancelled once another daemon has it, or it could not be renewed in time.
    pub lost: CancellationToken,
}

impl Drop for WatchLease<'_> {
    fn drop(&mut self) {
        lock(&self.leases.wanted).remove(self.id);
        self.leases.wanted_changed.notify_one();
    }
}

impl WatchLeases {
    pub fn new(services: &Services) -> Self {
        Self {
            store: services.impatient().store,
            // Two containers can have one host name and one process id.
            holder: format!("{:016x} {}", fastrand::u64(..), services.host),
            wanted: Mutex::default(),
            wanted_changed: Notify::new(),
        }
    }

    /// Waits for as long as another daemon has it, or Redis is down.
    pub(super) async fn take<'a>(&'a self, id: &'a str) -> WatchLease<'a> {
        let signals = Signals::default();
        lock(&self.wanted).insert(id.to_owned(), signals.clone());
        let lease = WatchLease { leases: self, id, lost: signals.lost };
        self.wanted_changed.notify_one();
        signals.taken.cancelled().await;
        lease
    }

    pub async fn keep(&self) -> Infallible {
        let mut expires = Instant::now();
        loop {
            let asked = Instant::now();
            if asked >= expires {
                self.tell(&HashSet::new());
            }
            let deadline = if asked < expires { expires } else { asked + LEASE_LIFE };
            let mut pause = ASK_AGAIN;
            // The passes report errors; a watch should be back the moment that Redis is.
            if let Ok(Ok(held)) = timeout_at(deadline, self.exchange()).await {
                expires = asked + LEASE_LIFE;
                pause = if self.tell(&held) { RENEW_EVERY } else { ASK_AGAIN };
            }
            let pause = until_beat(pause).min(deadline.max(expires) - Instant::now());
            let is_idle = lock(&self.wanted).is_empty();
            tokio::select! {
                () = sleep(pause), if !is_idle => {}
                () = self.wanted_changed.notified() => {}
            }
        }
    }

    /// Call it once more after the last watch has ended, or the other daemons wait for its lease to run out.
    pub async fn exchange(&self) -> Result<HashSet<String>, StoreError> {
        let wanted: Vec<String> = lock(&self.wanted).keys().cloned().collect();
        let arguments = (LEASE_LIFE.as_millis() as u64, &self.holder, wanted);
        self.store.eval(&EXCHANGE, &[self.store.own_key("lease:watches")], arguments).await
    }

    /// Starts and stops the watches. Returns whether every lease that is wanted is held.
    fn tell(&self, held: &HashSet<String>) -> bool {
        let wanted = lock(&self.wanted);
        for (id, Signals { taken, lost }) in wanted.iter() {
            if held.contains(id) {
                taken.cancel();
            } else if taken.is_cancelled() {
                lost.cancel();
            }
        }
        wanted.keys().all(|id| held.contains(id))
    }
}
