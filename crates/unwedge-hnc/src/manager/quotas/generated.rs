//! Keeps the ResourceQuota through which Kubernetes measures one namespace.

use k8s_openapi::api::core::v1::{ObjectReference, ResourceQuota};
use kube::Resource;
use serde::Deserialize;
use serde_json::{Value, json};
use unwedge::{Cached, Context, Error, Handler, Key, Outcome, Query, Reader, Recorder, Result, Setup, Watch, Writer};

use super::{Specs, if_same, limits_in, replacing, specs};
use crate::{
    api::{self, HierarchicalResourceQuota, keys},
    forest::{Lineage, Meta, Nodes},
    manager::{
        Shared,
        server::{Server, behind},
        view::View,
    },
    quotas::{Amounts, GENERATED, minimum},
};

const LABEL: &str = "hnc.x-k8s.io/hrq";
const WORKERS: usize = 10;

/// It lacks the status, which changes with every object that is created.
#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct Stored {
    metadata: Meta,
    spec: Value,
}

pub struct Generated {
    view: View,
    server: Server,
    specs: Specs,
    quotas: Reader<Stored>,
    writer: Writer<Stored>,
    events: Recorder,
}

impl Generated {
    pub fn new(c: &mut Setup, shared: &Shared) -> Self {
        // It has to outlast the CRDs, to remove the quotas when they go.
        let view = View::for_admission(c, &shared.policy);
        let quotas = c.reads(Watch::<ResourceQuota>::all().named(GENERATED).decode_as().wake_if(|old, new| old != new));
        c.follows(&view.namespaces);
        c.concurrency(WORKERS);
        Self {
            server: Server::new(c, &shared.policy),
            specs: c.reads(specs()),
            writer: c.writes(&quotas, &["create", "patch", "delete"]),
            events: c.recorder(api::GROUP),
            view,
            quotas,
        }
    }

    async fn keep(&self, cx: &Context, found: Option<Cached<Stored>>, hard: &Amounts) -> Result<()> {
        let mut wanted = json!({
            "metadata": {"labels": {LABEL: "true"}, "annotations": {keys::NONE: "true"}},
            "spec": {"hard": hard},
        });
        if let Some(found) = found {
            let Stored { metadata, spec } = &*found.decode()?;
            // Scopes cannot be edited away.
            if spec["scopes"].is_null() && spec["scopeSelector"].is_null() {
                let is_marked = found.label(LABEL) == Some("true")
                    && found.label(keys::INHERITED_FROM).is_none()
                    && metadata.annotations.get(keys::NONE).is_some_and(|it| it == "true");
                if !is_marked || if_same(&spec["hard"], hard).is_none() {
                    wanted["metadata"]["labels"][keys::INHERITED_FROM] = Value::Null;
                    wanted["spec"]["hard"] = replacing(&spec["hard"], hard);
                    self.writer.patch(cx, &found, wanted).await?;
                }
                return Ok(());
            }
            self.writer.delete(cx, &found).await?;
        }
        (wanted["metadata"]["namespace"], wanted["metadata"]["name"]) = (json!(cx.key().name()), json!(GENERATED));
        self.writer.create(cx, &wanted).await.map(drop)
    }

    async fn remove(&self, cx: &Context, found: Option<Cached<Stored>>, lineage: &Lineage) -> Result<Outcome> {
        let Some(found) = found.filter(|it| it.label(LABEL) == Some("true") && !it.is_deleting()) else {
            return Ok(Outcome::Done);
        };
        let is_sure = match self.view.is_leaving(cx, HierarchicalResourceQuota::CRD)? {
            true => self.server.is_leaving(HierarchicalResourceQuota::CRD).await?,
            false => self.server.confirms(lineage).await?,
        };
        if is_sure { self.writer.delete(cx, &found).await.map(|()| Outcome::Done) } else { Ok(behind()) }
    }

    fn tell_of(&self, cx: &Context, lineage: &Lineage, error: &Error) -> Result<()> {
        let message =
            format!("could not create/update lower-level ResourceQuota in namespace {:?}: {error}", cx.key().name());
        for namespace in lineage.names() {
            for found in self.specs.list(cx, Query::in_namespace(namespace))? {
                self.events.warning(cx, &reference(&found), "CannotWriteResourceQuota", &message);
            }
        }
        Ok(())
    }
}

pub fn reference<T>(quota: &Cached<T>) -> ObjectReference {
    ObjectReference {
        namespace: quota.key().namespace().map(String::from),
        name: Some(quota.key().name().into()),
        uid: Some(quota.uid().into()),
        ..HierarchicalResourceQuota::default().object_ref(&())
    }
}

impl Handler for Generated {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        let lineage = self.view.at(cx).lineage(cx.key().name())?;
        let Some(lineage) = lineage.filter(|it| !it.node().namespace.is_terminating()) else {
            return Ok(Outcome::Done);
        };
        let mut limits = Vec::new();
        for namespace in lineage.names() {
            limits.append(&mut limits_in(&self.view, &self.specs, cx, namespace)?);
        }
        let found = self.quotas.find(cx, Key::namespaced(cx.key().name(), GENERATED))?;
        if limits.iter().all(|limit| limit.hard.is_empty() && !limit.faults.is_empty()) {
            return self.remove(cx, found, &lineage).await;
        }
        let kept = self.keep(cx, found, &minimum(&limits)).await;
        if let Some(error) = kept.as_ref().err().filter(|error| !error.is_lost_race()) {
            self.tell_of(cx, &lineage, error)?;
        }
        kept.map(|()| Outcome::Done)
    }
}
