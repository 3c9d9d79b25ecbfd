//! One node's INFO counters, and what changed between two readings.

use std::time::Instant;

use crate::store::Info;

/// A node with fewer keys than this has no cache to lose.
const FEWEST_KEYS: u64 = 100;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counters {
    pub hits: u64,
    pub misses: u64,
    /// Each is also a hit, or a miss if the filter's key is gone.
    pub filter_lookups: u64,
    pub expired: u64,
    pub evicted: u64,
    pub rejected: u64,
    pub out_of_memory: u64,
    flushes: u64,
    /// It grows with each of our readings, so it shows a reset that busier counters have made up.
    info_calls: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Emptying {
    Restart,
    Flush,
}

/// A primary lost its keys.
#[derive(Debug, Clone, PartialEq)]
pub struct Emptied {
    pub node: String,
    pub by: Emptying,
    pub keys_before: u64,
    pub keys_after: u64,
    pub at: Instant,
}

#[derive(Debug, PartialEq)]
pub struct Change {
    pub counters: Counters,
    /// The counters started again, so they cover only the end of the interval.
    pub is_partial: bool,
    pub emptied: Option<Emptying>,
}

impl Counters {
    fn read(info: &Info) -> Self {
        let field = |name| info.get(name).unwrap_or(0);
        let calls = |wanted: &dyn Fn(&str) -> bool| {
            let names =
                info.names_from("cmdstat_").filter(|name| wanted(&name["cmdstat_".len()..].to_lowercase()));
            names.filter_map(|name| info.part::<u64>(name, "calls")).sum()
        };
        Self {
            hits: field("keyspace_hits"),
            misses: field("keyspace_misses"),
            filter_lookups: calls(&|name| {
                matches!(name, "getbit" | "bitfield" | "bitfield_ro")
                    || name.starts_with("bf.")
                    || name.starts_with("cf.")
            }),
            expired: field("expired_keys"),
            evicted: field("evicted_keys"),
            rejected: field("rejected_connections"),
            out_of_memory: info.part("errorstat_OOM", "count").unwrap_or(0),
            flushes: calls(&|name| matches!(name, "flushall" | "flushdb")),
            info_calls: calls(&|name| name == "info"),
        }
    }

    /// `None` if any has fallen.
    fn since(self, earlier: Self) -> Option<Self> {
        Some(Self {
            hits: self.hits.checked_sub(earlier.hits)?,
            misses: self.misses.checked_sub(earlier.misses)?,
            filter_lookups: self.filter_lookups.checked_sub(earlier.filter_lookups)?,
            expired: self.expired.checked_sub(earlier.expired)?,
            evicted: self.evicted.checked_sub(earlier.evicted)?,
            rejected: self.rejected.checked_sub(earlier.rejected)?,
            out_of_memory: self.out_of_memory.checked_sub(earlier.out_of_memory)?,
            flushes: self.flushes.checked_sub(earlier.flushes)?,
            // Some proxies have no command statistics.
            info_calls: self
                .info_calls
                .checked_sub(earlier.info_calls + u64::from(earlier.info_calls > 0))?,
        })
    }
}

/// The sum over all database numbers of `keys` or `expires`.
pub fn keyspace(info: &Info, part: &str) -> u64 {
    info.names_from("db").filter_map(|name| info.part::<u64>(name, part)).sum()
}

pub fn change(before: &Info, after: &Info) -> Change {
    let restarted = before.text("run_id") != after.text("run_id");
    let now = Counters::read(after);
    let difference = now.since(Counters::read(before)).filter(|_| !restarted);
    let counters = difference.unwrap_or(now);
    let (had, has) = (keyspace(before, "keys"), keyspace(after, "keys"));
    // Refilling can hide a loss from the key count, but only a restart without a dump loads nothing.
    let lost_most = has < had / 2;
    let emptied = match (restarted, counters.flushes > 0) {
        _ if had < FEWEST_KEYS => None,
        (true, _)
            if lost_most
                || after.get("rdb_last_load_keys_loaded") == Some(0)
                    && after.get("aof_enabled") == Some(0) =>
        {
            Some(Emptying::Restart)
        }
        (false, true) if lost_most || has < had + counters.misses / 2 => Some(Emptying::Flush),
        _ => None,
    };
    Change { counters, is_partial: difference.is_none(), emptied }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn info(run: &str, hits: u64, info_calls: u64, rest: &str) -> Info {
        Info::parse(&format!("run_id:{run}\nkeyspace_hits:{hits}\ncmdstat_info:calls={info_calls}\n{rest}"))
    }

    #[test]
    fn a_reset_shows_even_when_traffic_has_made_up_for_it() {
        let steady = change(&info("a", 100, 50, ""), &info("a", 130, 58, ""));
        assert_eq!((steady.counters.hits, steady.is_partial), (30, false));
        for after in [info("a", 130, 2, ""), info("a", 130, 50, ""), info("b", 130, 58, "")] {
            let reset = change(&info("a", 100, 50, ""), &after);
            assert_eq!((reset.counters.hits, reset.is_partial), (130, true));
        }
    }

    #[test]
    fn every_kind_of_filter_lookup_is_counted() {
        let stats = "cmdstat_getbit:calls=7\ncmdstat_bitfield_ro:calls=2\ncmdstat_BF.EXISTS:calls=1\ncmdstat_get:calls=9";
        assert_eq!(change(&info("a", 0, 1, ""), &info("a", 19, 2, stats)).counters.filter_lookups, 10);
    }

    #[test]
    fn a_restart_that_reloads_its_keys_is_not_cold() {
        let before = info("a", 0, 1, "db0:keys=5000");
        assert_eq!(change(&before, &info("b", 0, 1, "db0:keys=4990")).emptied, None);
        assert_eq!(change(&before, &info("b", 0, 1, "db0:keys=10")).emptied, Some(Emptying::Restart));
        let flushed = info("a", 0, 2, "db0:keys=10\ncmdstat_flushall:calls=1");
        assert_eq!(change(&before, &flushed).emptied, Some(Emptying::Flush));
    }
}
