//! Each method's raw figures, turned into rates.

use std::time::Duration;

use super::traffic::Traffic;
use crate::observe::sampling::lfu::{LfuScan, uses_behind};
use crate::observe::sampling::native::{KEYS_TRACKED, Tracked};
use crate::observe::sampling::{Access, Action, Burst, Counts, TopKeys};

/// Fewer uses than this are chance.
const LEAST_EVIDENCE: f64 = 5.0;
/// Enough for every copy of every split key, and the top of the rest.
const KEYS_FROM_A_NODE: usize = 2000;
const KEYS_COUNTED: usize = 8192;

/// One node's bursts of MONITOR, added up.
pub struct Sample {
    pub duration: Duration,
    pub commands: u64,
    pub uses: u64,
    top: TopKeys,
}

impl Sample {
    pub fn new() -> Self {
        Self { duration: Duration::ZERO, commands: 0, uses: 0, top: TopKeys::new(KEYS_COUNTED) }
    }

    pub fn add(&mut self, burst: &Burst) {
        self.duration += burst.duration;
        self.commands += burst.commands;
        self.uses += burst.uses.len() as u64;
        for used in &burst.uses {
            let is_poll =
                used.action.access() == Access::Read && (used.is_in_script || used.action != Action::Get);
            self.top.add(&used.key, |counts: &mut Counts| {
                counts.note(used.action.access());
                counts.polls += u64::from(is_poll);
            });
        }
    }
}

/// One key on one node.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct KeyRate {
    pub key: Vec<u8>,
    /// Uses a second; under LFU, uses ever.
    pub uses: f64,
    /// Counted writes a second or, from HOTKEYS, the fewest that INFO allows.
    pub writes: f64,
    /// Reads a second that no copy could serve: those of scripts, and EXISTS or TTL. From HOTKEYS, the
    /// most that INFO allows.
    pub polls: f64,
    pub lfu_counter: Option<u8>,
}

#[derive(Debug, Clone, Default)]
pub struct KeyRates {
    pub keys: Vec<KeyRate>,
    /// The uses of all keys, in the same unit.
    pub uses: f64,
}

/// The bursts give each key's part of the commands, and INFO gives the commands a second.
pub fn of_monitor(sample: &Sample, traffic: Option<&Traffic>) -> KeyRates {
    let each = match traffic {
        Some(traffic) => traffic.all_commands / sample.commands.max(1) as f64,
        None => 1.0 / sample.duration.as_secs_f64(),
    };
    let ranked = sample.top.ranked().into_iter().take(KEYS_FROM_A_NODE);
    let keys =
        ranked.take_while(|(_, counts)| counts.total() as f64 >= LEAST_EVIDENCE).map(|(key, counts)| {
            KeyRate {
                key: key.to_vec(),
                uses: counts.total() as f64 * each,
                writes: counts.writes as f64 * each,
                polls: counts.polls as f64 * each,
                lfu_counter: None,
            }
        });
    KeyRates { keys: keys.collect(), uses: sample.uses as f64 * each }
}

