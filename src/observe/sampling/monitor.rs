//! Short bursts of MONITOR, which the server itself ends.
//!
//! A monitor's unread output counts towards `maxmemory`, so a frozen reader would have the whole
//! cache evicted. Each burst is therefore MONITOR, a WAIT that times out, and QUIT, in one write.

use std::time::{Duration, Instant};

use foldhash::HashSet;
use redis::{Client, Connection, ConnectionInfo, Value, cmd};

use super::commands::for_each_key;
use super::line::{Line, unescape};
use super::{Access, Counts, Reservoir, SampleError, TopKeys};
use crate::store::{CLIENT_NAME, Failure, Node, StoreError, decode};

const KEYS_COUNTED: usize = 8192;
const READS_KEPT: usize = 1000;
const LONGEST_KEY: usize = 2048;
const SHORTEST_BURST: Duration = Duration::from_millis(5);
const LONGEST_BURST: Duration = Duration::from_millis(50);
/// What a burst should leave in the server's memory if nobody reads it.
const BURST_BYTES: f64 = 1024.0 * 1024.0;
const TIMEOUT: Duration = Duration::from_secs(5);
/// More replicas than any server has, so that WAIT always runs to its timeout.
const UNREACHABLE_REPLICAS: u32 = 1_000_000;
/// With more connections than this, CLIENT LIST is a slow command.
const MOST_CLIENTS_LISTED: u64 = 2000;

/// Bursts, with short pauses between them, go on until `window` is over, or until both `enough_time`
/// and `enough_commands` have been seen.
#[derive(Debug, Clone, Copy)]
pub struct Plan {
    pub window: Duration,
    pub enough_time: Duration,
    pub enough_commands: u64,
    /// Also where the server cannot end a burst, as on replicas.
    pub even_if_endless: bool,
}

impl Plan {
    /// Samples until `window` is over or about this many commands have been seen.
    pub fn up_to(window: Duration, commands: u64) -> Self {
        Self { window, enough_time: Duration::ZERO, enough_commands: commands, even_if_endless: false }
    }
}

/// What the application sent to our database. It holds no values.
#[derive(Debug, Clone)]
pub struct Sample {
    /// The length of the bursts together.
    pub duration: Duration,
    /// Every command, ours and other databases' too, as `total_commands_processed` counts them.
    pub commands: u64,
    /// Uses of any key, present or not. A command may use several.
    pub uses: Counts,
    pub top: TopKeys,
    /// A uniform sample of the reads: a key occurs as often as it is read.
    pub reads: Reservoir<Vec<u8>>,
}

pub async fn sample(node: &Node, plan: Plan) -> Result<Sample, SampleError> {
    let address = node.connection_info().clone();
    let mut recorder = Recorder::new(address.redis_settings().db(), own_clients(node).await?);
    // The async client can send nothing after MONITOR.
    let bursts = move || run_bursts(&address, plan, &mut recorder).map(|()| recorder.sample);
    let outcome = tokio::task::spawn_blocking(bursts)
        .await
        .unwrap_or_else(|_| Err(StoreError::new(Failure::Other, "sampling was cut short").into()));
    outcome.map_err(|error| match error {
        SampleError::Store(error) => error.at(node.name()).into(),
        other => other,
    })
}

/// The addresses of every cacheopsd's connections, or failing that, of this process's main one.
async fn own_clients(node: &Node) -> Result<HashSet<String>, StoreError> {
    let clients = node.info("clients").await.ok().and_then(|info| info.get::<u64>("connected_clients"));
    let mut questions = redis::pipe();
    questions.cmd("CLIENT").arg("INFO");
    if clients.is_some_and(|clients| clients <= MOST_CLIENTS_LISTED) {
        questions.cmd("CLIENT").arg("LIST").arg("TYPE").arg("normal");
    }
    let mut addresses = HashSet::default();
    for (index, reply) in node.pipeline(&questions).await?.into_iter().enumerate() {
        for client in String::from_utf8_lossy(&decode::<Vec<u8>>(reply).unwrap_or_default()).lines() {
            let field = |name| client.split(' ').find_map(|field| field.strip_prefix(name));
            if index == 0 || field("name=") == Some(CLIENT_NAME) {
                addresses.extend(field("addr=").map(str::to_owned));
            }
        }
    }
    Ok(addresses)
}

fn run_bursts(address: &ConnectionInfo, plan: Plan, recorder: &mut Recorder) -> Result<(), SampleError> {
    let started = Instant::now();
    let mut length = SHORTEST_BURST;
    let mut run: fn(Connection, Duration, &mut Recorder) -> _ = burst;
    let mut may_go_endless = plan.even_if_endless;
    loop {
        let connect = || {
            let connection = Client::open(address.clone())?.get_connection_with_timeout(TIMEOUT)?;
            connection.set_read_timeout(Some(TIMEOUT))?;
            connection.set_write_timeout(Some(TIMEOUT))?;
            Ok::<_, redis::RedisError>(connection)
        };
        match run(connect().map_err(StoreError::from)?, length, recorder) {
            Err(SampleError::EndlessMonitor) if std::mem::take(&mut may_go_endless) => {
                run = endless_burst;
                recorder.end_burst(Duration::ZERO);
                continue;
            }
            outcome => outcome?,
        }
        let (lasted, bytes) = recorder.end_burst(length);
        let sample = &recorder.sample;
        let pause = length / 4;
        let left = plan.window.saturating_sub(started.elapsed() + pause);
        let is_idle = sample.uses.total() == 0 && !plan.enough_time.is_zero();
        if left.is_zero()
            || (sample.duration >= plan.enough_time && (is_idle || sample.commands >= plan.enough_commands))
        {
            return Ok(());
        }
        length = next_length(lasted, bytes).min(left.max(SHORTEST_BURST));
        std::thread::sleep(pause);
    }
}

