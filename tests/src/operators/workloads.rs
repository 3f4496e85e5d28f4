//! Each Widget owns the Deployment or Secret whose JSON is its text.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use unwedge::{Children, Context, ErrorContext, Key, Operator, Outcome, Reader, Reconciler, Result, Watch};

use crate::widget::Widget;

pub fn add(op: &mut Operator) {
    op.controller("widget", |c| Workloads {
        deployments: c.owns(Watch::all()),
        secrets: c.owns(Watch::all()),
        any_secret: c.reads(Watch::all()),
    });
}

struct Workloads {
    deployments: Children<Deployment>,
    secrets: Children<Secret>,
    any_secret: Reader<Secret>,
}

impl Reconciler for Workloads {
    type Object = Widget;

    async fn reconcile(&self, widget: &Widget, cx: &Context) -> Result<Outcome> {
        tracing::info!("begin");
        let text = &widget.spec.text;
        match widget.spec.act.as_str() {
            "deployment" => drop(self.deployments.apply(cx, serde_json::from_str(text)?).await?),
            "secret" => drop(self.secrets.apply(cx, serde_json::from_str(text)?).await?),
            _ => {
                let secret = self.any_secret.get(cx, Key::from(text))?.context("no such Secret")?;
                serde_json::from_slice::<u8>(&secret.data.as_ref().context("it is empty")?["number"].0)?;
            }
        }
        Ok(Outcome::Done)
    }
}
