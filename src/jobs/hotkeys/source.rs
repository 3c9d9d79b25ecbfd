//! A split key's source: what it holds, and news of its changes.

use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, PushInfo, PushKind, Value, cmd};
use tokio::sync::mpsc;

use crate::store::{Batch, Failure, Lookups, Node, Store, StoreError, decode};

const POLL_EVERY: Duration = Duration::from_millis(20);
/// A source that takes longer to answer counts as lost.
const READ_TIMEOUT: Duration = Duration::from_secs(1);
/// Two polls of an unchanged expiry differ by the time that their replies took.
const EXPIRY_TOLERANCE: Duration = Duration::from_millis(100);

/// Why a hot key has no copies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the application keeps its own copies")]
    NumberedCopies,
    #[error("it is named like a lock or a counter")]
    Lock,
    #[error("it is read by scripts, EXISTS or TTL, as a lock is")]
    Polled,
    #[error("its name is not UTF-8")]
    BinaryName,
    #[error("it is written too often")]
    Written,
    #[error("it has too few reads")]
    TooFewReads,
    #[error("max_keys are split already")]
    NoRoom,
    #[error("it has no value")]
    Missing,
    #[error("it is not a string")]
    OtherType,
    #[error("its value is a number, as a counter's is")]
    Number,
    #[error("its value is over max_value_bytes")]
    TooLarge,
}

/// A source as it was at one moment.
#[derive(Clone)]
pub struct Seen {
    pub value: Result<Vec<u8>, Refusal>,
    /// Taken before the question was sent, so that nothing derived from it is late.
    pub asked: Instant,
    pub expires: Option<Instant>,
}

impl Seen {
    /// GETRANGE, so that a value which has grown huge is not fetched whole.
    fn questions(key: &[u8], max_bytes: usize) -> [Cmd; 2] {
        [cmd("GETRANGE").arg(key).arg(0).arg(max_bytes).take(), cmd("PTTL").arg(key).take()]
    }

    fn from_replies(replies: Vec<Value>, max_bytes: usize, asked: Instant) -> Result<Self, StoreError> {
        let mut replies = replies.into_iter();
        let value = decode::<Vec<u8>>(replies.next().unwrap_or_default());
        let millis_left: i64 = decode(replies.next().unwrap_or_default())?;
        let value = match value {
            Err(error) if error.failure == Failure::WrongType => Err(Refusal::OtherType),
            Err(error) => return Err(error),
            Ok(value) if value.is_empty() || millis_left == -2 => Err(Refusal::Missing),
            Ok(value) if value.len() > max_bytes => Err(Refusal::TooLarge),
            Ok(value) if str::from_utf8(&value).is_ok_and(|text| text.parse::<f64>().is_ok()) => {
                Err(Refusal::Number)
            }
            Ok(value) => Ok(value),
        };
        let expires =
            u64::try_from(millis_left).ok().and_then(|left| asked.checked_add(Duration::from_millis(left)));
        Ok(Self { value, asked, expires })
    }

    pub async fn once(store: &Store, key: &[u8], max_bytes: usize) -> Result<Self, StoreError> {
        let (mut batch, asked) = (Batch::default(), Instant::now());
        Self::questions(key, max_bytes).into_iter().for_each(|question| batch.push(key, question));
        Self::from_replies(store.send(batch).await?.values, max_bytes, asked)
    }

    fn is_outdated_by(&self, later: &Self) -> bool {
        let ends_sooner = |end| self.expires.is_none_or(|old| end + EXPIRY_TOLERANCE < old);
        self.value != later.value || later.expires.is_some_and(ends_sooner)
    }
}

/// A connection of its own to the node that holds one key.
pub struct Source {
    pub node: Node,
    key: Vec<u8>,
    max_bytes: usize,
    connection: MultiplexedConnection,
    /// `None` where tracking is refused, and the key is polled.
    invalidations: Option<mpsc::UnboundedReceiver<PushInfo>>,
}

impl Source {
    pub async fn connect(node: &Node, key: &[u8], max_bytes: usize) -> Result<Self, StoreError> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let (mut connection, invalidations) = match node.tracking(sender).await {
            Ok(connection) => (connection, Some(receiver)),
            Err(error) if error.is_transient() => return Err(error),
            Err(_) => (node.dedicated(AsyncConnectionConfig::new(), false).await?, None),
        };
        // Once readers use the copies, only our reads keep the source from being evicted as cold.
        let _may_be_unknown = cmd("CLIENT").arg("NO-TOUCH").arg("OFF").exec_async(&mut connection).await;
        connection.set_response_timeout(READ_TIMEOUT);
        Ok(Self { node: node.clone(), key: key.to_vec(), max_bytes, connection, invalidations })
    }

    /// The most changes a second that can be told from a constant stream of them.
    pub fn countable_changes(&self) -> f64 {
        if self.invalidations.is_some() { 100.0 } else { 0.5 / POLL_EVERY.as_secs_f64() }
    }

    /// Reading is also what asks the server for news of the next change, so none can fall between.
    pub async fn read(&mut self) -> Result<Seen, StoreError> {
        let (mut pipeline, asked) = (redis::pipe(), Instant::now());
        Seen::questions(&self.key, self.max_bytes)
            .into_iter()
            .for_each(|question| _ = pipeline.add_command(question));
        let replies = self.connection.send_packed_commands(&pipeline, 0, pipeline.len()).await;
        let seen = replies
            .map_err(StoreError::from_client)
            .and_then(|replies| Seen::from_replies(replies, self.max_bytes, asked));
        let seen = seen.map_err(|error| error.at(self.node.name()))?;
        let misses = if seen.value == Err(Refusal::Missing) { 2 } else { 0 };
        self.node.count_lookups(Lookups { hits: 2 - misses, misses });
        Ok(seen)
    }

    /// Returns once the source is no longer as `seen`; fails if that can no longer be known.
    pub async fn changed(&mut self, seen: &Seen) -> Result<(), StoreError> {
        if let Some(invalidations) = &mut self.invalidations {
            return match invalidations.recv().await {
                Some(push) if push.kind != PushKind::Disconnection => Ok(()),
                _ => {
                    Err(StoreError::new(Failure::Unreachable, "the connection was lost").at(self.node.name()))
                }
            };
        }
        loop {
            tokio::time::sleep(POLL_EVERY).await;
            if seen.is_outdated_by(&self.read().await?) {
                return Ok(());
            }
        }
    }
}
