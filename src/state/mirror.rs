//! The hash in Redis through which hosts share documents: `NAME` holds one, `#NAME` its revision.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use redis::{Cmd, FromRedisValue, cmd};

use super::Encoded;
use crate::store::{Batch, Script, Store, StoreError};

static OFFER: Script = Script::new(
    "local revision = tonumber(lookup('HGET', KEYS[1], '#' .. ARGV[1])) or 0
    if revision > tonumber(ARGV[4]) then
      -- It is our own offer if the reply to an earlier try was lost.
      return lookup('HGET', KEYS[1], ARGV[1]) ~= ARGV[3] and revision
    end
    redis.call('HSET', KEYS[1], '#' .. ARGV[1], ARGV[2], ARGV[1], ARGV[3])",
);

#[derive(Clone)]
pub(super) struct Mirror {
    store: Store,
    key: Vec<u8>,
    /// The ACL that the first release printed does not allow it.
    is_hmget_refused: Arc<AtomicBool>,
}

impl Mirror {
    pub fn new(store: Store) -> Self {
        Self { key: store.own_key("state"), store, is_hmget_refused: Arc::default() }
    }

    pub async fn revisions(&self) -> Result<HashMap<String, i64>, StoreError> {
        let mut fields: Vec<String> = self.store.run(&self.key, self.command("HKEYS")).await?;
        fields.retain(|field| field.starts_with('#'));
        let revisions = self.values::<String>(&fields).await?;
        let parse = |(field, revision): (&String, Option<String>)| {
            Some((field[1..].to_owned(), revision?.parse().ok()?))
        };
        Ok(fields.iter().zip(revisions).filter_map(parse).collect())
    }

    /// 0 if there is no such document.
    pub async fn revision(&self, name: &str) -> Result<i64, StoreError> {
        let read = self.command("HGET").arg(format!("#{name}")).take();
        let revision: Option<String> = self.store.run(&self.key, read).await?;
        Ok(revision.and_then(|revision| revision.parse().ok()).unwrap_or(0))
    }

    pub async fn documents(&self, names: &[String]) -> Result<Vec<Option<Encoded>>, StoreError> {
        let stored = self.values::<Vec<u8>>(names).await?;
        Ok(stored.into_iter().map(|bytes| Encoded::parse(&bytes?).ok()).collect())
    }

    /// Stores the document in place of a revision up to `replacing`, or returns the one that kept it out.
    pub async fn offer(
        &self,
        name: &str,
        document: &Encoded,
        replacing: i64,
    ) -> Result<Option<i64>, StoreError> {
        self.store.eval(&OFFER, &[&self.key], (name, document.revision, document.to_bytes(), replacing)).await
    }

    /// Stores them in one command, whatever is there.
    pub async fn overwrite(&self, documents: &[(String, Arc<Encoded>)]) -> Result<(), StoreError> {
        let mut write = self.command("HSET");
        for (name, document) in documents {
            write.arg((format!("#{name}"), document.revision, name)).arg(document.to_bytes());
        }
        if documents.is_empty() { Ok(()) } else { self.store.run(&self.key, write).await }
    }

    pub async fn remove(&self, name: &str) -> Result<(), StoreError> {
        self.store.run(&self.key, self.command("HDEL").arg(name).arg(format!("#{name}")).take()).await
    }

    async fn values<T: FromRedisValue>(&self, fields: &[String]) -> Result<Vec<Option<T>>, StoreError> {
        if fields.len() > 1 && !self.is_hmget_refused.load(Ordering::Relaxed) {
            match self.store.run(&self.key, self.command("HMGET").arg(fields).take()).await {
                Err(error) if error.is_refusal() => self.is_hmget_refused.store(true, Ordering::Relaxed),
                values => return values,
            }
        }
        let mut batch = Batch::with_capacity(fields.len());
        fields.iter().for_each(|field| batch.push(&self.key, self.command("HGET").arg(field).take()));
        self.store.send(batch).await?.decode()
    }

    fn command(&self, name: &str) -> Cmd {
        cmd(name).arg(&self.key).take()
    }
}
