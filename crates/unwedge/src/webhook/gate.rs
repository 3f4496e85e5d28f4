//! Holds a stateful handler's calls back while what it reads is not known.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::Instant;

use super::WhenStale;
use crate::{
    controller::{Context, Sources},
    error::{Error, Result, reason},
    key::Key,
    status::{State, WatchState},
};

pub(super) const STALE: &str = "Stale";
const LOOK_AGAIN: Duration = Duration::from_millis(50);

pub(crate) struct Gate {
    sources: Sources,
    pub(super) tolerance: Option<(Duration, WhenStale)>,
    has_caught_up: AtomicBool,
    was_ready: AtomicBool,
}

impl Gate {
    pub fn new(sources: Sources, tolerance: Option<(Duration, WhenStale)>) -> Self {
        Self { sources, tolerance, has_caught_up: AtomicBool::new(false), was_ready: AtomicBool::new(false) }
    }

    /// The context for a call about `key`, and the age of its oldest cache.
    pub(super) fn enter(&self, key: &Key, is_handler_ready: bool) -> Result<(Context, Duration)> {
        let age = self.age(key.namespace(), is_handler_ready)?;
        Ok((self.sources.context(key.clone(), self.tolerance.map(|(age, _)| age)), age))
    }

    /// Why the replica is not ready. Once it has been, it stays so: a later fault must not take all admission down.
    pub(super) fn unreadiness(&self, is_handler_ready: impl FnOnce() -> bool) -> Option<&'static str> {
        let error = (!self.was_ready.load(Relaxed)).then(|| self.age(None, is_handler_ready()).err()).flatten();
        self.was_ready.fetch_or(error.is_none(), Relaxed);
        error.map(|error| error.reason_word())
    }

    pub(super) fn waive_readiness(&self) {
        self.was_ready.store(true, Relaxed);
    }

    /// Whether a list has failed.
    pub(super) fn is_refused(&self) -> bool {
        self.sources.shards(None).iter().flatten().any(|shard| shard.state() == WatchState::Broken)
    }

    fn age(&self, namespace: Option<&str>, is_handler_ready: bool) -> Result<Duration> {
        let waiting = |reason, message: String| Error::internal(message).reason(reason).waiting();
        let shards = self.sources.shards(namespace);
        let shards = shards.ok_or_else(|| waiting(reason::NOT_SYNCED, "its namespaces are not known yet".into()))?;
        let mut oldest = Duration::ZERO;
        for shard in shards {
            let trouble = shard.trouble();
            match (shard.age.get(), self.tolerance) {
                (Some(age), Some((limit, _))) if age > limit => {
                    return Err(waiting(STALE, format!("{shard} was last heard from {} s ago", age.as_secs())));
                }
                (Some(age), tolerance) if tolerance.is_some() || trouble.is_none() => oldest = oldest.max(age),
                _ => {
                    let reason = trouble.unwrap_or(reason::NOT_SYNCED);
                    return Err(waiting(reason, format!("{shard} is not in sync ({reason})")));
                }
            }
        }
        if !self.has_caught_up.load(Relaxed) {
            if let Some(name) = self.sources.busy_controller() {
                return Err(waiting(reason::NOT_SYNCED, format!("the controller {name} has not caught up yet")));
            }
            self.has_caught_up.store(true, Relaxed);
        }
        is_handler_ready.then_some(oldest).ok_or_else(|| waiting(reason::NOT_READY, "its handler is not ready".into()))
    }
}

/// Returns when the call is to be tried again. It fails if waiting cannot help, or would outlast the caller.
pub(super) async fn wait_out(error: Error, deadline: Instant) -> Result<()> {
    if error.0.state != State::Waiting || Instant::now() + 2 * LOOK_AGAIN >= deadline {
        return Err(error);
    }
    tokio::time::sleep(LOOK_AGAIN).await;
    Ok(())
}
