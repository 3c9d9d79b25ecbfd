//! Work on another thread that ends with its caller, and whose panic is the caller's.

use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;

pub fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> impl Future<Output = T> {
    joined(AbortOnDropHandle::new(tokio::spawn(work)))
}

pub async fn joined<T>(task: impl Future<Output = Result<T, JoinError>>) -> T {
    match task.await.map_err(|failed| failed.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Only a runtime that is shutting down cancels it, and that drops the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}
