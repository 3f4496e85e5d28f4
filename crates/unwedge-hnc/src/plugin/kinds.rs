//! Objects of any type, named as kubectl takes them.

use anyhow::{Context, Result, bail};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Resource};
use serde::de::DeserializeOwned;

use super::cluster::{Cluster, refused};
use crate::{api::SubnamespaceAnchor, objects::Type};

/// What a user gets to see.
pub enum Sight<T> {
    Found(T),
    Absent,
    Hidden,
}

impl<T> Sight<T> {
    pub fn of(answer: kube::Result<T>, action: &str) -> Result<Self> {
        match answer {
            Ok(found) => Ok(Self::Found(found)),
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(Self::Absent),
            Err(kube::Error::Api(status)) if status.code == 403 => Ok(Self::Hidden),
            Err(error) => Err(refused(action, &error)),
        }
    }

    pub fn found(&self) -> Option<&T> {
        if let Self::Found(found) = self { Some(found) } else { None }
    }
}

impl Cluster {
    /// From a kind, a plural, a singular or a short name, and perhaps `.GROUP`. The core group comes first.
    pub async fn namespaced_type(&self, text: &str) -> Result<Type> {
        let lists = tokio::try_join!(self.0.list_core_api_versions_aggregated(), self.0.list_api_groups_aggregated());
        let (core, others) = lists.map_err(|error| refused("discover the server's types", &error))?;
        let (word, wanted) = text.split_once('.').map_or((text, None), |(word, group)| (word, Some(group)));
        for served in core.items.into_iter().chain(others.items) {
            let group = served.metadata.and_then(|it| it.name).unwrap_or_default();
            for served in
                served.versions.into_iter().filter(|_| wanted.is_none_or(|it| it.eq_ignore_ascii_case(&group)))
            {
                for it in served.resources {
                    let Some((plural, kind)) = it.resource.zip(it.response_kind.and_then(|it| it.kind)) else {
                        continue;
                    };
                    let names = [&plural, &kind].into_iter().chain(&it.singular_resource).chain(&it.short_names);
                    if !names.into_iter().any(|name| name.eq_ignore_ascii_case(word)) {
                        continue;
                    }
                    if it.scope.as_deref() != Some("Namespaced") {
                        bail!("Error: {plural} are not namespaced, so they are never inherited");
                    }
                    return Ok(Type { group, version: served.version.unwrap_or_default(), plural, kind });
                }
            }
        }
        bail!("Error: the server has no type {text:?}; see `kubectl api-resources`")
    }

    pub async fn look<T: DeserializeOwned>(&self, r#type: &Type, namespace: &str, name: &str) -> Result<Sight<T>> {
        self.api::<SubnamespaceAnchor>(namespace)?;
        let kind = GroupVersionKind::gvk(&r#type.group, &r#type.version, &r#type.kind);
        let path = DynamicObject::url_path(&ApiResource::from_gvk_with_plural(&kind, &r#type.plural), Some(namespace));
        // A Role's name may hold anything, such as `?`.
        let name: String = name.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let answer = self.0.request_text(http::Request::get(format!("{path}/{name}")).body(Vec::new())?).await;
        Ok(match Sight::of(answer, &format!("read {type} in {namespace}"))? {
            // Without the parser's words, which could quote a Secret.
            Sight::Found(text) => {
                Sight::Found(serde_json::from_str(&text).ok().context("Error: the answer makes no sense")?)
            }
            Sight::Absent => Sight::Absent,
            Sight::Hidden => Sight::Hidden,
        })
    }
}
