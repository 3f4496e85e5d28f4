//! A watch of a subtree of any size, made of two: one of the type in the whole cluster, and one of the subtree's
//! namespaces.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use serde_json::{Value, json};

use super::{
    Failure, Pieces,
    source::{Event, Form, Head, Item, Source},
    status,
    walk::{AT_ONCE, Walk},
};
use crate::listing::Parameters;

/// Events that have come together share the look at their namespace.
const TOGETHER: usize = 128;
const CHANGED: &str = "namespaces have joined or left the subtree since that version";

enum Happening {
    Object(String, Item),
    Present(String),
    Left(String),
    Bookmark(Value),
    /// With the `Status` of an error.
    End(Option<Value>),
}

#[derive(Default)]
struct Member {
    /// The version at which it was listed on joining. Earlier events are old news.
    since: u64,
    /// The UIDs of the objects that the client has, by name.
    shown: BTreeMap<String, String>,
}

struct Follower {
    source: Source,
    top: String,
    columns: Value,
    /// That of the last event.
    version: String,
    members: HashMap<String, Member>,
    /// What is being listed, and whether the client has it already.
    walk: Option<(Walk, bool)>,
    upstream: BoxStream<'static, Vec<Result<Happening, Failure>>>,
    due: VecDeque<Happening>,
    has_ended: bool,
}

pub async fn begin(source: Source, top: &str, asked: &Parameters, in_cluster: usize) -> Result<Pieces, Failure> {
    let Head { version: now, columns } = source.head(top).await?;
    let subtree = source.subtree(top);
    let (listed_at, members) = subtree.names(None).await?;
    let streams_list = asked.is_on("sendInitialEvents");
    let resumed = asked.get("resourceVersion").filter(|version| *version != "0" && !streams_list);
    if let Some(version) = resumed.filter(|version| number(version).is_some_and(|it| Some(it) < number(&listed_at))) {
        match subtree.names(Some(version)).await {
            Ok((_, then)) if then != members => return Ok(stream::iter([Ok(expired(CHANGED))]).boxed()),
            // It is unknown once etcd has compacted that version, and for a type that is stored in another etcd.
            Ok(_) | Err(Failure::Refused(410, _)) => {}
            Err(failure) => return Err(failure),
        }
    }
    let version = resumed.unwrap_or(&now).to_owned();
    let objects = source.watch(&version, asked.pick(&["allowWatchBookmarks", "timeoutSeconds"])).await?;
    let namespaces = subtree.watch(&listed_at, Vec::new()).await?;
    let place = |kind: String, it: Item| {
        if kind == "DELETED" { Happening::Left(it.id.name) } else { Happening::Present(it.id.name) }
    };
    let upstream =
        stream::select(happenings(objects, source.clone(), Happening::Object), happenings(namespaces, subtree, place));

    let is_known = resumed.is_some() || (asked.get("sendInitialEvents").is_some() && !streams_list);
    let listed = if is_known { source.in_form(Form::Metadata) } else { source.clone() };
    let ending = json!({"resourceVersion": now, "annotations": {"k8s.io/initial-events-end": "true"}});
    let mut follower = Follower {
        members: members.iter().map(|name| (name.clone(), Member::default())).collect(),
        walk: Some((Walk::new(listed, members, now, in_cluster), is_known)),
        upstream: upstream.ready_chunks(TOGETHER).boxed(),
        top: top.into(),
        due: VecDeque::new(),
        has_ended: false,
        source,
        columns,
        version,
    };
    follower.due.extend(streams_list.then(|| Happening::Bookmark(follower.typed(json!({"metadata": ending})))));
    Ok(Box::pin(stream::unfold(follower, async |mut it| it.next().await.map(|piece| (Ok(piece), it)))))
}

