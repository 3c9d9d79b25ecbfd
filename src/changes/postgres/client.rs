//! A replication connection.
//!
//! The client library's own TLS would bring a second crypto library and ignore the system's authorities.
//! So it reaches a server that has TLS through a tunnel of ours.

use std::time::Duration;

use pgwire_replication::{
    Lsn, PgWireError, QueryRow, ReplicationClient, ReplicationConfig, ReplicationEvent,
};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::server::unexpected;
use crate::changes::log::within;
use crate::database::{Cause, Database, Engine, text_literal};
use crate::text::printable;

pub(super) const APPLICATION_NAME: &str = "cacheopsd";

/// Ids must be spelt as queries spell them. The timeout frees the slot of a frozen daemon, even on a
/// server that has none.
const SESSION: &str = "SET DateStyle = ISO; SET bytea_output = hex; SET extra_float_digits = 1; \
    SET statement_timeout = 0; SET lock_timeout = 0; SET wal_sender_timeout = '30s'";
/// Making a slot waits for the transactions that are writing.
const LONGEST_COMMAND: Duration = Duration::from_secs(600);
const PATIENCE: Duration = Duration::from_secs(15);
const CONFIRM_EVERY: Duration = Duration::from_secs(1);
/// Each may be a whole row.
const EVENTS_AHEAD: usize = 256;

pub(super) struct Client {
    inner: ReplicationClient,
    _tunnel: Option<AbortOnDropHandle<()>>,
}

impl Client {
    pub async fn connect(database: &Database, slot: &str, publication: &str) -> Result<Self, Cause> {
        let login = database.login().ok_or_else(unexpected)?;
        let zone = text_literal(Engine::Postgres, &database.ask("SHOW TimeZone").await?.concat());
        let connect = async {
            let (host, tunnel) = login.postgres_host().await?;
            let name = login.database.as_ref().unwrap_or(&login.user);
            let mut config = ReplicationConfig::new(
                host,
                &login.user,
                login.password.expose(),
                name,
                slot,
                Engine::Postgres.quote(publication),
            )
            .with_port(login.port)
            .with_application_name(APPLICATION_NAME)
            .with_status_interval(CONFIRM_EVERY)
            .with_buffer_size(EVENTS_AHEAD);
            config.options = login.options.clone();
            let mut client = Self {
                inner: ReplicationClient::connect_gated(config).await.map_err(cause)?,
                _tunnel: tunnel,
            };
            client.run(&format!("{SESSION}; SET TimeZone = {zone}")).await?;
            Ok(client)
        };
        timeout(login.connect_timeout, connect).await.unwrap_or(Err(Cause::Silent(login.connect_timeout)))
    }

    pub async fn run(&mut self, command: &str) -> Result<Vec<QueryRow>, Cause> {
        within(LONGEST_COMMAND, cause, self.inner.simple_query(command)).await
    }

    /// The cluster and its timeline, which a promotion changes.
    pub async fn server(&mut self) -> Result<String, Cause> {
        let system = within(PATIENCE, cause, self.inner.identify_system()).await?;
        Ok(format!("{}/{}", system.system_id, system.timeline))
    }

    /// Returns the place from which it has changes.
    pub async fn create_slot(&mut self, name: &str, is_lasting: bool) -> Result<u64, Cause> {
        let kind = if is_lasting { "LOGICAL" } else { "TEMPORARY LOGICAL" };
        let rows =
            self.run(&format!("CREATE_REPLICATION_SLOT {name} {kind} pgoutput NOEXPORT_SNAPSHOT")).await?;
        let start = || Lsn::parse(str::from_utf8(rows.first()?.get(1)?.as_ref()?).ok()?).ok();
        start().map(Lsn::as_u64).ok_or_else(unexpected)
    }

    /// From the place that the slot last had confirmed.
    pub async fn start(&mut self) -> Result<(), Cause> {
        self.inner.start().await.map_err(cause)?;
        within(PATIENCE, cause, self.inner.wait_started()).await
    }

    pub async fn receive(&mut self) -> Result<ReplicationEvent, Cause> {
        self.inner
            .recv()
            .await
            .map_err(cause)?
            .ok_or_else(|| Cause::Unreachable("the server ended the replication".into()))
    }

    pub fn confirm(&self, lsn: Lsn) {
        self.inner.update_applied_lsn(lsn);
    }
}

impl Drop for Client {
    /// Left to itself, the library would keep a connection that is waiting for the server.
    fn drop(&mut self) {
        self.inner.abort();
    }
}

fn cause(error: PgWireError) -> Cause {
    match error {
        PgWireError::Server(message) => {
            let state =
                message.rsplit_once("(SQLSTATE ").map_or("", |(_, state)| state.trim_end_matches(')'));
            let text = printable(message.as_bytes());
            match (state.get(..2).unwrap_or_default(), state) {
                ("08" | "57", _) => Cause::Unreachable(text),
                ("53", _) | (_, "55006") => Cause::Busy(text),
                // These may quote a value.
                ("22", _) => Cause::Refused(format!(
                    "the server cannot send a row (SQLSTATE {})",
                    printable(state.as_bytes())
                )),
                _ => Cause::Refused(text),
            }
        }
        PgWireError::Io(error) => Cause::Unreachable(error.to_string()),
        PgWireError::Auth(_) | PgWireError::MessageTooLarge { .. } => Cause::Refused(error.to_string()),
        _ => Cause::Unreachable("the replication connection broke".into()),
    }
}
