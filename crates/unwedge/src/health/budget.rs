use std::time::{Duration, Instant};

/// Allows a burst, and then one use each interval. Time is passed in.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    interval: Duration,
    burst: u32,
    full_at: Option<Instant>,
}

impl Budget {
    pub const fn new(interval: Duration, burst: u32) -> Self {
        Self { interval, burst, full_at: None }
    }

    /// Takes one use, or says when there will be one.
    pub fn take(&mut self, now: Instant) -> Result<(), Instant> {
        let full_at = self.full_at.map_or(now, |at| at.max(now)) + self.interval;
        match (full_at - now).checked_sub(self.interval * self.burst).filter(|short| !short.is_zero()) {
            Some(short) => Err(now + short),
            None => {
                self.full_at = Some(full_at);
                Ok(())
            }
        }
    }

    pub fn is_full(&self, now: Instant) -> bool {
        self.full_at.is_none_or(|at| at <= now)
    }
}
