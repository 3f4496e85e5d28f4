//! What the API asks of your types. Each trait is implemented for all that fit, and is there for its compiler message.

use kube::core::object::HasStatus;
use serde::Serialize;

/// The Rust type of a Kubernetes kind: one of `k8s-openapi`'s, or one that `kube::CustomResource` derives.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the type of a Kubernetes kind",
    label = "this needs a type from k8s-openapi, or one that kube::CustomResource derives",
    note = "for a custom resource, name the type in `#[kube(kind = \"..\")]`, not its spec",
    note = "to read only some fields, write `Watch::<Whole>::all().decode_as::<{Self}>()`",
    note = "for a `DynamicObject`, call `run_time(group, plural)`",
    note = "if the type looks right, see that `cargo tree -d` shows one version each of kube-core and k8s-openapi"
)]
pub trait ObjectType: kube::Resource<DynamicType = ()> + 'static {}

#[diagnostic::do_not_recommend]
impl<T: kube::Resource<DynamicType = ()> + 'static> ObjectType for T {}

/// A type that has a CustomResourceDefinition.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a custom resource",
    label = "this needs a type that kube::CustomResource derives",
    note = "name the type in `#[kube(kind = \"..\")]`, not its spec"
)]
pub trait CustomType: kube::CustomResourceExt {}

#[diagnostic::do_not_recommend]
impl<T: kube::CustomResourceExt> CustomType for T {}

/// A custom resource whose status a pass can set.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no status that a pass can set",
    note = "add `status = \"..\"` to its `#[kube(..)]`, and derive Default and serde::Serialize for that struct",
    note = "`c.conditions(&[])` alone needs no status struct"
)]
pub trait WithStatus: HasStatus<Status: Default + Serialize> + 'static {}

#[diagnostic::do_not_recommend]
impl<T: HasStatus<Status: Default + Serialize> + 'static> WithStatus for T {}
