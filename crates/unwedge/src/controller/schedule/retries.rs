//! Keys that are stuck for one cause wait together, behind one probe.
//!
//! The probe is a pass of the key that has waited longest. Each key that gets free releases several more, so a cause
//! that is gone clears in a few rounds, and one that only seemed shared costs few needless passes.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;

use crate::{
    error::{Retry, reason},
    health::{CauseId, Pacing},
    key::Key,
    status::State,
};

const RELEASED_PER_SUCCESS: usize = 8;
/// A key that gets stuck for a new cause has made progress. One that keeps doing so has not.
const SWITCHES_BELIEVED: u32 = 2;
/// What a pass waits for is seldom there a moment later, and if it is in the cluster it wakes the pass by itself.
const WAITING_AGE: Duration = Duration::from_secs(1);

struct Member {
    cause: Arc<CauseId>,
    since: Instant,
    attempts: u32,
    switches: u32,
    /// Its place among the idle, unless it is on its way to a pass.
    place: Option<u64>,
}

struct Group {
    since: Instant,
    size: usize,
    /// Longest untried first.
    idle: BTreeMap<u64, Key>,
    probe: Probe,
}

#[derive(PartialEq)]
enum Probe {
    At(Instant),
    /// The next is planned when this one ends, so that passes that hang do not pile up.
    Running(Key),
    Unplanned,
}

#[derive(Default)]
pub(super) struct Retries {
    members: HashMap<Key, Member>,
    groups: BTreeMap<Arc<CauseId>, Group>,
    places: u64,
    /// The longest that a key that fails goes without a pass, unless the server asks for more.
    pub longest_pause: Option<Duration>,
    /// The keys to run now.
    pub released: Vec<Key>,
}

impl Retries {
    pub fn started(&mut self, key: &Key) {
        if let Some(member) = self.members.get_mut(key)
            && let (Some(place), Some(group)) = (member.place.take(), self.groups.get_mut(&member.cause))
        {
            group.idle.remove(&place);
        }
    }

    /// Enters a key under its cause, and returns the pause before it tries by itself.
    pub fn failed(
        &mut self,
        key: &Key,
        cause: Arc<CauseId>,
        retry: Retry,
        pacing: &mut Pacing,
        now: Instant,
    ) -> Duration {
        let before =
            self.members.get(key).map(|member| (member.cause == cause, member.since, member.attempts, member.switches));
        let (is_same, since, attempts, switches) = before.unwrap_or((true, now, 0, 0));
        let (attempts, switches) = (attempts.saturating_add(1), switches.saturating_add(u32::from(!is_same)));
        let is_believed = switches <= SWITCHES_BELIEVED;
        if !is_same {
            self.leave(key, is_believed, pacing, now);
        }

        let new_group = Group {
            since: if is_believed { now } else { since },
            size: 0,
            idle: BTreeMap::new(),
            probe: Probe::Unplanned,
        };
        let group = self.groups.entry(cause.clone()).or_insert(new_group);
        self.places += 1;
        group.idle.insert(self.places, key.clone());
        let member = Member { cause: cause.clone(), since, attempts, switches, place: Some(self.places) };
        group.size += usize::from(self.members.insert(key.clone(), member).is_none());
        group.plan_probe(&cause, key, pacing, now);

        let asked = if let Retry::After(asked) = retry { pacing.obey(asked) } else { Duration::ZERO };
        if let Probe::At(at) = &mut group.probe {
            *at = (*at).max(now + asked);
        }
        // For these, one probe speaks for all. Other causes are only alike.
        let is_certain = reason::OF_THE_SERVER.contains(&cause.reason);
        let pause = pacing.backoff(if is_certain { u32::MAX } else { attempts });
        // What waits is woken by what it has read.
        let longest = self.longest_pause.filter(|_| cause.state != State::Waiting);
        longest.map_or(pause, |longest| pause.min(pacing.within(longest))).max(asked)
    }

    /// Makes the causes that a grant or a CRD would end young again, so that their probes are quick.
    pub fn probe_access_anew(&mut self, now: Instant) {
        for (cause, group) in &mut self.groups {
            if matches!(cause.reason, reason::FORBIDDEN | reason::TYPE_MISSING) {
                group.since = now;
                if let Probe::At(at) = &mut group.probe {
                    *at = now;
                }
            }
        }
    }

    /// Takes a key out. If it `got_free`, its cause may be gone, and others are released to see.
    pub fn leave(&mut self, key: &Key, got_free: bool, pacing: &mut Pacing, now: Instant) {
        self.started(key);
        let Some(Member { cause, .. }) = self.members.remove(key) else { return };
        let Some(group) = self.groups.get_mut(&cause) else { return };
        group.size -= 1;
        if group.size == 0 {
            self.groups.remove(&cause);
            return;
        }
        group.plan_probe(&cause, key, pacing, now);
        for _ in 0..if got_free { RELEASED_PER_SUCCESS } else { 0 } {
            self.released.extend(group.take_idle(&mut self.members));
        }
    }

    pub fn release_due_probes(&mut self, now: Instant) {
        for group in self.groups.values_mut().filter(|group| matches!(group.probe, Probe::At(at) if at <= now)) {
            let key = group.take_idle(&mut self.members);
            group.probe = key.clone().map_or(Probe::Unplanned, Probe::Running);
            self.released.extend(key);
        }
    }

    pub fn next_probe(&self) -> Option<Instant> {
        self.groups.values().filter_map(Group::planned).min()
    }

    /// When this key will be the probe, if it is next in line.
    pub fn probe_of(&self, key: &Key) -> Option<Instant> {
        let group = self.groups.get(&self.members.get(key)?.cause)?;
        group.planned().filter(|_| group.idle.first_key_value().is_some_and(|(_, first)| first == key))
    }
}

impl Group {
    /// Called when a pass of `key` has ended.
    fn plan_probe(&mut self, cause: &CauseId, key: &Key, pacing: &mut Pacing, now: Instant) {
        if self.probe == Probe::Unplanned || matches!(&self.probe, Probe::Running(probe) if probe == key) {
            let least_age = if cause.state == State::Waiting { WAITING_AGE } else { Duration::ZERO };
            self.probe = Probe::At(now + pacing.probe((now - self.since).max(least_age)));
        }
    }

    fn planned(&self) -> Option<Instant> {
        if let Probe::At(at) = self.probe { Some(at) } else { None }
    }

    fn take_idle(&mut self, members: &mut HashMap<Key, Member>) -> Option<Key> {
        let (_, key) = self.idle.pop_first()?;
        members.get_mut(&key)?.place = None;
        Some(key)
    }
}
