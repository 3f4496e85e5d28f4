//! Children that come and go. A Widget's text lists the ConfigMaps that it wants, as `NAME` or `NAMESPACE/NAME`.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::core::DynamicObject;
use serde_json::{from_value, json};
use unwedge::{Children, Context, Operator, Outcome, Reconciler, Result, Watch};

use crate::widget::{Widget, WidgetSpec};

pub fn add(op: &mut Operator) {
    op.controller("family", |c| Family {
        maps: c.owns_anywhere(Watch::all()),
        secrets: c.owns(Watch::all()).replace_if_immutable(),
        gadgets: c.owns_anywhere(Watch::run_time("test.unwedge.dev", "gadgets").optional()),
    });
    op.controller("sibling", |c| Sibling { maps: c.owns(Watch::all().label("by", "sibling").wake_if(|_, _| false)) });
}

struct Family {
    maps: Children<ConfigMap>,
    secrets: Children<Secret>,
    gadgets: Children<DynamicObject>,
}

impl Reconciler for Family {
    type Object = Widget;

    async fn reconcile(&self, widget: &Widget, cx: &Context) -> Result<Outcome> {
        let WidgetSpec { act, text, size } = &widget.spec;
        let named = json!({"name": cx.key().name()});
        tracing::info!("begin");
        match act.as_str() {
            "wait" => return Ok(Outcome::waiting("Asked", "it was asked to")),
            "paused" => cx.keep_children(),
            "swallow" => drop(self.maps.apply(cx, ConfigMap::default()).await),
            "once" if self.maps.get(cx, text)?.is_some() => {}
            // Each step is decided afresh from the cache, as by an author who trusts it.
            "count" => loop {
                let children = self.maps.list(cx)?;
                match children.len().cmp(&(*size as usize)) {
                    std::cmp::Ordering::Less => {
                        drop(self.maps.apply(cx, from_value(json!({"metadata": {"generateName": "n-"}}))?).await?)
                    }
                    std::cmp::Ordering::Greater => self.maps.delete(cx, &children[0]).await?,
                    std::cmp::Ordering::Equal => break,
                }
            },
            "sealed" => drop(
                self.secrets
                    .apply(cx, from_value(json!({"metadata": named, "immutable": true, "stringData": {text: "v"}}))?)
                    .await?,
            ),
            "gadget" if !self.gadgets.is_served(cx)? => {}
            "gadget" => {
                self.gadgets.apply(cx, from_value(json!({"metadata": named}))?).await?.ready()?;
                self.apply_all(cx, text).await?;
            }
            _ => self.apply_all(cx, text).await?,
        }
        Ok(Outcome::Done)
    }
}

impl Family {
    async fn apply_all(&self, cx: &Context, names: &str) -> Result<()> {
        for key in names.split_whitespace() {
            let (namespace, name) =
                key.split_once('/').map_or((None, key), |(namespace, name)| (Some(namespace), name));
            self.maps.apply(cx, from_value(json!({"metadata": {"namespace": namespace, "name": name}}))?).await?;
        }
        Ok(())
    }
}

/// Another controller with children of the same type, for the same owner.
struct Sibling {
    maps: Children<ConfigMap>,
}

impl Reconciler for Sibling {
    type Object = Widget;

    async fn reconcile(&self, _: &Widget, cx: &Context) -> Result<Outcome> {
        if cx.key().name() == "shared" {
            self.maps
                .apply(cx, from_value(json!({"metadata": {"name": "siblings", "labels": {"by": "sibling"}}}))?)
                .await?;
        }
        Ok(Outcome::Done)
    }
}
