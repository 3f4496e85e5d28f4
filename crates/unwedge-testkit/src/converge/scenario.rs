//! What is done to the cluster in each run.

use anyhow::{Context, Result, ensure};
use kube::api::DynamicObject;

use crate::{Samples, documents};

/// Steps, each of which changes some objects, one at a time. Runs are compared after each step.
///
/// ```
/// # use unwedge_testkit::converge::Scenario;
/// let map = |text| format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: motto}}, data: {{text: {text}}}}}");
/// let scenario = Scenario::new().apply("create", &map("old"))?.apply("edit", &map("new"))?.delete("delete", &map("new"))?;
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Scenario {
    /// Their steps come first, and are known once the operator has said which of them it reconciles.
    pub(super) samples: Option<Samples>,
    pub(super) steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub(super) struct Step {
    pub name: String,
    pub action: Action,
    pub objects: Vec<DynamicObject>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    Apply,
    Annotate,
    Delete,
}

impl Scenario {
    /// No steps yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Four steps: apply the samples; annotate those that the operator reconciles; delete those, last first; and apply
    /// them again.
    pub fn of_samples(samples: Samples) -> Self {
        Self { samples: Some(samples), steps: Vec::new() }
    }

    /// Adds a step that [applies](crate::ControlPlane::apply) the objects of a YAML or JSON text.
    pub fn apply(self, step: &str, yaml: &str) -> Result<Self> {
        self.add(step, Action::Apply, yaml)
    }

    /// Adds a step that deletes them. Only their types and names are read.
    pub fn delete(self, step: &str, yaml: &str) -> Result<Self> {
        self.add(step, Action::Delete, yaml)
    }

    fn add(mut self, name: &str, action: Action, yaml: &str) -> Result<Self> {
        let objects = documents::parse(yaml).with_context(|| format!("cannot read the step {name:?}"))?;
        ensure!(!objects.is_empty(), "the step {name:?} has no object; give it one");
        self.steps.push(Step { name: name.into(), action, objects });
        Ok(self)
    }
}

pub(super) fn steps_of_samples(all: Vec<DynamicObject>, reconciled: Vec<DynamicObject>) -> Vec<Step> {
    // Deleting a namespace would take other samples with it.
    let removable: Vec<_> = reconciled.iter().filter(|object| !is_a(object, "Namespace")).cloned().collect();
    let steps = [
        ("apply the samples", Action::Apply, all),
        ("annotate them", Action::Annotate, reconciled),
        ("delete them", Action::Delete, removable.iter().rev().cloned().collect()),
        ("apply them again", Action::Apply, removable),
    ];
    let steps = steps.into_iter().filter(|(.., objects)| !objects.is_empty());
    steps.map(|(name, action, objects)| Step { name: name.into(), action, objects }).collect()
}

pub(super) fn is_a(object: &DynamicObject, kind: &str) -> bool {
    object.types.as_ref().is_some_and(|types| types.kind == kind)
}
