//! One burst of MONITOR, which the server itself ends.
//!
//! A monitor's unread output counts towards `maxmemory`, so a frozen reader would have the whole
//! cache evicted. Each burst is therefore MONITOR, WAITs that time out, and QUIT, in one write.
//!
//! MONITOR shows no replies. To tell hits from misses, the keys that were read are looked for
//! during the burst's tail, so that every write in between is on record.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use redis::{Value, cmd};
use tokio::sync::oneshot;

use super::recording::Recording;
use super::{Access, SampleError};
use crate::store::{BlockingConnection, Failure, Info, Node, StoreError, decode};

const TIMEOUT: Duration = Duration::from_secs(3);
/// More replicas than any server has, so that WAIT always runs to its timeout.
const UNREACHABLE_REPLICAS: u32 = 1_000_000;
/// We hang up as soon as the keys have been looked for, so only a frozen reader's tail is this long.
const LONGEST_TAIL: Duration = Duration::from_millis(50);
const MOST_KEYS_SOUGHT: usize = 5000;

#[derive(Debug)]
pub enum Manner {
    /// Only which keys are used.
    Plain,
    /// Also whether they exist. MEMORY USAGE tells that without counting as a hit or a miss, so EXISTS is
    /// only for where it is denied. Nothing is asked if the only readers were at the addresses that are `ours`.
    WithOutcomes { slices: u32, by_exists: bool, ours: Vec<String> },
    /// Plain, where the server cannot end a burst. It ends only when we close the connection.
    Endless,
}

/// Whether each key existed just after the burst.
#[derive(Debug, Default)]
pub struct Presence {
    pub exists: HashMap<Vec<u8>, bool>,
    /// The keys of this many events, from the first, were looked for.
    pub events: usize,
}

struct Question {
    keys: Vec<Vec<u8>>,
    events: usize,
}

pub async fn record(
    node: &Node,
    length: Duration,
    manner: Manner,
) -> Result<(Recording, Presence), SampleError> {
    let (server, mark) = (node.clone(), format!("{:016x}", fastrand::u64(..)));
    let ((ask, asked), quoted_mark) = (oneshot::channel(), format!("\"{mark}\""));
    let by_exists = matches!(manner, Manner::WithOutcomes { by_exists: true, .. });
    // The async client can send nothing after MONITOR.
    let listening = tokio::task::spawn_blocking(move || {
        let mut recording = Recording::new(server.database_number(), length);
        let connection = server.blocking(TIMEOUT)?;
        match manner {
            Manner::Plain => listen(connection, 1, None, &mut recording),
            Manner::WithOutcomes { slices, ours, .. } => {
                listen(connection, slices, Some((ask, quoted_mark, ours)), &mut recording)
            }
            Manner::Endless => listen_and_hang_up(connection, &mut recording),
        }
        .map(|()| recording)
    });
    let presence = match asked.await {
        Ok(question) => look_for(node, question, by_exists, &mark).await?,
        Err(_) => Presence::default(),
    };
    match listening.await {
        Ok(Ok(recording)) => Ok((recording, presence)),
        Ok(Err(SampleError::Store(error))) => Err(error.at(node.name()).into()),
        Ok(Err(other)) => Err(other),
        Err(_) => Err(StoreError::new(Failure::Other, "sampling was cut short").into()),
    }
}

/// The monitor's line for the final PING shows when the last key has been looked for.
async fn look_for(
    node: &Node,
    Question { keys, events }: Question,
    by_exists: bool,
    mark: &str,
) -> Result<Presence, StoreError> {
    let mut questions = redis::Pipeline::with_capacity(keys.len() + 1);
    for key in &keys {
        match by_exists {
            true => questions.cmd("EXISTS").arg(key),
            false => questions.cmd("MEMORY").arg("USAGE").arg(key).arg("SAMPLES").arg(1),
        };
    }
    let replies = node.pipeline(questions.cmd("PING").arg(mark)).await?;
    let answers = keys
        .into_iter()
        .zip(replies)
        .filter_map(|(key, reply)| Some((key, decode::<Option<u64>>(reply).ok()? > Some(0))));
    Ok(Presence { exists: answers.collect(), events })
}