fn happenings(
    events: BoxStream<'static, Result<Event, Failure>>,
    source: Source,
    change: fn(String, Item) -> Happening,
) -> BoxStream<'static, Result<Happening, Failure>> {
    let read = move |event: Result<Event, Failure>| -> Result<Vec<Happening>, Failure> {
        let Event { r#type, object } = event?;
        Ok(match &*r#type {
            "ERROR" => vec![Happening::End(Some(serde_json::from_str(object.get())?))],
            "BOOKMARK" => vec![Happening::Bookmark(serde_json::from_str(object.get())?)],
            _ => source.items_of(object)?.into_iter().map(|item| change(r#type.clone(), item)).collect(),
        })
    };
    let each = events.map(read).map_ok(|all| stream::iter(all).map(Ok)).try_flatten();
    each.chain(stream::iter([Ok(Happening::End(None))])).boxed()
}

fn number(version: &str) -> Option<u64> {
    version.parse().ok()
}

fn line(kind: &str, object: &Value) -> Vec<u8> {
    format!("{{\"type\":{},\"object\":{object}}}\n", json!(kind)).into_bytes()
}

fn expired(why: &str) -> Vec<u8> {
    line("ERROR", &status(410, &format!("{why}; list it again")))
}

impl Follower {
    /// After a failure the client may lack a join or a leave, which resuming would not bring.
    async fn next(&mut self) -> Option<Vec<u8>> {
        self.advance().await.unwrap_or_else(|failure| {
            tracing::warn!("a watch of the subtree of {:?} has failed: {}", self.top, failure.into_error());
            self.has_ended = true;
            Some(expired("the watch has lost track of the subtree"))
        })
    }

    async fn advance(&mut self) -> Result<Option<Vec<u8>>, Failure> {
        let mut lines = Vec::new();
        while lines.is_empty() && !self.has_ended {
            if let Some((walk, is_known)) = &mut self.walk {
                let (is_known, Some(items)) = (*is_known, walk.next().await?) else {
                    self.walk = None;
                    continue;
                };
                for item in items {
                    self.remember("ADDED", &item);
                    lines.extend(if is_known { Vec::new() } else { self.event("ADDED", &item)? });
                }
            } else if let Some(happening) = self.due.pop_front() {
                lines = self.take(happening).await?;
            } else {
                self.receive().await?;
            }
        }
        Ok(Some(lines).filter(|lines| !lines.is_empty()))
    }

    /// The watch of the namespaces may lag behind the other, so the server is asked where each object's is now.
    async fn receive(&mut self) -> Result<(), Failure> {
        let came = self.upstream.next().await.unwrap_or_else(|| vec![Ok(Happening::End(None))]);
        self.due = came.into_iter().collect::<Result<_, _>>()?;
        let mut concerned = BTreeSet::new();
        for happening in &self.due {
            if let Happening::Object(_, Item { id, .. }) = happening {
                concerned.extend(self.members.contains_key(&id.namespace).then(|| id.namespace.clone()));
            }
        }
        let (source, top) = (&self.source, &self.top);
        let confirm = |name: String| async move { source.is_below(&name, top).await.map(|is| is.then_some(name)) };
        let confirmed: Vec<Option<String>> =
            stream::iter(concerned).map(confirm).buffered(AT_ONCE).try_collect().await?;
        let confirmed = BTreeSet::from_iter(confirmed.into_iter().flatten());
        // One that joins meanwhile is listed after all of these.
        self.due.retain(|it| !matches!(it, Happening::Object(_, item) if !confirmed.contains(&item.id.namespace)));
        Ok(())
    }

    async fn take(&mut self, happening: Happening) -> Result<Vec<u8>, Failure> {
        match happening {
            Happening::Object(kind, item) => {
                let version = number(&item.id.resource_version).unwrap_or(u64::MAX);
                if self.members.get(&item.id.namespace).is_some_and(|member| version > member.since) {
                    self.remember(&kind, &item);
                    self.version.clone_from(&item.id.resource_version);
                    return self.event(&kind, &item);
                }
            }
            Happening::Present(namespace) if !self.members.contains_key(&namespace) => {
                let version = self.source.head(&namespace).await?.version;
                if self.source.is_below(&namespace, &self.top).await? {
                    let member = Member { since: number(&version).unwrap_or(0), ..Member::default() };
                    self.members.insert(namespace.clone(), member);
                    self.walk = Some((Walk::new(self.source.clone(), [namespace].into(), version, 0), false));
                }
            }
            Happening::Present(_) => {}
            Happening::Left(namespace) => {
                let shown = self.members.remove(&namespace).unwrap_or_default().shown;
                return Ok(shown.iter().flat_map(|(name, uid)| self.farewell(&namespace, name, uid)).collect());
            }
            Happening::Bookmark(object) => return Ok(line("BOOKMARK", &object)),
            Happening::End(error) => {
                self.has_ended = true;
                // The client would resume from a version after a change that the namespaces' watch has yet to bring.
                let (_, names) = self.source.subtree(&self.top).names(None).await?;
                if names != self.members.keys().cloned().collect() {
                    return Ok(expired(CHANGED));
                }
                return Ok(error.map(|status| line("ERROR", &status)).unwrap_or_default());
            }
        }
        Ok(Vec::new())
    }

    fn remember(&mut self, kind: &str, Item { id, .. }: &Item) {
        if let Some(Member { shown, .. }) = self.members.get_mut(&id.namespace) {
            match kind {
                "DELETED" => shown.remove(&id.name),
                _ => shown.insert(id.name.clone(), id.uid.clone()),
            };
        }
    }

    /// The items of a list may not say what they are.
    fn typed(&self, mut object: Value) -> Value {
        let (api_version, kind) = match self.source.form {
            Form::Table => ("meta.k8s.io/v1".into(), "Table"),
            _ => (self.source.r#type.api_version(), &*self.source.r#type.kind),
        };
        (object["apiVersion"], object["kind"]) = (json!(api_version), json!(kind));
        object
    }

    /// The server sends a table's columns only with its first event, which may be another subtree's.
    fn wrapped(&self, item: Value, version: &str) -> Value {
        self.typed(match self.source.form {
            Form::Table => {
                json!({"metadata": {"resourceVersion": version}, "columnDefinitions": self.columns, "rows": [item]})
            }
            _ => item,
        })
    }

    fn event(&self, kind: &str, item: &Item) -> Result<Vec<u8>, Failure> {
        Ok(line(kind, &self.wrapped(serde_json::from_str(item.json.get())?, &item.id.resource_version)))
    }

    /// It says only what the client knows, since the object is no longer the client's to see.
    fn farewell(&self, namespace: &str, name: &str, uid: &str) -> Vec<u8> {
        let metadata = json!({"namespace": namespace, "name": name, "uid": uid, "resourceVersion": self.version});
        let item = match self.source.form {
            Form::Table => {
                let cell = |column: &Value| if column["format"] == "name" { name } else { "" };
                let cells = Vec::from_iter(self.columns.as_array().into_iter().flatten().map(cell));
                let object =
                    json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": metadata});
                json!({"cells": cells, "object": object})
            }
            _ => json!({"metadata": metadata}),
        };
        line("DELETED", &self.wrapped(item, &self.version))
    }
}
