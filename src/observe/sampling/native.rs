//! Redis's own HOTKEYS, which weighs keys by CPU time and network bytes but counts no requests.
//!
//! A node has one tracking run, which anyone may stop or replace. Ours always ends by its own
//! DURATION, and is stopped early only while its start time shows that it is still ours.

use std::time::Duration;

use foldhash::HashMap;
use redis::{Value, cmd};

use super::SampleError;
use crate::store::{Info, Node, decode};

/// The most that the server allows.
pub const KEYS_TRACKED: usize = 64;

/// What a key cost. Either figure is missing where the key was not among the top by that measure.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cost {
    pub cpu_micros: Option<u64>,
    pub net_bytes: Option<u64>,
}

#[derive(Debug, Clone, Default)]
pub struct Tracked {
    pub started_at: u64,
    pub active: bool,
    pub duration: Duration,
    /// How many commands the node ran meanwhile, if INFO says.
    pub commands: Option<u64>,
    /// The time spent in all commands.
    pub cpu_micros: u64,
    /// Keys of every database, present or not.
    pub keys: HashMap<Vec<u8>, Cost>,
}

pub async fn sample(node: &Node, length: Duration) -> Result<Tracked, SampleError> {
    let get = || cmd("HOTKEYS").arg("GET").take();
    if parse(node.query(get()).await?)?.is_some_and(|run| run.active) {
        return Err(SampleError::TrackingInUse);
    }

    let mut start = redis::pipe();
    start.cmd("HOTKEYS").arg(&["START", "METRICS", "2", "CPU", "NET"]).arg("COUNT").arg(KEYS_TRACKED);
    start.arg("DURATION").arg(length.as_secs() + 2).add_command(get()).cmd("INFO").arg("stats");
    let mut replies = node.pipeline(&start).await?.into_iter();
    decode::<()>(replies.next().unwrap_or_default())?;
    let ours = with_count(replies)?.ok_or(SampleError::OtherHotkeys)?;

    tokio::time::sleep(length).await;
    let replies = node.pipeline(redis::pipe().add_command(get()).cmd("INFO").arg("stats")).await?;
    let run = with_count(replies.into_iter())?.filter(|run| run.started_at == ours.started_at);
    let run = run.ok_or(SampleError::TrackingInUse)?;
    if run.active {
        node.query::<()>(cmd("HOTKEYS").arg("STOP").take()).await?;
    }
    let commands = run.commands.zip(ours.commands).and_then(|(after, before)| after.checked_sub(before));
    Ok(Tracked { commands, ..run })
}

/// From the replies to HOTKEYS GET and INFO. Its `commands` are all that the node has ever run.
fn with_count(mut replies: impl Iterator<Item = Value>) -> Result<Option<Tracked>, SampleError> {
    let run = parse(decode(replies.next().unwrap_or_default())?)?;
    let info = Info::parse(&decode::<String>(replies.next().unwrap_or_default()).unwrap_or_default());
    Ok(run.map(|run| Tracked { commands: info.get("total_commands_processed"), ..run }))
}

/// `None` where nothing has been tracked yet.
fn parse(reply: Value) -> Result<Option<Tracked>, SampleError> {
    let read = |reply| {
        let [fields] = <[Value; 1]>::try_from(decode::<Vec<Value>>(reply).ok()?).ok()?;
        let mut fields: std::collections::HashMap<String, Value> = decode(fields).ok()?;
        let mut keys = HashMap::<Vec<u8>, Cost>::default();
        let mut list = |name| fields.remove(name).and_then(|list| decode::<Vec<(Vec<u8>, u64)>>(list).ok());
        for (key, micros) in list("by-cpu-time-us").unwrap_or_default() {
            keys.entry(key).or_default().cpu_micros = Some(micros);
        }
        for (key, bytes) in list("by-net-bytes").unwrap_or_default() {
            keys.entry(key).or_default().net_bytes = Some(bytes);
        }
        let mut number = |name| decode::<u64>(fields.remove(name)?).ok();
        Some(Tracked {
            started_at: number("collection-start-time-unix-ms")?,
            active: number("tracking-active")? == 1,
            duration: Duration::from_millis(number("collection-duration-ms")?),
            commands: None,
            cpu_micros: number("all-commands-all-slots-us")?,
            keys,
        })
    };
    match reply {
        Value::Nil => Ok(None),
        reply => read(reply).map(Some).ok_or(SampleError::OtherHotkeys),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(text: &str) -> Value {
        Value::BulkString(text.into())
    }

    fn map(fields: Vec<(&str, Value)>) -> Value {
        Value::Array(fields.into_iter().flat_map(|(name, value)| [text(name), value]).collect())
    }

    #[test]
    fn joins_the_two_rankings() {
        let reply = map(vec![
            ("tracking-active", Value::Int(0)),
            ("all-commands-all-slots-us", Value::Int(90)),
            ("collection-start-time-unix-ms", Value::Int(7)),
            ("collection-duration-ms", Value::Int(500)),
            ("by-cpu-time-us", map(vec![("a", Value::Int(60))])),
            ("by-net-bytes", map(vec![("b", Value::Int(900)), ("a", Value::Int(300))])),
        ]);
        let run = parse(Value::Array(vec![reply])).unwrap().unwrap();
        assert_eq!(run.keys[&b"a"[..]], Cost { cpu_micros: Some(60), net_bytes: Some(300) });
        assert_eq!(run.keys[&b"b"[..]], Cost { cpu_micros: None, net_bytes: Some(900) });
    }

    #[test]
    fn valkeys_replies_are_not_a_quiet_server() {
        let entry = map(vec![("key", text("a")), ("db", Value::Int(0)), ("qps", Value::Int(9))]);
        for entries in [vec![], vec![entry.clone()], vec![entry.clone(), entry]] {
            assert!(matches!(parse(Value::Array(entries)), Err(SampleError::OtherHotkeys)));
        }
    }
}
