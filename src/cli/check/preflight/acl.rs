//! The least ACL that a set of jobs needs. A job *requires* what it cannot run without, and *wants* the rest.

use std::collections::{BTreeMap, BTreeSet};

use super::JobNeeds;
use crate::cache;
use crate::text::glob_literal;

/// Leases, shared state, the cold-cache canary and the count of our own reads.
const OWN_COMMANDS: &[&str] = &[
    "evalsha",
    "expire",
    "get",
    "hdel",
    "hget",
    "hkeys",
    "hset",
    "info",
    "pexpire",
    "script|load",
    "set",
    "time",
    "unlink",
    "zadd",
    "zrange",
    "zrem",
    "zremrangebyscore",
];
/// EXISTS and HMGET save commands. Permissions are tested inside a MULTI that is never executed.
const OWN_OPTIONAL_COMMANDS: &[&str] = &["client|no-touch", "client|setname", "exists", "hmget", "multi"];
/// An ACL that names a command which the server lacks is refused whole.
const NOT_ON_EVERY_SERVER: [&str; 4] = ["bf.", "client|no-touch", "hotkeys", "msetex"];
/// No job writes wherever it likes, so this pattern is always for reading.
pub const EVERY_KEY: &[u8] = b"*";

/// The jobs that ask for something. The daemon itself is [`Demand::DAEMON`].
#[derive(Debug, Default)]
pub struct Demand {
    pub required_by: BTreeSet<String>,
    pub wanted_by: BTreeSet<String>,
}

impl Demand {
    pub const DAEMON: &str = "the daemon";

    pub fn is_required(&self) -> bool {
        !self.required_by.is_empty()
    }
}

#[derive(Debug, Default)]
pub struct Acl {
    pub commands: BTreeMap<&'static str, Demand>,
    /// By glob pattern.
    pub keys: BTreeMap<Vec<u8>, Demand>,
    /// Our channels, as a glob pattern.
    pub channel: Vec<u8>,
}

pub struct Deployment<'a> {
    pub namespace: &'a str,
    pub may_be_cluster: bool,
    pub database_number: i64,
}

/// What a server's ACL can say.
pub struct Dialect {
    pub lacks: BTreeSet<&'static str>,
    /// `%R~`, since Redis 7.
    pub has_read_only_keys: bool,
}

impl Dialect {
    /// What every server accepts, for one that could not be asked.
    pub fn common(acl: &Acl) -> Self {
        let is_rare = |name: &str| NOT_ON_EVERY_SERVER.iter().any(|rare| name.starts_with(rare));
        let lacks = acl.commands.iter().filter(|(name, demand)| is_rare(name) && !demand.is_required());
        Self { lacks: lacks.map(|(name, _)| *name).collect(), has_read_only_keys: false }
    }
}

impl Acl {
    pub fn for_jobs(jobs: &[JobNeeds], deployment: &Deployment) -> Self {
        let namespace = glob_literal(deployment.namespace.as_bytes());
        let mut acl = Self { channel: [&namespace[..], b"*"].concat(), ..Self::default() };
        acl.require(Demand::DAEMON, OWN_COMMANDS);
        acl.want(Demand::DAEMON, OWN_OPTIONAL_COMMANDS);
        acl.open(Demand::DAEMON, [[&namespace[..], b"*"].concat()]);
        if deployment.may_be_cluster {
            acl.require(Demand::DAEMON, &["asking", "cluster|slots"]);
        }
        if deployment.database_number != 0 {
            acl.require(Demand::DAEMON, &["select"]);
        }
        for JobNeeds { name, needs, .. } in jobs {
            acl.require(name, &needs.commands);
            acl.want(name, &needs.optional_commands);
            acl.open(name, needs.keys.iter().cloned());
            if needs.commands.contains(&"monitor") || needs.optional_commands.contains(&"monitor") {
                acl.want(name, &["client|info", "ping"]);
            }
            for cache in &needs.caches {
                acl.require(name, cache::COMMANDS);
                let (needed, wanted) = cache.further_commands();
                acl.require(name, needed);
                acl.want(name, &wanted);
                let layout = &cache.layout;
                acl.open(
                    name,
                    [Some(layout.glob()), layout.null_glob(), layout.lock_glob()].into_iter().flatten(),
                );
            }
        }
        acl
    }

