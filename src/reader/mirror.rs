//! A filter's bitmap in this process, trusted only while the server vouches for it.
//!
//! The server announces the first change after a read (client tracking). A ping that comes back on
//! that connection with no announcement ahead of it proves the copy current as of its sending.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard};
use std::time::{Duration, Instant};

use redis::aio::{MultiplexedConnection, SendError};
use redis::{Cmd, FromRedisValue, PushInfo, cmd};
use tokio::time::sleep;

use super::FilterOptions;
use crate::filter::Bitmap;
use crate::store::{Store, StoreError};

const PING: Duration = Duration::from_millis(100);
/// The longest that a change can go unnoticed, when the network hangs.
const TRUST: Duration = Duration::from_millis(400);
const CHUNK: u64 = 256 * 1024;
/// A filter that changes all the time is downloaded at this rate on average, and once a second at most.
const BYTES_PER_SECOND: u64 = 1 << 20;

pub struct Mirror {
    store: Store,
    options: FilterOptions,
    changes: Arc<AtomicU64>,
    copy: RwLock<Option<Snapshot>>,
}

struct Snapshot {
    bitmap: Bitmap,
    /// The count of changes from before the download began.
    changes: u64,
    vouched: Instant,
}

impl Mirror {
    pub fn new(store: &Store, options: &FilterOptions) -> Self {
        let (store, options) = (store.clone(), options.clone());
        Self { store, options, changes: Arc::default(), copy: RwLock::default() }
    }

    pub fn note_change(&self) {
        self.changes.fetch_add(1, SeqCst);
    }

    /// `None` unless the copy is current.
    pub fn ask<T>(&self, question: impl FnOnce(&Bitmap) -> T) -> Option<T> {
        let copy = self.copy.read().unwrap_or_else(PoisonError::into_inner);
        let current =
            |copy: &&Snapshot| copy.changes == self.changes.load(SeqCst) && copy.vouched.elapsed() < TRUST;
        copy.as_ref().filter(current).map(|copy| question(&copy.bitmap))
    }

    /// Keeps the copy current, for ever.
    pub async fn follow(self: Arc<Self>) {
        let pause = Duration::from_secs((self.options.geometry.bytes() / BYTES_PER_SECOND).max(1));
        loop {
            let started = Instant::now();
            if let Err(error) = self.hold_until_changed().await {
                tracing::debug!(%error, "the filter is not mirrored");
            }
            self.copy_mut().take();
            sleep(pause.saturating_sub(started.elapsed())).await;
        }
    }

    async fn hold_until_changed(&self) -> Result<(), StoreError> {
        let key = self.options.key.as_bytes();
        let primary = self.store.topology().await?.primary_of(key).clone();
        let counter = self.changes.clone();
        let on_push = move |_: PushInfo| {
            counter.fetch_add(1, SeqCst);
            Ok::<(), SendError>(())
        };
        let mut connection = primary.tracking(on_push).await?;

        let (changes, vouched) = (self.changes.load(SeqCst), Instant::now());
        let bitmap = self.download(&mut connection).await?;
        *self.copy_mut() = bitmap.map(|bitmap| Snapshot { bitmap, changes, vouched });
        // A primary that has been replaced still answers pings.
        while self.changes.load(SeqCst) == changes && *self.store.topology().await?.primary_of(key) == primary
        {
            let asked = Instant::now();
            query::<()>(&mut connection, &cmd("PING")).await?;
            self.copy_mut().iter_mut().for_each(|copy| copy.vouched = asked);
            sleep(PING).await;
        }
        Ok(())
    }

    /// `None` if the filter is missing or not yet built.
    async fn download(&self, connection: &mut MultiplexedConnection) -> Result<Option<Bitmap>, StoreError> {
        let FilterOptions { key, format, geometry, .. } = &self.options;
        if query::<u64>(connection, cmd("STRLEN").arg(key)).await? < geometry.bytes() {
            return Ok(None);
        }
        let mut bytes = Vec::with_capacity(geometry.bytes() as usize);
        for start in (0..geometry.bytes()).step_by(CHUNK as usize) {
            let end = (start + CHUNK).min(geometry.bytes()) - 1;
            bytes.extend(query::<Vec<u8>>(connection, cmd("GETRANGE").arg(key).arg(start).arg(end)).await?);
        }
        Ok(Some(Bitmap::from_bytes(*format, *geometry, bytes)))
    }

    fn copy_mut(&self) -> RwLockWriteGuard<'_, Option<Snapshot>> {
        self.copy.write().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn query<T: FromRedisValue>(
    connection: &mut MultiplexedConnection,
    command: &Cmd,
) -> Result<T, StoreError> {
    command.query_async(connection).await.map_err(StoreError::from_client)
}
