//! Conditions, events and a finalizer.

use std::time::Duration;

use kube::ResourceExt;
use unwedge::{Conditions, Context, Error, Events, Operator, Outcome, Reconciler, Result, StatusWriter};

use crate::widget::{Widget, WidgetSpec, WidgetStatus, is_on};

pub fn add(op: &mut Operator) {
    op.controller("life", |c| {
        c.deletion_deadline(Duration::from_secs(4));
        Lifecycle { status: c.status(), conditions: c.conditions(&["Built", "Tested"]), events: c.events() }
    });
}

struct Lifecycle {
    status: StatusWriter<Widget>,
    conditions: Conditions,
    events: Events,
}

impl Reconciler for Lifecycle {
    type Object = Widget;

    async fn reconcile(&self, widget: &Widget, cx: &Context) -> Result<Outcome> {
        let WidgetSpec { act, text, size } = &widget.spec;
        tracing::info!("begin");
        match act.as_str() {
            "panic" => panic!("{text}"),
            "refuse" => return Err(Error::new(text.clone()).reason("Refused").permanent()),
            "chatter" => {
                (0..*size).for_each(|number| self.events.normal(cx, "Chatter", format!("{text} {}", number / 3)))
            }
            "paused" => {
                while is_on("pause") {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
            }
            _ => {}
        }
        if act != "silent" {
            self.status.set(cx, WidgetStatus { text: Some(text.clone()) });
        }
        self.conditions.mark_true(cx, "Built");
        match act.as_str() {
            "fail" => Err(text.clone())?,
            "untested" => self.conditions.mark_false(cx, "Tested", "TestsRed", text),
            _ => self.conditions.mark_true(cx, "Tested"),
        }
        Ok(Outcome::Done)
    }

    async fn finalize(&self, widget: &Widget, _: &Context) -> Result<Outcome> {
        if is_on("undeletable") {
            Err("the thing outside will not go")?;
        }
        if is_on("unfinished") {
            return Ok(Outcome::Again(Duration::from_millis(500)));
        }
        tracing::info!(finalizers = widget.finalizers().join(" "), "cleaned");
        Ok(Outcome::Done)
    }
}
