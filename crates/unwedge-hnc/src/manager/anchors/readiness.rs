//! Whether an anchor's namespace has its labels, its copies and its quota.

use unwedge::{Context, Outcome, Result};

use super::{Anchor, Anchors};
use crate::{
    api::{AnchorState, CONFIG, HierarchyConfiguration},
    forest::{Nodes, Readiness, Trouble},
    manager::{propagation::Place, types::Resolved},
    quotas::GENERATED,
};

pub const TERMINATING: &str = "SubnamespaceTerminating";

impl Anchors {
    /// For an anchor that has its namespace. What keeps that from being ready is a problem of the controller that has
    /// met it, which wakes this one.
    pub(super) async fn report(&self, cx: &Context, anchor: Anchor) -> Result<Outcome> {
        let resolved = self.registry.get();
        let found = self.readiness(cx, &resolved).and_then(|readiness| {
            // Read last and only once, so that a change of types wakes few anchors.
            let turns_ready = readiness == Readiness::Ready && !anchor.decode()?.was_ready();
            if let Some(meter) = self.meter.as_ref().filter(|_| turns_ready)
                && !meter.covers(&self.view, cx, cx.key().name())?
            {
                let message = format!("the ResourceQuota {GENERATED} does not enforce the limits above it yet");
                return Ok(Some(Readiness::Unready("QuotaPending", message)));
            }
            Ok((!turns_ready || self.is_current(cx, &resolved)?).then_some(readiness))
        });
        let readiness = found.as_ref().ok().cloned().flatten().unwrap_or(Readiness::Pending);
        self.record(cx, anchor, Some((AnchorState::Ok, readiness)), true).await?;
        Ok(match found? {
            Some(_) => Outcome::Done,
            None => Outcome::waiting("TypesUnknown", "the types that are propagated are not known yet"),
        })
    }

    fn is_current(&self, cx: &Context, resolved: &Resolved) -> Result<bool> {
        let config = if self.config.is_served(cx)? { self.config.get(cx, CONFIG)? } else { None };
        Ok(resolved.spec.as_deref() == Some(config.as_ref().map_or(&[], |config| &config.spec.resources)))
    }

    fn readiness(&self, cx: &Context, resolved: &Resolved) -> Result<Readiness> {
        let (name, unready) = (cx.key().name(), |it: Trouble| Ok(Readiness::Unready(it.reason, it.message)));
        if self.view.is_leaving(cx, HierarchyConfiguration::CRD)? {
            return unready(Trouble::deleting_crd());
        }
        let (Some(lineage), Some(namespace)) = (self.view.at(cx).lineage(name)?, self.view.namespaces.find(cx, name)?)
        else {
            return Ok(Readiness::Pending);
        };
        if namespace.is_deleting() {
            return Ok(Readiness::Unready(TERMINATING, format!("the namespace {name} is being deleted")));
        }
        if let Some(halt) = lineage.halt() {
            return unready(halt);
        }
        let (present, wanted) = (&lineage.node().namespace.metadata, lineage.metadata(&self.view.policy));
        let is_labelled = present.labels == wanted.labels && present.annotations == wanted.annotations;
        // A move starts from the stored parent.
        let is_recorded = self.view.stored_spec(cx, name)?.parent() == lineage.node().parent();
        let mut worst = if is_labelled && is_recorded { Readiness::Ready } else { Readiness::Pending };
        for synced in resolved.types.iter().filter(|synced| synced.mode.propagates()) {
            let place = Place { uid: namespace.uid(), labels: &wanted.labels, mode: synced.mode };
            let ledger = self.registry.ledger(&synced.r#type);
            // A type whose controller has stopped is about to leave the list.
            let Some((objects, ledger)) = synced.objects.as_ref().zip(ledger) else { continue };
            match ledger.standings.of(name, &place) {
                Readiness::Ready => {}
                Readiness::Pending => match objects.is_served(cx) {
                    Err(error) if error.reason_word() != "NotSynced" => {
                        let (r#type, reason) = (&synced.r#type, error.reason_word());
                        worst = Readiness::Unverified(format!("{type} cannot be read ({reason})"));
                    }
                    _ if worst == Readiness::Ready => worst = Readiness::Pending,
                    _ => {}
                },
                unready => return Ok(unready),
            }
        }
        Ok(worst)
    }
}
