//! A private Redis server or cluster: real processes on loopback that end when they are dropped.
//!
//! Starting blocks the calling thread, for milliseconds (a server) or a few seconds (a cluster).

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::{Range, RangeInclusive};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use redis::{Connection, FromRedisValue, RedisError};
use tempfile::TempDir;

/// Names the server binary to use instead of the one on `PATH`.
pub const BINARY_VARIABLE: &str = "CACHEOPSD_REDIS_SERVER";

const PATIENCE: Duration = Duration::from_secs(60);
const LAUNCH_ATTEMPTS: usize = 5;
/// Below the range from which the kernel numbers outgoing connections, cluster bus included.
const PORTS: Range<u16> = 10_000..20_000;
const CLUSTER_BUS_OFFSET: u16 = 10_000;
pub const SHARDS: usize = 3;
const SLOTS: usize = 16_384;

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error(
        "found no {0}: install Redis or Valkey (apt install redis-server, dnf install valkey, \
         brew install redis), or name the binary in {BINARY_VARIABLE}"
    )]
    NotInstalled(String),
    #[error("the private Redis server exited at start: {0}")]
    Exited(String),
    #[error("gave up waiting for {0}")]
    TimedOut(&'static str),
    #[error("cannot start a private Redis server: {0}")]
    Io(#[from] io::Error),
    #[error("the private Redis server failed: {0}")]
    Redis(#[from] RedisError),
}

/// A free loopback TCP port that no other `Port`, in any process, is given while this one lives.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// The UDP port of the same number is the lock, so the claim outlasts a server's restart.
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> io::Result<Self> {
        let claim = |number| {
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number))?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number))?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number + CLUSTER_BUS_OFFSET))?;
            Ok(Self { number, _claim: claim })
        };
        (0..100).fold(claim(fastrand::u16(PORTS)), |port, _| port.or_else(|_| claim(fastrand::u16(PORTS))))
    }

    #[cfg(feature = "internals")]
    pub fn number(&self) -> u16 {
        self.number
    }
}

/// One server process in a temporary folder, without persistence.
#[derive(Debug)]
pub struct Server {
    process: Child,
    arguments: Vec<String>,
    port: Port,
    folder: TempDir,
}

impl Server {
    /// Starts a server with extra command-line arguments, such as `["--maxmemory", "64mb"]`.
    pub fn start(arguments: &[&str]) -> Result<Self, ServerError> {
        Self::start_with(|_, _| arguments.iter().map(|argument| argument.to_string()).collect())
    }

