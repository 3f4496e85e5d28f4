//! Objects of any type, named as kubectl takes them.

use anyhow::{Context, Result, anyhow, bail};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Resource};
use serde::de::DeserializeOwned;

use super::cluster::{Cluster, refused};
use crate::{api::SubnamespaceAnchor, discovery, objects::Type};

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
        let (served, _) = discovery::resources(&self.0).await.map_err(|error| anyhow!("Error: {error}"))?;
        let (word, group) = text.split_once('.').map_or((text, None), |(word, group)| (word, Some(group)));
        let found = served.into_iter().find(|(r#type, it)| {
            let mut names = [&r#type.plural, &r#type.kind, &it.singular_resource].into_iter().chain(&it.short_names);
            names.any(|name| name.eq_ignore_ascii_case(word))
                && group.is_none_or(|group| group.eq_ignore_ascii_case(&r#type.group))
        });
        match found {
            Some((r#type, it)) if it.scope == "Namespaced" => Ok(r#type),
            Some((r#type, _)) => bail!("Error: {type} are not namespaced, so they are never inherited"),
            None => bail!("Error: the server has no type {text:?}; see `kubectl api-resources`"),
        }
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
