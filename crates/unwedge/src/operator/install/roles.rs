//! The operator's rights, and the RBAC objects that grant them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::manifests::object;
use crate::{
    client::{Grant, Rule},
    controller::Install,
    error::{Error, Result},
    operator::{Assembled, summary},
    status::summary::INSTALL_LABEL,
};

const RBAC: &str = "rbac.authorization.k8s.io";
const RBAC_V1: &str = "rbac.authorization.k8s.io/v1";
const LEASES: &str = "leases";

/// Each right, with the name of the role that holds it.
pub(super) fn rights(operator: &Assembled, is_namespaced: bool) -> BTreeSet<(String, Grant)> {
    let install = &operator.env.install;
    let handles = operator.blueprints.iter().flat_map(|blueprint| &blueprint.grants);
    let mut rights: BTreeSet<_> = handles.map(|grant| (install.name.clone(), grant.clone())).collect();
    let own_needs = [
        (LEASES, summary::rule()),
        ("reviews", Rule::run_time("authentication.k8s.io", "tokenreviews", &["create"]).everywhere()),
        ("reviews", Rule::run_time("authorization.k8s.io", "subjectaccessreviews", &["create"]).everywhere()),
    ];
    for (purpose, rule) in own_needs.into_iter().filter(|(purpose, _)| !is_namespaced || *purpose == LEASES) {
        let namespaces = install.namespaces(&rule.scope);
        rights.extend(rule.grants(&namespaces).map(|grant| (format!("{}-{purpose}", install.name), grant)));
    }
    rights
}

pub(super) fn objects(operator: &Assembled, is_namespaced: bool) -> Result<Vec<Value>> {
    let (install, rights) = (&operator.env.install, rights(operator, is_namespaced));
    let adds_controllers = operator.blueprints.iter().any(|blueprint| blueprint.adds_controllers);
    if is_namespaced {
        ensure_namespaced(install, &rights, adds_controllers)?;
    }
    let mut roles = BTreeMap::<_, Vec<_>>::new();
    for (role, grant) in rights {
        roles.entry((role, grant.namespace.clone())).or_default().push(grant);
    }
    let mut objects = Vec::new();
    for ((name, namespace), grants) in roles {
        let [mut role, binding] =
            bound_role(install, &install.name, &name, namespace.as_deref(), json!({"rules": rules(&grants)}));
        if name == format!("{}-{LEASES}", install.name) {
            role["metadata"]["labels"][INSTALL_LABEL] = json!(install.name);
        }
        objects.extend([role, binding]);
    }
    if adds_controllers {
        let selectors = json!([{"matchLabels": {"unwedge.dev/aggregate-to": install.name}}]);
        let body = json!({"aggregationRule": {"clusterRoleSelectors": selectors}});
        objects.extend(bound_role(install, &install.name, &format!("{}-run-time-types", install.name), None, body));
    }
    if !is_namespaced {
        // For the admin to bind to Prometheus and to whoever is on call.
        let body = json!({"rules": [{"nonResourceURLs": ["/metrics", "/statusz"], "verbs": ["get"]}]});
        objects.push(object(install, RBAC_V1, "ClusterRole", None, &format!("{}-observer", install.name), body));
    }
    Ok(objects)
}

fn ensure_namespaced(install: &Install, rights: &BTreeSet<(String, Grant)>, adds_controllers: bool) -> Result<()> {
    let wide = rights.iter().filter(|(_, grant)| grant.namespace.is_none());
    let mut types: BTreeSet<_> = wide.map(|(_, grant)| grant.resource.to_string()).collect();
    types.extend(adds_controllers.then(|| "the types that it adds while running".into()));
    if types.is_empty() {
        return Ok(());
    }
    let error = Error::internal(format!("it needs cluster-wide rights on {}", Vec::from_iter(types).join(", ")));
    Err(error.fix(match install.watch_namespaces.is_empty() {
        true => "give --watch-namespaces, or leave out --namespaced-rbac",
        false => "leave out --namespaced-rbac",
    }))
}

pub(super) fn bound_role(
    install: &Install,
    account: &str,
    name: &str,
    namespace: Option<&str>,
    body: Value,
) -> [Value; 2] {
    let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
    let binding = json!({
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": install.namespace}],
    });
    [
        object(install, RBAC_V1, kind, namespace, name, body),
        object(install, RBAC_V1, &format!("{kind}Binding"), namespace, name, binding),
    ]
}

/// One rule for each resource and name.
fn rules(grants: &[Grant]) -> Vec<Value> {
    let same_target =
        |a: &Grant, b: &Grant| (&a.resource, &a.subresource, &a.name) == (&b.resource, &b.subresource, &b.name);
    let rule = |grants: &[Grant]| {
        let Grant { resource, subresource, name, .. } = &grants[0];
        let target = format!("{}/{subresource}", resource.plural);
        let verbs: Vec<_> = grants.iter().map(|grant| &grant.verb).collect();
        let mut rule =
            json!({"apiGroups": [resource.group], "resources": [target.trim_end_matches('/')], "verbs": verbs});
        if let Some(name) = name {
            rule["resourceNames"] = json!([name]);
        }
        rule
    };
    grants.chunk_by(same_target).map(rule).collect()
}
