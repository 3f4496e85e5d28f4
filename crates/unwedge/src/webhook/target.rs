//! Which requests a hook is called for.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::watch;

use super::Operation;

use crate::bounds::ObjectType;

/// Requests that a [`Hook`](super::Hook) is called for: one of the `rules` of its configuration.
///
/// ```
/// use k8s_openapi::api::core::v1::{Namespace, ResourceQuota};
/// use unwedge::webhook::{Operation, Target};
///
/// let deletions = Target::of::<Namespace>().operations([Operation::Delete]);
/// let usage = Target::of::<ResourceQuota>().subresource("status").operations([Operation::Update]);
/// let everything = Target::run_time("*", "*").namespaced();
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[must_use]
pub struct Target {
    group: String,
    version: String,
    resource: String,
    pub(super) operations: Vec<Operation>,
    is_namespaced_only: bool,
}

impl Target {
    /// Creations and updates of a type. Those made in another version are converted to this one for the call.
    pub fn of<T: ObjectType>() -> Self {
        Self::run_time(&T::group(&()), &T::plural(&())).version(&T::version(&()))
    }

    /// Creations and updates of a type that has no Rust type, in any version. The core group is `""`, and `"*"` is all.
    pub fn run_time(group: &str, plural: &str) -> Self {
        let operations = vec![Operation::Create, Operation::Update];
        Self {
            group: group.into(),
            version: "*".into(),
            resource: plural.into(),
            operations,
            is_namespaced_only: false,
        }
    }

    /// Converts each object to this version for the call.
    pub fn version(self, version: &str) -> Self {
        Self { version: version.into(), ..self }
    }

    /// These operations, in place of creations and updates.
    pub fn operations(self, operations: impl IntoIterator<Item = Operation>) -> Self {
        let operations = std::collections::BTreeSet::from_iter(operations);
        Self { operations: operations.into_iter().collect(), ..self }
    }

    /// A subresource, such as `status`, in place of the type itself.
    pub fn subresource(self, subresource: &str) -> Self {
        Self { resource: format!("{}/{subresource}", self.resource), ..self }
    }

    /// Only types that have namespaces.
    pub fn namespaced(self) -> Self {
        Self { is_namespaced_only: true, ..self }
    }

    /// `PLURAL.GROUP`, as a CRD is named.
    pub(super) fn type_name(&self) -> String {
        format!("{}.{}", self.resource.split('/').next().unwrap_or_default(), self.group)
    }

    /// As the server stores it, with nothing left to default, so that the two compare equal.
    fn rule(&self) -> Value {
        let operations: Vec<_> = self.operations.iter().map(|operation| operation.word()).collect();
        json!({
            "apiGroups": [self.group], "apiVersions": [self.version], "resources": [self.resource],
            "operations": operations, "scope": if self.is_namespaced_only { "Namespaced" } else { "*" },
        })
    }
}

/// Targets that change while the operator runs. See [`Hook::changing`](super::Hook::changing).
///
/// Set them from a controller that runs [on every replica](crate::Setup::on_every_replica), since any of them may be
/// the one that writes the configuration. Until they are first set, its rules stay as they are.
///
/// ```
/// use unwedge::webhook::{Hook, Target, Targets};
///
/// let guarded = Targets::default();
/// let hook = Hook::changing("guard", &guarded);
/// // In a pass:
/// guarded.set([Target::run_time("apps", "deployments"), Target::run_time("", "secrets")]);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Targets(Arc<watch::Sender<Option<Vec<Target>>>>);

impl Targets {
    /// Replaces them. Their order and any repeats make no difference.
    pub fn set(&self, targets: impl IntoIterator<Item = Target>) {
        let targets = std::collections::BTreeSet::from_iter(targets);
        let targets = Some(targets.into_iter().filter(|target| !target.operations.is_empty()).collect());
        self.0.send_if_modified(|known| std::mem::replace(known, targets) != *known);
    }

    pub(super) fn rules(&self) -> Option<Vec<Value>> {
        self.0.borrow().as_ref().map(|targets| targets.iter().map(Target::rule).collect())
    }

    pub(super) fn any(&self, fits: impl Fn(&Target) -> bool) -> bool {
        self.0.borrow().iter().flatten().any(fits)
    }

    pub(super) fn changes(&self) -> watch::Receiver<Option<Vec<Target>>> {
        self.0.subscribe()
    }
}
