//! The bindings of one type, indexed by what they are for.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::PodTemplateSpec;
use kube::core::SelectorExt;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Binding,
    subject::{Choice, Kind},
    template::{Inject, Ledger, Wishes},
};
use crate::{
    cache::{Cached, Query, Watch},
    controller::{Context, Index, Reader, Setup},
    error::Result,
    key::Key,
};

/// Each costs every replica a look-up, and a binding that behaves has one or two.
const MAX_NOTED_KINDS: usize = 16;

pub(super) struct Catalog<B> {
    pub bindings: Reader<B>,
    /// By `KIND`, and by `KIND/NAME`, in which the name is empty for a selector.
    index: Index<B>,
    /// On a binding, the kinds that may hold its additions. It outlasts a change of subject while the operator is down.
    pub kinds_annotation: String,
    ledger_annotation: String,
}

impl<B: Binding> Catalog<B> {
    pub fn new(c: &mut Setup) -> Self {
        let annotation = |name: &str| format!("{}.unwedge.dev/{name}", c.operator_name());
        let (kinds_annotation, ledger_annotation) = (annotation("subject-kinds"), annotation(&B::plural(&())));
        let (bindings, noted) = (c.reads(Watch::all()), kinds_annotation.clone());
        // From plain JSON, so that one binding which cannot be read does not fail the lookups of the others.
        let index = c.index(&bindings, move |binding: Value| {
            let place = B::deserialize(&binding).ok().and_then(|binding| match binding.subject().resolve().ok()? {
                (kind, Choice::Named(name)) => Some(format!("{kind}/{name}")),
                (kind, Choice::Selected(_)) => Some(format!("{kind}/")),
            });
            kinds_of::<B>(&binding, &noted).into_iter().map(|kind| kind.0).chain(place).collect()
        });
        Self { bindings, index, kinds_annotation, ledger_annotation }
    }

    pub fn ledger(&self, kind: &Kind) -> Ledger {
        Ledger { annotation: self.ledger_annotation.clone(), kind: kind.clone() }
    }

    /// The bindings that are for a kind, or have been.
    pub fn users(&self, cx: &Context, kind: &Kind) -> Result<Vec<Cached<B>>> {
        self.index.list(cx, &kind.0, Query::everywhere())
    }

    /// The bindings of a workload in the namespace of the pass or call.
    pub fn wishes(&self, cx: &Context, kind: &Kind, workload: &Value) -> Result<Wishes> {
        let metadata = &workload["metadata"];
        let labels = Deserialize::deserialize(&metadata["labels"]).unwrap_or_default();
        let mut wishes = Wishes::new();
        for name in BTreeSet::from(["", metadata["name"].as_str().unwrap_or_default()]) {
            for found in self.index.list(cx, &format!("{kind}/{name}"), Query::same_namespace())? {
                let binding = found.decode()?;
                let is_chosen = match binding.subject().resolve()?.1 {
                    Choice::Named(_) => true,
                    Choice::Selected(selector) => selector.matches(&labels),
                };
                if is_chosen && !found.is_deleting() {
                    let inject: Inject = Box::new(move |pod: &mut PodTemplateSpec| binding.inject(pod));
                    wishes.insert(found.key().name().into(), Some(inject));
                }
            }
        }
        // What cannot be read may still be meant for this workload.
        for name in self.ledger(kind).bindings(workload) {
            let found = self.bindings.find(cx, Key::from(&name))?.filter(|found| !found.is_deleting());
            if found.is_some_and(|found| !found.decode().is_ok_and(|binding| binding.subject().resolve().is_ok())) {
                wishes.insert(name, None);
            }
        }
        Ok(wishes)
    }
}

impl<B> Clone for Catalog<B> {
    fn clone(&self) -> Self {
        Self {
            bindings: self.bindings.clone(),
            index: self.index.clone(),
            kinds_annotation: self.kinds_annotation.clone(),
            ledger_annotation: self.ledger_annotation.clone(),
        }
    }
}

/// Its subject's kind, and those in its annotation.
pub(super) fn kinds_of<B: Binding>(binding: &Value, annotation: &str) -> BTreeSet<Kind> {
    let present = B::deserialize(binding).ok().and_then(|binding| Some(binding.subject().resolve().ok()?.0));
    noted_kinds(binding, annotation).into_iter().chain(present).collect()
}

/// Whoever can write the binding can write the annotation, so it may hold anything.
pub(super) fn noted_kinds(binding: &Value, annotation: &str) -> BTreeSet<Kind> {
    let noted = binding["metadata"]["annotations"][annotation].as_str().unwrap_or_default();
    noted.split_whitespace().map(|kind| Kind(kind.into())).filter(Kind::is_well_formed).take(MAX_NOTED_KINDS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edited_annotation_yields_only_kinds_and_only_a_few() {
        let noted = |text: &str| noted_kinds(&serde_json::json!({"metadata": {"annotations": {"a": text}}}), "a");
        assert_eq!(noted("* deployment.apps/ job.batch\r\n ../x"), [Kind::new("batch", "Job")].into());
        assert_eq!(noted(&(0..1000).map(|number| format!("k{number} ")).collect::<String>()).len(), MAX_NOTED_KINDS);
    }
}
