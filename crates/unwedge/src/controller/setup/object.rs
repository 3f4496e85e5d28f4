//! Set-up for what belongs to a reconciler's own object: children, status, conditions, events and the finalizer.

use std::{any::TypeId, marker::PhantomData, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Event;

use super::Setup;
use crate::{
    bounds::WithStatus,
    cache::{Feed, Watch, WatchSpec},
    client::Rule,
    controller::{
        Children, Conditions, Events, StatusWriter,
        events::NAMESPACE_OF_CLUSTER_EVENTS,
        reconciling::{Brood, Duties},
    },
    error::Error,
};

/// The object's own type is known only once the set-up function has returned.
#[derive(Default)]
pub(super) struct Asked {
    duties: Duties,
    status_of: Option<TypeId>,
}

impl Setup {
    /// The objects that a reconciler makes beside its own. Grants `list`, `watch`, `create`, `patch` and `delete`.
    pub fn owns<T>(&mut self, watch: Watch<T>) -> Children<T> {
        self.children(watch.spec, false)
    }

    /// The same, for children in other namespaces than their owner's, or in none.
    ///
    /// Kubernetes does not collect those. So they carry their owner's UID in a label, and the owner gets a finalizer
    /// that holds it until they are gone.
    ///
    /// ```
    /// # use k8s_openapi::api::rbac::v1::ClusterRole;
    /// # fn example(c: &mut unwedge::Setup) {
    /// let roles = c.owns_anywhere(unwedge::Watch::<ClusterRole>::all());
    /// # }
    /// ```
    pub fn owns_anywhere<T>(&mut self, watch: Watch<T>) -> Children<T> {
        self.children(watch.spec, true)
    }

    /// Sets the status of a reconciler's own objects. Grants `patch` on their `status`.
    pub fn status<T: WithStatus>(&mut self) -> StatusWriter<T> {
        let asked = self.asked.get_or_insert_default();
        asked.status_of = Some(TypeId::of::<T>());
        asked.duties.initial_status = serde_json::to_value(T::Status::default()).unwrap_or_default();
        StatusWriter(PhantomData)
    }

    /// Has the framework keep `status.observedGeneration` and the condition `Ready` from each pass's outcome, so that
    /// `kubectl wait`, GitOps tools and `unwedge why` understand the object. It adds both to the CRD in the manifests.
    ///
    /// `Ready` also needs each of `dependents`, of which there may be none, to be marked true. See [`Conditions`].
    pub fn conditions(&mut self, dependents: &[&'static str]) -> Conditions {
        self.asked.get_or_insert_default().duties.dependents = Some(dependents.into());
        Conditions(())
    }

    /// Puts Events on a reconciler's own objects: yours, one for each failure, and one for each wait unless
    /// [conditions](Self::conditions) show those. Grants `create` and `patch` on Events.
    pub fn events(&mut self) -> Events {
        self.asked.get_or_insert_default().duties.events.get_or_insert_default().clone()
    }

    /// How long an object with our finalizer may take to go before it is reported as `DeletionOverdue`, whoever holds
    /// it up. The default is 5 minutes.
    pub fn deletion_deadline(&mut self, deadline: Duration) {
        self.asked.get_or_insert_default().duties.deletion_deadline = Some(deadline);
    }

    fn children<T>(&mut self, spec: WatchSpec, is_anywhere: bool) -> Children<T> {
        if spec.is_metadata_only {
            self.mistakes.push(Error::internal("children cannot be metadata alone").fix("own the whole type"));
        }
        if spec.has_field_selector() {
            let error = Error::internal(
                "children cannot be selected by a field: only the server knows whether a new one matches",
            );
            self.mistakes.push(error.fix("select them by a label"));
        }
        self.grant(spec.rule(&["create", "patch", "delete"]));
        let brood = Brood { feed: self.feed(spec), is_anywhere, may_replace: false };
        self.asked.get_or_insert_default().duties.broods.push(brood.clone());
        Children::new(brood)
    }

    /// Declares a reconciler's own objects.
    pub(in crate::controller) fn reconciles(
        &mut self,
        object: TypeId,
        spec: WatchSpec,
        has_finalize: bool,
    ) -> (Arc<Feed>, Duties) {
        let Asked { mut duties, status_of } = self.asked.take().unwrap_or_default();
        let is_namespaced = spec.api_type.as_ref().is_some_and(|api_type| api_type.namespaced);
        if status_of.is_some_and(|status_of| status_of != object) {
            let error = Error::internal("Setup::status was asked for a type that is not the reconciler's Object");
            self.mistakes.push(error.fix("write the status of other objects through Setup::client"));
        }
        if status_of.is_some() || duties.dependents.is_some() {
            self.grant(spec.rule(&["patch"]).subresource("status"));
        }
        self.plan.conditions_of = duties.dependents.as_ref().and(spec.api_type.clone());

        duties.finalizes = has_finalize || (is_namespaced && duties.broods.iter().any(|brood| brood.is_anywhere));
        if duties.finalizes {
            self.grant(spec.rule(&["patch"]));
            if spec.has_selector() {
                let error =
                    Error::internal("an object that left its Watch's selector would keep the finalizer for ever");
                self.mistakes
                    .push(error.fix("watch them all; for the others, call Context::keep_children and end the pass"));
            }
        }
        if let Some(events) = duties.events.clone() {
            let rule = Rule::of::<Event>(&["create", "patch"]);
            self.grant(match is_namespaced {
                true => Rule { scope: spec.scope.clone(), ..rule },
                false => rule.in_namespaces([NAMESPACE_OF_CLUSTER_EVENTS]),
            });
            let core = self.plan.core.clone();
            self.task("events", move || events.clone().keep_sending(core.clone()));
        }
        let feed = self.feed(spec);
        self.plan.router(&feed).follows = true;
        (feed, duties)
    }
}
