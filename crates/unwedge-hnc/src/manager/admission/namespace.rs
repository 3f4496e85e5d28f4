//! The webhooks for namespaces and their anchors.

use std::sync::Arc;

use k8s_openapi::api::core::v1::NamespaceSpec;
use kube::core::DynamicObject;
use serde::Deserialize;
use unwedge::{
    Context, Result,
    webhook::{self, Mutator, Operation, Request},
};

use super::{Call, Check};
use crate::{
    api::{SubnamespaceAnchor, keys},
    forest::{Node, Object, Policy},
    rules::{
        Refusal, Verdict, anchor,
        hierarchy::{self, Move},
        namespace,
    },
};

/// In `spec.finalizers`, it keeps a deleted namespace until that is empty.
const FINALIZER: &str = "kubernetes";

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
        let new = request.object()?;
        if request.operation() != Operation::Delete {
            return write(call, request.old_object()?, new).await;
        }
        match namespace::delete(&call.forest(), &new) {
            Err(Refusal::Denied(..)) => namespace::delete(&call.with_live_family(new.name()).await?, &new),
            verdict => verdict,
        }?;
        match call.guard.shared.policy.manages(new.name()) && !new.is_terminating() {
            true => check_no_arrivals(call, new.name()).await,
            false => Ok(()),
        }
    }
}

/// `namespaces/status` and `namespaces/finalize`, which store whatever labels and annotations they are sent.
pub struct Subresources;

impl Subresources {
    /// In CEL, the updates that need a check. Those by which Kubernetes ends a namespace are not among them.
    pub fn condition() -> String {
        let differs = |field| {
            let of = |it| format!("(has({it}.metadata.{field}) ? {it}.metadata.{field} : {{}})");
            format!("{} != {}", of("object"), of("oldObject"))
        };
        let is_held =
            |it| format!("(has({it}.spec) && has({it}.spec.finalizers) && '{FINALIZER}' in {it}.spec.finalizers)");
        let (was_held, is_held) = (is_held("oldObject"), is_held("object"));
        let is_let_go = format!("!has(oldObject.metadata.deletionTimestamp) && {was_held} && !{is_held}");
        format!("{} || {} || ({is_let_go})", differs("labels"), differs("annotations"))
    }
}

#[derive(Deserialize)]
pub struct WithSpec {
    #[serde(flatten)]
    object: Object,
    #[serde(default)]
    spec: NamespaceSpec,
}

impl WithSpec {
    fn is_held(&self) -> bool {
        self.spec.finalizers.iter().flatten().any(|it| it == FINALIZER)
    }
}

impl Check for Subresources {
    type Object = WithSpec;

    async fn check(&self, call: &mut Call<'_>, request: &Request<'_, WithSpec>) -> Verdict {
        let (old, new) = (request.old_object()?, request.object()?);
        if old.as_ref().is_some_and(|old| !old.object.is_terminating() && old.is_held() && !new.is_held())
            && let Some(lineage) = call.guard.server.lineage(new.object.name()).await?
        {
            call.ask_all(&namespace::drop_finalizer(&lineage)).await?;
        }
        write(call, old.map(|old| old.object), new.object).await
    }
}

async fn write(call: &mut Call<'_>, old: Option<Object>, new: Object) -> Verdict {
    let questions = namespace::write(&call.forest(), old.as_ref(), &new)?;
    call.ask_all(&questions).await?;
    let moved = move_by_annotation(call, old, new).await?;
    call.approve(moved).await
}

/// It asks the server, since a move is over in about the time that a watch lags.
async fn check_no_arrivals(call: &Call<'_>, name: &str) -> Verdict {
    namespace::check_no_arrivals(name, call.guard.server.arrivals(name).await?)
}

async fn move_by_annotation(call: &Call<'_>, old: Option<Object>, new: Object) -> Verdict<Option<Move>> {
    let is_same = match &old {
        Some(old) => old.subnamespace_of() == new.subnamespace_of() && old.external_manager() == new.external_manager(),
        None => new.subnamespace_of().is_none(),
    };
    if is_same || !call.guard.shared.policy.manages(new.name()) {
        return Ok(None);
    }
    if let Some(parent) = new.subnamespace_of() {
        call.catch_up_with(parent).await?;
    }
    let Some(old) = old else {
        return hierarchy::birth(&call.forest(), Node::new(Arc::new(new), Default::default(), None));
    };
    // Without the annotation it has the parent that this names, unless this is on its way out.
    let stored = call.guard.server.hierarchy(new.name()).await?;
    let spec = stored.filter(|it| it.metadata.deletion_timestamp.is_none()).unwrap_or_default().spec;
    let [before, after] = [old, new].map(|namespace| Node::new(Arc::new(namespace), spec.clone(), None));
    hierarchy::by_annotation(&call.forest(), before, after)
}

pub struct Anchors;

impl Check for Anchors {
    type Object = SubnamespaceAnchor;

    async fn check(&self, call: &mut Call<'_>, request: &Request<'_, SubnamespaceAnchor>) -> Verdict {
        // The request has no name when a whole collection is deleted.
        let new = request.object()?;
        let (parent, name) =
            (request.namespace().unwrap_or_default(), new.metadata.name.as_deref().unwrap_or_default());
        let (spec, old) = (&new.spec, request.old_object()?.unwrap_or_default());
        let origin = new.moves_from().filter(|origin| old.moves_from() != Some(*origin));
        if let Some((from, uid)) = origin.filter(|_| request.operation() != Operation::Delete) {
            anchor::update(&call.guard.shared.policy, name, spec)?;
            call.catch_up_with(parent).await?;
            let server = &call.guard.server;
            let (node, origin) = (server.node(name).await?, server.anchor_with_uid(from, name, uid).await?);
            let moved = anchor::take_over(&call.forest(), parent, node, origin.as_ref())?;
            return call.approve(moved).await;
        }
        match request.operation() {
            Operation::Create => {
                // Or a parent that is a moment old would have no ancestors, and so no patterns for names.
                call.catch_up_with(parent).await?;
                let moved = anchor::create(&call.forest(), parent, name, spec)?;
                call.approve(moved).await
            }
            // That calls a move off, and deletes no namespace.
            Operation::Delete if new.moves_from().is_some() => Ok(()),
            Operation::Delete => {
                match anchor::delete(&call.forest(), parent, name) {
                    Err(Refusal::Denied(..)) => anchor::delete(&call.with_live_family(name).await?, parent, name),
                    verdict => verdict,
                }?;
                let is_guarded = anchor::guards_namespace(&call.forest(), parent, name)?;
                if is_guarded { check_no_arrivals(call, name).await } else { Ok(()) }
            }
            _ => anchor::update(&call.guard.shared.policy, name, spec),
        }
    }
}
