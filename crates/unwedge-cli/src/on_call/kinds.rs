//! From a type as people write it to the resource that it means.

use anyhow::{Context, Result, bail};
use kube::core::{
    ApiResource, GroupVersionKind,
    discovery::v2::{APIGroupDiscovery, APIResourceDiscovery},
};

use super::cluster::Cluster;

#[derive(Clone, Debug)]
pub struct Kind {
    pub resource: ApiResource,
    pub namespaced: bool,
}

impl Kind {
    /// `PLURAL.GROUP`, or `PLURAL` for the core group.
    pub fn name(&self) -> String {
        format!("{}.{}", self.resource.plural, self.resource.group).trim_end_matches('.').into()
    }

    pub async fn discover(cluster: &Cluster, typed: &str) -> Result<Self> {
        let (core, named) = tokio::try_join!(
            cluster.call(cluster.client.list_core_api_versions_aggregated()),
            cluster.call(cluster.client.list_api_groups_aggregated()),
        )
        .context("cannot list the cluster's types")?;
        Self::among(&[core.items, named.items].concat(), typed)
    }

    /// Only a type whose objects can be read by name counts, since an aggregated API may repeat others' names for its lists.
    /// A full name beats a short one, and the core group beats the rest. Any other tie is refused.
    fn among(groups: &[APIGroupDiscovery], typed: &str) -> Result<Self> {
        let lower = typed.to_lowercase();
        let (word, place) = lower.split_once('.').unwrap_or((&lower, ""));
        let mut found = Vec::new();
        for group in groups {
            let name = group.metadata.as_ref().and_then(|it| it.name.as_deref()).unwrap_or_default();
            // Versions come in order of preference.
            found.extend(group.versions.iter().find_map(|served| {
                let version = served.version.as_deref()?;
                let is_there = ["", name, format!("{version}.{name}").trim_end_matches('.')].contains(&place);
                let matches =
                    served.resources.iter().filter(|it| is_there && it.verbs.iter().any(|verb| verb == "get"));
                let matches = matches.filter_map(|resource| Self::matching(resource, name, version, word));
                matches.min_by_key(|(rank, _)| *rank)
            }));
        }
        let best = found.iter().map(|(rank, _)| *rank).min();
        let found: Vec<_> = found.into_iter().filter(|(rank, _)| Some(*rank) == best).map(|(_, kind)| kind).collect();
        match &found[..] {
            [only] => Ok(only.clone()),
            [] => bail!("the cluster has no type {typed}; `kubectl api-resources` lists them"),
            several => {
                bail!("{typed} is ambiguous; write {}", several.iter().map(Self::name).collect::<Vec<_>>().join(" or "))
            }
        }
    }

    fn matching(resource: &APIResourceDiscovery, group: &str, version: &str, word: &str) -> Option<([bool; 2], Self)> {
        let (plural, kind) = (resource.resource.as_deref()?, resource.response_kind.as_ref()?.kind.as_deref()?);
        let is_full =
            [plural, &kind.to_lowercase(), resource.singular_resource.as_deref().unwrap_or(plural)].contains(&word);
        (is_full || resource.short_names.iter().any(|short| short == word)).then(|| {
            let api = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural);
            let namespaced = resource.scope.as_deref() == Some("Namespaced");
            ([!is_full, !group.is_empty()], Self { resource: api, namespaced })
        })
    }
}

/// The one of these `PLURAL.GROUP`s that is meant, as far as spelling tells. This works while the API server is away.
pub fn by_spelling<'a>(resources: impl Iterator<Item = &'a String>, typed: &str) -> Option<String> {
    let lower = typed.to_lowercase();
    let (word, group) = lower.split_once('.').unwrap_or((&lower, ""));
    let guessed = ApiResource::from_gvk(&GroupVersionKind::gvk("", "", word)).plural;
    let mut meant = resources.filter(|resource| {
        let (plural, its_group) = resource.split_once('.').unwrap_or((resource, ""));
        [word, &guessed].contains(&plural) && ["", its_group].contains(&group)
    });
    meant.next().filter(|first| meant.all(|other| other == *first)).cloned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_type_is_found_however_it_is_written_and_a_tie_is_refused() {
        let group = |name: &str, kind: &str, plural: &str, short: &str| {
            let verbs = if name == "lists.io" { ["list"] } else { ["get"] };
            let resource =
                json!({"resource": plural, "responseKind": {"kind": kind}, "shortNames": [short], "verbs": verbs});
            let versions = ["v2", "v1"].map(|version| json!({"version": version, "resources": [resource]}));
            serde_json::from_value(json!({"metadata": {"name": name}, "versions": versions})).unwrap()
        };
        let groups = [
            group("", "Event", "events", "ev"),
            group("events.k8s.io", "Event", "events", "ev"),
            group("a.io", "Mouse", "mice", "cat"),
            group("b.io", "Cat", "cats", "m"),
            group("c.io", "Mouse", "mice", "ms"),
            group("lists.io", "Mouse", "c.io.mice", "ms"),
        ];
        let find = |typed| Kind::among(&groups, typed).map(|kind| (kind.name(), kind.resource.version));
        let cases = [
            ("EV", "events", "v2"),
            ("cat", "cats.b.io", "v2"),
            ("ms", "mice.c.io", "v2"),
            ("Mouse.a.io", "mice.a.io", "v2"),
            ("mice.v1.c.io", "mice.c.io", "v1"),
        ];
        for (typed, name, version) in cases {
            assert_eq!(find(typed).unwrap(), (name.into(), version.into()));
        }
        assert_eq!(find("mouse").unwrap_err().to_string(), "mouse is ambiguous; write mice.a.io or mice.c.io");
        assert!(find("cats.a.io").is_err());
    }

    #[test]
    fn spelling_decides_only_what_is_clear() {
        let resources = ["policies.a.io", "cats.a.io", "cats.b.io", "policies.a.io"].map(String::from);
        let find = |typed| by_spelling(resources.iter(), typed);
        assert_eq!([find("Policy"), find("cat.b.io")], [Some("policies.a.io".into()), Some("cats.b.io".into())]);
        assert_eq!([find("cat"), find("pol")], [None, None]);
    }
}
