//! Each piece of an author's code that runs outside a pass, with a switch that breaks it.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use unwedge::{
    Context, Handler, Key, Operator, Outcome, Query, Reader, Result, Watch,
    prometheus_client::metrics::counter::Counter,
};

use crate::widget::{Widget, is_on};

pub fn add(op: &mut Operator) {
    let starts: Counter = Counter::default();
    op.metric("poller_starts", "Starts of the poller", starts.clone());
    op.on_health_change(|status| {
        let reasons: Vec<_> = status.causes.iter().map(|cause| cause.reason.as_str()).collect();
        tracing::info!(reasons = reasons.join(" "), status.ready, "health changed");
    });
    op.controller("mapped", move |c| {
        let widgets = c.reads(Watch::<Widget>::all());
        c.wakes(&widgets, |widget| {
            let text = widget.decode()?.spec.text.clone();
            assert!(!(is_on("mapper") && text == "cursed"), "the mapper is cursed");
            Ok(vec![Key::from(text)])
        });
        c.task("poller", move || {
            starts.inc();
            async {
                while !is_on("task") {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
                panic!("the poller is cursed")
            }
        });
        c.check("database", Duration::from_millis(100), || async {
            if is_on("check") { Err("it is down")? } else { Ok(()) }
        });
        Logger(None)
    });
    for name in ["filtered", "filtered-too"] {
        op.controller(name, |c| {
            let widgets = c.reads(Watch::<Widget>::all().wake_if(|old, new| {
                assert!(new.spec.text != "jinxed", "the filter is cursed");
                old.spec.text != new.spec.text
            }));
            c.follows(&widgets);
            Logger(None)
        });
    }
    op.controller("optional", |c| {
        c.trigger("optional").enqueue("secrets");
        Logger(Some(c.reads(Watch::all().optional())))
    });
}

struct Logger(Option<Reader<Secret>>);

impl Handler for Logger {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        tracing::info!("begin");
        if let Some(secrets) = &self.0 {
            tracing::info!(found = secrets.list(cx, Query::everywhere())?.len().to_string(), "read");
        }
        Ok(Outcome::Done)
    }
}