    fn require(&mut self, who: &str, commands: &[&'static str]) {
        for command in commands {
            self.commands.entry(command).or_default().required_by.insert(who.to_owned());
        }
    }

    fn want(&mut self, who: &str, commands: &[&'static str]) {
        for command in commands {
            self.commands.entry(command).or_default().wanted_by.insert(who.to_owned());
        }
    }

    fn open(&mut self, who: &str, patterns: impl IntoIterator<Item = Vec<u8>>) {
        for pattern in patterns {
            self.keys.entry(pattern).or_default().required_by.insert(who.to_owned());
        }
    }

    /// It sets no password, so pasting it opens nothing. The name is always ours: `-@all` on the
    /// user of the configuration might cut off an application that shares it.
    pub fn command(&self, dialect: &Dialect) -> String {
        let keys: Vec<String> = match self.keys.contains_key(EVERY_KEY) && !dialect.has_read_only_keys {
            true => vec![key_rule(EVERY_KEY, dialect)],
            false => self.keys.keys().map(|pattern| key_rule(pattern, dialect)).collect(),
        };
        let uses_channels =
            ["publish", "subscribe"].iter().any(|command| self.commands.contains_key(command));
        let channel = uses_channels.then(|| format!("&{}", word(&self.channel)));
        let known = self.commands.keys().filter(|name| !dialect.lacks.contains(*name));
        let rules = (keys.into_iter().chain(["resetchannels".to_owned()]).chain(channel))
            .chain(["-@all".to_owned()])
            .chain(known.map(|name| format!("+{name}")));
        format!("ACL SETUSER cacheops on resetkeys {}", rules.collect::<Vec<_>>().join(" "))
    }
}

pub fn key_rule(pattern: &[u8], dialect: &Dialect) -> String {
    let read_only = if pattern == EVERY_KEY && dialect.has_read_only_keys { "%R" } else { "" };
    format!("{read_only}~{}", word(pattern))
}

/// A rule cannot hold a space, and redis-cli would act on a quote. `?` matches any one byte.
pub fn word(pattern: &[u8]) -> String {
    let plain = |byte: u8| byte.is_ascii_graphic() && !b"\"'".contains(&byte);
    pattern.iter().map(|&byte| if plain(byte) { byte.into() } else { '?' }).collect()
}

/// A key that matches the pattern and that nobody has.
pub fn key_matching(pattern: &[u8], nonce: &str) -> Vec<u8> {
    let (mut key, mut bytes) = (Vec::new(), pattern.iter());
    while let Some(&byte) = bytes.next() {
        match byte {
            b'\\' => key.extend(bytes.next()),
            b'*' => key.extend(nonce.as_bytes()),
            _ => key.push(byte),
        }
    }
    key
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runner::Needs;

    fn acl(needs: Needs) -> Acl {
        let job = JobNeeds { name: "job".into(), kind: "audit", is_scheduled: true, needs };
        Acl::for_jobs(&[job], &Deployment { namespace: "c[1]:", may_be_cluster: false, database_number: 2 })
    }

    #[test]
    fn every_key_is_for_reading_where_the_server_can_say_so() {
        let acl = acl(Needs { keys: vec![b"*".to_vec(), b"my shop's:*".to_vec()], ..Needs::default() });
        let new = acl.command(&Dialect { lacks: BTreeSet::new(), has_read_only_keys: true });
        assert!(new.contains(r" resetkeys %R~* ~c\[1\]:* ~my?shop?s:* resetchannels -@all "), "{new}");
        assert!(new.contains(" +select "), "{new}");
        assert!(acl.command(&Dialect::common(&acl)).contains(" resetkeys ~* resetchannels "));
    }

    #[test]
    fn an_unknown_server_gets_no_command_that_it_may_lack() {
        let acl = acl(Needs { optional_commands: vec!["msetex", "monitor"], ..Needs::default() });
        let command = acl.command(&Dialect::common(&acl));
        assert!(command.contains("+monitor") && !command.contains("msetex") && !command.contains("no-touch"));
    }

    #[test]
    fn a_probe_key_undoes_the_escapes() {
        assert_eq!(key_matching(br"a\*\\:*:*", "x"), br"a*\:x:x");
    }
}