    /// Like [`Server::start`], for arguments that depend on the server's port or folder.
    pub fn start_with(arguments: impl Fn(u16, &Path) -> Vec<String>) -> Result<Self, ServerError> {
        let mut attempt = 1;
        loop {
            let port = Port::reserve()?;
            let folder = tempfile::Builder::new().prefix("cacheopsd-redis-").tempdir()?;
            let settings = format!(
                "bind 127.0.0.1\nport {}\nsave \"\"\nrepl-diskless-sync-delay 0\nrepl-ping-replica-period 1\n",
                port.number
            );
            fs::write(folder.path().join("redis.conf"), settings)?;
            let arguments = arguments(port.number, folder.path());
            let process = spawn(folder.path(), &arguments)?;
            let mut server = Self { process, arguments, port, folder };
            match server.wait_until_ready() {
                Err(ServerError::Exited(log)) if log.contains("in use") && attempt < LAUNCH_ATTEMPTS => {
                    attempt += 1;
                }
                outcome => return outcome.map(|()| server),
            }
        }
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// `127.0.0.1:PORT`
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port())
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    #[cfg(feature = "internals")]
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// What the server has logged since its last start.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder().join("redis.log")).unwrap_or_default()).into_owned()
    }

    /// A new blocking connection.
    pub fn connect(&self) -> Result<Connection, ServerError> {
        let connection = redis::Client::open(self.url())?.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Ok(connection)
    }

    /// Kills the process, as a crash would. The port stays reserved.
    pub fn stop(&mut self) {
        // Both fail only if the process is already gone.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Stops the server if it runs, and starts it on the same port without its data.
    pub fn restart(&mut self) -> Result<(), ServerError> {
        self.stop();
        // Replication leaves a snapshot behind even when saving is off.
        let _ = fs::remove_file(self.folder().join("dump.rdb"));
        self.process = spawn(self.folder(), &self.arguments)?;
        self.wait_until_ready()
    }

    /// Reads the log rather than connecting, which works under TLS and ACL and cannot mistake
    /// another process on the port for this one.
    fn wait_until_ready(&mut self) -> Result<(), ServerError> {
        wait_for("the private Redis server to start", || {
            let exited = self.process.try_wait()?.is_some();
            let log = self.log();
            if exited {
                let lines: Vec<_> = log.lines().collect();
                return Err(ServerError::Exited(lines[lines.len().saturating_sub(4)..].join(" ")));
            }
            let log = log.to_lowercase();
            Ok(log.contains("ready to accept connections") || log.contains("sentinel id is"))
        })
    }

    fn query<T: FromRedisValue>(&self, words: &[&str]) -> Result<T, ServerError> {
        Ok(redis::Cmd::new().arg(words).query(&mut self.connect()?)?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

fn spawn(folder: &Path, arguments: &[String]) -> Result<Child, ServerError> {
    let binaries: Vec<OsString> = match std::env::var_os(BINARY_VARIABLE) {
        Some(binary) if !binary.is_empty() => vec![binary],
        _ => vec!["redis-server".into(), "valkey-server".into()],
    };
    let log = File::create(folder.join("redis.log"))?;
    for binary in &binaries {
        let spawned = Command::new(binary)
            .arg(folder.join("redis.conf"))
            .arg("--dir")
            .arg(folder)
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log.try_clone()?)
            .spawn();
        match spawned {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            outcome => return Ok(outcome?),
        }
    }
    Err(ServerError::NotInstalled(binaries.join(" or ".as_ref()).to_string_lossy().into_owned()))
}

fn wait_for(
    what: &'static str,
    mut is_done: impl FnMut() -> Result<bool, ServerError>,
) -> Result<(), ServerError> {
    let started = Instant::now();
    while !is_done()? {
        if started.elapsed() > PATIENCE {
            return Err(ServerError::TimedOut(what));
        }
        std::thread::sleep(
            (started.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(50)),
        );
    }
    Ok(())
}

/// A three-shard Redis Cluster with the slots in equal, contiguous ranges.
#[derive(Debug)]
pub struct Cluster {
    /// The three primaries in slot order, then any nodes without slots.
    pub servers: Vec<Server>,
}

impl Cluster {
    /// The slots that a shard starts with.
    pub fn slots_of(shard: usize) -> RangeInclusive<u16> {
        (shard * SLOTS / SHARDS) as u16..=((shard + 1) * SLOTS / SHARDS - 1) as u16
    }

    /// Starts this many nodes, each with these extra arguments.
    pub fn start(nodes: usize, arguments: &[&str]) -> Result<Self, ServerError> {
        let arguments = [&["--cluster-enabled", "yes", "--cluster-node-timeout", "5000"], arguments].concat();
        let servers = (0..nodes).map(|_| Server::start(&arguments)).collect::<Result<Vec<_>, _>>()?;
        for (index, server) in servers.iter().enumerate() {
            server.query::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()])?;
            if index < SHARDS {
                let slots: Vec<u16> = Self::slots_of(index).collect();
                redis::cmd("CLUSTER").arg("ADDSLOTS").arg(slots).exec(&mut server.connect()?)?;
            }
            // Introducing every pair is seconds faster than waiting for gossip.
            for earlier in &servers[..index] {
                server.query::<()>(&["CLUSTER", "MEET", "127.0.0.1", &earlier.port().to_string()])?;
            }
        }
        for server in &servers {
            wait_for("the private cluster to form", || {
                let known: String = server.query(&["CLUSTER", "NODES"])?;
                Ok(known.lines().count() == nodes
                    && !known.contains("handshake")
                    && server.query::<String>(&["CLUSTER", "INFO"])?.contains("cluster_state:ok"))
            })?;
        }
        Ok(Self { servers })
    }
}
