//! Keeps the ResourceQuota through which Kubernetes measures one namespace.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::api::core::v1::{ObjectReference, ResourceQuota};
use kube::Resource;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;
use unwedge::{Cached, Context, Error, Handler, Key, Outcome, Query, Reader, Recorder, Result, Setup, Watch, Writer};

use super::{HASH, Specs, UNENFORCED, if_same, levels_of, replacing, specs};
use crate::{
    api::{self, HierarchicalResourceQuota, keys},
    forest::{Lineage, Meta, Nodes},
    manager::{
        Shared,
        server::{Server, behind},
        view::View,
    },
    quotas::{Amounts, GENERATED, Level, MOST_RESOURCES, Quantity, RECOUNT, hash, measured},
};

const LABEL: &str = "hnc.x-k8s.io/hrq";
const WORKERS: usize = 10;
/// How long a finished recount stays in the quota, for each ledger above to see it.
const RECOUNT_SHOWS: Duration = Duration::from_secs(5);

/// It lacks the usage, which changes with every object that is created.
#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct Stored {
    metadata: Meta,
    spec: Value,
    status: Enforced,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct Enforced {
    hard: Amounts,
}

pub struct Generated {
    view: View,
    server: Server,
    specs: Specs,
    quotas: Reader<Stored>,
    writer: Writer<Stored>,
    events: Recorder,
    /// When this leader first saw each namespace's recount finished.
    recounted: Mutex<HashMap<Key, (Quantity, Instant)>>,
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
            recounted: Mutex::default(),
            view,
            quotas,
        }
    }

    /// The recount that stays in `spec.hard`, and for how long if it is finished.
    fn recount(&self, cx: &Context, found: Option<&Stored>) -> (Option<Quantity>, Option<Duration>) {
        let asked = found.and_then(|it| Quantity::try_from(&it.spec["hard"][RECOUNT]).ok());
        let mut recounted = self.recounted.lock();
        let known = recounted.remove(cx.key());
        let Some(done) = asked.filter(|asked| found.is_some_and(|it| it.status.hard.get(RECOUNT) == Some(asked)))
        else {
            return (asked, None);
        };
        let since = known.filter(|(it, _)| *it == done).map_or_else(Instant::now, |(_, since)| since);
        recounted.insert(cx.key().clone(), (done, since));
        let left = RECOUNT_SHOWS.checked_sub(since.elapsed());
        // Each recount follows new objects, so removing one after another is no loop.
        cx.note_new_work();
        (left.and(asked), left)
    }

    /// If the server refuses the limits, those of the lowest namespaces give way, so that the others still hold. It
    /// fails all the same.
    async fn keep_most(
        &self,
        cx: &Context,
        found: Option<Cached<Stored>>,
        levels: &[Level],
        recount: Option<Quantity>,
    ) -> Result<()> {
        let (hash, mut result) = (hash(levels), Ok(()));
        for lowest in 0..levels.len() {
            let mut hard = measured(&levels[lowest..]).0;
            hard.extend(recount.map(|it| (RECOUNT.to_owned(), it)));
            let kept = self.keep(cx, found.clone(), &hard, &hash).await;
            let is_refused = kept.as_ref().is_err_and(|it| matches!(it.status_code(), Some(400 | 403 | 413 | 422)));
            result = result.and(kept);
            if !is_refused {
                break;
            }
        }
        result
    }

    async fn keep(&self, cx: &Context, found: Option<Cached<Stored>>, hard: &Amounts, hash: &str) -> Result<()> {
        let mut wanted = json!({
            "metadata": {"labels": {LABEL: "true"}, "annotations": {keys::NONE: "true", HASH: hash}},
            "spec": {"hard": hard},
        });
        if let Some(found) = found {
            let Stored { metadata, spec, .. } = &*found.decode()?;
            // Scopes cannot be edited away.
            if spec["scopes"].is_null() && spec["scopeSelector"].is_null() {
                let is_marked = found.label(LABEL) == Some("true")
                    && found.label(keys::INHERITED_FROM).is_none()
                    && metadata.annotations.get(HASH).is_some_and(|it| it == hash)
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
        let name = cx.key().name();
        let found = self.quotas.find(cx, Key::namespaced(name, GENERATED))?;
        let (recount, shows_for) = self.recount(cx, found.as_ref().map(Cached::decode).transpose()?.as_deref());
        let Some(lineage) = self.view.at(cx).lineage(name)?.filter(|it| !it.node().namespace.is_terminating()) else {
            return Ok(Outcome::Done);
        };
        let levels = levels_of(&self.view, &self.specs, cx, &lineage)?;
        if levels.is_empty() {
            return self.remove(cx, found, &lineage).await;
        }
        let kept = self.keep_most(cx, found, &levels, recount).await;
        if let Some(error) = kept.as_ref().err().filter(|error| !error.is_lost_race()) {
            self.tell_of(cx, &lineage, error)?;
        }
        kept?;
        let cut = measured(&levels).1;
        Ok(match shows_for {
            Some(left) => Outcome::Again(left),
            None if cut.is_empty() => Outcome::Done,
            None => Outcome::waiting(
                UNENFORCED,
                format!(
                    "more than {MOST_RESOURCES} resources are limited in {name:?}, so some limits of the quotas in \
                     {cut:?} are not enforced there; remove those that are not needed"
                ),
            ),
        })
    }
}
