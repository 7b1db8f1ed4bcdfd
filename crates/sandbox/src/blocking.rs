//! Work that blocks, called from async code.

use std::any::Any;

type Outcome = Box<dyn Any + Send>;

/// Runs `work` on one of the runtime's blocking threads. A panic in it becomes the caller's.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    // Tokio compiles a task's machinery again for each type of closure and of result, so it gets only one.
    let outcome = run(Box::new(|| Box::new(work()))).await;
    *outcome.downcast().expect("the work returns its own type")
}

async fn run(work: Box<dyn FnOnce() -> Outcome + Send>) -> Outcome {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task.
        Err(Err(_)) => std::future::pending().await,
    }
}
