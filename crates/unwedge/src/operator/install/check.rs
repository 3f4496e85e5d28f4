//! The `check` command.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::roles::rights;
use crate::{
    client::{ApiType, Client, Fault, Grant},
    controller::Install,
    error::{Result, reason},
    operator::{Assembled, args::CheckArgs},
};

const QUESTIONS_AT_ONCE: usize = 16;
const AUTHORIZATION: &str = "authorization.k8s.io";

/// The report, and whether all is well.
pub(in crate::operator) async fn check(operator: &Assembled, args: &CheckArgs) -> Result<(String, bool)> {
    let (client, install) = (&operator.env.client, &operator.env.install);
    client.prepare().await?;
    let caller =
        client.review("authentication.k8s.io", "SelfSubjectReview", Value::Null).await.map_err(Fault::into_error)?;
    let caller = caller["userInfo"]["username"].as_str().unwrap_or("the caller");
    let account = format!("system:serviceaccount:{}:{}", install.namespace, install.name);
    let other = Some(&*account).filter(|account| !args.own_rights && *account != caller);

    let (mut lines, types, mut is_fine) = missing_types(operator).await.map_err(Fault::into_error)?;
    let grants: BTreeSet<_> = rights(operator, args.namespaced_rbac).into_iter().map(|(_, grant)| grant).collect();
    let asking =
        stream::iter(&grants).map(|grant| async move { Ok((grant, is_granted(client, install, other, grant).await?)) });
    let answers: Vec<_> = asking.buffered(QUESTIONS_AT_ONCE).try_collect().await.map_err(|fault: Fault| match fault
        .reason
    {
        reason::FORBIDDEN => fault.into_error().fix("run this as an admin or as the operator, or pass --own-rights"),
        _ => fault.into_error(),
    })?;

    let mut missing = BTreeMap::<_, Vec<_>>::new();
    for (Grant { namespace, resource, subresource, name, verb }, _) in
        answers.into_iter().filter(|(_, is_granted)| !is_granted)
    {
        let name = name.as_ref().map(|name| format!(" named {name}")).unwrap_or_default();
        let place = namespace.as_ref().map_or("cluster-wide".into(), |namespace| format!("in namespace {namespace}"));
        missing.entry(format!("{}{name} {place}", resource.with_subresource(subresource))).or_default().push(&**verb);
    }
    let user = other.unwrap_or(caller);
    is_fine &= missing.is_empty();
    lines
        .extend(missing.iter().map(|(target, verbs)| format!("missing: {user} may not {} {target}", verbs.join(", "))));
    lines.push(match is_fine {
        true => format!("ok: {types} types are served, and {user} has all {} rights", grants.len()),
        false => format!(
            "fix: install any other project's types above, and pipe `{}` into `kubectl apply -f -`",
            manifests_command(operator, args)
        ),
    });
    Ok((lines.join("\n") + "\n", is_fine))
}

/// A line for each type that is not served, the number that are, and whether all that are required are.
async fn missing_types(operator: &Assembled) -> Result<(Vec<String>, usize, bool), Fault> {
    let mut types = BTreeMap::new();
    for watch in operator.blueprints.iter().flat_map(|blueprint| blueprint.watches()) {
        let version = watch.api_type.as_ref().map(|api_type| api_type.api_version.clone());
        *types.entry((watch.resource.clone(), version)).or_insert(false) |= !watch.is_optional;
    }
    let (client, mut lines, mut is_fine) = (&operator.env.client, Vec::new(), true);
    for ((resource, version), is_required) in &types {
        let found = match version {
            Some(version) => ApiType::look_up(client, resource, version).await?,
            None => ApiType::discover(client, resource).await?,
        };
        if found.is_none() {
            let version = version.as_ref().map(|version| format!(" in {version}")).unwrap_or_default();
            lines.push(format!(
                "{}: {resource} is not served{version}",
                if *is_required { "missing" } else { "optional" }
            ));
            is_fine &= !is_required;
        }
    }
    let served = types.len() - lines.len();
    Ok((lines, served, is_fine))
}

/// Asks about the ServiceAccount `other`, or else about the caller.
async fn is_granted(client: &Client, install: &Install, other: Option<&str>, grant: &Grant) -> Result<bool, Fault> {
    let Grant { namespace, resource, subresource, name, verb } = grant;
    let mut question = json!({"resourceAttributes": {
        "namespace": namespace, "group": resource.group, "resource": resource.plural, "subresource": subresource,
        "name": name, "verb": verb,
    }});
    if let Some(account) = other {
        let groups = [
            "system:authenticated",
            "system:serviceaccounts",
            &format!("system:serviceaccounts:{}", install.namespace),
        ];
        (question["user"], question["groups"]) = (json!(account), json!(groups));
    }
    let kind = if other.is_some() { "SubjectAccessReview" } else { "SelfSubjectAccessReview" };
    Ok(client.review(AUTHORIZATION, kind, question).await?["allowed"] == true)
}

fn manifests_command(operator: &Assembled, args: &CheckArgs) -> String {
    let mut flags = operator.env.install.flags();
    flags.extend(operator.webhooks.needs().into_iter().flat_map(|needs| needs.flags.clone()));
    flags.extend(args.namespaced_rbac.then(|| "--namespaced-rbac".into()));
    format!("{} manifests {} --image IMAGE", std::env::args().next().unwrap_or_default(), flags.join(" "))
}
