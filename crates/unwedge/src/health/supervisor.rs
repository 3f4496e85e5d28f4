//! The only place that spawns: a task that fails, ends or panics is reported and started again.

use std::{pin::pin, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use tokio_util::task::AbortOnDropHandle;

use super::{Flag, Streak, catch_async};
use crate::error::{Error, Result};

/// A restarted task counts as recovered once it has run for this long.
const PROBATION: Duration = Duration::from_secs(3);

/// A supervised task. Dropping this ends it.
#[must_use]
pub(crate) struct Task(AbortOnDropHandle<()>);

impl Task {
    /// True if the supervision itself has died, which only a restart of the process mends.
    pub fn is_dead(&self) -> bool {
        self.0.is_finished()
    }

    /// Ends the task, and returns once it runs no more.
    pub async fn stop(self) {
        self.0.abort();
        self.0.await.ok();
    }
}

/// Keeps `start()` running on the current runtime, and reports its faults on `flag`.
pub(crate) fn supervise<F>(flag: Flag, mut start: impl FnMut() -> F + Send + 'static) -> Task
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    #[expect(clippy::disallowed_methods, reason = "this is the supervisor")]
    let handle = tokio::spawn(keep_running(flag, Box::new(move || start().boxed())));
    Task(AbortOnDropHandle::new(handle))
}

async fn keep_running(mut flag: Flag, mut start: Box<dyn FnMut() -> BoxFuture<'static, Result<()>> + Send>) {
    let mut streak = Streak::default();
    loop {
        let mut run = pin!(catch_async(async { start().await }));
        let ended = match tokio::time::timeout(PROBATION, &mut run).await {
            Ok(ended) => ended,
            Err(_) => {
                flag.clear();
                streak.end();
                run.await
            }
        };
        flag.raise(&ended.err().unwrap_or_else(|| Error::internal("the task ended, though it should run for ever")));
        tokio::time::sleep(streak.failed()).await;
    }
}