fn listen(
    connection: BlockingConnection,
    slices: u32,
    tail: Option<(oneshot::Sender<Question>, String, Vec<String>)>,
    recording: &mut Recording,
) -> Result<(), SampleError> {
    let wait =
        |length: Duration| cmd("WAIT").arg(UNREACHABLE_REPLICAS).arg(length.as_millis().max(1) as u64).take();
    // Its own line also dates the start of the burst.
    let reading = if tail.is_some() { cmd("INFO").arg("stats").take() } else { cmd("PING") };
    let mut commands = redis::pipe();
    commands.cmd("MONITOR").add_command(reading.clone());
    for _ in 0..slices {
        commands.add_command(wait(recording.length / slices)).add_command(reading.clone());
    }
    if tail.is_some() {
        commands.add_command(wait(LONGEST_TAIL.min(recording.length * 4)));
    }
    let mut stream = Stream { connection, deadline: Instant::now() + recording.length + TIMEOUT };
    stream
        .connection
        .send_packed_command(&commands.cmd("QUIT").get_packed_pipeline())
        .map_err(StoreError::from_client)?;

    let misses = |reply: Value| Info::parse(&decode::<String>(reply).ok()?).get("keyspace_misses");
    decode::<()>(stream.next_reply(recording, None)?)?;
    let first = stream.next_reply(recording, None)?;
    recording.begin(misses(first));
    for slice in 1..=slices {
        decode::<()>(stream.next_reply(recording, None)?).map_err(|_| SampleError::EndlessMonitor)?;
        let reading = stream.next_reply(recording, None)?;
        recording.end_slice(misses(reading), slice == slices);
    }
    let question = question(recording);
    match tail {
        None => decode::<()>(stream.next_reply(recording, None)?).map_err(|_| SampleError::EndlessMonitor)?,
        Some((ask, mark, ours)) => {
            let mut reads = recording.events.iter().filter(|event| event.action.access() == Access::Read);
            let has_other_readers = reads.any(|read| !ours.contains(&recording.clients[read.client].0));
            if has_other_readers && ask.send(question).is_ok() {
                recording.is_tail_whole = stream.next_reply(recording, Some(&mark))? == Value::Nil;
            }
        }
    }
    Ok(())
}

fn question(recording: &Recording) -> Question {
    let mut keys = HashSet::default();
    let within_limit = recording.events.iter().take_while(|event| {
        keys.extend((event.action.access() == Access::Read).then_some(&event.key));
        keys.len() < MOST_KEYS_SOUGHT
    });
    Question { events: within_limit.count(), keys: keys.into_iter().cloned().collect() }
}

struct Stream {
    connection: BlockingConnection,
    deadline: Instant,
}

impl Stream {
    /// Records lines up to the next reply, or up to a line that ends in `mark`, which gives nil.
    fn next_reply(&mut self, recording: &mut Recording, mark: Option<&str>) -> Result<Value, SampleError> {
        while Instant::now() < self.deadline {
            match self.connection.recv_response().map_err(StoreError::from_client)? {
                Value::SimpleString(line) if mark.is_some_and(|mark| line.ends_with(mark)) => {
                    return Ok(Value::Nil);
                }
                Value::SimpleString(line) if line != "PONG" => recording.record(&line),
                reply => return Ok(reply),
            }
        }
        Err(StoreError::new(Failure::Unreachable, "a MONITOR burst did not end in time").into())
    }
}

fn listen_and_hang_up(
    mut connection: BlockingConnection,
    recording: &mut Recording,
) -> Result<(), SampleError> {
    connection.send_packed_command(&cmd("MONITOR").get_packed_command()).map_err(StoreError::from_client)?;
    decode::<()>(connection.recv_response().map_err(StoreError::from_client)?)?;
    let deadline = Instant::now() + recording.length;
    while let Some(left) = deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero()) {
        match connection.set_read_timeout(Some(left)).and_then(|()| connection.recv_response()) {
            Ok(Value::SimpleString(line)) => recording.record(&line),
            Err(error) if !error.is_timeout() => return Err(StoreError::from_client(error).into()),
            _ => break,
        }
    }
    Ok(())
}
