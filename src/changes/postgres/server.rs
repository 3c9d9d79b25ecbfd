//! The server's settings, slots and head, in one question.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::database::{Cause, Database};

/// Going through `to_jsonb` reads columns that only later versions have.
const QUESTION: &str = "SELECT json_build_object(\
    'head', CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END - '0/0', \
    'database', current_database(), 'user', quote_ident(current_user), \
    'wal_level', current_setting('wal_level'), 'standbys', current_setting('synchronous_standby_names'), \
    'bounds_slots', coalesce(current_setting('max_slot_wal_keep_size', true), '-1') <> '-1', \
    'most_slots', current_setting('max_replication_slots')::int, \
    'slots', ARRAY(SELECT json_build_object('name', slot_name, 'is_active', active, 'confirmed', confirmed_flush_lsn - '0/0', \
        'has_sent_all', active AND EXISTS (SELECT FROM pg_stat_get_activity(active_pid) WHERE wait_event_type = 'Client'), \
        'is_lost', coalesce(to_jsonb(s) ->> 'wal_status' = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL, false)) \
        FROM pg_replication_slots s))";

#[derive(Debug, Deserialize)]
pub(in crate::changes) struct Server {
    pub head: u64,
    pub database: String,
    /// As SQL.
    pub user: String,
    pub wal_level: String,
    pub standbys: String,
    pub bounds_slots: bool,
    pub most_slots: usize,
    pub slots: Vec<Slot>,
}

#[derive(Debug, Default, Deserialize)]
pub(in crate::changes) struct Slot {
    pub name: String,
    pub is_active: bool,
    /// Its sender is waiting, for more log or for room in the connection.
    pub has_sent_all: bool,
    pub is_lost: bool,
    pub confirmed: Option<u64>,
}

impl Server {
    pub async fn ask(database: &Database) -> Result<Self, Cause> {
        ask_for_json(database, QUESTION).await?.pop().ok_or_else(unexpected)
    }

    pub fn slot(&self, name: &str) -> Option<&Slot> {
        self.slots.iter().find(|slot| slot.name == name)
    }
}

pub(super) async fn ask_for_json<T: DeserializeOwned>(
    database: &Database,
    sql: &str,
) -> Result<Vec<T>, Cause> {
    database.ask(sql).await?.iter().map(|row| serde_json::from_str(row).map_err(|_| unexpected())).collect()
}

pub(super) fn unexpected() -> Cause {
    Cause::Refused("the server does not answer as PostgreSQL does".into())
}
