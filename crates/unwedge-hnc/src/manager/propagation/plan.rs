//! What must change in a namespace. It reads the caches, and writes nothing.

use std::sync::Arc;

use serde_json::Value;
use unwedge::{Cached, Context, Key, Query, Result};

use super::{Propagation, SOURCE, Settled};
use crate::{
    api::{Mode, keys},
    forest::{Lineage, Object},
    objects::{Spread, copy_of, has_same_content},
};

pub enum Step {
    /// Puts a copy of `source` where there is nothing, or in the place of `over`.
    Write { source: Cached<Object>, over: Option<Cached<Object>> },
    /// `is_orphan`: its source is gone.
    Remove { copy: Cached<Object>, is_orphan: bool },
}

impl Step {
    /// Whether it destroys something on the word of another watch. A source and its copy come through the same one.
    pub fn needs_confirming(&self) -> bool {
        match self {
            Self::Write { over, .. } => over.as_ref().is_some_and(|over| !is_copy(over)),
            Self::Remove { is_orphan, .. } => !is_orphan,
        }
    }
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
    ) -> Result<Vec<Step>> {
        let (namespace, policy) = (cx.key().name(), &*self.view.policy);
        let sources_in = |ancestor: &str| {
            let sources = self.by_role.list(cx, SOURCE, Query::in_namespace(ancestor))?.into_iter();
            sources.map(|source| source.decode().map(|object| Source(source, object))).collect()
        };
        let mut winners = Spread { policy, r#type: &self.r#type, mode }.winners(lineage, sources_in)?;
        let mut steps = Vec::new();
        for present in self.objects.list(cx, Query::in_namespace(namespace))? {
            match (winners.remove(present.key().name()), present.label(keys::INHERITED_FROM)) {
                _ if present.is_deleting() => {}
                (Some(Source(source, _)), _) => {
                    let pair = (present.fingerprint(), source.fingerprint());
                    if before.contains(&pair) || {
                        let wanted = copy_of(policy, &source.decode_as::<Value>()?, namespace);
                        has_same_content(policy, &wanted, &present.decode_as()?)
                    } {
                        settled.insert(pair);
                    } else {
                        steps.push(Step::Write { source, over: Some(present) });
                    }
                }
                (None, Some(from)) => {
                    let source = Key::namespaced(from, present.key().name());
                    let is_orphan = !from.is_empty() && self.objects.find(cx, source)?.is_none();
                    steps.push(Step::Remove { copy: present, is_orphan });
                }
                (None, None) => {}
            }
        }
        steps.extend(winners.into_values().map(|Source(source, _)| Step::Write { source, over: None }));
        Ok(steps)
    }
}
