//! Operators for the tests of election.

use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, Patch};
use serde_json::json;
use unwedge::{Children, Context, Handler, Key, Operator, Outcome, Reconciler, Result, Rule, Setup, Trigger, Watch};

use crate::widget::{Widget, is_on};

pub fn add(op: &mut Operator, variant: &str) {
    match variant {
        "scribe" => op.controller("scribe", |c| {
            c.deadline(Duration::from_secs(3600));
            Scribe(ledger(c))
        }),
        "sleeper" => op.controller("sleeper", |c| Sleeper(c.owns(Watch::all()))),
        _ => add_onlookers(op),
    }
}

fn ledger(c: &mut Setup) -> Api<ConfigMap> {
    Api::namespaced(c.client([Rule::of::<ConfigMap>(&["patch"])]), "default")
}

async fn scribble(ledger: &Api<ConfigMap>) -> Result<()> {
    let patch = Patch::Merge(json!({"data": {"text": fastrand::u64(..).to_string()}}));
    Ok(ledger.patch("ledger", &Default::default(), &patch).await.map(drop)?)
}

/// Its passes never end, and write blindly through a raw client whatever they are told.
struct Scribe(Api<ConfigMap>);

impl Reconciler for Scribe {
    type Object = Widget;

    async fn reconcile(&self, _: &Widget, _: &Context) -> Result<Outcome> {
        loop {
            let begun = SystemTime::UNIX_EPOCH.elapsed()?.as_micros() as u64;
            if scribble(&self.0).await.is_ok() {
                tracing::info!(begun, "wrote");
            }
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    }
}

/// It blocks its thread, so that nothing can cancel it before it writes.
struct Sleeper(Children<ConfigMap>);

impl Reconciler for Sleeper {
    type Object = Widget;

    async fn reconcile(&self, _: &Widget, cx: &Context) -> Result<Outcome> {
        tracing::info!("begin");
        while is_on("block") {
            std::thread::sleep(Duration::from_millis(20));
        }
        let mut card = ConfigMap::default();
        card.metadata.name = Some("card".into());
        let outcome = self.0.apply(cx, card).await.map(drop);
        tracing::info!(?outcome, "woke");
        Ok(Outcome::Done)
    }
}

fn add_onlookers(op: &mut Operator) {
    op.controller("observer", |c| {
        let ledger = ledger(c);
        let for_task = ledger.clone();
        c.check("scribbler", Duration::from_millis(100), move || {
            let ledger = for_task.clone();
            async move { if is_on("task-writes") { scribble(&ledger).await } else { Ok(()) } }
        });
        Observer(ledger)
    });
    op.controller("teller", |c| {
        let widgets = c.reads(Watch::<Widget>::all());
        c.wakes(&widgets, |widget| Ok(vec![Key::from(format!("mapped-{}", widget.key().name()))]));
        Teller(c.trigger("listener"))
    });
    op.controller("listener", |c| {
        c.trigger("listener").enqueue("at-set-up");
        Listener
    });
}

struct Observer(Api<ConfigMap>);

impl Reconciler for Observer {
    type Object = Widget;

    async fn observe(&self, widget: Option<&Widget>, _: &Context) -> Result<()> {
        tracing::info!(text = widget.map_or("gone", |widget| &widget.spec.text), "observed");
        if widget.is_some_and(|widget| widget.spec.act == "scribble") { scribble(&self.0).await } else { Ok(()) }
    }

    async fn reconcile(&self, _: &Widget, _: &Context) -> Result<Outcome> {
        tracing::info!("begin");
        Ok(Outcome::Done)
    }
}

struct Teller(Trigger);

impl Handler for Teller {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        self.0.enqueue(format!("told-of-{}", cx.key()));
        Ok(Outcome::Done)
    }
}

struct Listener;

impl Handler for Listener {
    async fn handle(&self, _: &Context) -> Result<Outcome> {
        tracing::info!("heard");
        Ok(Outcome::Done)
    }
}
