//! Decides what one replica does with the Leases. No I/O; time is passed in.
//!
//! Every write holds only for the version that was judged, and no time in a Lease is ever compared with a clock. A
//! bucket counts as held once a list has shown it so, with no Lease of a rival held beside it: a replica that splits
//! the keys in another way. Of two rivals, the one that lists last thus sees the other.

use std::{
    cmp::Ordering,
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::{Timing, ownership::Claim, record::Record};
use crate::{cache::compare_versions, health::Now, status::leases::Bucket};

/// One call at a time: the next is decided only once this has ended.
pub(super) enum Step {
    List,
    Write(Vec<(Bucket, Record)>),
    Wait(Option<Instant>),
}

struct Seen {
    record: Record,
    /// When the holder last gave a sign of life, or when the Lease was found free.
    since: Instant,
    /// It was free at first sight, so nobody is about to take it.
    is_unwanted: bool,
}

/// A Lease that names us.
#[derive(Default)]
struct Hold {
    /// When the last write that succeeded was sent.
    renewed: Option<Instant>,
    is_confirmed: bool,
    is_leaving: bool,
}

pub(super) struct Elector {
    me: String,
    count: u16,
    layout: Option<String>,
    timing: Timing,
    rng: fastrand::Rng,
    view: BTreeMap<Bucket, Seen>,
    holds: BTreeMap<Bucket, Hold>,
    /// None while the view is in doubt.
    listed: Option<Instant>,
    is_fit: bool,
    fitness_since: Instant,
    is_resigning: bool,
    /// After a clash with a rival, one of the two must be the first to try again.
    shy_until: Instant,
}

/// Tells what is due, and keeps the earliest time that is not.
struct Alarm {
    now: Instant,
    next: Option<Instant>,
}

impl Alarm {
    fn has_come(&mut self, at: Instant) -> bool {
        if at > self.now {
            self.next = Some(self.next.map_or(at, |next| next.min(at)));
        }
        at <= self.now
    }
}

impl Elector {
    pub fn new(
        me: &str,
        (count, layout): (u16, Option<String>),
        timing: Timing,
        rng: fastrand::Rng,
        now: Instant,
    ) -> Self {
        let (view, holds, listed, is_fit, is_resigning) = Default::default();
        let me = me.into();
        Self {
            me,
            count,
            layout,
            timing,
            rng,
            view,
            holds,
            listed,
            is_fit,
            fitness_since: now,
            is_resigning,
            shy_until: now,
        }
    }

    /// Whether this replica could do a holder's job.
    pub fn set_fit(&mut self, is_fit: bool, now: Instant) {
        if std::mem::replace(&mut self.is_fit, is_fit) != is_fit {
            self.fitness_since = now;
        }
    }

    pub fn resign(&mut self) {
        self.is_resigning = true;
        self.holds.values_mut().for_each(|hold| hold.is_leaving = true);
    }

    pub fn holds_any(&self) -> bool {
        !self.holds.is_empty()
    }

    pub fn claim(&self, bucket: Bucket) -> Option<Claim> {
        let hold = self.holds.get(&bucket).filter(|hold| hold.is_confirmed)?;
        Some(Claim { until: hold.renewed? + self.timing.deadline(), is_leaving: hold.is_leaving })
    }

    pub fn holders(&self) -> impl Iterator<Item = (Bucket, &str)> {
        self.view.iter().filter_map(|(bucket, seen)| Some((*bucket, seen.record.holder.as_deref()?)))
    }

    /// A Lease whose holder, as a list has confirmed, has stopped renewing.
    pub fn silent(&self) -> Option<(Bucket, &str)> {
        let is_silent = |seen: &Seen| self.listed.is_some_and(|listed| listed >= self.suspect_at(seen));
        self.holders().find(|(bucket, holder)| *holder != self.me && is_silent(&self.view[bucket]))
    }

    /// A call has failed or lost a race, or a Lease was deleted.
    pub fn doubt(&mut self) {
        self.listed = None;
    }

    /// The answer to a consistent list.
    pub fn listed(&mut self, found: BTreeMap<Bucket, Record>, now: Instant) {
        for (bucket, Seen { record, since, .. }) in self.view.iter_mut().filter(|(it, _)| !found.contains_key(it)) {
            // The holder of a deleted Lease may not know, so it gets its full time.
            if record.version.take().is_some() {
                *since = now;
            }
            record.holder.take_if(|holder| *holder == self.me);
            self.holds.remove(bucket);
        }
        self.view.retain(|bucket, seen| found.contains_key(bucket) || seen.record.holder.is_some());
        found.into_iter().for_each(|(bucket, record)| self.note(bucket, record, now));
        self.listed = Some(now);

        let has_rivals = self.has_rivals();
        for hold in self.holds.values_mut().filter(|hold| !hold.is_confirmed && !hold.is_leaving) {
            (hold.is_confirmed, hold.is_leaving) = (!has_rivals, has_rivals);
            if has_rivals {
                self.shy_until = now + self.timing.period().mul_f64(self.rng.f64() / 8.0);
            }
        }
    }

    /// An event of the watch, which may lag behind our own calls.
    pub fn heard(&mut self, bucket: Bucket, record: Record, now: Instant) {
        let known = self.view.get(&bucket).and_then(|seen| seen.record.version.as_deref());
        let order = record.version.as_deref().zip(known).and_then(|(heard, known)| compare_versions(heard, known));
        if order.is_none_or(Ordering::is_gt) {
            self.note(bucket, record, now);
        }
    }

    /// The answer to a write that succeeded.
    pub fn written(&mut self, bucket: Bucket, record: Record, sent: Instant, now: Instant) {
        self.note(bucket, record, now);
        self.holds.entry(bucket).and_modify(|hold| hold.renewed = Some(sent));
    }

    fn note(&mut self, bucket: Bucket, record: Record, now: Instant) {
        if record.holder.as_ref() == Some(&self.me) && bucket.count == self.count {
            self.holds.entry(bucket).or_default().is_leaving |= self.is_resigning || record.bid.is_some();
        } else {
            self.holds.remove(&bucket);
        }
        let known = self.view.get(&bucket);
        let since = known.filter(|known| known.record.is_same_term(&record)).map_or(now, |known| known.since);
        let is_unwanted = record.holder.is_none() && known.is_none_or(|known| known.is_unwanted);
        self.view.insert(bucket, Seen { record, since, is_unwanted });
    }

    /// `is_busy` says that a bucket's passes or writes are not over yet.
    pub fn next(&mut self, Now(now, wall): Now, is_busy: impl Fn(Bucket) -> bool) -> Step {
        let mut alarm = Alarm { now, next: None };
        let Some(listed) = self.listed else { return Step::List };
        // The silence may be that of our watch, which would also hide that a bid has been granted.
        let mut others = self.holders().filter(|(_, holder)| *holder != self.me).map(|(it, _)| &self.view[&it]);
        let suspects = others.any(|seen| {
            let is_ours_next = seen.record.bid.as_ref() == Some(&self.me);
            (listed < self.suspect_at(seen) && alarm.has_come(self.suspect_at(seen)))
                || (is_ours_next && alarm.has_come(listed + self.timing.period() / 2))
        });
        drop(others);
        if suspects || self.holds.values().any(|hold| !hold.is_confirmed && !hold.is_leaving) {
            return Step::List;
        }

        // A spell of trouble that all replicas share begins and ends at slightly different times for each.
        let is_steady = alarm.has_come(self.fitness_since + self.timing.margin());
        let is_unfit = !self.is_fit && is_steady;
        let period = self.timing.period();
        let must_renew = self.holds.values().any(|hold| hold.renewed.is_none_or(|at| alarm.has_come(at + period)));
        let mut writes = Vec::new();
        for (&bucket, hold) in &mut self.holds {
            let record = &self.view[&bucket].record;
            if hold.is_leaving && !is_busy(bucket) {
                hold.is_confirmed = false;
                writes.push((bucket, record.released(wall)));
            } else if must_renew || record.is_unfit != is_unfit {
                let mut renewed = record.renewed(wall);
                renewed.is_unfit = is_unfit;
                writes.push((bucket, renewed));
            }
        }
        if !self.is_resigning {
            let mut moves = self.takeovers(&mut alarm, wall);
            if moves.is_empty() && self.is_fit {
                moves.extend(self.bid(is_steady, now));
            }
            writes.append(&mut moves);
        }
        if writes.is_empty() { Step::Wait(alarm.next) } else { Step::Write(writes) }
    }

    fn takeovers(&mut self, alarm: &mut Alarm, wall: jiff::Timestamp) -> Vec<(Bucket, Record)> {
        // The lapsed rivals are written out, or they could renew and go on.
        let lapsed: Vec<_> = self.rivals().filter(|bucket| alarm.has_come(self.expiry(&self.view[bucket]))).collect();
        self.view.retain(|bucket, seen| seen.record.version.is_some() || !lapsed.contains(bucket));
        if self.has_rivals() || !alarm.has_come(self.shy_until) {
            return lapsed.into_iter().filter_map(|it| Some((it, self.view.get(&it)?.record.released(wall)))).collect();
        }
        let absent = Record::default();
        let take = |bucket| {
            let seen = self.view.get(&bucket);
            let is_due = !self.holds.contains_key(&bucket) && seen.is_none_or(|seen| alarm.has_come(self.turn(seen)));
            is_due.then(|| {
                (
                    bucket,
                    seen.map_or(&absent, |it| &it.record).taken(
                        &self.me,
                        self.layout.clone(),
                        self.timing.duration,
                        wall,
                    ),
                )
            })
        };
        let mut takeovers: Vec<_> = Bucket::all(self.count).filter_map(take).collect();
        // Replicas that race then each win some.
        self.rng.shuffle(&mut takeovers);
        takeovers
    }

    /// Asks for one bucket: of a holder that cannot do its job, or else of one that has two more than we do.
    fn bid(&mut self, is_steady: bool, now: Instant) -> Option<(Bucket, Record)> {
        let mut loads = BTreeMap::<&str, usize>::new();
        for (_, Seen { record, .. }) in self.view.iter().filter(|(bucket, _)| bucket.count == self.count) {
            record.bid.iter().chain(&record.holder).take(1).for_each(|owner| *loads.entry(owner).or_default() += 1);
        }
        let load = |replica: &str| loads.get(replica).copied().unwrap_or_default();
        let urgency = |(bucket, seen): (&Bucket, &Seen)| {
            let Record { holder: Some(holder), bid: None, version: Some(_), is_unfit, .. } = &seen.record else {
                return None;
            };
            let is_wanted =
                (*is_unfit && is_steady) || (self.is_alike(*bucket, &seen.record) && load(holder) > load(&self.me) + 1);
            let can_answer = *holder != self.me && now < self.suspect_at(seen);
            (is_wanted && can_answer).then_some((*is_unfit, load(holder), *bucket))
        };
        let wanted: Vec<_> = self.view.iter().filter_map(urgency).collect();
        let (.., bucket) =
            wanted.into_iter().map(|(is_unfit, load, it)| (is_unfit, load, self.rng.u32(..), it)).max()?;
        let mut record = self.view[&bucket].record.clone();
        record.bid = Some(self.me.clone());
        Some((bucket, record))
    }

    /// When we may take a Lease. Its bidder goes first, and replicas that are fit before those that are not.
    fn turn(&self, seen: &Seen) -> Instant {
        let is_promised = seen.record.holder.is_none() && seen.record.bid.as_ref().is_some_and(|bid| *bid != self.me);
        let deference = if seen.is_unwanted { 0 } else { u32::from(is_promised) + u32::from(!self.is_fit) };
        self.expiry(seen) + self.timing.period() * deference
    }

    fn expiry(&self, seen: &Seen) -> Instant {
        seen.since + self.term(seen)
    }

    fn suspect_at(&self, seen: &Seen) -> Instant {
        seen.since + self.term(seen) / 2
    }

    fn term(&self, Seen { record, .. }: &Seen) -> Duration {
        let duration = record.duration.filter(|duration| !duration.is_zero()).unwrap_or(self.timing.duration);
        if record.holder.is_some() { duration } else { Duration::ZERO }
    }

    fn has_rivals(&self) -> bool {
        self.rivals().next().is_some()
    }

    fn rivals(&self) -> impl Iterator<Item = Bucket> {
        let held = self.holders().filter(|(_, holder)| *holder != self.me).map(|(bucket, _)| bucket);
        held.filter(|bucket| !self.is_alike(*bucket, &self.view[bucket].record))
    }

    fn is_alike(&self, bucket: Bucket, record: &Record) -> bool {
        bucket.count == self.count && record.layout == self.layout
    }
}
