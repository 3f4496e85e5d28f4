//! From the Leases that are held to what passes may do. No I/O; time is passed in.
//!
//! A bucket is handed over in steps: no pass starts; after the grace no write is sent; once those that were sent have
//! their answers, the passes are cancelled; and only then is the bucket no longer busy.

use std::{sync::Arc, time::Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::Timing;
use crate::{
    client::{Authority, Fence},
    status::leases::Bucket,
};

/// What a Lease entitles to.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub until: Instant,
    pub is_leaving: bool,
}

/// For each bucket, the spell of ownership in which passes may start.
pub(crate) type Tenures = Arc<[Option<Arc<Tenure>>]>;

pub(crate) struct Ownership {
    slots: Vec<Arc<Mutex<Slot>>>,
    tenures: watch::Sender<Tenures>,
    /// Rung when a pass or a write ends in a bucket that is not open.
    pub(super) has_quieted: Arc<Notify>,
}

#[derive(Default)]
struct Slot {
    term: Option<Term>,
    passes: usize,
    writes: usize,
    /// Passes and writes that outlast this are no longer waited for.
    patience_ends: Option<Instant>,
    /// When the last write that got no answer was sent.
    unanswered: Option<Instant>,
}

struct Term {
    id: u64,
    cancel: CancellationToken,
    until: Instant,
    /// A pass has found it run out, so no renewal may prolong it: what was refused must be enqueued again.
    has_lapsed: bool,
    grace_ends: Option<Instant>,
}

pub(crate) struct Tenure {
    id: u64,
    cancel: CancellationToken,
    slot: Arc<Mutex<Slot>>,
    has_quieted: Arc<Notify>,
}

/// Lets one pass run.
pub(crate) struct Permit(Arc<Tenure>);

impl Ownership {
    pub fn new(count: u16) -> Self {
        let slots = Bucket::all(count).map(|_| Arc::default()).collect();
        let tenures = watch::Sender::new(Bucket::all(count).map(|_| None).collect());
        Self { slots, tenures, has_quieted: Arc::default() }
    }

    pub fn tenures(&self) -> watch::Receiver<Tenures> {
        self.tenures.subscribe()
    }

    pub fn buckets(&self) -> impl Iterator<Item = Bucket> + use<> {
        Bucket::all(self.slots.len() as u16)
    }

    pub fn owned(&self) -> Vec<Bucket> {
        let tenures = self.tenures.borrow();
        self.buckets().filter(|bucket| tenures[bucket.index()].is_some()).collect()
    }

    /// Brings the permits into line with the claims. Returns when to call again, and how many passes it cancelled.
    pub(super) fn update(
        &self,
        claim: impl Fn(Bucket) -> Option<Claim>,
        timing: Timing,
        now: Instant,
    ) -> (Option<Instant>, usize) {
        let (mut tenures, mut has_changed) = (self.tenures.borrow().to_vec(), false);
        let (mut alarms, mut cancelled) = (Vec::new(), 0);
        for ((bucket, shared), tenure) in self.buckets().zip(&self.slots).zip(&mut tenures) {
            let mut slot = shared.lock();
            cancelled += slot.follow(claim(bucket).filter(|claim| now < claim.until), timing, now);
            let open = slot.term.as_ref().filter(|term| term.grace_ends.is_none());
            if open.map(|term| term.id) != tenure.as_ref().map(|tenure| tenure.id) {
                let (slot, has_quieted) = (shared.clone(), self.has_quieted.clone());
                *tenure =
                    open.map(|term| Arc::new(Tenure { id: term.id, cancel: term.cancel.clone(), slot, has_quieted }));
                has_changed = true;
            }
            alarms.extend(slot.term.iter().flat_map(|term| [Some(term.until), term.grace_ends]).flatten());
            alarms.extend(slot.busy_until(timing).filter(|_| tenure.is_none()));
        }
        if has_changed {
            self.tenures.send_replace(tenures.into());
        }
        (alarms.into_iter().filter(|at| *at > now).min(), cancelled)
    }

    /// Whether a write is under way, or one that got no answer may still land.
    pub(super) fn has_unanswered(&self, timing: Timing, now: Instant) -> bool {
        let mut slots = self.slots.iter().map(|slot| slot.lock());
        slots.any(|slot| slot.writes > 0 || slot.unanswered.is_some_and(|sent| now < sent + timing.margin()))
    }

