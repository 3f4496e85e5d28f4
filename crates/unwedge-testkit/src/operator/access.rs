//! Faults in an operator's rights and credentials.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::{
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
    core::v1::ServiceAccount,
    rbac::v1::PolicyRule,
};
use kube::{Api, api::DynamicObject};

use super::TestOperator;
use crate::{ObjectId, plane::split_type_name, until};

/// Some of the rights that an operator's manifests grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rights<'a> {
    /// Those on one type, named `PLURAL.GROUP` or `PLURAL`, and on its subresources. A wildcard gives way to all else
    /// that the server has at the time.
    Type(&'a str),
    /// Those that are bound in one namespace, as they are with `--watch-namespaces`.
    Namespace(&'a str),
    /// All, those on Leases and reviews included.
    All,
}

impl TestOperator {
    /// Takes rights away, and waits until the server refuses. [`reinstall`](Self::reinstall) gives them back.
    ///
    /// Watches that are open stay open: [cut](crate::Proxy::cut) them to make the operator ask again.
    pub async fn revoke(&self, rights: Rights<'_>) -> Result<()> {
        let mut revoked_any = false;
        for (id, manifest) in self.install.objects.iter().zip(&self.install.manifests) {
            revoked_any |= match (rights, id.resource.kind.as_str()) {
                (Rights::Type(name), "Role" | "ClusterRole") => self.narrow(id, manifest, name).await?,
                (Rights::Namespace(name), "RoleBinding") if id.namespace.as_deref() == Some(name) => {
                    self.unbind(id).await?
                }
                (Rights::All, "RoleBinding" | "ClusterRoleBinding") => self.unbind(id).await?,
                _ => false,
            };
        }
        ensure!(revoked_any, "the manifests grant nothing for {rights:?}, or it was revoked before");
        Ok(())
    }

    /// Deletes the operator's ServiceAccount, and waits the few seconds for which the server still takes its token.
    ///
    /// Watches that are open stay open: [cut](crate::Proxy::cut) them to make the operator ask again.
    pub async fn delete_account(&self) -> Result<()> {
        let accounts = Api::<ServiceAccount>::namespaced(self.client(), self.namespace());
        accounts.delete(&self.install.account, &Default::default()).await?;
        let (token, plane) = (std::fs::read_to_string(self.token_file())?, self.plane());
        until("the old token to be refused", async || {
            let request = plane.http().get(format!("https://{}/api", plane.address())).bearer_auth(&token);
            Ok(request.send().await?.status() == 401)
        })
        .await
    }

    /// Writes a new token into the token file, as a kubelet would. A deleted ServiceAccount is created again first.
    pub async fn renew_token(&self) -> Result<()> {
        self.install.renew_token().await
    }

    /// Takes a type out of a role as it stands now, so that revocations add up.
    async fn narrow(&self, role: &ObjectId, manifest: &DynamicObject, type_name: &str) -> Result<bool> {
        let rules = rules_of(&role.api(self.client()).get(&role.name).await?)?;
        let mut spelt_out = Vec::new();
        for rule in one_per_resource(rules) {
            spelt_out.extend(self.without_wildcards(rule, split_type_name(type_name).1).await?);
        }
        let (lost, kept): (Vec<_>, Vec<_>) = spelt_out.into_iter().partition(|rule| is_about(rule, type_name));
        let Some(lost) = lost.first() else { return Ok(false) };
        let mut narrowed = manifest.clone();
        narrowed.data["rules"] = serde_json::to_value(kept)?;
        self.plane().apply_objects(&[narrowed]).await?;
        self.no_longer_grants(role, lost).await?;
        Ok(true)
    }

    /// The same rights on all that the server has now, with each type of `group` named.
    async fn without_wildcards(&self, rule: PolicyRule, group: &str) -> Result<Vec<PolicyRule>> {
        let is = |list: &Option<Vec<String>>, name: &str| list.iter().flatten().any(|item| item == name);
        let (is_any_group, is_any_type) = (is(&rule.api_groups, "*"), is(&rule.resources, "*"));
        if !(is_any_group || (is_any_type && is(&rule.api_groups, group))) {
            return Ok(vec![rule]);
        }
        let (client, mut here) = (self.client(), PolicyRule { api_groups: Some(vec![group.into()]), ..rule.clone() });
        let groups = client.list_api_groups().await?.groups;
        if is_any_type {
            let lists = match groups.iter().find(|it| it.name == group) {
                Some(it) => {
                    try_join_all(it.versions.iter().map(|it| client.list_api_group_resources(&it.group_version)))
                        .await?
                }
                None if group.is_empty() => vec![client.list_core_api_resources("v1").await?],
                None => Vec::new(),
            };
            here.resources = Some(lists.into_iter().flat_map(|list| list.resources).map(|it| it.name).collect());
        }
        let others = groups.into_iter().map(|it| it.name).chain([String::new()]).filter(|name| name != group);
        let elsewhere = is_any_group.then(|| PolicyRule { api_groups: Some(others.collect()), ..rule });
        Ok(one_per_resource(vec![here]).chain(elsewhere).collect())
    }

    async fn unbind(&self, binding: &ObjectId) -> Result<bool> {
        let bindings = binding.api(self.client());
        let Some(found) = bindings.get_opt(&binding.name).await? else { return Ok(false) };
        bindings.delete(&binding.name, &Default::default()).await?;
        let role = self.install.objects.iter().zip(&self.install.manifests).find(|(id, _)| {
            id.resource.kind.ends_with("Role")
                && id.namespace == binding.namespace
                && found.data["roleRef"]["name"] == id.name
        });
        if let Some((role, manifest)) = role
            && let Some(rule) = rules_of(manifest)?.first()
        {
            self.no_longer_grants(role, rule).await?;
        }
        Ok(true)
    }

    /// The authorizer works from a cache. It names the role behind a grant, so other grants do not confuse this.
    async fn no_longer_grants(&self, role: &ObjectId, rule: &PolicyRule) -> Result<()> {
        let first = |list: &Option<Vec<String>>| list.iter().flatten().next().cloned();
        let attributes = ResourceAttributes {
            namespace: role.namespace.clone(),
            verb: rule.verbs.first().cloned(),
            group: first(&rule.api_groups),
            resource: first(&rule.resources),
            name: first(&rule.resource_names),
            ..Default::default()
        };
        let spec = SubjectAccessReviewSpec {
            user: Some(self.user()),
            resource_attributes: Some(attributes),
            ..Default::default()
        };
        let (review, reviews) = (SubjectAccessReview { spec, ..Default::default() }, Api::all(self.client()));
        until(&format!("the change to {role} to take effect"), async || {
            let status = reviews.create(&Default::default(), &review).await?.status.unwrap_or_default();
            Ok(!status.reason.unwrap_or_default().contains(&format!("of {} {:?}", role.resource.kind, role.name)))
        })
        .await
    }
}

fn rules_of(role: &DynamicObject) -> Result<Vec<PolicyRule>> {
    let rules: Option<_> =
        serde_json::from_value(role.data["rules"].clone()).context("a role's rules are malformed")?;
    Ok(rules.unwrap_or_default())
}

/// The same rights, in rules that name at most one group and one resource each.
fn one_per_resource(rules: Vec<PolicyRule>) -> impl Iterator<Item = PolicyRule> {
    rules.into_iter().flat_map(|rule| {
        let (Some(groups), Some(resources)) = (&rule.api_groups, &rule.resources) else { return vec![rule] };
        let pairs = groups.iter().flat_map(|group| resources.iter().map(move |resource| (group, resource)));
        let only = |item: &String| Some(vec![item.clone()]);
        let narrow =
            |(group, resource)| PolicyRule { api_groups: only(group), resources: only(resource), ..rule.clone() };
        pairs.map(narrow).collect()
    })
}

fn is_about(rule: &PolicyRule, type_name: &str) -> bool {
    let (plural, group) = split_type_name(type_name);
    rule.api_groups.iter().flatten().any(|candidate| candidate == group)
        && rule.resources.iter().flatten().any(|resource| resource.split('/').next() == Some(plural))
}
