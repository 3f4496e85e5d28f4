//! What runs for one type of binding.
//!
//! | Part | Runs on | For each | Job |
//! |---|---|---|---|
//! | `admit` | Every replica | Call | Settles a workload before it is stored |
//! | `kinds` | Every replica | Kind of workload | Starts and stops its watch, its `unbind` and its webhook rule |
//! | `bind` | The leader | Binding | Injects into what exists, and keeps the status and the finalizer |
//! | `unbind` | The leader | Workload that holds additions | Takes out those that no binding wants any more |

mod admit;
mod bind;
mod kinds;
mod registry;
mod unbind;

use std::sync::Arc;

pub(crate) use admit::Admit;
use kube::core::Expression;
use serde_json::Value;

use self::{bind::Bind, kinds::Kinds, registry::Registry};
use super::{
    Binding,
    catalog::Catalog,
    subject::Kind,
    template::{Settled, Wishes},
};
use crate::{
    cache::Cached,
    controller::{Context, Draft},
    error::{Error, Result},
    webhook::{Hook, Targets},
};

/// A binding may name any kind that the operator reads, such as ConfigMap, and must not put the webhook in its way.
const HAS_TEMPLATE: &str = "object.?spec.?template.?spec.?containers.hasValue() \
     || object.?spec.?jobTemplate.?spec.?template.hasValue() || object.?template.?spec.?containers.hasValue()";
/// Lets scaling and the like through without a call, and so also while the operator is down.
const TEMPLATE_MAY_DIFFER: &str = "oldObject == null || object.?spec.?template != oldObject.?spec.?template \
     || object.?spec.?jobTemplate != oldObject.?spec.?jobTemplate || object.?template != oldObject.?template";

/// Returns the webhook that is to have an [`Admit`], and the controllers. `configuration` is asked at their set-up.
pub(crate) fn declare<B: Binding>(configuration: impl FnOnce() -> String + 'static) -> (Hook, [Draft; 2]) {
    let (name, targets) = (B::plural(&()).into_owned(), Targets::default());
    let spared = Expression::NotIn("kubernetes.io/metadata.name".into(), ["kube-system".into()].into());
    let hook = Hook::changing(&name, &targets).namespace_selector(spared);
    let hook = B::hook(hook.only_if(HAS_TEMPLATE).only_if(TEMPLATE_MAY_DIFFER));
    let registry = Arc::<Registry>::default();
    let (shared, own_hook, binder) = (registry.clone(), hook.clone(), name.clone());
    let drafts = [
        Draft::new(&name, move |c| Bind::<B>::new(c, shared, &configuration(), &own_hook)),
        Draft::new(&format!("{name}-kinds"), move |c| Kinds::<B>::new(c, registry, targets, &binder)),
    ];
    (hook, drafts)
}

impl<B: Binding> Catalog<B> {
    /// Settles a stored workload, and writes it if that is `needed` for one of the bindings that changed it.
    async fn settle_stored(
        &self,
        cx: &Context,
        kind: &Kind,
        found: &Cached<Value>,
        is_needed: impl Fn(&String, &Wishes) -> bool,
    ) -> Result<Settled> {
        let (ledger, mut workload): (_, Value) = (self.ledger(kind), found.entry.decode()?);
        let wishes = self.wishes(cx, kind, &workload)?;
        let must_write = |settled: &Settled| settled.outdated.iter().any(|name| is_needed(name, &wishes));
        let settled = ledger.settle(&mut workload, &wishes)?;
        if must_write(&settled) {
            let stored = cx.replace(&found.entry, workload).await?;
            if must_write(&ledger.settle(&mut stored.decode()?, &wishes)?) {
                let error = Error::internal("what was stored is not what was sent").reason("NotKept").waiting();
                return Err(
                    error.fix("if it lasts, look for a webhook that changes it back, or a schema that lacks a field")
                );
            }
            tracing::info!("updated {found:?}");
        }
        Ok(settled)
    }
}
