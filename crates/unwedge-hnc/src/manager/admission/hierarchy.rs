//! The webhook for HierarchyConfigurations.

use unwedge::webhook::{Operation, Request};

use super::{Call, Check};
use crate::{
    api::HierarchyConfiguration,
    rules::{Verdict, hierarchy},
};

pub struct Hierarchies;

impl Check for Hierarchies {
    type Object = HierarchyConfiguration;

    async fn check(&self, call: &mut Call<'_>, request: &Request<'_, HierarchyConfiguration>) -> Verdict {
        let (forest, name, new) = (call.forest(), request.namespace().unwrap_or_default(), request.object()?);
        if request.operation() == Operation::Delete {
            // It may have stopped being a subnamespace a moment ago.
            let forest = call.with_live_namespace(name).await?;
            let Some(moved) = hierarchy::delete(&forest, name, &new.spec)? else { return Ok(()) };
            hierarchy::check_unowned(name, &new)?;
            return call.approve(Some(moved)).await;
        }
        for namespace in [name].into_iter().chain(new.spec.parent()) {
            call.catch_up_with(namespace).await?;
        }
        let old = request.old_object()?.unwrap_or_default();
        if let Some(moved) = hierarchy::write(&forest, name, &old.spec, &new.spec)? {
            hierarchy::check_lasting(name, &new)?;
            call.approve(Some(moved)).await?;
        }
        if hierarchy::gains_owner(&old, &new) {
            call.approve(hierarchy::delete(&forest, name, &old.spec)?).await?;
        }
        Ok(())
    }
}
