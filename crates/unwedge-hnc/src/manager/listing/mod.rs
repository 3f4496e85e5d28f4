//! The API `resources.hnc.x-k8s.io`: lists and watches of a whole subtree. It caches no object.

mod source;
mod types;
mod walk;
mod watch;

use std::{collections::BTreeSet, sync::Arc};

use futures::{AsyncBufReadExt, Stream, StreamExt, stream};
use http::{Method, Request, Response, header};
use k8s_openapi::api::{authentication::v1::UserInfo, core::v1::Namespace};
use serde_json::{Value, json};
use source::{Form, Head, Source};
use tokio::sync::Semaphore;
use types::Types;
use unwedge::{
    Context, Error, Operator, Query, Reader, Result, Rule, Setup,
    webhook::{ApiHandler, Body},
};
use walk::Walk;

use super::Later;
use crate::{
    api::VERSION,
    forest::Object,
    listing::{AS_TABLE, GROUP, Parameters, Place},
};

/// Each holds one of the 512 connections that admission needs too.
const MOST_WATCHES: usize = 128;
const MOST_LISTS: usize = 16;
/// Below every other group, so that `kubectl get` takes no name or short name for one of these.
const PRIORITY: u32 = 10;
/// All that a list or a watch of the whole cluster takes, beside those of a [`Source`].
const PASSED_ON: [&str; 8] = [
    "watch",
    "limit",
    "continue",
    "resourceVersion",
    "resourceVersionMatch",
    "allowWatchBookmarks",
    "sendInitialEvents",
    "timeoutSeconds",
];

pub fn declare(op: &mut Operator, shared: &Later) {
    let shared = shared.clone();
    op.api_service(GROUP, VERSION, move |c| Listing::new(c, shared.get().view.namespaces));
    op.edit_manifests(|objects| {
        let services = objects.iter_mut().filter(|object| object["kind"] == "APIService");
        services.for_each(|service| service["spec"]["groupPriorityMinimum"] = json!(PRIORITY));
        Ok(())
    });
}

struct Listing {
    client: kube::Client,
    types: Types,
    namespaces: Reader<Object>,
    watches: Arc<Semaphore>,
    lists: Arc<Semaphore>,
}

/// Why a request has no answer.
enum Failure {
    /// The request's own fault, or the server's refusal of it, with the code.
    Refused(u16, String),
    Broken(Error),
}

impl<E: Into<Error>> From<E> for Failure {
    #[track_caller]
    fn from(error: E) -> Self {
        Self::Broken(error.into())
    }
}

impl Failure {
    fn into_error(self) -> Error {
        match self {
            Self::Refused(_, message) => Error::new(message),
            Self::Broken(error) => error,
        }
    }
}

type Pieces = stream::BoxStream<'static, Result<Vec<u8>, Failure>>;

impl Listing {
    fn new(c: &mut Setup, namespaces: Reader<Object>) -> Self {
        let client = c.client([Rule::of::<Namespace>(&["get", "list", "watch"])]);
        let [watches, lists] = [MOST_WATCHES, MOST_LISTS].map(|most| Arc::new(Semaphore::new(most)));
        Self { types: Types::new(client.clone()), client, namespaces, watches, lists }
    }

