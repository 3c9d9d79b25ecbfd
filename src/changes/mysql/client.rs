//! Connections for the binlog, and what the server says of itself.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::StreamExt;
use mysql_async::binlog::EventType;
use mysql_async::binlog::events::Event;
use mysql_async::prelude::Queryable;
use mysql_async::{
    BinlogStream, BinlogStreamRequest, ClientIdentity, Conn, DriverError, Error, IoError, OptsBuilder, Row,
    SslOpts,
};
use rustls::RootCertStore;

use crate::changes::log::within;
use crate::database::{Cause, Database, Login, TlsMode};
use crate::text::printable;

/// How often a server with nothing to send says so.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(15);
/// The most that a server sends as one event.
const LARGEST_EVENT: usize = 1 << 30;
const CANNOT_READ_BINLOG: u16 = 1236;
const SYNTAX_ERROR: u16 = 1064;

/// The server's variables that matter here. One that it does not have is empty.
pub(in crate::changes) struct Server(BTreeMap<&'static str, String>);

impl Server {
    const COMMON: [&str; 7] =
        ["binlog_format", "binlog_row_image", "hostname", "log_bin", "port", "server_id", "version"];

    pub async fn ask(database: &Database) -> Result<Self, Cause> {
        let list = Self::COMMON.map(|name| format!("@@global.{name}")).join(", ");
        let row = database.ask(&format!("SELECT CONCAT_WS('\t', {list})")).await?.concat();
        Ok(Self(Self::COMMON.into_iter().zip(row.split('\t').map(String::from)).collect()))
    }

    /// Adds variables that only some servers have.
    pub async fn and(mut self, database: &Database, names: &[&'static str]) -> Result<Self, Cause> {
        for name in names {
            self.0.insert(
                name,
                database
                    .ask(&format!("SHOW GLOBAL VARIABLES WHERE Variable_name = '{name}'"))
                    .await?
                    .concat(),
            );
        }
        Ok(self)
    }

    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn has_binlog(&self) -> bool {
        matches!(self.get("log_bin"), "1" | "ON")
    }

    pub fn is_mariadb(&self) -> bool {
        self.get("version").contains("MariaDB")
    }

    /// Tells it from the others of its replication group.
    pub fn name(&self) -> String {
        ["server_id", "hostname", "port"].map(|name| self.get(name)).join("/")
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::changes) struct Coordinates {
    /// Such as `binlog.000042`.
    pub file: String,
    pub offset: u32,
}

impl Coordinates {
    pub fn place(&self) -> u64 {
        let number: u64 = self.file.rsplit('.').next().and_then(|number| number.parse().ok()).unwrap_or(0);
        number << 32 | u64::from(self.offset)
    }
}

pub(super) struct Status {
    pub head: Coordinates,
    /// `binlog_do_db` and `binlog_ignore_db`, with commas.
    pub only_schemas: String,
    pub ignored_schemas: String,
}

pub(super) async fn status(connection: &mut Conn) -> Result<Status, Cause> {
    let ask = async {
        let is_renamed = ((8, 2, 0)..(10, 0, 0)).contains(&connection.server_version());
        let [first, second] = ["SHOW BINARY LOG STATUS", "SHOW MASTER STATUS"];
        let [first, second] = if is_renamed { [first, second] } else { [second, first] };
        match connection.query_first::<Row, _>(first).await {
            Err(Error::Server(error)) if error.code == SYNTAX_ERROR => connection.query_first(second).await,
            answer => answer,
        }
    };
    let status = |row: Row| {
        let text = |index| row.get_opt::<String, _>(index)?.ok();
        let head =
            Coordinates { file: text(0)?, offset: text(1)?.parse::<u64>().ok()?.min(u32::MAX.into()) as u32 };
        Some(Status {
            head,
            only_schemas: text(2).unwrap_or_default(),
            ignored_schemas: text(3).unwrap_or_default(),
        })
    };
    within(PATIENCE, cause, ask)
        .await?
        .and_then(status)
        .ok_or(Cause::Refused("the server keeps no binlog".into()))
}

pub(super) async fn connect(database: &Database) -> Result<Conn, Cause> {
    let login = database.login().ok_or(Cause::Refused("it has no binlog".into()))?;
    let plain = OptsBuilder::default()
        .ip_or_hostname(&login.address)
        .tcp_port(login.port)
        .socket(login.socket.as_ref().map(|path| path.to_string_lossy()))
        .prefer_socket(false)
        .user(Some(&login.user))
        .pass(Some(login.password.expose()))
        .max_allowed_packet(Some(LARGEST_EVENT))
        .stmt_cache_size(0);
    let connect = async {
        if login.tls == TlsMode::Off || login.socket.is_some() {
            return Conn::new(plain).await;
        }
        match Conn::new(plain.clone().ssl_opts(tls(&login))).await {
            Err(Error::Driver(DriverError::NoClientSslFlagFromServer)) if login.tls == TlsMode::IfOffered => {
                Conn::new(plain).await
            }
            connected => connected,
        }
    };
    within(login.connect_timeout, cause, connect).await
}

fn tls(login: &Login) -> SslOpts {
    crate::store::install_tls_provider();
    let is_checked = login.tls >= TlsMode::CheckAuthority;
    let roots = match &login.authority {
        _ if !is_checked => Vec::new(),
        Some(file) => vec![file.clone().into()],
        None => {
            let system = rustls_native_certs::load_native_certs().certs.into_iter();
            system
                .filter(|root| RootCertStore::empty().add(root.clone()).is_ok())
                .map(|root| root.to_vec().into())
                .collect()
        }
    };
    SslOpts::default()
        .with_root_certs(roots)
        .with_disable_built_in_roots(is_checked)
        .with_danger_accept_invalid_certs(!is_checked)
        .with_danger_skip_domain_validation(login.tls < TlsMode::CheckName)
        .with_client_identity(
            login
                .client
                .clone()
                .map(|(certificate, key)| ClientIdentity::new(certificate.into(), key.into())),
        )
}

/// The events from `start` on, and when its file was begun. `None` if the server does not have that place.
pub(super) async fn read_from(
    database: &Database,
    start: &Coordinates,
) -> Result<Option<(BinlogStream, u32)>, Cause> {
    let mut connection = connect(database).await?;
    let open = async {
        // Without the capability, MariaDB rewrites its own events as statements.
        let nanos = HEARTBEAT.as_nanos();
        let session = format!(
            "SET @master_heartbeat_period = {nanos}, @source_heartbeat_period = {nanos}, @mariadb_slave_capability = 4"
        );
        connection.query_drop(session).await?;
        // A second reader with the same id would end the first.
        let request = BinlogStreamRequest::new(fastrand::u32(1 << 31..))
            .with_filename(start.file.as_bytes())
            .with_pos(start.offset.into());
        let mut binlog = connection.get_binlog_stream(request).await?;
        loop {
            match binlog.next().await {
                Some(Ok(event)) if event.header().event_type() == Ok(EventType::FORMAT_DESCRIPTION_EVENT) => {
                    return Ok(Some((binlog, event.header().timestamp())));
                }
                Some(Ok(_)) => {}
                Some(Err(Error::Server(error))) if error.code == CANNOT_READ_BINLOG => return Ok(None),
                Some(Err(error)) => return Err(error),
                None => return Err(DriverError::ConnectionClosed.into()),
            }
        }
    };
    within(PATIENCE, cause, open).await
}

pub(super) async fn receive(binlog: &mut BinlogStream) -> Result<Event, Cause> {
    binlog
        .next()
        .await
        .ok_or_else(|| Cause::Unreachable("the server ended the binlog".into()))?
        .map_err(cause)
}

fn cause(error: Error) -> Cause {
    let line = |text: &dyn ToString| printable(text.to_string().as_bytes());
    match error {
        Error::Server(error) => match error.code {
            1047 | 1053 | 1152..=1161 | 1317 | 1927 | 4031 => Cause::Unreachable(line(&error.message)),
            1040 | 1203 | 1226 => Cause::Busy(line(&error.message)),
            _ => Cause::Refused(line(&error.message)),
        },
        Error::Io(IoError::Tls(error)) => Cause::Tls(line(&error)),
        Error::Io(IoError::Io(error)) if error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()) => {
            Cause::Tls(line(&error))
        }
        Error::Io(IoError::Io(error)) => Cause::Unreachable(line(&error)),
        Error::Driver(DriverError::NoClientSslFlagFromServer) => {
            Cause::Tls("the server does not offer it".into())
        }
        Error::Driver(error @ DriverError::UnknownAuthPlugin { .. }) => Cause::Refused(line(&error)),
        // The rest may quote a packet.
        _ => Cause::Unreachable("the binlog connection broke".into()),
    }
}
