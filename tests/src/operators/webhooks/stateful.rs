//! Handlers that read a policy from a cache. A Widget's label `hook` chooses one.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::Expression;
use unwedge::{
    Context, Handler, Operator, Outcome, Reader, Result, Watch,
    webhook::{Hook, Request, Target, Validator, Verdict, WhenStale},
};

use crate::widget::{Widget, is_on};

pub fn add(op: &mut Operator) {
    let hook = |name: &str| {
        let chosen = Expression::Equal("hook".into(), name.into());
        Hook::new(name, [Target::of::<Widget>()]).object_selector(chosen).timeout_seconds(4)
    };
    let tolerant = |name, seconds, then| hook(name).tolerate_staleness(Duration::from_secs(seconds), then);
    let hooks = [
        hook("strict"),
        tolerant("patient", 3600, WhenStale::Wait),
        tolerant("allow", 10, WhenStale::Allow),
        tolerant("deny", 10, WhenStale::Deny),
    ];
    for hook in hooks {
        op.validator(hook, |c| Policy(c.reads(Watch::all())));
    }

    let built = Arc::<OnceLock<&str>>::default();
    let index = built.clone();
    op.validator(hook("indexed").after("indexer").timeout_seconds(30), |_| Indexed(index));
    op.controller("indexer", |c| {
        c.on_every_replica();
        c.trigger("indexer").enqueue("all");
        Indexer(built)
    });
}

struct Policy(Reader<ConfigMap>);

impl Validator for Policy {
    type Object = Widget;

    async fn validate(&self, request: &Request<'_, Widget>, cx: &Context) -> Result<Verdict> {
        let policy = self.0.get(cx, "policy")?.and_then(|map| map.data.as_ref()?.get("text").cloned());
        Ok(Verdict::deny(
            403,
            "Forbidden",
            format!("policy={} age={}", policy.unwrap_or_default(), request.cache_age().as_secs()),
        ))
    }
}

struct Indexer(Arc<OnceLock<&'static str>>);

impl Handler for Indexer {
    async fn handle(&self, _: &Context) -> Result<Outcome> {
        while is_on("slow-index") {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        self.0.get_or_init(|| "built");
        Ok(Outcome::Done)
    }
}

struct Indexed(Arc<OnceLock<&'static str>>);

impl Validator for Indexed {
    type Object = Widget;

    async fn validate(&self, _: &Request<'_, Widget>, _: &Context) -> Result<Verdict> {
        Ok(Verdict::deny(403, "Forbidden", format!("the index is {}", self.0.get().unwrap_or(&"empty"))))
    }

    fn is_ready(&self) -> bool {
        !is_on("unready")
    }
}
