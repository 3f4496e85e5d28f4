//! Decides which key runs next, and when a stuck one runs again. No I/O; time is passed in.

mod heat;
mod queue;
mod retries;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use heat::Heat;
pub(crate) use queue::{Lane, Queue};
use retries::Retries;

use crate::{
    error::Retry,
    health::{Budget, CauseId, Pacing},
    key::Key,
    status::State,
};

/// `Instant` overflows on a long enough `Duration`, and nobody waits for this one.
pub(super) const LONGEST_TIMER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// How a pass ended, as far as the next one is concerned.
pub(crate) enum Ending {
    Done {
        again: Option<Duration>,
    },
    Stuck {
        cause: Arc<CauseId>,
        retry: Retry,
    },
    /// It showed nothing about the key, and runs again after this pause.
    Repeat(Duration),
}

/// A key that has just been found in a hot loop, and what last woke it.
pub(crate) struct Overheated(pub Option<String>);

#[derive(Default)]
pub(crate) struct Schedule {
    queue: Queue,
    retries: Retries,
    heat: Heat,
    /// The times that passes have asked for. Only a pass that finishes knows that one is no longer needed.
    planned: HashMap<Key, Instant>,
    pacing: Pacing,
    max_retries: usize,
    pub rate_limit: Option<Budget>,
    limited_until: Option<Instant>,
    /// How many keys have been taken in, for the caller to count and reset.
    pub added: u64,
}

impl Schedule {
    /// Retries get half of the workers at most, so that keys that hang each time leave room for the others.
    pub fn set_workers(&mut self, workers: usize) {
        self.max_retries = workers.div_ceil(2);
    }

    pub fn retry_within(&mut self, longest: Duration) {
        self.retries.longest_pause = Some(longest);
    }

    pub fn probe_access_anew(&mut self, now: Instant) {
        self.retries.probe_access_anew(now);
    }

    pub fn wake(&mut self, key: &Key, lane: Lane, now: Instant) {
        match self.heat.held_until(key, now).filter(|_| !self.queue.is_busy(key)) {
            Some(until) => self.queue.wake_at(key, lane, until),
            None => self.added += u64::from(self.queue.wake(key, lane, now)),
        }
    }

    pub fn note_trigger(&mut self, key: &Key, describe: impl FnOnce() -> String) {
        self.heat.note_trigger(key, describe);
    }

    /// The key now stands for another object, or none, so its failures so far do not count.
    pub fn forget(&mut self, key: &Key, now: Instant) {
        self.planned.remove(key);
        self.retries.leave(key, false, &mut self.pacing, now);
    }

    pub fn can_start(&self) -> bool {
        self.limited_until.is_none() && self.queue.next_lane(self.max_retries).is_some()
    }

    /// The key that `start` or `skip` would take.
    pub fn peek(&self) -> Option<&Key> {
        self.queue.peek(self.max_retries)
    }

    /// Drops the next key, with its timers and its failures so far, at no cost to the rate limit.
    pub fn skip(&mut self, now: Instant) {
        if let Some((key, ..)) = self.queue.start(self.max_retries) {
            self.queue.finish(&key);
            self.forget(&key, now);
        }
    }

    /// The next key to run, and since when it has been due.
    pub fn start(&mut self, now: Instant) -> Option<(Key, Instant)> {
        if self.can_start() {
            self.limited_until = self.rate_limit.as_mut().and_then(|budget| budget.take(now).err());
        }
        if self.limited_until.is_some() {
            return None;
        }
        let (key, _, since) = self.queue.start(self.max_retries)?;
        self.retries.started(&key);
        if self.planned.get(&key).is_some_and(|at| *at <= now) {
            self.planned.remove(&key);
        }
        Some((key, since))
    }

    /// Has a running key run again within `pause`, unless that pass finishes and asks for another time.
    pub fn plan(&mut self, key: &Key, pause: Duration, now: Instant) {
        let at = now + pause.min(LONGEST_TIMER);
        self.planned.entry(key.clone()).and_modify(|planned| *planned = at.min(*planned)).or_insert(at);
    }