/// A GET's bytes on the wire are known, so a string's bytes give its requests. Any other key gets
/// the part of the commands that it has of their time. `length_of` is `None` for those.
pub fn of_native(
    run: &Tracked,
    traffic: Option<&Traffic>,
    length_of: impl Fn(&[u8]) -> Option<u64>,
) -> KeyRates {
    // Traffic comes in gusts, so a short run stands for the time that its commands take on average.
    let seconds = match (run.commands, traffic) {
        (Some(commands @ 1000..), Some(traffic)) => commands as f64 / traffic.all_commands,
        _ => run.duration.as_secs_f64().max(0.001),
    };
    let listed_bytes: Vec<u64> = run.keys.values().filter_map(|cost| cost.net_bytes).collect();
    let unlisted_bytes = listed_bytes.iter().min().filter(|_| listed_bytes.len() >= KEYS_TRACKED).copied();
    let all_uses = traffic.map(|traffic| traffic.reads + traffic.writes);

    let mut keys = Vec::new();
    for (key, cost) in &run.keys {
        let length = length_of(key);
        let bytes = cost.net_bytes.or(unlisted_bytes).unwrap_or(0);
        let by_bytes = bytes as f64 / bytes_of_get(key.len() as u64, length.unwrap_or(0)) as f64 / seconds;
        let by_time = cost
            .cpu_micros
            .zip(all_uses)
            .map(|(micros, all)| all * micros as f64 / run.cpu_micros.max(1) as f64);
        let uses = match (cost.net_bytes, length, by_time) {
            (Some(_), Some(1..), _) => by_bytes,
            // It may have been deleted only just now, and its bytes be those of a large value.
            (Some(_), Some(0), Some(by_time)) => by_bytes.min(4.0 * by_time),
            (_, _, Some(by_time)) => by_bytes.min(by_time),
            (_, _, None) if traffic.is_none() && length.is_some() => by_bytes,
            // Many bytes in little time: a few large replies.
            (_, _, None) => 0.0,
        };
        let uses = uses.min(all_uses.unwrap_or(uses));
        if uses * seconds >= LEAST_EVIDENCE {
            let writes = traffic.map_or(0.0, |traffic| (uses - traffic.reads).max(0.0));
            let polls = traffic.map_or(0.0, |traffic| traffic.polls.min(uses));
            keys.push(KeyRate { key: key.clone(), uses, writes, polls, lfu_counter: None });
        }
    }
    KeyRates { uses: keys.iter().map(|key| key.uses).sum::<f64>().max(all_uses.unwrap_or(0.0)), keys }
}

fn bytes_of_get(key_length: u64, value_length: u64) -> u64 {
    let bulk = |length: u64| u64::from(length.max(1).ilog10()) + length + 6;
    let reply = if value_length == 0 { "$-1\r\n".len() as u64 } else { bulk(value_length) };
    "*2\r\n".len() as u64 + bulk(3) + bulk(key_length) + reply
}

pub fn of_lfu(lfu_scan: &LfuScan) -> KeyRates {
    let keys = lfu_scan.top.iter().map(|(key, counter)| KeyRate {
        key: key.clone(),
        uses: uses_behind(*counter),
        writes: 0.0,
        polls: 0.0,
        lfu_counter: Some(*counter),
    });
    KeyRates { keys: keys.collect(), uses: lfu_scan.uses() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observe::sampling::native::Cost;

    #[test]
    fn bytes_match_the_wire() {
        let wire =
            redis::cmd("GET").arg("product:42").get_packed_command().len() + "$100\r\n\r\n".len() + 100;
        assert_eq!(bytes_of_get(10, 100), wire as u64);
    }

    #[test]
    fn a_large_value_or_a_slow_command_is_not_a_busy_key() {
        let cost = |cpu_micros, net_bytes| Cost { cpu_micros: Some(cpu_micros), net_bytes: Some(net_bytes) };
        let keys = [
            (b"small".to_vec(), cost(900, 900 * bytes_of_get(5, 10))),
            (b"large".to_vec(), cost(900, 10 * bytes_of_get(5, 100_000))),
            (b"slow".to_vec(), cost(5000, 60)),
        ];
        let run = Tracked {
            duration: Duration::from_secs(1),
            cpu_micros: 7000,
            keys: keys.into_iter().collect(),
            ..Tracked::default()
        };
        let traffic = Traffic { reads: 600.0, writes: 400.0, ..Traffic::default() };
        let length_of = |key: &[u8]| {
            [(&b"small"[..], 10), (b"large", 100_000)]
                .iter()
                .find(|known| known.0 == key)
                .map(|known| known.1)
        };
        let mut found: Vec<_> = of_native(&run, Some(&traffic), length_of)
            .keys
            .iter()
            .map(|key| (key.uses, key.writes))
            .collect();
        found.sort_by(|left, right| right.0.total_cmp(&left.0));
        assert_eq!(found, [(900.0, 300.0), (10.0, 0.0)]);
    }
}
