//! The webhook for objects of the types that are propagated.

use kube::core::Expression;
use serde::Deserialize;
use serde_json::Value;
use unwedge::{
    Error, Key,
    webhook::{Operation, Request},
};

use super::{Call, Check};
use crate::{
    api::keys,
    forest::Object,
    objects::{Spread, Type, has_same_content},
    rules::{Verdict, object},
};

pub fn not_copies() -> Expression {
    Expression::DoesNotExist(keys::INHERITED_FROM.into())
}

pub struct Objects;

impl Check for Objects {
    type Object = Value;

    async fn check(&self, call: &mut Call<'_>, request: &Request<'_, Value>) -> Verdict {
        let (shared, cx, asked) = (&call.guard.shared, call.cx, request.resource());
        let Some(namespace) = request.namespace().filter(|it| shared.policy.manages(it)) else { return Ok(()) };
        let is_enforced = Type::enforced().iter().any(|it| it.is(&asked.group, &asked.resource));
        let resolved = if is_enforced { shared.registry.get() } else { shared.resolved()? };
        let synced = resolved.types.iter().find(|synced| synced.r#type.is(&asked.group, &asked.resource));
        let Some(synced) = synced.filter(|synced| synced.mode.propagates()) else { return Ok(()) };

        let (whole, old_whole) = (request.object()?, request.old_object()?);
        let slim = |whole: &Value| Object::deserialize(whole).map_err(Error::new);
        let (new, old) = (slim(&whole)?, old_whole.as_ref().map(slim).transpose()?);
        if request.operation() == Operation::Delete {
            return object::delete(&call.forest(), namespace, &new);
        }
        if old.iter().chain([&new]).any(|object| object.inherited_from().is_some()) {
            let is_same = old_whole.is_some_and(|old| has_same_content(&shared.policy, &old, &whole));
            return object::write_copy(old.as_ref(), &new, is_same);
        }
        object::check_selectors(old.as_ref(), &new)?;
        let Some(objects) = &synced.objects else { return Ok(()) };
        let namesake_in = |descendant: &str| {
            let found = objects.find(cx, Key::namespaced(descendant, new.name()))?;
            found.filter(|found| found.label(keys::INHERITED_FROM).is_none()).map(|found| found.decode()).transpose()
        };
        let spread = Spread { policy: &shared.policy, r#type: &synced.r#type, mode: synced.mode };
        let verdict = object::check_clashes(&call.forest(), spread, namespace, &new, namesake_in);
        call.unless_broken(objects, verdict)
    }
}
