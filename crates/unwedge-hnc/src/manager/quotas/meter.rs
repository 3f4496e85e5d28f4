//! Tells the anchors whether Kubernetes enforces a namespace's limits yet.

use k8s_openapi::api::core::v1::ResourceQuota;
use unwedge::{Context, Key, Reader, Result, Setup, Watch};

use super::{Measured, Specs, levels_of, specs};
use crate::{
    forest::Nodes,
    manager::view::View,
    quotas::{GENERATED, RECOUNT, measured},
};

pub struct Meter {
    specs: Specs,
    quotas: Reader<Measured>,
}

impl Meter {
    pub fn new(c: &mut Setup) -> Self {
        let quotas = Watch::<ResourceQuota>::all().named(GENERATED).decode_as::<Measured>();
        Self {
            specs: c.reads(specs()),
            quotas: c.reads(quotas.wake_if(|old, new| old.status.hard != new.status.hard).optional()),
        }
    }

    /// Also if it has no limits.
    pub fn covers(&self, view: &View, cx: &Context, namespace: &str) -> Result<bool> {
        let Some(lineage) = view.at(cx).lineage(namespace)? else { return Ok(false) };
        let wanted = measured(&levels_of(view, &self.specs, cx, &lineage)?).0;
        if wanted.is_empty() {
            return Ok(true);
        }
        let quota = self.quotas.get(cx, Key::namespaced(namespace, GENERATED))?;
        Ok(quota.is_some_and(|it| it.status.hard.iter().filter(|(resource, _)| *resource != RECOUNT).eq(&wanted)))
    }
}
