//! Waiting on conditions.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep, timeout_at};

/// How long [`eventually`] and [`until`] wait. Only a failing test pays for it, so it allows for a crowded machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Tries `attempt` until it gives a value, for at most [`PATIENCE`].
///
/// An error counts as "not yet", and the last one is shown if time runs out. So `ensure!` in an attempt makes a good
/// failure message. `what` completes the sentence "waited for ...".
pub async fn eventually<T>(what: &str, attempt: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    eventually_within(PATIENCE, what, attempt).await
}

/// [`eventually`], for a condition with no value.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    eventually(what, async move || Ok(holds().await?.then_some(()))).await
}

/// [`eventually`], with a deadline of your own.
pub async fn eventually_within<T>(
    limit: Duration,
    what: &str,
    mut attempt: impl AsyncFnMut() -> Result<Option<T>>,
) -> Result<T> {
    let deadline = Instant::now() + limit;
    let (mut pause, mut last) = (FIRST_PAUSE, Some(anyhow!("the first attempt never ended")));
    while let Ok(outcome) = timeout_at(deadline, attempt()).await {
        match outcome {
            Ok(Some(value)) => return Ok(value),
            unmet => last = unmet.err(),
        }
        if Instant::now() >= deadline {
            break;
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
    let message = format!("waited {limit:.0?} in vain for {what}");
    Err(match last {
        Some(error) => error.context(message),
        None => anyhow!(message),
    })
}

#[cfg(test)]
mod tests {
    use anyhow::{bail, ensure};

    use super::*;

    #[tokio::test]
    async fn errors_are_retried() {
        let mut tries = 0;
        let third = eventually("the third try", async || {
            tries += 1;
            ensure!(tries == 3);
            Ok(Some(tries))
        });
        assert_eq!(third.await.unwrap(), 3);
    }

    #[tokio::test]
    async fn a_timeout_tells_what_was_awaited_and_what_was_seen() {
        let limit = Duration::from_millis(30);
        let refused = eventually_within::<()>(limit, "rain", async || bail!("the sun shines")).await;
        assert_eq!(format!("{:#}", refused.unwrap_err()), "waited 30ms in vain for rain: the sun shines");
        let hung = eventually_within::<()>(limit, "rain", async || std::future::pending().await).await;
        assert_eq!(format!("{:#}", hung.unwrap_err()), "waited 30ms in vain for rain: the first attempt never ended");
    }
}
