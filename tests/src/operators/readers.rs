//! Each key is one way of reading, and logs what it finds. No key is woken but by what it read.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::core::{Expression, PartialObjectMeta};
use serde::Deserialize;
use serde_json::Value;
use unwedge::{Cached, Context, Handler, Index, Key, Operator, Outcome, Query, Reader, Result, Watch};

use crate::widget::Widget;

const WAYS: [&str; 11] =
    ["all", "namespace", "label", "selector", "index", "watch-label", "named", "slim", "metadata", "field", "cluster"];

#[derive(Deserialize)]
struct Slim {
    spec: Text,
}

#[derive(Deserialize)]
struct Text {
    text: String,
}

pub fn add(op: &mut Operator) {
    op.controller("reader", |c| {
        let trigger = c.trigger("reader");
        WAYS.into_iter().for_each(|way| trigger.enqueue(way));
        let widgets = c.reads(Watch::<Widget>::all());
        Readers {
            by_text: c.index(&widgets, |slim: Slim| vec![slim.spec.text]),
            widgets,
            red: c.reads(Watch::all().label("colour", "red")),
            slim: c.reads(Watch::<Widget>::all().decode_as()),
            settings: c.reads(Watch::all().in_own_namespace().named("settings")),
            secrets: c.reads(Watch::<PartialObjectMeta<Secret>>::all().decode_as()),
            tokens: c.reads(Watch::all().field("type", "a,b=c")),
            namespaces: c.reads(Watch::all()),
            home: c.operator_namespace().into(),
        }
    });
}

struct Readers {
    widgets: Reader<Widget>,
    by_text: Index<Widget>,
    red: Reader<Widget>,
    slim: Reader<Slim>,
    settings: Reader<ConfigMap>,
    secrets: Reader<Value>,
    tokens: Reader<Secret>,
    namespaces: Reader<Namespace>,
    home: String,
}

fn keys<T>(found: Vec<Cached<T>>) -> Vec<String> {
    found.iter().map(|object| object.key().to_string()).collect()
}

impl Handler for Readers {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        let everywhere = Query::everywhere();
        let found: Vec<String> = match cx.key().name() {
            "all" => keys(self.widgets.list(cx, everywhere)?),
            "namespace" => keys(self.widgets.list(cx, Query::in_namespace("a"))?),
            "label" => keys(self.widgets.list(cx, everywhere.label("colour", "red"))?),
            "selector" => keys(self.widgets.list(cx, everywhere.selector(Expression::DoesNotExist("colour".into())))?),
            "index" => keys(self.by_text.list(cx, "wanted", everywhere)?),
            "watch-label" => keys(self.red.list(cx, everywhere)?),
            "field" => keys(self.tokens.list(cx, everywhere)?),
            "named" => {
                let settings = self.settings.get(cx, Key::namespaced(&self.home, "settings"))?;
                settings.iter().flat_map(|map| map.data.iter().flatten()).map(|(key, _)| key.clone()).collect()
            }
            "slim" => {
                self.slim.get(cx, Key::namespaced("a", "one"))?.iter().map(|slim| slim.spec.text.clone()).collect()
            }
            "metadata" => {
                let secret = self.secrets.get(cx, Key::namespaced("a", "password"))?;
                secret
                    .iter()
                    .flat_map(|secret| secret.as_object().into_iter().flatten())
                    .map(|(key, _)| key.clone())
                    .collect()
            }
            _ => self.namespaces.get(cx, "b")?.iter().flat_map(|namespace| namespace.metadata.name.clone()).collect(),
        };
        tracing::info!(found = found.join(" "), "read");
        Ok(Outcome::Done)
    }
}
