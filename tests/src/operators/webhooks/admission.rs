//! Handlers that hold no cache.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    authorization::v1::{SubjectAccessReview, SubjectAccessReviewSpec},
    core::v1::{ConfigMap, Pod},
};
use kube::{Api, core::DynamicObject};
use serde::{Deserialize, Serialize};
use unwedge::{
    Context, Handler, Operator, Outcome, Reader, Result, Rule, Watch,
    webhook::{Hook, Mutator, Operation, Request, Target, Targets, Validator, Verdict},
};

use crate::widget::Widget;

pub fn add(op: &mut Operator) {
    op.mutator(Hook::new("defaults", [Target::of::<Widget>()]), |_| Defaults);
    op.mutator(Hook::new("sidecar", [Target::of::<Pod>().operations([Operation::Create])]), |_| Sidecar);
    let all = Target::of::<Widget>().operations([Operation::Create, Operation::Update, Operation::Delete]);
    op.validator(Hook::new("script", [all]).timeout_seconds(5), |c| {
        Script(Api::all(c.client([Rule::of::<SubjectAccessReview>(&["create"])])))
    });

    let frozen = Targets::default();
    op.validator(Hook::changing("frozen", &frozen), |_| Frozen);
    op.controller("frozen-types", |c| {
        c.on_every_replica();
        c.trigger("frozen-types").enqueue(unwedge::Key::namespaced("default", "frozen"));
        FrozenTypes(c.reads(Watch::all()), frozen)
    });
}

pub struct Defaults;

impl Mutator for Defaults {
    type Object = Widget;

    async fn mutate(&self, widget: &mut Widget, _: &Request<'_, Widget>, _: &Context) -> Result<Verdict> {
        if widget.spec.text.is_empty() {
            widget.spec.text = "plain".into();
        }
        Ok(Verdict::allow())
    }
}

#[derive(Serialize, Deserialize)]
struct SlimPod {
    metadata: Labelled,
    spec: SlimSpec,
}

#[derive(Serialize, Deserialize)]
struct Labelled {
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
struct SlimSpec {
    containers: Vec<SlimContainer>,
}

#[derive(Serialize, Deserialize)]
struct SlimContainer {
    name: String,
    image: String,
}

struct Sidecar;

impl Mutator for Sidecar {
    type Object = SlimPod;

    async fn mutate(&self, pod: &mut SlimPod, _: &Request<'_, SlimPod>, _: &Context) -> Result<Verdict> {
        if pod.metadata.labels.insert("example.com/sidecar".into(), "added".into()).is_none() {
            pod.spec.containers.insert(0, SlimContainer { name: "sidecar".into(), image: "sidecar".into() });
        }
        Ok(Verdict::allow())
    }
}

/// Does what a Widget's `act` says.
struct Script(Api<SubjectAccessReview>);

impl Validator for Script {
    type Object = Widget;

    async fn validate(&self, request: &Request<'_, Widget>, _: &Context) -> Result<Verdict> {
        let (spec, mut verdict) = (request.object()?.spec, Verdict::allow());
        let deny = |message: String| Ok(Verdict::deny(409, "Conflict", message));
        match (&*spec.act, request.operation()) {
            ("stay", Operation::Delete) => return deny(format!("{} stays", request.name())),
            ("panic", _) => panic!("the handler is cursed"),
            ("hang", _) => std::future::pending().await,
            ("fail", _) => Err("the ledger is down")?,
            ("tell", _) => {
                let spec = SubjectAccessReviewSpec {
                    user: request.user()?.username,
                    groups: request.user()?.groups,
                    non_resource_attributes: serde_json::from_str(r#"{"path": "/logs", "verb": "get"}"#)?,
                    ..Default::default()
                };
                let review =
                    self.0.create(&Default::default(), &SubjectAccessReview { spec, ..Default::default() }).await?;
                let (user, may) = (review.spec.user.unwrap_or_default(), review.status.unwrap_or_default().allowed);
                return deny(format!("user={user} may={may} dry={}", request.is_dry_run()));
            }
            _ => {}
        }
        if spec.size < 0 {
            verdict.invalid("spec.size", "must not be negative");
        } else if spec.size > 100 {
            verdict.warn("that is large\nand may be slow");
        }
        verdict.immutable("spec.text", request.old_object()?.map(|old| old.spec.text), spec.text);
        Ok(verdict)
    }
}

struct Frozen;

impl Validator for Frozen {
    type Object = DynamicObject;

    async fn validate(&self, request: &Request<'_, DynamicObject>, _: &Context) -> Result<Verdict> {
        let name = request.object()?.metadata.name.unwrap_or_default();
        let message = format!("{} {name} is one of the frozen {}", request.kind().kind, request.resource().resource);
        Ok(Verdict::deny(403, "Forbidden", message))
    }
}

/// Freezes the core types that a ConfigMap names.
struct FrozenTypes(Reader<ConfigMap>, Targets);

impl Handler for FrozenTypes {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        let data = self.0.get(cx, cx.key())?.and_then(|map| map.data.clone()).unwrap_or_default();
        self.1.set(data.values().flat_map(|text| text.split_whitespace()).map(|plural| Target::run_time("", plural)));
        Ok(Outcome::Done)
    }
}
