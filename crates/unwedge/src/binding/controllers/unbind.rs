//! Takes out of a workload what no binding wants there any more, whether or not that binding still exists.

use serde_json::Value;

use super::registry::ANY;
use crate::{
    binding::{Binding, catalog::Catalog, subject::Kind, template::template_of},
    cache::Watch,
    client::Resource,
    controller::{Context, Handler, Index, Outcome, Reader, Setup},
    error::Result,
};

pub(super) struct Unbind<B> {
    catalog: Catalog<B>,
    kind: Kind,
    workloads: Reader<Value>,
}

impl<B: Binding> Unbind<B> {
    /// Also returns the workloads, and their index by the bindings whose additions are to be undone one day.
    pub fn new(
        c: &mut Setup,
        catalog: Catalog<B>,
        kind: &Kind,
        resource: &Resource,
    ) -> (Self, Reader<Value>, Index<Value>) {
        let ledger = catalog.ledger(kind);
        let carried = move |workload: &Value| {
            let is_past_undoing = ledger.kind.is_immutable() || !workload["metadata"]["deletionTimestamp"].is_null();
            if is_past_undoing { Vec::new() } else { ledger.bindings(workload) }
        };
        let watch = Watch::run_time(&resource.group, &resource.plural).optional().decode_as::<Value>();
        let (compared, indexed) = (carried.clone(), carried.clone());
        let workloads = c.reads(watch.wake_if(move |old, new| {
            let labels_differ = old["metadata"]["labels"] != new["metadata"]["labels"];
            labels_differ || template_of(old) != template_of(new) || compared(old) != compared(new)
        }));
        let carriers = c.index(&workloads, move |workload: Value| {
            let mut names = indexed(&workload);
            names.extend((!names.is_empty()).then(|| ANY.into()));
            names
        });
        c.wakes(&workloads, move |workload| {
            Ok(Vec::from_iter((!carried(&workload.entry.decode()?).is_empty()).then(|| workload.key().clone())))
        });
        (Self { catalog, kind: kind.clone(), workloads: workloads.clone() }, workloads, carriers)
    }
}

impl<B: Binding> Handler for Unbind<B> {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        if let Some(found) = self.workloads.find(cx, cx.key())?.filter(|found| !found.is_deleting())
            && !self.catalog.ledger(&self.kind).bindings(&found.entry.decode()?).is_empty()
        {
            self.catalog.settle_stored(cx, &self.kind, &found, |name, wishes| !wishes.contains_key(name)).await?;
        }
        Ok(Outcome::Done)
    }
}
