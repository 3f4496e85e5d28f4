//! A Widget that edits its own spec, and then deletes itself.

use serde_json::json;
use unwedge::{Context, Operator, Outcome, Reader, Reconciler, Result, Watch, Writer};

use crate::widget::Widget;

pub fn add(op: &mut Operator) {
    op.controller("widget", |c| {
        let widgets = c.reads(Watch::all());
        Expiring { writer: c.writes(&widgets, &["patch", "delete"]), widgets }
    });
}

struct Expiring {
    widgets: Reader<Widget>,
    writer: Writer<Widget>,
}

impl Reconciler for Expiring {
    type Object = Widget;

    async fn reconcile(&self, widget: &Widget, cx: &Context) -> Result<Outcome> {
        let Some(own) = self.widgets.find(cx, cx.key())? else { return Ok(Outcome::Done) };
        match widget.spec.act.as_str() {
            "age" => drop(self.writer.patch(cx, &own, json!({"spec": {"act": "go"}})).await?),
            _ => self.writer.delete(cx, &own).await?,
        }
        Ok(Outcome::Done)
    }

    async fn finalize(&self, _: &Widget, _: &Context) -> Result<Outcome> {
        tracing::info!("finalized");
        Ok(Outcome::Done)
    }
}
