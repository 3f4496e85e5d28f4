//! The one record of trouble, and the decision of what of it to log. No I/O; time is passed in.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use crate::{
    error::{Error, Origin, clipped},
    key::Key,
    status::{Cause, Healed, Problem, State, SubjectKind},
};

const SUMMARY_EVERY: Duration = Duration::from_secs(60);
/// How many subjects of a new cause are logged in full. One more may follow each summary.
const FULL_LINES: u8 = 5;
const EXAMPLES: usize = 20;
const HEALED_KEPT: usize = 20;
/// Past this many subjects, a cause keeps only their names and times.
const TEXTS_PER_CAUSE: usize = 500;

/// What problems must share to be one cause. All of it comes from the program, none from the cluster, which bounds
/// the number of causes and of metric labels.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct CauseId {
    pub subject: SubjectKind,
    pub controller: Option<Arc<str>>,
    pub state: State,
    pub reason: &'static str,
    pub origin: Option<Origin>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Text {
    pub message: String,
    pub fix: Option<String>,
}

impl Text {
    pub fn of(error: &Error) -> Self {
        Self { message: clipped(error.to_string()), fix: error.0.fix.clone().map(clipped) }
    }
}

/// Both clocks, read together: decisions use the steady one, and people are shown the other.
#[derive(Clone, Copy)]
pub(crate) struct Now(pub Instant, pub Timestamp);

impl Now {
    pub fn read() -> Self {
        Self(Instant::now(), Timestamp::now())
    }

    pub fn wall(self, at: Instant) -> Timestamp {
        let shifted = match at.checked_duration_since(self.0) {
            Some(ahead) => self.1.checked_add(ahead),
            None => self.1.checked_sub(self.0 - at),
        };
        shifted.and_then(|at| at.round(jiff::Unit::Millisecond)).unwrap_or(self.1)
    }
}

struct Member {
    key: Key,
    since: Instant,
    attempts: u32,
    text: Option<Box<Text>>,
}

struct Group {
    since: Instant,
    /// By ticket, which is the order of arrival.
    members: BTreeMap<u64, Member>,
    peak: usize,
    texts: usize,
    /// Stands in for the members that have none.
    latest_text: Text,
    full_lines_left: u8,
    /// Whether the log says that this cause is present, and so must also say when it ends.
    announced: bool,
    /// Failures since the last summary that came and went with no line of their own.
    unannounced_spells: u32,
    next_summary: Instant,
}

/// One subject's place in the record.
pub(super) struct Ticket {
    pub cause: Arc<CauseId>,
    number: u64,
}

pub(super) struct Raised {
    pub is_new: bool,
    pub is_first: bool,
    pub log_in_full: bool,
}

pub(super) enum Cleared {
    OthersRemain,
    /// The cause is gone; with its history if the log should say so.
    Last(Option<Healed>),
}

pub(super) enum Summary {
    Lasting(Cause),
    /// The cause came and went this many times, too often to log each.
    Flickering(Cause, u32),
}

#[derive(Default)]
pub(super) struct Record {
    /// A group outlives its last member until its next summary, so that a flickering cause cannot flood the log.
    groups: BTreeMap<Arc<CauseId>, Group>,
    healed: VecDeque<Healed>,
    tickets: u64,
}

impl Record {
    /// Enters a subject under a cause, or counts another attempt if `ticket` is already for that cause.
    pub fn raise(
        &mut self,
        ticket: &mut Option<Ticket>,
        cause: CauseId,
        key: &Key,
        text: &Text,
        now: Instant,
    ) -> Raised {
        let cause = self.groups.get_key_value(&cause).map_or_else(|| Arc::new(cause.clone()), |(id, _)| id.clone());
        let is_new = ticket.is_none();
        let ticket = ticket.get_or_insert_with(|| {
            self.tickets += 1;
            Ticket { cause: cause.clone(), number: self.tickets }
        });
        let group = self.groups.entry(cause).or_insert_with(|| Group::new(text.clone(), now));
        let is_first = group.members.is_empty();
        if is_first {
            (group.since, group.peak) = (now, 0);
        }
        let member = group.members.entry(ticket.number).or_insert(Member {
            key: key.clone(),
            since: now,
            attempts: 0,
            text: None,
        });
        member.attempts = member.attempts.saturating_add(1);
        let is_news = is_new || member.text.as_deref().is_some_and(|known| known != text);
        if member.text.is_some() || group.texts < TEXTS_PER_CAUSE {
            group.texts += usize::from(member.text.replace(Box::new(text.clone())).is_none());
        } else {
            group.latest_text = text.clone();
        }
        group.peak = group.peak.max(group.members.len());

        let log_in_full = is_news && group.full_lines_left > 0;
        group.full_lines_left -= u8::from(log_in_full);
        group.announced |= log_in_full;
        Raised { is_new, is_first, log_in_full }
    }

