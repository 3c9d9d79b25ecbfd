//! Traffic from another thread, for as long as a test needs it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use redis::{Connection, ConnectionLike, Pipeline};

use super::{Redis, command};

/// Stops when it is dropped.
pub struct Load {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Load {
    /// Calls `round` over and over, with `pause` in between. The first round is over on return.
    pub fn repeat(pause: Duration, mut round: impl FnMut() + Send + 'static) -> Self {
        round();
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let thread = std::thread::spawn(move || {
            while !stopped.load(Ordering::Relaxed) {
                std::thread::sleep(pause);
                round();
            }
        });
        Self { stop, thread: Some(thread) }
    }

    /// Sends each command, written as words with spaces between, that many times every 2 ms.
    pub fn of(redis: &Redis, mix: &[(usize, &str)]) -> Self {
        Self::over(redis.connection(), mix)
    }

    /// Like [`Self::of`]. Errors are ignored, as an application would go on through them.
    pub fn over(mut connection: Connection, mix: &[(usize, &str)]) -> Self {
        let mut pipeline = Pipeline::new();
        for (times, words) in mix {
            for _ in 0..*times {
                pipeline.add_command(command(&words.split(' ').collect::<Vec<_>>()));
            }
        }
        let (packed, commands) = (pipeline.get_packed_pipeline(), pipeline.len());
        Self::repeat(Duration::from_millis(2), move || {
            _ = connection.req_packed_commands(&packed, 0, commands)
        })
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        if let Some(Err(panic)) = self.thread.take().map(JoinHandle::join)
            && !std::thread::panicking()
        {
            std::panic::resume_unwind(panic);
        }
    }
}