    /// Whether something of ours may still happen in a bucket that is being handed over.
    pub(super) fn is_busy(&self, bucket: Bucket, timing: Timing, now: Instant) -> bool {
        self.slots[bucket.index()].lock().busy_until(timing).is_some_and(|until| now < until)
    }
}

impl Slot {
    /// Returns how many passes it cancelled.
    fn follow(&mut self, claim: Option<Claim>, timing: Timing, now: Instant) -> usize {
        let mut cancelled = 0;
        if let Some(term) = &mut self.term {
            if term.grace_ends.is_none() && claim.is_some_and(|claim| claim.is_leaving) {
                term.grace_ends = Some(now + timing.grace);
                self.patience_ends = Some(now + timing.grace + timing.margin());
            }
            let is_wound_down = term
                .grace_ends
                .is_some_and(|at| self.passes == 0 || (at <= now && self.writes == 0) || at + timing.margin() <= now);
            match claim.filter(|_| now < term.until && !term.has_lapsed && !is_wound_down) {
                Some(claim) => term.until = claim.until,
                None => {
                    term.cancel.cancel();
                    self.patience_ends = Some(term.grace_ends.map_or(now, |at| at.min(now)) + timing.margin());
                    (self.term, cancelled) = (None, self.passes);
                }
            }
        }
        if let Some(Claim { until, is_leaving: false }) = claim {
            self.term.get_or_insert_with(|| Term {
                id: crate::unique_id(),
                cancel: CancellationToken::new(),
                until,
                has_lapsed: false,
                grace_ends: None,
            });
        }
        cancelled
    }

    fn busy_until(&self, timing: Timing) -> Option<Instant> {
        let running = self.patience_ends.filter(|_| self.passes + self.writes > 0);
        running.max(self.unanswered.map(|sent| sent + timing.margin()))
    }

    /// The term of this id, while it allows writes.
    fn live_term(&mut self, id: u64, now: Instant) -> Option<&Term> {
        let term = self.term.as_mut().filter(|term| term.id == id)?;
        term.has_lapsed |= term.until <= now;
        (!term.has_lapsed && term.grace_ends.is_none_or(|at| now < at)).then_some(term)
    }
}

impl Tenure {
    pub fn admit(self: &Arc<Self>, now: Instant) -> Option<Permit> {
        let mut slot = self.slot.lock();
        slot.live_term(self.id, now).filter(|term| term.grace_ends.is_none())?;
        slot.passes += 1;
        Some(Permit(self.clone()))
    }

    fn leave(&self, change: impl FnOnce(&mut Slot)) {
        let mut slot = self.slot.lock();
        change(&mut slot);
        if slot.term.as_ref().is_none_or(|term| term.grace_ends.is_some()) {
            self.has_quieted.notify_one();
        }
    }
}

impl Fence for Tenure {
    fn begin_write(&self, now: Instant) -> bool {
        let mut slot = self.slot.lock();
        let is_live = slot.live_term(self.id, now).is_some();
        slot.writes += usize::from(is_live);
        is_live
    }

    fn end_write(&self, begun: Instant, is_settled: bool) {
        self.leave(|slot| {
            slot.writes -= 1;
            slot.unanswered = slot.unanswered.max((!is_settled).then_some(begun));
        });
    }
}

impl Permit {
    pub fn authority(&self) -> Authority {
        Authority::Leased(self.0.clone())
    }

    /// Whether the pass may still write. How one ends that may not says nothing about its key.
    pub fn is_valid(&self, now: Instant) -> bool {
        self.0.slot.lock().live_term(self.0.id, now).is_some()
    }

    /// Ends when the pass must.
    pub async fn revoked(&self) {
        self.0.cancel.cancelled().await;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.leave(|slot| slot.passes -= 1);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_refusal_at_the_deadline_begins_a_new_tenure_even_if_a_renewal_came_just_in_time() {
        let (start, ownership) = (Instant::now(), Ownership::new(1));
        let at = |seconds| start + Duration::from_secs(seconds);
        let timing = Timing { duration: Duration::from_secs(15), grace: Duration::ZERO };
        let renew = |now| ownership.update(|_| Some(Claim { until: at(now + 10), is_leaving: false }), timing, at(now));
        renew(0);
        let mut tenures = ownership.tenures();
        assert!(tenures.borrow_and_update()[0].as_ref().unwrap().admit(at(10)).is_none());
        renew(9);
        assert!(tenures.has_changed().unwrap() && tenures.borrow()[0].as_ref().unwrap().admit(at(10)).is_some());
    }
}
