//! Resources that inject into workloads. See [`Binding`].

mod catalog;
pub(crate) mod controllers;
mod subject;
mod template;

use k8s_openapi::{NamespaceResourceScope, api::core::v1::PodTemplateSpec};
use serde::de::DeserializeOwned;
pub use subject::Subject;

use crate::{error::Result, webhook::Hook};

/// A resource that adds to the pod template of workloads in its namespace: at admission, and for those that exist.
///
/// You write what is added. The framework notes that on each workload, and takes it out again when the binding goes
/// or the workload stops matching.
///
/// ```
/// use k8s_openapi::api::core::v1::{EnvVar, PodTemplateSpec};
/// use unwedge::binding::{Binding, Subject};
///
/// #[derive(kube::CustomResource, Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
/// #[kube(group = "example.com", version = "v1", kind = "SinkBinding", namespaced)]
/// struct SinkSpec {
///     subject: Subject,
///     url: String,
/// }
///
/// impl Binding for SinkBinding {
///     fn subject(&self) -> &Subject {
///         &self.spec.subject
///     }
///
///     fn inject(&self, pod: &mut PodTemplateSpec) -> unwedge::Result<()> {
///         for container in pod.spec.iter_mut().flat_map(|spec| &mut spec.containers) {
///             let sink = EnvVar { name: "SINK".into(), value: Some(self.spec.url.clone()), value_from: None };
///             container.env.get_or_insert_default().push(sink);
///         }
///         Ok(())
///     }
/// }
///
/// let mut op = unwedge::Operator::new("sinks");
/// op.crd::<SinkBinding>();
/// op.binding::<SinkBinding>();
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a binding",
    note = "implement `unwedge::binding::Binding` for the custom resource, not for its spec"
)]
pub trait Binding:
    kube::Resource<DynamicType = (), Scope = NamespaceResourceScope> + DeserializeOwned + Send + Sync + 'static
{
    /// The workloads that it is for.
    fn subject(&self) -> &Subject;

    /// Adds to a template, which holds nothing of this binding yet. Bindings run in order of name.
    ///
    /// Only additions count: what the template has already stays as it is, and an entry whose name is taken is left
    /// out. The result must depend on `self` and `pod` alone, since each change of it rolls the workload out again.
    fn inject(&self, pod: &mut PodTemplateSpec) -> Result<()>;

    /// Adjusts the webhook. By default it spares `kube-system`, and while the operator is down, no workload of a bound
    /// kind can be created or given a new template. Whatever the webhook skips is bound a moment after it is stored.
    fn hook(hook: Hook) -> Hook {
        hook
    }
}