    async fn answer(&self, request: &Request<Vec<u8>>, cx: &Context) -> Result<Body, Failure> {
        if request.method() != Method::GET {
            return Err(Failure::Refused(405, format!("{GROUP} can only be listed and watched")));
        }
        let (top, resource) = match Place::of(request.uri().path()) {
            Some(Place::Discovery) => return Ok(self.types.discovery().await?.to_string().into()),
            Some(Place::Cluster { resource }) => (None, resource),
            Some(Place::Subtree { top, resource }) => (Some(top), resource),
            None => return Err(Failure::Refused(404, format!("{GROUP} has only lists; ask for one"))),
        };
        let asked = Parameters::parse(request.uri().query().unwrap_or_default());
        let asked = asked.map_err(|why| Failure::Refused(400, why))?;
        let unknown = || Failure::Refused(404, format!("there is no namespaced type {resource:?}; write GROUP.PLURAL"));
        let r#type = self.types.find(resource).await?.ok_or_else(unknown)?;
        let source = Source::new(self.client.clone(), r#type, form_of(request), &asked);

        let is_watch = asked.is_on("watch");
        let seat = if is_watch { &self.watches } else { &self.lists }.clone().try_acquire_owned();
        let seat = seat.map_err(|_| Failure::Refused(429, "too many subtrees are being read at once".into()))?;
        // It only guides how to read.
        let in_cluster = self.namespaces.list(cx, Query::everywhere()).map_or(0, |all| all.len());
        let pieces = match top {
            None => passed_on(&source, &asked).await?,
            Some(top) if is_watch => watch::begin(source, top, &asked, in_cluster).await?,
            Some(top) => list(source, top, &asked, in_cluster).await?,
        };
        Ok(Body::stream(pieces.map(move |piece| {
            let _held_until_the_end = &seat;
            piece.map_err(Failure::into_error)
        })))
    }
}

/// The first of the forms that the client accepts and that is served.
fn form_of(request: &Request<Vec<u8>>) -> Form {
    let accepted = request.headers().get(header::ACCEPT).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let parts = |form: &str| BTreeSet::from_iter(form.split(';').map(|part| part.trim().to_owned()));
    let form = |it: &str| match parts(it).is_superset(&parts(AS_TABLE)) {
        true => Some(Form::Table),
        false => (!it.contains("as=") && it.contains("json")).then_some(Form::Objects),
    };
    accepted.split(',').find_map(form).unwrap_or(Form::Objects)
}

async fn passed_on(source: &Source, asked: &Parameters) -> Result<Pieces, Failure> {
    let mut parameters = asked.pick(&PASSED_ON[1..]);
    parameters.extend(asked.is_on("watch").then(|| (PASSED_ON[0], "true".into())));
    let body = source.open(None, &parameters).await?;
    Ok(Box::pin(stream::try_unfold(body, async |mut body| {
        let piece = body.fill_buf().await?.to_vec();
        body.consume_unpin(piece.len());
        Ok((!piece.is_empty()).then_some((piece, body)))
    })))
}

/// Every part is read at one resourceVersion, so a watch from it misses nothing.
async fn list(source: Source, top: &str, asked: &Parameters, in_cluster: usize) -> Result<Pieces, Failure> {
    if asked.get("continue").is_some() || asked.get("resourceVersionMatch") == Some("Exact") {
        return Err(Failure::Refused(400, "a subtree is listed whole, and as it is now".into()));
    }
    let Head { version, columns } = source.head(top).await?;
    let (_, members) = Source::subtree(&source, top).names(None).await?;
    let (api_version, kind, items) = match source.form {
        Form::Table => ("meta.k8s.io/v1".into(), "Table".into(), format!(r#""columnDefinitions":{columns},"rows""#)),
        _ => (source.r#type.api_version(), format!("{}List", source.r#type.kind), r#""items""#.into()),
    };
    let (api_version, kind, metadata) = (json!(api_version), json!(kind), json!({"resourceVersion": version}));
    let opening = format!(r#"{{"apiVersion":{api_version},"kind":{kind},"metadata":{metadata},{items}:["#);
    let start = (Walk::new(source, members, version, in_cluster), "");
    let middle = stream::try_unfold(start, async |(mut walk, comma)| {
        let Some(items) = walk.next().await? else { return Ok(None) };
        let joined = Vec::from_iter(items.iter().map(|item| item.json.get())).join(",");
        Ok(Some(([comma, &joined].concat().into_bytes(), (walk, ","))))
    });
    Ok(piece(opening).chain(middle).chain(piece("]}\n".into())).boxed())
}

fn piece(text: String) -> impl Stream<Item = Result<Vec<u8>, Failure>> {
    stream::iter([Ok(text.into_bytes())])
}

fn status(code: u16, message: &str) -> Value {
    let reason = match code {
        410 => "Expired".into(),
        _ => http::StatusCode::from_u16(code).ok().and_then(|it| it.canonical_reason()).unwrap_or("").replace(' ', ""),
    };
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message})
}

impl ApiHandler for Listing {
    async fn serve(&self, request: &Request<Vec<u8>>, _: &UserInfo, cx: &Context) -> Result<Response<Body>> {
        let response = Response::builder().header(header::CONTENT_TYPE, "application/json");
        Ok(match self.answer(request, cx).await {
            Ok(body) => response.body(body)?,
            Err(Failure::Broken(error)) => return Err(error),
            Err(Failure::Refused(code, message)) => {
                let response = if code == 429 { response.header(header::RETRY_AFTER, "1") } else { response };
                response.status(code).body(status(code, &message).to_string().into())?
            }
        })
    }
}
