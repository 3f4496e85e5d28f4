//! Each Widget's pass does what its `act` says.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, Patch};
use serde_json::json;
use tokio::time::sleep;
use unwedge::{
    Children, Context, Error, ErrorContext, Operator, Outcome, Reader, Reconciler, Result, Rule, StatusWriter, Watch,
};

use crate::widget::{Widget, WidgetSpec, WidgetStatus, is_on};

pub fn add(op: &mut Operator) {
    op.controller("widget", |c| {
        let number = |name| std::env::var(name).ok().and_then(|text| text.parse::<u64>().ok());
        number("WORKERS").into_iter().for_each(|workers| c.concurrency(workers as usize));
        number("DEADLINE").into_iter().for_each(|seconds| c.deadline(Duration::from_secs(seconds)));
        let (client, operator) = (c.client([Rule::of::<Widget>(&["patch"])]), c.operator_name().into());
        Scripted { maps: c.owns(Watch::all()), sources: c.reads(Watch::all()), status: c.status(), client, operator }
    });
}

struct Scripted {
    maps: Children<ConfigMap>,
    sources: Reader<ConfigMap>,
    status: StatusWriter<Widget>,
    client: kube::Client,
    operator: String,
}

impl Reconciler for Scripted {
    type Object = Widget;

    async fn reconcile(&self, widget: &Widget, cx: &Context) -> Result<Outcome> {
        let WidgetSpec { act, text, size } = &widget.spec;
        let millis = Duration::from_millis(size.unsigned_abs().into());
        tracing::info!(text, "begin");
        match act.as_str() {
            "card" => self.card(cx, text).await?,
            "sign" => self.card(cx, &self.operator).await?,
            "copy" => match self.sources.get(cx, text)? {
                Some(source) => self.card(cx, &source.data.as_ref().context("it is empty")?["text"]).await?,
                None => return Ok(Outcome::waiting("SourceMissing", format!("no ConfigMap {text}"))),
            },
            "copy-from" => drop(self.sources.get(cx, unwedge::Key::namespaced(text, "source"))?),
            "paused-card" | "paused-status" => {
                while is_on("pause") {
                    sleep(Duration::from_millis(20)).await;
                }
                match act.as_str() {
                    "paused-card" => self.card(cx, text).await?,
                    _ => self.status.set(cx, WidgetStatus { text: Some(text.clone()) }),
                }
            }
            "again" => return Ok(Outcome::Again(millis)),
            "deadline" => {
                cx.wake_within(millis);
                return Err(Error::new("not yet").reason("Early").permanent());
            }
            "parse" => drop(text.parse::<u8>().context("reading the text").context("parsing")?),
            "refuse" => return Err(Error::new(text.clone()).reason("Refused").fix("ask nicely").permanent()),
            "outage" => {
                self.sources.get(cx, "busy")?;
                if is_on("outage") {
                    Err(format!("the database is down for {}", cx.key()))?;
                }
            }
            "noisy" => {
                self.status.set(cx, WidgetStatus { text: Some(fastrand::u64(..).to_string()) });
                Err("it always fails")?;
            }
            "loop" => {
                let patch = json!({"metadata": {"annotations": {"seen": fastrand::u64(..).to_string()}}});
                let widgets = Api::<Widget>::namespaced(self.client.clone(), cx.key().namespace().unwrap_or_default());
                widgets.patch(cx.key().name(), &Default::default(), &Patch::Merge(patch)).await?;
            }
            "panic" => panic!("{text}"),
            "hang" => std::future::pending().await,
            "block" => {
                while is_on("block") {
                    std::thread::sleep(Duration::from_millis(20));
                }
            }
            "sleep" => sleep(millis).await,
            _ => {}
        }
        tracing::info!(text, "end");
        Ok(Outcome::Done)
    }
}

impl Scripted {
    async fn card(&self, cx: &Context, text: &str) -> Result<()> {
        let mut card = ConfigMap { data: Some([("text".into(), text.into())].into()), ..Default::default() };
        card.metadata.name = Some(cx.key().name().into());
        self.maps.apply(cx, card.clone()).await?;
        // Every test that makes a card also tests that a pass reads its own write.
        let read_back = self.sources.get(cx, cx.key())?.context("the card is not in the cache")?;
        if read_back.data != card.data && text != self.operator {
            tracing::info!("stale read");
        }
        if text == self.operator {
            return Ok(());
        }
        self.status.set(cx, WidgetStatus { text: Some(text.into()) });
        Ok(())
    }
}
