use anyhow::Result;
use serde_json::{Value, json};
use unwedge_testkit::{TestOperator, until};

use super::{Kubectl, is_ready_for, pinned};
use crate::rig::*;

pub async fn all(kubectl: &Kubectl<'_>, admin: &User) -> Result<()> {
    admin.roots(&["top"]).await?;
    admin.grow(&["top/low"]).await?;
    kubectl.grant("lou", "low").await?;
    opt_in_roles(kubectl, admin).await?;
    marks(kubectl, admin).await?;
    services(kubectl, admin).await?;
    workloads(kubectl).await?;
    users_own(kubectl, admin).await
}

/// As HNC leaves them: each below a source of its name, which could not be written over it.
async fn users_own(kubectl: &Kubectl<'_>, admin: &User) -> Result<()> {
    for (kind, name, create) in
        [("service", "mine", "service clusterip mine --tcp=80"), ("job", "ours", "job ours --image=none")]
    {
        kubectl.run(&format!("create {create} -n low --as lou")).await?;
        kubectl.run(&format!("create {create} -n top --as {}", kubectl.0.user())).await?;
        admin.has_event("low", name, "CannotUpdateObject", "is a user's own").await?;
        is_ready_for(admin, "top/low", "CopyRefused").await?;
        kubectl.run(&format!("delete {kind} {name} -n top")).await?;
        is_ready_for(admin, "top/low", "CopiesInPlace").await?;
        let own = kubectl.run(&format!("get {kind} {name} -n low -o json")).await?;
        assert!(!own.contains(INHERITED_FROM), "{own}");
    }
    Ok(())
}

async fn opt_in_roles(kubectl: &Kubectl<'_>, admin: &User) -> Result<()> {
    for name in ["local", "shared"] {
        kubectl.run(&format!("create role {name} -n top --verb=get --resource=pods")).await?;
    }
    kubectl.run("annotate role shared -n top propagate.hnc.x-k8s.io/all=true").await?;
    admin.inherits("Role low/shared", "top").await?;
    assert_eq!(admin.get("Role low/local").await?, Value::Null);
    kubectl.fails("delete role shared -n low --as lou", "cannot delete object propagated").await?;
    kubectl.comes_to_say("hns config describe", &["AllowPropagate: roles", "Propagating: rolebindings"]).await
}

async fn marks(kubectl: &Kubectl<'_>, admin: &User) -> Result<()> {
    let tracked = json!({
        "labels": {"app.kubernetes.io/instance": "a", "kustomize.toolkit.fluxcd.io/name": "a", "own": "x"},
        "annotations": {"argocd.argoproj.io/tracking-id": "a:/ConfigMap:top/synced", "meta.helm.sh/release-name": "a"},
    });
    let source = admin.create("ConfigMap top/synced", json!({"metadata": tracked})).await?;
    let labels = json!({"own": "x", INHERITED_FROM: "top", "app.kubernetes.io/managed-by": "hnc.x-k8s.io"});
    admin.has("ConfigMap low/synced", "/metadata/labels", labels).await?;
    let opt_outs = json!({
        "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
        "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
        "kustomize.toolkit.fluxcd.io/prune": "disabled",
        "kustomize.toolkit.fluxcd.io/reconcile": "disabled",
        "helm.toolkit.fluxcd.io/driftDetection": "disabled",
        "helm.sh/resource-policy": "keep",
    });
    admin.has("ConfigMap low/synced", "/metadata/annotations", opt_outs).await?;
    kubectl.fails("label configmap synced -n low app.kubernetes.io/instance=a", "cannot modify object").await?;
    assert_eq!(admin.get("ConfigMap top/synced").await?, source);
    Ok(())
}

async fn services(kubectl: &Kubectl<'_>, admin: &User) -> Result<()> {
    let assigned = |it: &Value| {
        [&it["spec"]["clusterIP"], &it["spec"]["ports"][0]["nodePort"], &it["spec"]["healthCheckNodePort"]]
            .map(Value::clone)
    };
    let spec =
        json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local", "ports": [{"name": "web", "port": 80}]});
    let source = admin.create("Service top/web", json!({"spec": spec})).await?;
    admin.inherits("Service low/web", "top").await?;
    let first = assigned(&admin.get("Service low/web").await?);
    assert!(first.iter().zip(assigned(&source)).all(|(own, sources)| !own.is_null() && *own != sources), "{first:?}");

    kubectl.run("set selector service web -n top app=new").await?;
    admin.has("Service low/web", "/spec/selector", json!({"app": "new"})).await?;
    assert_eq!(assigned(&admin.get("Service low/web").await?), first, "an update keeps the addresses");
    let port = r#"[{"op":"replace","path":"/spec/ports/0/nodePort","value":30001}]"#;
    kubectl.fails(&format!("patch service web -n low --type=json -p {port} --as lou"), "cannot modify object").await?;
    // As a load balancer's controller does.
    admin.patch("Service low/web", held(true)).await?;

    admin.patch("Service top/web", json!({"spec": {"type": "ClusterIP"}})).await?;
    admin.sees("Service low/web", |it| json!(assigned(it)), json!([first[0], null, null])).await
}

