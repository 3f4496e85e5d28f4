//! The keys that are due, in lanes, and those that will be.

use std::{collections::BTreeMap, time::Instant};

use foldhash::HashMap;

use crate::key::Key;

/// After this many changes in a row, one key of another lane goes first.
const CHANGES_IN_A_ROW: u32 = 4;

/// Why a key is due, most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    Change,
    Retry,
    /// What a list found, and planned passes.
    Backlog,
}

#[derive(Clone, Copy)]
enum Stage {
    Due { lane: Lane, ticket: u64, since: Instant },
    Running { lane: Lane, woken: Option<Lane> },
}

#[derive(Default)]
pub(crate) struct Queue {
    stages: HashMap<Key, Stage>,
    lanes: [BTreeMap<u64, Key>; 3],
    timers: BTreeMap<(Instant, Key), Lane>,
    timer_of: HashMap<Key, Instant>,
    tickets: u64,
    changes_in_a_row: u32,
    backlog_goes_first: bool,
    running_retries: usize,
}

impl Queue {
    /// Makes a key due, or more urgent. True if it was neither due nor already noted for another pass.
    pub fn wake(&mut self, key: &Key, lane: Lane, now: Instant) -> bool {
        self.tickets += 1;
        let ticket = self.tickets;
        let is_added = match self.stages.get_mut(key) {
            Some(Stage::Running { woken, .. }) => {
                return woken.replace(woken.map_or(lane, |other| other.min(lane))).is_none();
            }
            Some(Stage::Due { lane: current, .. }) if *current <= lane => return false,
            Some(Stage::Due { lane: current, ticket: place, .. }) => {
                self.lanes[*current as usize].remove(place);
                (*current, *place) = (lane, ticket);
                false
            }
            None => self.stages.insert(key.clone(), Stage::Due { lane, ticket, since: now }).is_none(),
        };
        self.lanes[lane as usize].insert(ticket, key.clone());
        is_added
    }

    /// A key has one timer, the earliest asked for. It is dropped when a pass starts.
    pub fn wake_at(&mut self, key: &Key, lane: Lane, at: Instant) {
        if self.timer_of.get(key).is_none_or(|planned| at < *planned) {
            self.cancel_timer(key);
            self.timer_of.insert(key.clone(), at);
            self.timers.insert((at, key.clone()), lane);
        }
    }

    pub fn pop_timer(&mut self, now: Instant) -> Option<(Key, Lane)> {
        let ((_, key), lane) = self.timers.first_entry().filter(|first| first.key().0 <= now)?.remove_entry();
        self.timer_of.remove(&key);
        Some((key, lane))
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first_key_value().map(|((at, _), _)| *at)
    }

    pub fn next_timer_in(&self, wanted: Lane) -> Option<Instant> {
        self.timers.iter().find(|(_, lane)| **lane == wanted).map(|((at, _), _)| *at)
    }

    pub fn timer(&self, key: &Key) -> Option<Instant> {
        self.timer_of.get(key).copied()
    }

    /// The next key to run, its lane, and since when it has been due.
    pub fn start(&mut self, max_retries: usize) -> Option<(Key, Lane, Instant)> {
        let lane = self.next_lane(max_retries)?;
        let (_, key) = self.lanes[lane as usize].pop_first()?;
        let Stage::Due { since, .. } = self.stages.insert(key.clone(), Stage::Running { lane, woken: None })? else {
            unreachable!("only due keys are in a lane")
        };
        self.cancel_timer(&key);
        self.running_retries += usize::from(lane == Lane::Retry);
        match lane {
            Lane::Change => self.changes_in_a_row = self.changes_in_a_row.saturating_add(1),
            _ => (self.changes_in_a_row, self.backlog_goes_first) = (0, lane == Lane::Retry),
        }
        Some((key, lane, since))
    }

    pub fn peek(&self, max_retries: usize) -> Option<&Key> {
        self.lanes[self.next_lane(max_retries)? as usize].values().next()
    }

    /// Ends a pass. Returns its lane, and the lane in which the key was woken meanwhile.
    pub fn finish(&mut self, key: &Key) -> Option<(Lane, Option<Lane>)> {
        let Stage::Running { lane, woken } = *self.stages.get(key)? else { return None };
        self.stages.remove(key);
        self.running_retries -= usize::from(lane == Lane::Retry);
        if self.stages.is_empty() {
            // The start-up backlog is the largest that most queues ever get.
            self.stages.shrink_to(64);
        }
        Some((lane, woken))
    }

    pub fn next_lane(&self, max_retries: usize) -> Option<Lane> {
        let [first, second] =
            if self.backlog_goes_first { [Lane::Backlog, Lane::Retry] } else { [Lane::Retry, Lane::Backlog] };
        let order = match self.changes_in_a_row < CHANGES_IN_A_ROW {
            true => [Lane::Change, first, second],
            false => [first, second, Lane::Change],
        };
        let has_room = |lane| lane != Lane::Retry || self.running_retries < max_retries;
        order.into_iter().find(|&lane| !self.lanes[lane as usize].is_empty() && has_room(lane))
    }

    pub fn is_busy(&self, key: &Key) -> bool {
        self.stages.contains_key(key)
    }

    pub fn due(&self) -> usize {
        self.lanes.iter().map(BTreeMap::len).sum()
    }

    /// Since when the longest-waiting head of a lane has been due.
    pub fn oldest_due(&self) -> Option<Instant> {
        let heads = self.lanes.iter().filter_map(|lane| self.stages.get(lane.first_key_value()?.1));
        heads.filter_map(|stage| if let Stage::Due { since, .. } = stage { Some(*since) } else { None }).min()
    }

    fn cancel_timer(&mut self, key: &Key) {
        if let Some(at) = self.timer_of.remove(key) {
            self.timers.remove(&(at, key.clone()));
        }
    }
}
