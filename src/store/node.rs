//! One server, and the connection that everything in this process shares to it.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use redis::aio::{AsyncPushSender, MultiplexedConnection};
use redis::{AsyncConnectionConfig, Cmd, ConnectionAddr, FromRedisValue, Pipeline, Value};
use tokio::task::{AbortHandle, JoinHandle};
use tokio_util::task::AbortOnDropHandle;

use super::allowance::Allowance;
use super::endpoint::{BlockingConnection, Endpoint};
use super::lookups::{LookupTotals, Lookups};
use super::settings::Access;
use super::{Failure, Info, Purpose, StoreError, decode};
use crate::mutex::lock;

/// The name of the daemon's connections in `CLIENT LIST`.
pub const CLIENT_NAME: &str = "cacheopsd";

const LONGEST_CONNECT: Duration = Duration::from_secs(2);

/// Commands sent here are neither redirected nor retried; [`Store`](super::Store) does both.
#[derive(Clone)]
pub struct Node(Arc<Link>);

struct Link {
    name: String,
    endpoint: Endpoint,
    /// Whether we have its address from another server, and not from the settings.
    is_announced: bool,
    has_answered: AtomicBool,
    commands_answered: AtomicU64,
    /// It has shown that it takes only one section in each INFO, as Redis did before 7.
    takes_one_section: AtomicBool,
    allowance: Allowance,
    timeout: Duration,
    max_memory: Option<u64>,
    purpose: Purpose,
    lookups: Arc<LookupTotals>,
    connection: Mutex<Option<Arc<Connection>>>,
    /// The latest try, whose outcome all who wait for it share.
    connecting: Mutex<Option<(AbortHandle, Attempt)>>,
}

struct Connection {
    commands: MultiplexedConnection,
    /// Once the connection is given up, nothing that is still queued on it may be sent.
    _task: Option<AbortOnDropHandle<()>>,
}

/// How the bytes travel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    UnixSocket,
    Tcp,
    Tls,
    /// TLS, with any certificate accepted.
    UncheckedTls,
}

type Attempt = Shared<BoxFuture<'static, Result<Arc<Connection>, StoreError>>>;

impl Node {
    pub(super) fn new(
        endpoint: Endpoint,
        access: &Access,
        purpose: Purpose,
        lookups: Arc<LookupTotals>,
    ) -> Self {
        Self(Arc::new(Link {
            name: endpoint.address.to_string(),
            is_announced: !access.names(&endpoint.address),
            has_answered: false.into(),
            commands_answered: 0.into(),
            takes_one_section: false.into(),
            allowance: Allowance::default(),
            endpoint,
            timeout: access.timeout,
            max_memory: access.max_memory,
            purpose,
            lookups,
            connection: Mutex::default(),
            connecting: Mutex::default(),
        }))
    }