fn next_length(lasted: Duration, bytes: usize) -> Duration {
    lasted.mul_f64((BURST_BYTES / bytes.max(1) as f64).min(4.0)).clamp(SHORTEST_BURST, LONGEST_BURST)
}

fn burst(mut connection: Connection, length: Duration, recorder: &mut Recorder) -> Result<(), SampleError> {
    let mut commands = redis::pipe();
    commands.cmd("MONITOR").cmd("WAIT").arg(UNREACHABLE_REPLICAS).arg(length.as_millis() as u64);
    // The monitor's own line for PING dates the end of the burst.
    commands.cmd("PING").cmd("QUIT");
    connection.send_packed_command(&commands.get_packed_pipeline()).map_err(StoreError::from)?;

    let deadline = Instant::now() + length + TIMEOUT;
    let mut next_reply = || loop {
        match connection.recv_response().map_err(StoreError::from)? {
            Value::SimpleString(line) if line != "PONG" => recorder.record(&line),
            reply => return Ok(decode::<()>(reply)),
        }
        if Instant::now() > deadline {
            return Err(SampleError::EndlessMonitor);
        }
    };
    next_reply()??;
    next_reply()?.map_err(|_| SampleError::EndlessMonitor)?;
    let _ping_may_be_denied = next_reply()?;
    next_reply()?.map_err(|_| SampleError::EndlessMonitor)
}

/// Ends only when we close the connection.
fn endless_burst(
    mut connection: Connection,
    length: Duration,
    recorder: &mut Recorder,
) -> Result<(), SampleError> {
    cmd("MONITOR").exec(&mut connection).map_err(StoreError::from)?;
    let deadline = Instant::now() + length;
    while let Some(left) = deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero()) {
        match connection.set_read_timeout(Some(left)).and_then(|()| connection.recv_response()) {
            Ok(Value::SimpleString(line)) => recorder.record(&line),
            Err(error) if !error.is_timeout() => return Err(StoreError::from(error).into()),
            _ => break,
        }
    }
    Ok(())
}

/// Turns lines into a [`Sample`].
struct Recorder {
    sample: Sample,
    database: i64,
    own_clients: HashSet<String>,
    /// A script's lines do not name its caller, but follow the caller's own line.
    caller_is_ours: bool,
    first_and_last_micros: Option<(u64, u64)>,
    bytes: usize,
}

impl Recorder {
    fn new(database: i64, own_clients: HashSet<String>) -> Self {
        let sample = Sample {
            duration: Duration::ZERO,
            commands: 0,
            uses: Counts::default(),
            top: TopKeys::new(KEYS_COUNTED),
            reads: Reservoir::new(READS_KEPT, fastrand::Rng::new()),
        };
        Self { sample, database, own_clients, caller_is_ours: false, first_and_last_micros: None, bytes: 0 }
    }

    fn record(&mut self, text: &str) {
        self.bytes += text.len();
        let Some(line) = Line::parse(text) else { return };
        self.first_and_last_micros.get_or_insert((line.micros, 0)).1 = line.micros;
        self.sample.commands += 1;
        if line.client != "lua" {
            self.caller_is_ours = self.own_clients.contains(line.client);
        }
        if self.caller_is_ours || line.database != self.database {
            return;
        }
        for_each_key(line.words(), |key, access| {
            self.sample.uses.note(access);
            let key = unescape(key);
            if key.len() <= LONGEST_KEY {
                self.sample.top.add(&key, access);
                if access == Access::Read {
                    self.sample.reads.offer(|| key.into_owned());
                }
            }
        });
    }

    /// Returns how long the burst lasted by the server's clock, and the bytes that it brought.
    fn end_burst(&mut self, at_least: Duration) -> (Duration, usize) {
        let (first, last) = self.first_and_last_micros.take().unwrap_or_default();
        let lasted = Duration::from_micros(last.saturating_sub(first)).max(at_least);
        self.sample.duration += lasted;
        (lasted, std::mem::take(&mut self.bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_only_the_application_in_our_database() {
        let mut recorder = Recorder::new(2, HashSet::from_iter(["10.0.0.9:1".to_owned()]));
        for line in [
            r#"5.000000 [2 10.0.0.1:1] "MGET" "a" "b""#,
            r#"5.001000 [0 10.0.0.1:2] "GET" "a""#,
            r#"5.002000 [2 10.0.0.9:1] "EVALSHA" "ours" "1" "a""#,
            r#"5.003000 [2 lua] "GET" "a""#,
            r#"5.004000 [2 10.0.0.1:1] "EVALSHA" "theirs" "1" "a""#,
            r#"5.020000 [2 lua] "set" "a" "value""#,
        ] {
            recorder.record(line);
        }
        assert_eq!(recorder.end_burst(SHORTEST_BURST).0, Duration::from_millis(20));
        let sample = recorder.sample;
        assert_eq!((sample.commands, sample.uses), (6, Counts { reads: 2, writes: 1 }));
        assert_eq!(sample.top.ranked()[0], (&b"a"[..], Counts { reads: 1, writes: 1 }));
        assert_eq!(sample.reads.items(), [b"a", b"b"]);
    }

    #[test]
    fn heavy_traffic_shortens_the_next_burst() {
        let lasted = Duration::from_millis(40);
        assert_eq!(next_length(lasted, 4 << 20), Duration::from_millis(10));
        assert_eq!(next_length(lasted, 0), LONGEST_BURST);
    }
}
