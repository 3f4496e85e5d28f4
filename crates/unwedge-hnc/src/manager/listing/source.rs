//! Reads one type from the API server, with a client's selectors and in the form that it asked for.

use std::{
    collections::{BTreeSet, VecDeque},
    pin::Pin,
};

use futures::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::Failure;
use crate::{
    api::keys,
    listing::{AS_TABLE, Parameters, stored_order},
    objects::Type,
};

const PAGE: usize = 250;

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Objects,
    Table,
    Metadata,
}

#[derive(Clone)]
pub struct Source {
    client: kube::Client,
    pub r#type: Type,
    pub form: Form,
    parameters: Vec<(&'static str, String)>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Id {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
}

/// An object, or a table's row.
pub struct Item {
    pub id: Id,
    pub json: Box<RawValue>,
}

#[derive(Deserialize)]
pub struct Event {
    pub r#type: String,
    pub object: Box<RawValue>,
}

/// What a list says beside its items.
pub struct Head {
    pub version: String,
    pub columns: Value,
}

/// A list that is read page by page.
pub struct Cursor {
    namespace: Option<String>,
    pub items: VecDeque<Item>,
    token: Option<String>,
    head: Head,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Page {
    metadata: kube::core::ListMeta,
    column_definitions: Value,
    #[serde(alias = "rows")]
    items: Option<Vec<Box<RawValue>>>,
}

#[derive(Deserialize)]
struct Identified {
    metadata: Id,
}

#[derive(Deserialize)]
struct Row {
    object: Identified,
}

impl Source {
    pub fn new(client: kube::Client, r#type: Type, form: Form, asked: &Parameters) -> Self {
        let mut parameters = asked.pick(&["labelSelector", "fieldSelector"]);
        // A row without at least the metadata would not tell its namespace.
        let is_whole = form == Form::Table && asked.get("includeObject") == Some("Object");
        parameters.extend(is_whole.then(|| ("includeObject", "Object".into())));
        Self { client, r#type, form, parameters }
    }

    /// The namespaces at and below `top`.
    pub fn subtree(&self, top: &str) -> Self {
        let r#type =
            Type { group: "".into(), version: "v1".into(), plural: "namespaces".into(), kind: "Namespace".into() };
        let parameters = vec![("labelSelector", keys::tree_label(top))];
        Self { client: self.client.clone(), r#type, form: Form::Metadata, parameters }
    }

    pub fn in_form(&self, form: Form) -> Self {
        Self { form, ..self.clone() }
    }

    /// Whether a namespace is in a subtree at this moment.
    pub async fn is_below(&self, namespace: &str, top: &str) -> Result<bool, Failure> {
        let found = Api::<Namespace>::all(self.client.clone()).get_metadata_opt(namespace).await?;
        Ok(found.is_some_and(|found| found.labels().contains_key(&keys::tree_label(top))))
    }

    pub async fn open(
        &self,
        namespace: Option<&str>,
        more: &[(&'static str, String)],
    ) -> Result<Pin<Box<dyn AsyncBufRead + Send>>, Failure> {
        let accepted = match self.form {
            Form::Objects => "application/json",
            Form::Table => AS_TABLE,
            Form::Metadata if more.iter().any(|(name, _)| *name == "watch") => {
                "application/json;as=PartialObjectMetadata;v=v1;g=meta.k8s.io,application/json"
            }
            Form::Metadata => "application/json;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io,application/json",
        };
        let root = if self.r#type.group.is_empty() { "api" } else { "apis" };
        let place = namespace.map(|namespace| format!("namespaces/{namespace}/")).unwrap_or_default();
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.parameters).extend_pairs(more).finish();
        let uri = format!("/{root}/{}/{place}{}?{query}", self.r#type.api_version(), self.r#type.plural);
        let request = http::Request::get(uri).header(http::header::ACCEPT, accepted).body(Vec::new())?;
        match self.client.request_stream(request).await {
            // The manager's own lack of rights is the admin's to hear of.
            Err(kube::Error::Api(status)) if status.code < 500 && ![401, 403].contains(&status.code) => {
                Err(Failure::Refused(status.code, status.message.clone()))
            }
            body => Ok(Box::pin(body?)),
        }
    }

    pub fn item(&self, json: Box<RawValue>) -> Result<Item, Failure> {
        let found = match self.form {
            Form::Table => serde_json::from_str::<Row>(json.get())?.object,
            _ => serde_json::from_str(json.get())?,
        };
        Ok(Item { id: found.metadata, json })
    }

    /// The object of an event, or the rows of its table.
    pub fn items_of(&self, object: Box<RawValue>) -> Result<Vec<Item>, Failure> {
        let all = match self.form {
            Form::Table => serde_json::from_str::<Page>(object.get())?.items.unwrap_or_default(),
            _ => vec![object],
        };
        all.into_iter().map(|json| self.item(json)).collect()
    }

    async fn page(&self, namespace: Option<String>, more: &[(&'static str, String)]) -> Result<Cursor, Failure> {
        let mut body = Vec::new();
        self.open(namespace.as_deref(), more).await?.read_to_end(&mut body).await?;
        let Page { metadata, column_definitions: columns, items } = serde_json::from_slice(&body)?;
        let mut items = items.into_iter().flatten().map(|json| self.item(json)).collect::<Result<Vec<_>, _>>()?;
        // An aggregated API may keep no order.
        items.sort_by(|a, b| stored_order(&a.id.namespace, &b.id.namespace).then_with(|| a.id.name.cmp(&b.id.name)));
        let head = Head { version: metadata.resource_version.unwrap_or_default(), columns };
        Ok(Cursor { namespace, items: items.into(), token: metadata.continue_.filter(|it| !it.is_empty()), head })
    }

    /// It also shows whether the server takes the selectors.
    pub async fn head(&self, namespace: &str) -> Result<Head, Failure> {
        Ok(self.page(Some(namespace.into()), &[("limit", "1".into())]).await?.head)
    }

    /// The first page, as it was at `version`, or as it is if that is empty.
    pub async fn list(&self, namespace: Option<String>, version: &str) -> Result<Cursor, Failure> {
        let mut more = vec![("limit", PAGE.to_string())];
        if !version.is_empty() {
            more.extend([("resourceVersion", version.into()), ("resourceVersionMatch", "Exact".into())]);
        }
        self.page(namespace, &more).await
    }

    /// Goes on to the next page, if there is one.
    pub async fn turn(&self, cursor: &mut Cursor) -> Result<bool, Failure> {
        let Some(token) = cursor.token.take() else { return Ok(false) };
        *cursor = self.page(cursor.namespace.take(), &[("limit", PAGE.to_string()), ("continue", token)]).await?;
        Ok(true)
    }

    /// The version of the list, and the names in it.
    pub async fn names(&self, at: Option<&str>) -> Result<(String, BTreeSet<String>), Failure> {
        let (mut cursor, mut names) = (self.list(None, at.unwrap_or_default()).await?, BTreeSet::new());
        loop {
            names.extend(cursor.items.drain(..).map(|item| item.id.name));
            if !self.turn(&mut cursor).await? {
                return Ok((cursor.head.version, names));
            }
        }
    }

    /// In the whole cluster, from `version` on.
    pub async fn watch(
        &self,
        version: &str,
        mut more: Vec<(&'static str, String)>,
    ) -> Result<BoxStream<'static, Result<Event, Failure>>, Failure> {
        more.extend([("watch", "true".into()), ("resourceVersion", version.into())]);
        Ok(self.open(None, &more).await?.lines().map(|line| Ok(serde_json::from_str(&line?)?)).boxed())
    }
}
