//! Each Widget names a type, as `PLURAL.GROUP`, which a controller of the Widget's name follows while it exists.

use kube::core::DynamicObject;
use unwedge::{Context, Controllers, ErrorContext, Handler, Operator, Outcome, Reader, Result, Trigger, Watch};

use crate::widget::Widget;

pub fn add(op: &mut Operator) {
    op.controller("types", |c| {
        let widgets = c.reads(Watch::all());
        c.follows(&widgets);
        Types { widgets, controllers: c.controllers() }
    });
    op.controller("tally", |_| Tally);
}

struct Types {
    widgets: Reader<Widget>,
    controllers: Controllers,
}

impl Handler for Types {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        let Some(widget) = self.widgets.get(cx, cx.key())? else {
            self.controllers.remove(cx.key().name()).await;
            return Ok(Outcome::Done);
        };
        let (plural, group) = widget.spec.text.split_once('.').context("no group")?;
        self.controllers.add(cx.key().name(), |c| {
            let objects = c.reads(Watch::run_time(group, plural).optional());
            c.follows(&objects);
            Follower { objects, tally: c.trigger("tally") }
        })?;
        Ok(Outcome::Done)
    }
}

struct Follower {
    objects: Reader<DynamicObject>,
    tally: Trigger,
}

impl Handler for Follower {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        let object = self.objects.get(cx, cx.key())?;
        let version = object.and_then(|object| Some(object.types.as_ref()?.api_version.clone()));
        tracing::info!(found = version.as_deref().unwrap_or("gone"), "read");
        self.tally.enqueue(format!("any text: {}", cx.key()));
        Ok(Outcome::Done)
    }
}

struct Tally;

impl Handler for Tally {
    async fn handle(&self, _: &Context) -> Result<Outcome> {
        tracing::info!("begin");
        Ok(Outcome::Done)
    }
}
