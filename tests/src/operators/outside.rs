//! Triggers from outside the cluster, which here is a folder; and namespaces that come and go.

use std::{collections::HashMap, time::Duration};

use kube::core::Expression;
use unwedge::{
    Context, Handler, Key, NamespaceList, Namespaces, Operator, Outcome, PolledAll, PolledEach, Query, Reader,
    Reconciler, Result, Watch,
};

use crate::widget::{Widget, is_on, path};

const OFTEN: Duration = Duration::from_millis(100);

pub fn add(op: &mut Operator) {
    op.controller("all", |c| All(c.poll_all("ledger", OFTEN, read_ledger)));
    op.controller("each", |c| {
        Each(c.poll_each("files", OFTEN, |name: String| async move {
            tracing::info!(file = name, "fetch");
            Ok(tokio::fs::read_to_string(path(&name)).await?)
        }))
    });
    op.controller("streamed", |c| {
        c.stream("mailbox", || async {
            if is_on("deaf") {
                Err("the mailbox is closed")?;
            }
            Ok(futures::stream::try_unfold((), |()| next_letter()))
        });
        c.trigger("streamed").enqueue("first");
        Begin
    });
    op.controller("periodic", |c| {
        let widgets = c.reads(Watch::<Widget>::all().named("ticking"));
        c.follows(&widgets);
        c.resync(Duration::from_millis(600));
        Begin
    });
    op.controller("limited", |c| {
        c.rate_limit(5, Duration::from_secs(1));
        let trigger = c.trigger("limited");
        (0..11).for_each(|number| trigger.enqueue(format!("limited-{number}")));
        Begin
    });
}

/// Lines of `KEY=VALUE`.
async fn read_ledger() -> Result<HashMap<Key, String>> {
    let text = tokio::fs::read_to_string(path("ledger")).await?;
    Ok(text.lines().filter_map(|line| line.split_once('=')).map(|(key, value)| (key.into(), value.into())).collect())
}

async fn next_letter() -> Result<Option<(Key, ())>> {
    while !is_on("deaf") {
        if let Ok(key) = tokio::fs::read_to_string(path("letter")).await {
            tokio::fs::remove_file(path("letter")).await?;
            return Ok(Some((key.into(), ())));
        }
        tokio::time::sleep(OFTEN).await;
    }
    Ok(None)
}

struct All(PolledAll<String>);

impl Handler for All {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        tracing::info!(found = self.0.get(cx)?.as_deref().unwrap_or("nothing"), "read");
        Ok(Outcome::Done)
    }
}

struct Each(PolledEach<String, String>);

impl Reconciler for Each {
    type Object = Widget;

    async fn reconcile(&self, widget: &Widget, cx: &Context) -> Result<Outcome> {
        if widget.spec.act == "poll" {
            let found = self.0.get(cx, widget.spec.text.clone()).await?;
            tracing::info!(found, "read");
        }
        Ok(Outcome::Done)
    }
}

struct Begin;

impl Handler for Begin {
    async fn handle(&self, _: &Context) -> Result<Outcome> {
        tracing::info!("begin");
        Ok(Outcome::Done)
    }
}

/// It looks after the namespaces with a label, or else those that the Widget `list` in its own namespace names.
pub fn add_namespaced(op: &mut Operator, is_listed: bool) {
    let (listed, list) = Namespaces::listed();
    let namespaces = if is_listed { listed } else { Namespaces::matching(Expression::Exists("managed".into())) };
    op.controller("member", move |c| {
        let widgets = c.reads(Watch::all().in_changing_namespaces(&namespaces));
        c.follows(&widgets);
        c.trigger("member").enqueue("census");
        Members(widgets)
    });
    op.controller("list", move |_| List(list));
}

struct Members(Reader<Widget>);

impl Handler for Members {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        if cx.key().namespace().is_none() {
            let all: Vec<_> = self.0.list(cx, Query::everywhere())?.iter().map(|it| it.key().to_string()).collect();
            tracing::info!(found = all.join(" "), "read");
            return Ok(Outcome::Done);
        }
        let widget = self.0.get(cx, cx.key())?;
        tracing::info!(found = if widget.is_some() { "there" } else { "gone" }, "read");
        Ok(if widget.is_some() { Outcome::waiting("Member", "it stays in sight") } else { Outcome::Done })
    }
}

struct List(NamespaceList);

impl Reconciler for List {
    type Object = Widget;

    async fn reconcile(&self, list: &Widget, _: &Context) -> Result<Outcome> {
        self.0.replace(list.spec.text.split_whitespace());
        Ok(Outcome::Done)
    }

    fn watch(&self) -> Watch<Widget> {
        Watch::all().in_own_namespace().named("list")
    }
}
