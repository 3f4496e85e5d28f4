//! Common mistakes. The comment at the end of a line is part of what the compiler must say about it.

use k8s_openapi::api::core::v1::Pod;
use kube::api::DynamicObject;
use unwedge::{
    Context, Operator, Outcome, Reader, Reconciler, Result, Rule, Setup, Watch,
    webhook::{Conversion, Hook, Target},
};

#[derive(kube::CustomResource, Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Pool", namespaced)]
struct PoolSpec {}

#[derive(serde::Deserialize)]
struct Slim {}

#[derive(Debug)]
struct Plain {
    pods: Reader<Pod>,
}

struct OfTheSpec;

impl Reconciler for OfTheSpec {
    type Object = PoolSpec; // not its spec

    async fn reconcile(&self, _: &PoolSpec, _: &Context) -> Result<Outcome> {
        Ok(Outcome::Done)
    }
}

fn handles(c: &mut Setup) {
    let _: Reader<Slim> = c.reads(Watch::all()); // `Watch::<Whole>::all().decode_as::<Slim>()`
    c.reads(Watch::<DynamicObject>::all()); // run_time(group, plural)
    c.client([Rule::of::<PoolSpec>(&["get"])]); // not its spec
    c.status::<Pool>(); // add `status = ".."`
}

fn main() {
    let mut op = Operator::new("pools");
    let hook = || Hook::new("pods", [Target::of::<Pod>()]);
    op.crd::<PoolSpec>(); // not its spec
    op.conversion(Conversion::hub::<PoolSpec>()); // not its spec
    op.settings::<Slim>(); // derive Default, serde::Serialize
    op.controller("pool", |c| Plain { pods: c.reads(Watch::all()) }); // implement `unwedge::Reconciler`
    op.validator(hook(), |_| Slim {}); // implement `unwedge::webhook::Validator`
    op.mutator(hook(), |_| Slim {}); // implement `unwedge::webhook::Mutator`
    op.api_service("example.com", "v1", |_| Slim {}); // implement `unwedge::webhook::ApiHandler`
    op.binding::<Pool>(); // implement `unwedge::binding::Binding`
}