    /// `had_effect` says that the pass wrote something or enqueued a key.
    pub fn finish(&mut self, key: &Key, ending: Ending, had_effect: bool, now: Instant) -> Option<Overheated> {
        let (lane, woken) = self.queue.finish(key)?;
        // Retries are paced already. A key that changes as fast as it fails is not.
        let is_active = match &ending {
            Ending::Done { again } => had_effect || (again.is_some() && lane == Lane::Backlog),
            Ending::Stuck { retry: Retry::OnChangeOr(_), .. } if lane == Lane::Backlog => true,
            Ending::Stuck { .. } if lane == Lane::Backlog && self.planned.contains_key(key) => true,
            Ending::Stuck { cause, retry } => {
                lane != Lane::Retry
                    && (had_effect
                        || (cause.state != State::Waiting && !matches!(retry, Retry::OnChange | Retry::OnChangeOr(_))))
            }
            Ending::Repeat(_) => had_effect,
        };
        let overheated = if is_active { self.heat.count(key, now) } else { None };

        let asked = if let Ending::Stuck { retry: Retry::After(asked), .. } = ending { asked } else { Duration::ZERO };
        let timer = match ending {
            Ending::Done { again } => {
                self.retries.leave(key, true, &mut self.pacing, now);
                self.planned.remove(key);
                again.into_iter().for_each(|pause| self.plan(key, pause, now));
                None
            }
            Ending::Stuck { retry: retry @ (Retry::OnChange | Retry::OnChangeOr(_)), .. } => {
                self.retries.leave(key, true, &mut self.pacing, now);
                if let Retry::OnChangeOr(pause) = retry { Some((Lane::Backlog, pause)) } else { None }
            }
            Ending::Stuck { cause, retry } => {
                Some((Lane::Retry, self.retries.failed(key, cause, retry, &mut self.pacing, now)))
            }
            Ending::Repeat(pause) => Some((Lane::Retry, pause)),
        };
        if let Some((lane, pause)) = timer {
            self.queue.wake_at(key, lane, now + pause.min(LONGEST_TIMER));
        }
        if let Some(&at) = self.planned.get(key) {
            self.queue.wake_at(key, Lane::Backlog, at.max(now + asked));
        }
        if let Some(lane) = woken {
            self.wake(key, lane, now);
        }
        self.wake_released(now);
        overheated.map(Overheated)
    }

    /// Makes due all whose time has come. Returns the keys that are hot no more.
    pub fn tick(&mut self, now: Instant) -> Vec<Key> {
        self.limited_until.take_if(|until| *until <= now);
        while let Some((key, lane)) = self.queue.pop_timer(now) {
            self.wake(&key, lane, now);
        }
        self.retries.release_due_probes(now);
        self.wake_released(now);
        self.heat.sweep(|key| self.queue.is_busy(key), now)
    }

    /// When `tick` next has something to do.
    pub fn next_tick(&self) -> Option<Instant> {
        [self.queue.next_timer(), self.retries.next_probe(), self.heat.next_sweep(), self.limited_until]
            .into_iter()
            .flatten()
            .min()
    }

    /// When the first key that asked for a time is due. Retries do not count.
    pub fn next_planned(&self) -> Option<Instant> {
        self.queue.next_timer_in(Lane::Backlog)
    }

    pub fn next_try(&self, key: &Key) -> Option<Instant> {
        self.queue.timer(key).into_iter().chain(self.retries.probe_of(key)).min()
    }

    pub fn is_busy(&self, key: &Key) -> bool {
        self.queue.is_busy(key)
    }

    /// How many keys are due, and since when the oldest has been.
    pub fn due(&self) -> (usize, Option<Instant>) {
        (self.queue.due(), self.queue.oldest_due())
    }

    fn wake_released(&mut self, now: Instant) {
        for key in std::mem::take(&mut self.retries.released) {
            self.wake(&key, Lane::Retry, now);
        }
    }
}

#[cfg(test)]
mod tests;
