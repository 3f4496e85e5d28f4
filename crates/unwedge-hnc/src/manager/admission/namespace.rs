//! The webhooks for namespaces and their anchors.

use std::sync::Arc;

use kube::core::DynamicObject;
use unwedge::{
    Context, Result,
    webhook::{self, Mutator, Operation, Request},
};

use super::{Call, Check};
use crate::{
    api::{SubnamespaceAnchor, keys},
    forest::{Object, Policy},
    rules::{Verdict, anchor, namespace},
};

/// Gives a managed namespace its label from birth, so that the webhook for objects covers it.
pub struct Label(pub Arc<Policy>);

impl Mutator for Label {
    type Object = DynamicObject;

    async fn mutate(
        &self,
        namespace: &mut DynamicObject,
        _: &Request<'_, DynamicObject>,
        _: &Context,
    ) -> Result<webhook::Verdict> {
        if namespace.metadata.name.as_deref().is_some_and(|name| !name.is_empty() && self.0.manages(name)) {
            let labels = namespace.metadata.labels.get_or_insert_default();
            labels.entry(keys::INCLUDED.into()).or_insert_with(|| "true".into());
        }
        Ok(webhook::Verdict::allow())
    }
}

pub struct Namespaces;

impl Check for Namespaces {
    type Object = Object;

    async fn check(&self, call: &mut Call<'_>, request: &Request<'_, Object>) -> Verdict {
        match request.operation() {
            Operation::Delete => namespace::delete(&call.forest(), &request.object()?),
            _ => namespace::write(&call.forest(), request.old_object()?.as_ref(), &request.object()?),
        }
    }
}

pub struct Anchors;

impl Check for Anchors {
    type Object = SubnamespaceAnchor;

    async fn check(&self, call: &mut Call<'_>, request: &Request<'_, SubnamespaceAnchor>) -> Verdict {
        // The request has no name when a whole collection is deleted.
        let SubnamespaceAnchor { metadata, spec, .. } = request.object()?;
        let (parent, name) = (request.namespace().unwrap_or_default(), &metadata.name.unwrap_or_default());
        match request.operation() {
            Operation::Create => anchor::create(&call.forest(), parent, name, &spec),
            Operation::Delete => anchor::delete(&call.forest(), parent, name),
            _ => anchor::update(&call.guard.shared.policy, name, &spec),
        }
    }
}
