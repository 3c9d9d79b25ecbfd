//! A query's whole result, as a stream of blocks.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::mpsc;

use super::driver::Sink;
use super::pool::{GRACE, within};
use super::settings::LONGEST_TIMEOUT;
use super::{Cause, Database, DatabaseError, Query};
use crate::entry::Rows;
use crate::task::joined;

const BLOCKS_AHEAD: usize = 2;

impl Database {
    /// Streams the result in blocks, none of them empty. It starts when first polled, and dropping
    /// it ends the query on the server.
    ///
    /// `timeout` replaces the database's `query_timeout`. The server's clock also runs while the
    /// reader dawdles.
    pub fn scan(
        &self,
        query: &Query,
        timeout: Option<Duration>,
    ) -> BoxStream<'static, Result<Rows, DatabaseError>> {
        let limit =
            timeout.unwrap_or(self.inner.query_timeout).clamp(Duration::from_millis(1), LONGEST_TIMEOUT.0);
        let patience = self.inner.pool.connect_timeout + limit + GRACE;
        let (database, query) = (self.clone(), query.clone());
        let started = stream::once(async move {
            let (sender, blocks) = mpsc::channel(BLOCKS_AHEAD);
            let task = tokio::spawn(async move { database.export(&query, limit, sender).await });
            stream::try_unfold((blocks, task), move |(mut blocks, task)| {
                within(patience, async move {
                    match blocks.recv().await {
                        Some(block) => Ok(Some((block, (blocks, task)))),
                        // Only the task's result tells a whole answer from one that was cut short.
                        None => joined(task).await.map(|()| None),
                    }
                })
            })
        });
        let database = self.clone();
        started.flatten().map(move |block| block.map_err(|cause| database.error(cause))).boxed()
    }

    async fn export(&self, query: &Query, limit: Duration, reader: mpsc::Sender<Rows>) -> Result<(), Cause> {
        let (pool, sql) = (&self.inner.pool, query.sql(self.engine())?);
        let start = async {
            let turn = if self.lane.is_none() { Some(self.inner.scans.acquire().await) } else { None };
            let described = pool.run(self.lane.as_ref(), limit, |mut borrowed| async move {
                let description = borrowed.connection.describe(sql, limit).await?;
                Ok((borrowed, Arc::new(description)))
            });
            described.await.map(|described| (turn, described))
        };
        let (_turn, (mut borrowed, description)) = tokio::select! {
            started = start => started?,
            () = reader.closed() => return Ok(()),
        };
        let tag = format!("/* cacheopsd {:016x} */", fastrand::u64(..));
        let mut sink = Sink::streaming(description, reader.clone());
        tokio::select! {
            biased;
            () = reader.closed() => {}
            exported = borrowed.connection.export(sql, &tag, limit, &mut sink) => {
                exported?;
                pool.release(borrowed);
                sink.flush().await;
                return Ok(());
            }
        }
        // A server that is still sorting would not notice the closed socket.
        drop(borrowed);
        let mut other = pool.connect().await?;
        within(GRACE, other.cancel(&tag, GRACE)).await?;
        other.close().await;
        Ok(())
    }
}
