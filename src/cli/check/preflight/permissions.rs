//! What a node would let this user do, found out without doing it.
//!
//! A server applies the ACL as it queues a command, so the questions go inside a MULTI that is never
//! executed. For a user who may not send MULTI, each is also phrased so that it can change nothing.

use std::collections::BTreeSet;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, cmd};

use super::acl::{Acl, EVERY_KEY, key_matching};
use crate::store::{Failure, Node, StoreError, decode};

const KEY: &str = "KEY";

/// Arguments that pass the arity check, which comes before the ACL. Those of writes are invalid, or
/// concern a key that does not exist.
fn arguments(command: &str) -> &'static [&'static str] {
    match command {
        "asking" | "client|info" | "cluster|slots" | "dbsize" | "monitor" | "ping" | "randomkey"
        | "readonly" | "time" => &[],
        "client|list" | "client|no-touch" | "client|tracking" | "scan" | "script|load" | "select" => &["("],
        "client|setname" => &[crate::store::CLIENT_NAME],
        "config|get" | "info" => &["none"],
        "hotkeys" => &["GET"],
        "wait" => &["-", "-"],
        "evalsha" => &["-", "1", KEY],
        "msetex" => &["1", KEY, "-", "PX", "-"],
        "set" | "hset" => &[KEY, "-", "PX", "-"],
        "expire" | "getbit" | "hdel" | "hget" | "hscan" | "pexpire" | "sadd" | "sismember" | "srem"
        | "sscan" | "zrem" | "zscan" | "bf.add" | "bf.exists" | "bf.madd" | "bf.mexists" | "bf.scandump"
        | "hmget" => &[KEY, "-"],
        "bf.loadchunk" | "bf.reserve" | "bf.insert" | "getrange" | "lrange" | "setbit" | "setrange"
        | "zadd" | "zrange" | "zremrangebyscore" | "xrange" => &[KEY, "-", "-"],
        "bitop" => &["-", KEY, KEY],
        "copy" | "rename" | "renamenx" => &[KEY, KEY],
        _ => &[KEY],
    }
}

/// These have no form that is sure to do nothing.
const ONLY_IN_A_TRANSACTION: [&str; 6] = ["bf.add", "bf.madd", "monitor", "publish", "sadd", "subscribe"];

#[derive(Debug, Default, Clone, PartialEq)]
pub struct Permissions {
    /// Commands that the server does not have, or has renamed.
    pub lacks: BTreeSet<&'static str>,
    pub denied: BTreeSet<&'static str>,
    pub untested: BTreeSet<&'static str>,
    /// Key patterns.
    pub closed: BTreeSet<Vec<u8>>,
    pub is_channel_closed: bool,
    pub has_read_only_keys: bool,
}

impl Permissions {
    pub fn refuses(&self, command: &str) -> bool {
        self.lacks.contains(command) || self.denied.contains(command)
    }
}

#[derive(PartialEq)]
enum Answer {
    /// It got past the ACL, whatever happened then.
    Allowed,
    Unknown,
    CommandDenied,
    ArgumentDenied,
}

struct Asker(MultiplexedConnection);

impl Asker {
    async fn ask(&mut self, command: &Cmd) -> Result<Answer, StoreError> {
        let reply = self.0.send_packed_command(command).await.map_err(StoreError::from_client)?;
        Ok(match decode::<()>(reply) {
            Err(error) if error.failure == Failure::Authentication => return Err(error),
            Err(error) if error.failure == Failure::Unsupported => Answer::Unknown,
            Err(error) if error.failure == Failure::Denied => match error.to_string().contains(" to run ") {
                true => Answer::CommandDenied,
                false => Answer::ArgumentDenied,
            },
            _ => Answer::Allowed,
        })
    }
}

fn question(command: &str, key: &[u8]) -> Cmd {
    let mut question = Cmd::new();
    command.split('|').for_each(|word| _ = question.arg(word));
    for argument in arguments(command) {
        question.arg(if *argument == KEY { key } else { argument.as_bytes() });
    }
    question
}

pub async fn ask(node: &Node, acl: &Acl, namespace: &str) -> Result<Permissions, StoreError> {
    let asker = Asker(node.dedicated(AsyncConnectionConfig::new(), false).await?);
    interview(asker, acl, namespace).await.map_err(|error| error.at(node.name()))
}

/// The connection never reconnects, and dropping it discards the transaction.
async fn interview(mut asker: Asker, acl: &Acl, namespace: &str) -> Result<Permissions, StoreError> {
    let nonce = format!("cacheopsd-check-{:016x}", fastrand::u64(..));
    let own_key = format!("{namespace}{nonce}").into_bytes();
    // It came with `%R~`. Without arguments it is refused before the ACL is consulted.
    let has_read_only_keys = asker.ask(&cmd("EVAL_RO")).await? != Answer::Unknown;
    let mut found = Permissions { has_read_only_keys, ..Permissions::default() };
    let queued =
        decode::<()>(asker.0.send_packed_command(&cmd("MULTI")).await.map_err(StoreError::from_client)?)
            .is_ok();

    for &command in acl.commands.keys() {
        let answer = match command {
            // Asking for EXEC would end the transaction.
            "multi" | "exec" if queued => Answer::Allowed,
            "multi" | "exec" => Answer::CommandDenied,
            _ if !queued && ONLY_IN_A_TRANSACTION.contains(&command) => {
                found.untested.insert(command);
                continue;
            }
            "publish" => asker.ask(cmd("PUBLISH").arg(key_matching(&acl.channel, "hot")).arg("")).await?,
            _ => asker.ask(&question(command, &own_key)).await?,
        };
        match answer {
            Answer::Unknown => _ = found.lacks.insert(command),
            Answer::CommandDenied => _ = found.denied.insert(command),
            Answer::ArgumentDenied if command == "publish" => found.is_channel_closed = true,
            Answer::ArgumentDenied | Answer::Allowed => {}
        }
    }
    for pattern in acl.keys.keys() {
        let key = key_matching(pattern, &nonce);
        // A pattern without `*` is a real key, and may be a large filter that GET would fetch.
        let read = if queued || pattern.ends_with(b"*") { "get" } else { "exists" };
        let uses: &[&str] = if pattern == EVERY_KEY { &[read] } else { &[read, "set"] };
        for command in uses {
            if asker.ask(&question(command, &key)).await? == Answer::ArgumentDenied {
                found.closed.insert(pattern.clone());
            }
        }
    }
    Ok(found)
}
