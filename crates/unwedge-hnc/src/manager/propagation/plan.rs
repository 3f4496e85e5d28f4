//! What must change in a namespace. It reads the caches, and writes nothing.

use std::sync::Arc;

use serde_json::Value;
use unwedge::{Cached, Context, Key, Query, Result};

use super::{Propagation, SOURCE, Settled};
use crate::{
    api::{Mode, keys},
    forest::{Lineage, Object},
    objects::{Spread, Type, is_copy_of},
};

pub enum Step {
    /// Puts a copy of `source` where there is nothing, or in the place of `over`.
    Write { source: Cached<Object>, over: Option<Cached<Object>> },
    /// `is_orphan`: its source is gone. If finalizers hold it, it is made to grant nothing.
    Remove { copy: Cached<Object>, is_orphan: bool },
}

/// What the server must confirm before a step. Each includes those above it.
///
/// A source and its copy come through one watch, and the mode and the ancestry through others, which may lag.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Proof {
    Nothing,
    Mode,
    Ancestry,
    FreshAncestry,
}

impl Step {
    pub fn needs(&self) -> Proof {
        match self {
            Self::Write { over: None, .. } => Proof::Nothing,
            Self::Write { source, over: Some(over) } => match over.label(keys::INHERITED_FROM) {
                None => Proof::FreshAncestry,
                from if from == source.key().namespace() => Proof::Mode,
                Some(_) => Proof::Ancestry,
            },
            Self::Remove { is_orphan: true, .. } => Proof::Mode,
            Self::Remove { is_orphan: false, .. } => Proof::Ancestry,
        }
    }
}

/// An object that has to go or to give way, and may outlast its deletion.
pub struct Lingering {
    pub key: Key,
    /// The source whose copy belongs in its place.
    pub blocks: Option<Cached<Object>>,
}

#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub lingering: Vec<Lingering>,
}

pub fn is_copy(object: &Cached<Object>) -> bool {
    object.label(keys::INHERITED_FROM).is_some()
}

struct Source(Cached<Object>, Arc<Object>);

impl AsRef<Object> for Source {
    fn as_ref(&self) -> &Object {
        &self.1
    }
}

impl Propagation {
    pub(super) fn plan(
        &self,
        cx: &Context,
        lineage: &Lineage,
        mode: Mode,
        before: &Settled,
        settled: &mut Settled,
    ) -> Result<Plan> {
        let (namespace, policy) = (cx.key().name(), &*self.view.policy);
        let sources_in = |ancestor: &str| {
            let sources = self.by_role.list(cx, SOURCE, Query::in_namespace(ancestor))?.into_iter();
            sources.map(|source| source.decode().map(|object| Source(source, object))).collect()
        };
        let mut winners = Spread { policy, r#type: &self.r#type, mode }.winners(lineage, sources_in)?;
        let mut plan = Plan::default();
        for present in self.objects.list(cx, Query::in_namespace(namespace))? {
            let winner = winners.remove(present.key().name()).map(|Source(source, _)| source);
            let is_right = match &winner {
                None => !is_copy(&present),
                Some(source) if present.is_deleting() => self.is_copy_of(&present, source)?,
                Some(source) => {
                    let pair = (present.fingerprint(), source.fingerprint());
                    let is_right = before.contains(&pair) || self.is_copy_of(&present, source)?;
                    settled.extend(is_right.then_some(pair));
                    is_right
                }
            };
            let is_in_the_way = winner.is_some() && present.is_deleting();
            if is_in_the_way || (!is_right && !present.decode()?.metadata.finalizers.is_empty()) {
                plan.lingering.push(Lingering { key: present.key().clone(), blocks: winner.clone() });
            }
            match (winner, present.label(keys::INHERITED_FROM)) {
                _ if is_right => {}
                (Some(source), _) if !present.is_deleting() => {
                    plan.steps.push(Step::Write { source, over: Some(present) });
                }
                (_, Some(from)) if !present.is_deleting() || self.disarmed(&present)?.is_some() => {
                    let source = Key::namespaced(from, present.key().name());
                    let is_orphan = !from.is_empty() && self.objects.find(cx, source)?.is_none();
                    plan.steps.push(Step::Remove { copy: present, is_orphan });
                }
                _ => {}
            }
        }
        plan.steps.extend(winners.into_values().map(|Source(source, _)| Step::Write { source, over: None }));
        Ok(plan)
    }

    fn is_copy_of(&self, present: &Cached<Object>, source: &Cached<Object>) -> Result<bool> {
        Ok(is_copy_of(&self.view.policy, &self.r#type, present.decode_as()?, &source.decode_as()?))
    }

    pub(super) fn has_held_grant(&self, cx: &Context) -> Result<bool> {
        for present in self.objects.list(cx, Query::in_namespace(cx.key().name()))? {
            if present.is_deleting() && self.disarmed(&present)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// For a copy that grants something and that finalizers would keep, the same without the grant. RBAC honours an
    /// object until it is gone, and any tenant may add a finalizer.
    pub(super) fn disarmed(&self, object: &Cached<Object>) -> Result<Option<Value>> {
        let grants = Type::enforced().contains(&self.r#type);
        if !grants || !is_copy(object) || object.decode()?.metadata.finalizers.is_empty() {
            return Ok(None);
        }
        let mut body: Value = object.decode_as()?;
        let grant = body[if self.r#type.is_role_binding() { "subjects" } else { "rules" }].take();
        Ok(grant.get(0).map(|_| body))
    }
}
