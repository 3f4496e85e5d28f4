//! Small operators that work until something befalls them. `NAME` has its bug, and `NAME-mended` does not.

use std::{
    sync::OnceLock,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::{from_value, json};
use unwedge::{Children, Context, Operator, Outcome, Reader, Reconciler, Result, Watch};

use crate::widget::{Widget, WidgetSpec};

const RIPE_AFTER: Duration = Duration::from_secs(5);

pub fn add(op: &mut Operator, variant: &str) {
    let (name, has_bug) = (variant.trim_end_matches("-mended").to_owned(), !variant.ends_with("-mended"));
    op.controller("planted", move |c| Planted {
        name,
        has_bug,
        made: OnceLock::new(),
        maps: c.owns(Watch::all()),
        sources: c.reads(Watch::all()),
    });
}

struct Planted {
    name: String,
    has_bug: bool,
    made: OnceLock<Instant>,
    maps: Children<ConfigMap>,
    sources: Reader<Secret>,
}

impl Reconciler for Planted {
    type Object = Widget;

    async fn reconcile(&self, widget: &Widget, cx: &Context) -> Result<Outcome> {
        let WidgetSpec { act, text, .. } = &widget.spec;
        let is_there = self.maps.get(cx, "first")?.is_some();
        match self.name.as_str() {
            // It takes the first child for proof of the second.
            "pair" if self.has_bug && is_there => cx.keep_children(),
            "pair" => {
                self.put(cx, "first", text).await?;
                self.put(cx, "second", text).await?;
            }
            "copier" => match (self.find_source(cx, text).await?, self.maps.list(cx)?.first()) {
                (true, _) => self.put(cx, "first", text).await?,
                // It takes a source that it has not seen yet for one that was withdrawn.
                (false, Some(copy)) if self.has_bug => self.maps.delete(cx, copy).await?,
                (false, _) => return Ok(Outcome::waiting("SourceMissing", "there is no such Secret")),
            },
            "switch" => match self.maps.list(cx)?.first() {
                Some(child) if act == "off" => self.maps.delete(cx, child).await?,
                None if act == "off" => {}
                // It counts on seeing the Widget switched off before each new text.
                Some(_) if self.has_bug => {}
                _ => self.put(cx, "first", text).await?,
            },
            // No bug: its child changes after a while, or at once in a process that did not make it.
            "ripening" => {
                let made = if is_there { self.made.get() } else { Some(self.made.get_or_init(Instant::now)) };
                let left = made.and_then(|made| RIPE_AFTER.checked_sub(made.elapsed()));
                self.put(cx, "first", if left.is_some() { "green" } else { "ripe" }).await?;
                return Ok(left.map_or(Outcome::Done, Outcome::Again));
            }
            // Only a process that did not make the child writes at every look at the clock.
            "restless" if is_there && self.made.get().is_some() => {}
            "restless" if !is_there => {
                self.made.get_or_init(Instant::now);
                self.put(cx, "first", "calm").await?;
            }
            "dice" if is_there => {}
            "dice" => self.put(cx, "first", &fastrand::u64(..).to_string()).await?,
            // It writes at every look at the clock.
            _ => {
                self.put(cx, "first", &fastrand::u64(..).to_string()).await?;
                return Ok(Outcome::Again(Duration::from_millis(500)));
            }
        }
        Ok(Outcome::Done)
    }
}

impl Planted {
    /// It looks twice, so that the ordinary race between two watches does not bring its bug out.
    async fn find_source(&self, cx: &Context, name: &str) -> Result<bool> {
        if self.sources.find(cx, name)?.is_none() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        Ok(self.sources.find(cx, name)?.is_some())
    }

    async fn put(&self, cx: &Context, name: &str, text: &str) -> Result<()> {
        self.maps.apply(cx, from_value(json!({"metadata": {"name": name}, "data": {"text": text}}))?).await.map(drop)
    }
}
