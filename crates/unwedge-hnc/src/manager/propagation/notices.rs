//! Events about what lasts. Each is sent when its cause appears, and not again by the next pass or the next leader.

use std::collections::HashSet;

use unwedge::{Cached, Context, Error, Outcome, Query, Result};

use super::{HINDERED, Propagation, SOURCE, Settled, plan::Lingering};
use crate::{
    forest::{Object, Readiness},
    objects::Selectors,
};

const TERMINATING: &str = "ObjectTerminating";
const MALFORMED: &str = "CannotParseSelector";
pub const UNPROPAGATED: &str = "CannotPropagateObject";
pub const UNWRITTEN: &str = "CannotUpdateObject";

/// The reason and the message of its event.
pub fn hindrance(object: &Object) -> Option<(&'static str, String)> {
    if !object.metadata.finalizers.is_empty() {
        return Some((UNPROPAGATED, "Objects with finalizers cannot be propagated".into()));
    }
    Selectors::of(object).err().filter(|_| object.inherited_from().is_none()).map(|why| (MALFORMED, why))
}

impl Propagation {
    /// On the first pass of all, notes the objects whose events were an earlier leader's to send.
    pub(super) fn take_over(&self, cx: &Context) -> Result<()> {
        if self.taken_over.get().is_none() {
            let mut found = self.by_role.list(cx, HINDERED, Query::everywhere())?;
            if found.iter().any(Cached::is_deleting) {
                found.extend(self.by_role.list(cx, SOURCE, Query::everywhere())?);
            }
            self.taken_over.get_or_init(|| found.iter().map(Cached::fingerprint).collect::<HashSet<_>>());
        }
        Ok(())
    }

    fn is_news(&self, about: [&Cached<Object>; 2], before: &Settled, settled: &mut Settled) -> bool {
        let marks = about.map(Cached::fingerprint);
        let is_old = self.taken_over.get().is_some_and(|old| marks.iter().all(|mark| old.contains(mark)));
        settled.insert(marks.into()) && !before.contains(&marks.into()) && !is_old
    }

    /// Raises an event for each object that is newly hindered. Fails if a selector is malformed.
    pub(super) fn report_hindrances(&self, cx: &Context, before: &Settled, settled: &mut Settled) -> Result<()> {
        let mut malformed = None;
        for found in self.by_role.list(cx, HINDERED, Query::in_namespace(cx.key().name()))? {
            let Some((reason, message)) = hindrance(&*found.decode()?).filter(|_| !found.is_deleting()) else {
                continue;
            };
            if self.is_news([&found, &found], before, settled) {
                self.events.warning(cx, &self.reference(found.key(), found.uid()), reason, &message);
            }
            if reason == MALFORMED {
                malformed = Some(Error::new(format!("{found:?} goes nowhere: {message}")).reason(reason).permanent());
            }
        }
        malformed.map_or(Ok(()), Err)
    }

    /// Once all steps have succeeded.
    pub(super) fn readiness(&self, cx: &Context, lingering: &[Lingering]) -> Result<Readiness> {
        for Lingering { key, .. } in lingering.iter().filter(|it| it.blocks.is_some()) {
            if let Some(held) = self.objects.find(cx, key.clone())?.filter(Cached::is_deleting) {
                return Ok(Readiness::Unready(TERMINATING, format!("{held:?} is being deleted, where a copy belongs")));
            }
        }
        Ok(Readiness::Ready)
    }

    /// Waits for those that are still being deleted, now that the steps are taken.
    pub(super) fn report_lingering(
        &self,
        cx: &Context,
        lingering: Vec<Lingering>,
        before: &Settled,
        settled: &mut Settled,
    ) -> Result<Outcome> {
        let (namespace, mut outcome) = (cx.key().name(), Outcome::Done);
        for Lingering { key, blocks } in lingering {
            let Some(held) = self.objects.find(cx, key)?.filter(Cached::is_deleting) else { continue };
            let object = held.decode()?;
            let why = format!("{held:?} is being deleted, and has the finalizers {:?}", object.metadata.finalizers);
            let (about, reason, message) = match &blocks {
                Some(source) => {
                    (source, UNPROPAGATED, format!("Could not write to destination namespace {namespace:?}: {why}"))
                }
                None => {
                    let from = object.inherited_from().unwrap_or_default();
                    (&held, UNWRITTEN, format!("Could not remove from source namespace {from:?}: {why}"))
                }
            };
            if !object.metadata.finalizers.is_empty() && self.is_news([&held, about], before, settled) {
                self.events.warning(cx, &self.reference(about.key(), about.uid()), reason, &message);
            }
            outcome = Outcome::waiting(TERMINATING, message);
        }
        Ok(outcome)
    }
}