async fn workloads(kubectl: &Kubectl<'_>) -> Result<()> {
    kubectl.run("create job once -n top --image=none").await?;
    kubectl.run("create deployment server -n top --image=none --replicas=0").await?;
    kubectl.comes_to_say("get jobs,deployments -n low", &["once", "server"]).await?;
    kubectl.run("label job/once deployment/server -n top round=2").await?;
    kubectl.comes_to_say("get jobs,deployments -n low -l round=2", &["once", "server"]).await
}

/// A manager that was down finds sources that no update can follow, and has other modes for RBAC.
pub async fn after_an_outage(operator: &TestOperator, admin: &User) -> Result<()> {
    let sealed = |text: &str| json!({"immutable": true, "data": {"key": text}});
    let ports = json!([{"port": 80}]);
    let cases = [
        ("Secret", sealed("b2xk"), sealed("bmV3")),
        ("ConfigMap", sealed("old"), sealed("new")),
        ("Service", json!({"spec": {"ports": ports, "clusterIP": "None"}}), json!({"spec": {"ports": ports}})),
    ];
    for (kind, old, ..) in &cases {
        admin.create(&format!("{kind} top/sealed"), old.clone()).await?;
        admin.inherits(&format!("{kind} low/sealed"), "top").await?;
    }
    admin.has("Service low/sealed", "/spec/clusterIP", json!("None")).await?;
    admin.create("ConfigMap shop/frozen", sealed("old")).await?;
    admin.inherits("ConfigMap till/frozen", "shop").await?;
    admin.create("RoleBinding top/before", binding("view", "eve")).await?;
    admin.inherits("RoleBinding low/before", "top").await?;
    operator.stop().await?;
    let (unchecked, written) = (User::named(operator, &operator.user())?, writes(operator)?.len());
    for (kind, _, new) in &cases {
        unchecked.delete(&format!("{kind} top/sealed")).await?;
        unchecked.create(&format!("{kind} top/sealed"), new.clone()).await?;
    }
    unchecked.delete("ConfigMap shop/frozen").await?;
    unchecked.create("ConfigMap shop/frozen", sealed("new")).await?;
    unchecked.patch("ConfigMap shop/frozen", pinned(true)).await?;

    let flags = [
        "--managed-namespace-label=team",
        "--mark-copies-for=argocd,flux",
        "--roles-mode=Remove",
        "--rolebindings-mode=Ignore",
    ];
    let builder = flags.into_iter().fold(manager().plane(operator.plane()), |it, flag| it.flag(flag));
    let (operator, _) = start(builder).await?;
    for (kind, _, new) in &cases[..2] {
        admin.has(&format!("{kind} low/sealed"), "/data", new["data"].clone()).await?;
    }
    admin.has_event("till", "frozen", "CannotUpdateObject", "it is pinned").await?;
    assert_eq!(admin.get("ConfigMap till/frozen").await?["data"]["key"], "old", "it stays until a new one is admitted");
    unchecked.patch("ConfigMap shop/frozen", pinned(false)).await?;
    admin.has("ConfigMap till/frozen", "/data/key", json!("new")).await?;
    let has_address = |it: &Value| json!(it["spec"]["clusterIP"].as_str().is_some_and(|it| it != "None"));
    admin.sees("Service low/sealed", has_address, json!(true)).await?;
    admin.gone("Role low/shared").await?;
    admin.syncs("rolebindings", json!(["v1", "Ignore", null, null])).await?;
    assert!(operator.status().await?.watches.iter().all(|it| !it.resource.starts_with("rolebindings")));
    let kubectl = Kubectl(&operator);
    until("admission", async || kubectl.run("delete rolebinding before -n low --as lou").await.map(|_| true)).await?;
    kubectl.run("hns create lower -n low --wait").await?;
    assert_eq!(admin.list("RoleBinding lower/").await?, [Value::Null; 0]);

    idle(&operator).await?;
    let mut written = writes(&operator)?.split_off(written);
    written.retain(|it| ["low/web", "low/once", "low/server", "top/low"].iter().any(|settled| it.ends_with(settled)));
    assert_eq!(written, [""; 0], "what the cluster has assigned is no difference");
    Ok(())
}

pub async fn held_while_terminating(operator: &TestOperator, admin: &User) -> Result<()> {
    admin.roots(&["lord"]).await?;
    admin.grow(&["lord>leaving", "lord>halted"]).await?;
    admin.create("RoleBinding lord/held", binding("view", "eve")).await?;
    for copy in ["RoleBinding leaving/held", "RoleBinding halted/held"] {
        admin.inherits(copy, "lord").await?;
        admin.patch(copy, held(true)).await?;
    }
    // The finalizer keeps it halted to the end.
    User::named(operator, &operator.user())?.set_parent("halted", "nowhere").await?;
    admin.patch("Hierarchy halted", held(true)).await?;
    admin.has_reasons("Hierarchy halted", &["ParentMissing"]).await?;
    admin.delete("Namespace halted").await?;
    admin.delete("Namespace leaving").await?;
    let state = |it: &Value| json!([it["subjects"].is_array(), it["metadata"]["deletionTimestamp"].is_string()]);
    admin.sees("RoleBinding halted/held", state, json!([true, true])).await?;
    admin.sees("RoleBinding leaving/held", |it| state(it)[1].clone(), json!(true)).await?;
    admin.delete("RoleBinding lord/held").await?;
    admin.sees("RoleBinding leaving/held", state, json!([false, true])).await?;
    assert_eq!(state(&admin.get("RoleBinding halted/held").await?), json!([true, true]));
    Ok(())
}