    /// `host:port`, or the socket's path.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn database_number(&self) -> i64 {
        self.0.endpoint.login.db()
    }

    pub fn transport(&self) -> Transport {
        match (&self.0.endpoint.tls, self.host()) {
            (Some(tls), _) if tls.is_checked => Transport::Tls,
            (Some(_), _) => Transport::UncheckedTls,
            (None, Some(_)) => Transport::Tcp,
            (None, None) => Transport::UnixSocket,
        }
    }

    pub(super) fn host(&self) -> Option<&str> {
        if let ConnectionAddr::Tcp(host, _) = &self.0.endpoint.address { Some(host) } else { None }
    }

    /// Whether another server gave us this address, and nothing has ever answered there. Behind NAT,
    /// servers announce addresses that only their own network can reach.
    pub fn is_out_of_reach(&self) -> bool {
        self.0.is_announced && !self.0.has_answered.load(Ordering::Relaxed)
    }

    /// How many commands this process has had answered here, not counting those inside scripts.
    pub fn commands_answered(&self) -> u64 {
        self.0.commands_answered.load(Ordering::Relaxed)
    }

    pub fn allowance(&self) -> &Allowance {
        &self.0.allowance
    }

    /// Counts lookups of ours that the replies do not show, or that went over a dedicated connection.
    pub fn count_lookups(&self, lookups: Lookups) {
        self.0.lookups.add(lookups);
    }

    pub async fn query<T: FromRedisValue>(&self, command: Cmd) -> Result<T, StoreError> {
        let reply = self.pipeline(redis::pipe().add_command(command)).await?.pop().unwrap_or_default();
        decode(reply).map_err(|error| error.at(self.name()))
    }

    /// One reply for each command; pass each to [`decode`]. Not for MULTI.
    pub async fn pipeline(&self, pipeline: &Pipeline) -> Result<Vec<Value>, StoreError> {
        if pipeline.is_empty() {
            return Ok(Vec::new());
        }
        let shared = self.connection().await?;
        let sent = shared.commands.clone().send_packed_commands(pipeline, 0, pipeline.len()).await;
        let mut replies = sent.map_err(|error| {
            self.held().take_if(|held| Arc::ptr_eq(held, &shared));
            StoreError::from_client(error).at(self.name())
        })?;
        self.0.has_answered.store(true, Ordering::Relaxed);
        self.0.commands_answered.fetch_add(pipeline.len() as u64, Ordering::Relaxed);
        let mut lookups = Lookups::default();
        pipeline.cmd_iter().zip(&mut replies).for_each(|(command, reply)| lookups.count(command, reply));
        self.count_lookups(lookups);
        Ok(replies)
    }

    /// Several sections are separated by spaces.
    pub async fn info(&self, sections: &str) -> Result<Info, StoreError> {
        let sections: Vec<&str> = sections.split(' ').collect();
        let parse = |text: &str| Info::parse(text).or_max_memory(self.0.max_memory);
        if sections.len() > 1 && !self.0.takes_one_section.load(Ordering::Relaxed) {
            match self.info_text(&sections, sections.len()).await {
                Ok(text) if text.lines().filter(|line| line.starts_with('#')).count() >= sections.len() => {
                    return Ok(parse(&text));
                }
                Err(error) if error.failure != Failure::Other => return Err(error),
                _ => self.0.takes_one_section.store(true, Ordering::Relaxed),
            }
        }
        Ok(parse(&self.info_text(&sections, 1).await?))
    }

    /// As [`Info::key_count`].
    pub async fn key_count(&self) -> Result<Option<u64>, StoreError> {
        Ok(self.info("keyspace").await?.key_count(self.database_number()))
    }

    async fn info_text(&self, sections: &[&str], in_each_command: usize) -> Result<String, StoreError> {
        let mut pipeline = redis::pipe();
        sections.chunks(in_each_command).for_each(|sections| _ = pipeline.cmd("INFO").arg(sections));
        let replies = match self.pipeline(&pipeline).await {
            // The shared connection may have been closed while idle, which says nothing about the server.
            Err(error) if error.failure == Failure::Unreachable => self.pipeline(&pipeline).await?,
            replies => replies?,
        };
        let texts = replies.into_iter().map(decode::<Vec<u8>>).collect::<Result<Vec<_>, _>>();
        Ok(String::from_utf8_lossy(&texts.map_err(|error| error.at(self.name()))?.join(&b'\n')).into_owned())
    }

    /// A connection of the caller's own. A push sender in `config` needs `resp3`.
    pub async fn dedicated(
        &self,
        config: AsyncConnectionConfig,
        resp3: bool,
    ) -> Result<MultiplexedConnection, StoreError> {
        Ok(self.connect(config, resp3).await?.0)
    }

    /// A connection of the caller's own, on which the server tells `sender` when a key that was read changes.
    pub async fn tracking(&self, sender: impl AsyncPushSender) -> Result<MultiplexedConnection, StoreError> {
        let mut connection =
            self.dedicated(AsyncConnectionConfig::new().set_push_sender(sender), true).await?;
        let tracks = redis::cmd("CLIENT").arg(("TRACKING", "ON")).exec_async(&mut connection).await;
        tracks.map(|()| connection).map_err(StoreError::from_client)
    }

    /// A connection of the caller's own, for a thread that may block.
    pub fn blocking(&self, timeout: Duration) -> Result<BlockingConnection, StoreError> {
        self.0.endpoint.connect_blocking(timeout).map_err(|error| error.at(self.name()))
    }

    async fn connect(
        &self,
        config: AsyncConnectionConfig,
        resp3: bool,
    ) -> Result<(MultiplexedConnection, Option<JoinHandle<()>>), StoreError> {
        let mut endpoint = self.0.endpoint.clone();
        if resp3 {
            endpoint.login = endpoint.login.set_protocol(redis::ProtocolVersion::RESP3);
        }
        let limit = self.0.timeout.min(LONGEST_CONNECT);
        let config = config.set_connection_timeout(Some(limit)).set_response_timeout(Some(self.0.timeout));
        let connect = async {
            let late = |_| std::io::Error::from(std::io::ErrorKind::TimedOut);
            let (mut connection, task) =
                tokio::time::timeout(limit, endpoint.connect(config)).await.map_err(late)??;
            if self.0.purpose == Purpose::Maintenance {
                // Either may be denied or unknown, which is no reason to fail.
                let mut setup = redis::pipe();
                setup.cmd("CLIENT").arg("SETNAME").arg(CLIENT_NAME).cmd("CLIENT").arg("NO-TOUCH").arg("ON");
                connection.send_packed_commands(&setup, 0, setup.len()).await?;
            }
            Ok::<_, redis::RedisError>((connection, task))
        };
        connect.await.map_err(|error| match StoreError::from_client(error).at(self.name()) {
            error if error.failure == Failure::Unreachable && self.is_out_of_reach() => {
                error.noting("another node announces this address, and it has never answered us")
            }
            error => error,
        })
    }

    /// Makes the next command connect afresh, so that a name in DNS is looked up again.
    pub(super) fn disconnect(&self) {
        self.held().take();
    }

    fn held(&self) -> std::sync::MutexGuard<'_, Option<Arc<Connection>>> {
        lock(&self.0.connection)
    }

    async fn connection(&self) -> Result<Arc<Connection>, StoreError> {
        if let Some(connection) = self.held().clone() {
            return Ok(connection);
        }
        let attempt = {
            let mut slot = lock(&self.0.connecting);
            slot.take_if(|(task, _)| task.is_finished());
            slot.get_or_insert_with(|| self.start_connecting()).1.clone()
        };
        let connected = attempt.await;
        // Otherwise the slot would keep a connection open that has been given up.
        lock(&self.0.connecting).take_if(|(_, latest)| latest.peek().is_some());
        connected
    }

    /// In a task of its own, so that a caller that is not being polled holds up no other.
    fn start_connecting(&self) -> (AbortHandle, Attempt) {
        let node = self.clone();
        let task = tokio::spawn(async move {
            if let Some(connection) = node.held().clone() {
                return Ok(connection);
            }
            let (commands, task) = node.connect(AsyncConnectionConfig::new(), false).await?;
            let connection = Connection { commands, _task: task.map(AbortOnDropHandle::new) };
            Ok(node.held().insert(Arc::new(connection)).clone())
        });
        let stopped = |_| Err(StoreError::new(Failure::Unreachable, "connecting was cut short"));
        (task.abort_handle(), task.map(move |ended| ended.unwrap_or_else(stopped)).boxed().shared())
    }
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.name() == other.name()
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
