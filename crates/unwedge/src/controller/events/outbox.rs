//! Which events to send, and when. No I/O; time is passed in.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use jiff::Timestamp;

use crate::{
    cache::Topic,
    health::{Budget, Now},
    key::Key,
};

/// A repeat only raises the count, which is sent at most this often.
const RESEND_EVERY: Duration = Duration::from_secs(60);
const FORGET_AFTER: Duration = Duration::from_secs(600);
const NEW_PER_OBJECT: Budget = Budget::new(Duration::from_secs(60), 10);
const SENDS: Budget = Budget::new(Duration::from_millis(100), 50);
const MAX_SERIES: usize = 4096;

#[derive(Clone, Debug, Hash)]
pub(super) struct Event {
    pub api_version: String,
    pub kind: String,
    pub key: Key,
    pub uid: String,
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
    /// None for the controller's own name.
    pub component: Option<&'static str>,
}

/// An event, and how often it has happened.
#[derive(Clone)]
pub(super) struct Series {
    pub id: Topic,
    pub event: Event,
    pub count: u32,
    pub first: Timestamp,
    pub last: Timestamp,
    seen: Instant,
    not_before: Instant,
}

pub(super) struct Outbox {
    series: HashMap<Topic, Series>,
    due: BTreeSet<(Instant, Topic)>,
    budgets: HashMap<String, Budget>,
    sends: Budget,
    next_sweep: Option<Instant>,
}

impl Default for Outbox {
    fn default() -> Self {
        let (series, due, budgets) = Default::default();
        Self { series, due, budgets, sends: SENDS, next_sweep: None }
    }
}

impl Outbox {
    /// False if the event is dropped, because its object or the whole controller has too many.
    pub fn record(&mut self, event: Event, Now(now, wall): Now) -> bool {
        self.sweep(now);
        let id = Topic::of(&event);
        if !self.series.contains_key(&id)
            && (self.series.len() >= MAX_SERIES
                || self
                    .budgets
                    .entry(format!("{}{}", event.uid, event.key))
                    .or_insert(NEW_PER_OBJECT)
                    .take(now)
                    .is_err())
        {
            return false;
        }
        let new = Series { id, event, count: 0, first: wall, last: wall, seen: now, not_before: now };
        let series = self.series.entry(id).or_insert(new);
        (series.count, series.last, series.seen) = (series.count.saturating_add(1), wall, now);
        self.due.insert((series.not_before, id));
        true
    }

    /// The next series to send, or else when to ask again. It stays due until it is `sent`.
    pub fn next(&mut self, now: Instant) -> Result<Series, Option<Instant>> {
        let &(at, id) = self.due.first().ok_or(None)?;
        if at > now {
            return Err(Some(at));
        }
        self.sends.take(now).map_err(Some)?;
        self.series.get(&id).cloned().ok_or(None)
    }

    pub fn sent(&mut self, sent: &Series, now: Instant) {
        self.due.remove(&(sent.not_before, sent.id));
        if let Some(series) = self.series.get_mut(&sent.id) {
            series.not_before = now + RESEND_EVERY;
            if series.count > sent.count {
                self.due.insert((series.not_before, series.id));
            }
        }
    }

    /// Holds back all that is due in one namespace, so that the others go on.
    pub fn postpone(&mut self, namespace: Option<&str>, until: Instant) {
        for series in
            self.series.values_mut().filter(|it| it.event.key.namespace() == namespace && it.not_before < until)
        {
            if self.due.remove(&(series.not_before, series.id)) {
                series.not_before = until;
                self.due.insert((until, series.id));
            }
        }
    }

    fn sweep(&mut self, now: Instant) {
        if self.next_sweep.is_none_or(|at| at <= now) {
            self.next_sweep = Some(now + RESEND_EVERY);
            self.series
                .retain(|id, series| now - series.seen < FORGET_AFTER || self.due.contains(&(series.not_before, *id)));
            self.budgets.retain(|_, budget| !budget.is_full(now));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..crate::seeded() })]

        #[test]
        fn a_flood_is_sent_slowly_and_what_is_taken_is_counted(seed: u64, objects in 1u32..200, messages in 1u32..100) {
            let (mut rng, mut outbox, start) = (fastrand::Rng::with_seed(seed), Outbox::default(), Now::read());
            let (mut taken, mut counts, mut sends) = (0, HashMap::default(), HashMap::<String, u32>::default());
            for tenth in 0..8000 {
                let now = Now(start.0 + Duration::from_millis(tenth * 100), start.1);
                if tenth < 3000 {
                    let (uid, message, [api_version, kind]) = (rng.u32(..objects).to_string(), rng.u32(..messages).to_string(), Default::default());
                    let event = Event { api_version, kind, key: "x".into(), uid, is_warning: false, reason: "R", message, component: None };
                    taken += u32::from(outbox.record(event, now));
                }
                while let Ok(series) = outbox.next(now.0) {
                    counts.insert(series.id, series.count);
                    *sends.entry(series.event.uid.clone()).or_default() += 1;
                    outbox.sent(&series, now.0);
                }
            }
            prop_assert_eq!(counts.values().sum::<u32>(), taken);
            // In five minutes an object gets 15 series at most, and each is sent once a minute.
            prop_assert!(sends.values().all(|&count| count <= 6 * messages.min(15)), "{sends:?}");
        }
    }
}
