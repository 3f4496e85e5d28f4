//! Settles a workload before it is stored, so that its first pods are bound already.

use serde_json::Value;

use crate::{
    binding::{Binding, catalog::Catalog, subject::Kind, template::template_of},
    controller::{Context, Setup},
    error::Result,
    webhook::{Mutator, Request, Verdict},
};

pub(crate) struct Admit<B>(Catalog<B>);

impl<B: Binding> Admit<B> {
    pub fn new(c: &mut Setup) -> Self {
        Self(Catalog::new(c))
    }
}

impl<B: Binding> Mutator for Admit<B> {
    type Object = Value;

    async fn mutate(&self, workload: &mut Value, request: &Request<'_, Value>, cx: &Context) -> Result<Verdict> {
        let mut verdict = Verdict::allow();
        // Scaling, or taking a finalizer off, must not be refused for what a binding would do to the template.
        if request.old_object()?.is_some_and(|old| template_of(&old) == template_of(workload)) {
            return Ok(verdict);
        }
        let (kind, binding) = (request.kind(), B::kind(&()));
        let kind = Kind::new(&kind.group, &kind.kind);
        let wishes = self.0.wishes(cx, &kind, workload)?;
        let settled = self.0.ledger(&kind).settle(workload, &wishes).unwrap_or_else(|error| {
            wishes.keys().for_each(|name| verdict.warn(format!("{binding} {name} was not applied: {error}")));
            Default::default()
        });
        for (name, error) in settled.failed {
            verdict.warn(format!("{binding} {name} was not applied: {error}"));
        }
        for (name, path) in settled.overruled {
            verdict.warn(format!("{binding} {name} leaves {path} as it is"));
        }
        Ok(verdict)
    }
}