    /// Takes a subject out. `healed` is false when it is only no longer looked after.
    pub fn clear(&mut self, ticket: Ticket, healed: bool, now: Now) -> Cleared {
        let Some(group) = self.groups.get_mut(&ticket.cause) else { return Cleared::OthersRemain };
        let Some(member) = group.members.remove(&ticket.number) else { return Cleared::OthersRemain };
        group.texts -= usize::from(member.text.is_some());
        if !group.members.is_empty() {
            return Cleared::OthersRemain;
        }
        let announced = std::mem::take(&mut group.announced);
        if !healed {
            return Cleared::Last(None);
        }
        let cause = Cause { count: group.peak, ..group.view(&ticket.cause, [&member], now) };
        let healed = Healed { cause, until: now.wall(now.0) };
        group.unannounced_spells += u32::from(!announced);
        if let Some(text) = member.text {
            group.latest_text = *text;
        }
        self.healed.retain(|older| !ticket.cause.describes(&older.cause));
        self.healed.truncate(HEALED_KEPT - 1);
        self.healed.push_front(healed.clone());
        Cleared::Last(announced.then_some(healed))
    }

    /// The summaries that are due.
    pub fn summarize(&mut self, now: Now) -> Vec<Summary> {
        let mut due = Vec::new();
        self.groups.retain(|id, group| {
            if now.0 < group.next_summary {
                return true;
            }
            let spells = std::mem::take(&mut group.unannounced_spells);
            group.next_summary = now.0 + SUMMARY_EVERY;
            group.announced = !group.members.is_empty();
            group.full_lines_left = 1;
            if group.announced {
                due.push(Summary::Lasting(group.view(id, group.members.values().take(3), now)));
            } else if spells > 0 {
                let last = self.healed.iter().find(|healed| id.describes(&healed.cause));
                let cause = last.map_or_else(|| group.view(id, [], now), |healed| healed.cause.clone());
                due.push(Summary::Flickering(cause, spells));
            }
            group.announced || spells > 0
        });
        due
    }

    pub fn causes(&self, now: Now) -> Vec<Cause> {
        let present = self.groups.iter().filter(|(_, group)| !group.members.is_empty());
        let mut causes: Vec<_> =
            present.map(|(id, group)| group.view(id, group.members.values().take(EXAMPLES), now)).collect();
        causes.sort_by_key(|cause| (cause.subject == SubjectKind::Object, cause.since));
        causes
    }

    pub fn healed(&self) -> Vec<Healed> {
        self.healed.iter().cloned().collect()
    }

    pub fn describe(&self, ticket: &Ticket, now: Now) -> Option<Cause> {
        let group = self.groups.get(&ticket.cause)?;
        Some(group.view(&ticket.cause, group.members.get(&ticket.number), now))
    }

    /// Since when the longest-failing part has been failing, and why. Objects do not count, nor does what only waits.
    pub fn oldest_breakage(&self) -> Option<(Instant, &'static str)> {
        let parts =
            self.groups.iter().filter(|(id, _)| id.subject != SubjectKind::Object && id.state != State::Waiting);
        parts.filter_map(|(id, group)| Some((group.members.values().next()?.since, id.reason))).min()
    }
}

impl CauseId {
    fn describes(&self, cause: &Cause) -> bool {
        (self.subject, self.state, self.reason, self.controller.as_deref())
            == (cause.subject, cause.state, &*cause.reason, cause.controller.as_deref())
            && self.origin.as_ref().map(Origin::to_string) == cause.origin
    }
}

impl Group {
    fn new(latest_text: Text, now: Instant) -> Self {
        Self {
            since: now,
            members: BTreeMap::new(),
            peak: 0,
            texts: 0,
            latest_text,
            full_lines_left: FULL_LINES,
            announced: false,
            unannounced_spells: 0,
            next_summary: now + SUMMARY_EVERY,
        }
    }

    fn view<'a>(&self, id: &CauseId, examples: impl IntoIterator<Item = &'a Member>, now: Now) -> Cause {
        let problem = |member: &Member| {
            let Text { message, fix } = member.text.as_deref().cloned().unwrap_or_else(|| Text {
                message: format!("like another of the same cause: {}", self.latest_text.message),
                fix: self.latest_text.fix.clone(),
            });
            let (namespace, name) = (member.key.namespace().map(Into::into), member.key.name().into());
            Problem { namespace, name, message, fix, since: now.wall(member.since), attempts: member.attempts }
        };
        Cause {
            subject: id.subject,
            controller: id.controller.as_deref().map(Into::into),
            state: id.state,
            reason: id.reason.into(),
            origin: id.origin.as_ref().map(Origin::to_string),
            since: now.wall(self.since),
            count: self.members.len(),
            examples: examples.into_iter().map(problem).collect(),
        }
    }
}

#[cfg(test)]
mod tests;
