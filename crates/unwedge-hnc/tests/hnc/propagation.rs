use anyhow::Result;
use serde_json::{Value, json};
use unwedge_testkit::{Rights, TestOperator, until};

use crate::rig::*;

#[tokio::test]
async fn objects_go_down_the_tree() -> Result<()> {
    let flags = ["-unpropagated-annotation=local", "-unpropagated-label=local"];
    let (operator, admin) =
        start(flags.into_iter().fold(manager().controller_manager(), |it, flag| it.flag(flag))).await?;
    admin.roots(&["top"]).await?;
    admin.grow(&["top/mid", "mid/low", "top/side"]).await?;
    admin.configure(json!([{"resource": "configmap"}, {"resource": "secrets", "mode": "Propagate"}])).await?;
    guards(&operator, "configmaps").await?;
    content(&admin).await?;
    selectors(&operator, &admin).await?;
    exceptions(&operator, &admin).await?;
    modes(&operator, &admin).await?;
    types_come_and_go(&operator, &admin).await?;
    a_forbidden_type(&operator, &admin).await?;
    a_stream_of_work_is_no_loop(&operator, &admin).await
}

async fn a_stream_of_work_is_no_loop(operator: &TestOperator, admin: &User) -> Result<()> {
    admin.grow(&["side/bud"]).await?;
    admin.roots(&["busy"]).await?;
    for n in 0..35 {
        admin.create(&format!("Anchor busy/b{n}"), json!({})).await?;
        admin.create(&format!("Role side/r{n}"), json!({})).await?;
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    admin.is_parent("busy", "b34").await?;
    admin.inherits("Role bud/r34", "side").await?;
    let loops: Vec<_> = operator.logs().into_iter().filter(|line| line["reason"] == "HotLoop").collect();
    assert!(loops.is_empty(), "{loops:?}");
    Ok(())
}

async fn content(admin: &User) -> Result<()> {
    let uid = admin.get("Namespace top").await?["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": "top", "uid": uid});
    let keys = json!({"kept": "x", "local": "x", "hnc.x-k8s.io/any": "x", "app.kubernetes.io/managed-by": "helm"});
    let metadata = json!({"labels": keys, "annotations": keys, "ownerReferences": [owner]});
    let source = admin.create("ConfigMap top/map", json!({"metadata": metadata, "data": {"a": "1", "b": "2"}})).await?;
    admin.inherits("ConfigMap low/map", "top").await?;
    let copy = admin.get("ConfigMap low/map").await?;
    let expected = json!({"kept": "x", INHERITED_FROM: "top", "app.kubernetes.io/managed-by": "hnc.x-k8s.io"});
    assert_eq!((&copy["metadata"]["labels"], &copy["metadata"]["ownerReferences"]), (&expected, &Value::Null));
    assert_eq!(copy["metadata"]["annotations"], json!({"kept": "x", "app.kubernetes.io/managed-by": "helm"}));
    assert_eq!(admin.get("ConfigMap top/map").await?, source);

    let applied = "kubectl.kubernetes.io/last-applied-configuration";
    admin.patch("ConfigMap top/map", annotations(json!({applied: "{}"}))).await?;
    admin.sees("ConfigMap low/map", |it| it["metadata"]["annotations"][applied].clone(), json!("{}")).await?;

    admin.patch("ConfigMap low/map", held(true)).await?;
    admin.patch("ConfigMap top/map", json!({"data": {"a": null}})).await?;
    admin.has("ConfigMap low/map", "/data", json!({"b": "2"})).await?;
    assert_eq!(admin.get("ConfigMap low/map").await?["metadata"]["finalizers"], json!(["example.com/hold"]));
    admin.patch("ConfigMap low/map", held(false)).await?;

    let mut boss = binding("cluster-admin", "bo");
    boss["subjects"] = json!([{"kind": "ServiceAccount", "namespace": "top", "name": "bo"}]);
    admin.create("RoleBinding top/boss", boss.clone()).await?;
    admin.has("RoleBinding low/boss", "/subjects", boss["subjects"].take()).await?;
    admin.has("RoleBinding low/boss", "/roleRef/name", json!("cluster-admin")).await?;
    // The nearer source takes over, with a role that no update could give.
    admin.patch("RoleBinding top/boss", selector("treeSelect", "side")).await?;
    admin.gone("RoleBinding mid/boss").await?;
    admin.create("RoleBinding mid/boss", binding("view", "bo")).await?;
    admin.has("RoleBinding low/boss", "/roleRef/name", json!("view")).await?;
    admin.patch("RoleBinding top/boss", selector("treeSelect", "low")).await?;
    admin.has("RoleBinding low/boss", "/roleRef/name", json!("cluster-admin")).await?;
    admin.delete("RoleBinding top/boss").await?;
    admin.inherits("RoleBinding low/boss", "mid").await
}

async fn holders(operator: &TestOperator, admin: &User, name: &str, expected: &[&str]) -> Result<()> {
    until(&format!("{name} to be in {expected:?}"), async || {
        idle(operator).await?;
        let mut all = admin.list("ConfigMap ").await?;
        all.retain(|it| it["metadata"]["name"] == name && it["metadata"]["labels"][INHERITED_FROM].is_string());
        let found: Vec<_> = all.iter().map(|it| &it["metadata"]["namespace"]).collect();
        anyhow::ensure!(json!(found) == json!(expected), "it is in {found:?}");
        Ok(true)
    })
    .await
}

async fn selectors(operator: &TestOperator, admin: &User) -> Result<()> {
    admin.patch("Namespace low", labels(json!({"env": "prod"}))).await?;
    let cases: [(_, _, &[_]); 11] = [
        ("treeSelect", "mid", &["low", "mid"]),
        ("treeSelect", "!low, !side", &["mid"]),
        ("none", "True", &[]),
        ("none", "f", &["low", "mid", "side"]),
        ("select", "env in (prod)", &["low"]),
        ("select", "env notin (prod, dev)", &["mid", "side"]),
        ("select", "env==prod", &["low"]),
        ("select", "env,env=dev", &[]),
        ("select", "env", &["low"]),
        ("select", "", &["low", "mid", "side"]),
        ("select", "!env", &["mid", "side"]),
    ];
    for (word, value, expected) in cases {
        let mut patch = selector(word, value);
        for other in ["treeSelect", "none", "select"].into_iter().filter(|other| *other != word) {
            patch["metadata"]["annotations"][format!("propagate.hnc.x-k8s.io/{other}")] = json!("");
        }
        admin.patch("ConfigMap top/map", patch).await?;
        holders(operator, admin, "map", expected).await?;
    }
    admin.patch("Namespace mid", labels(json!({"env": "dev"}))).await?;
    holders(operator, admin, "map", &["side"]).await
}

async fn exceptions(operator: &TestOperator, admin: &User) -> Result<()> {
    let mut token = annotations(json!({"kubernetes.io/service-account.name": "default"}));
    token["type"] = json!("kubernetes.io/service-account-token");
    let never = [
        ("Secret top/token", token),
        ("Secret top/release", json!({"type": "helm.sh/release.v1"})),
        ("ConfigMap top/kube-root-ca.crt", json!({})),
        ("ConfigMap top/istio-ca-root-cert", json!({})),
        ("ConfigMap top/openshift", annotations(json!({"openshift.io/description": ""}))),
        ("ConfigMap top/rancher", labels(json!({"cattle.io/creator": "norman"}))),
    ];
    // Without its account, the token would be deleted.
    admin.has("ServiceAccount top/default", "/metadata/name", json!("default")).await?;
    for (object, body) in &never {
        admin.create(object, body.clone()).await?;
    }
    for kind in ["Secret", "ConfigMap"] {
        admin.create(&format!("{kind} top/sealed"), json!({"immutable": true})).await?;
        admin.inherits(&format!("{kind} side/sealed"), "top").await?;
    }
    idle(operator).await?;
    for (object, _) in never {
        assert_eq!(admin.get(&object.replace("top/", "side/")).await?, Value::Null);
    }
    admin.patch("ConfigMap top/sealed", held(true)).await?;
    admin.has_event("top", "sealed", "CannotPropagateObject", "Objects with finalizers cannot be propagated").await?;
    holders(operator, admin, "sealed", &[]).await?;

    // One that is refused holds up none beside it.
    admin.configure(json!([{"resource": "configmaps"}, {"resource": "services"}])).await?;
    admin.create("ResourceQuota low/ports", json!({"spec": {"hard": {"services.nodeports": 0}}})).await?;
    admin.has("ResourceQuota low/ports", "/status/used/services.nodeports", json!("0")).await?;
    let fixed = json!({"spec": {"type": "NodePort", "ports": [{"port": 80}]}});
    let dry_run = "create service nodeport fixed -n low --tcp=80 --dry-run=server";
    until("the quota", async || Ok(operator.plane().kubectl(dry_run.split(' ')).await.is_err())).await?;
    admin.create("Service mid/fixed", fixed).await?;
    admin.create("Service mid/named", json!({"spec": {"type": "ExternalName", "externalName": "localhost"}})).await?;
    admin
        .has_event("mid", "fixed", "CannotPropagateObject", "Could not write to destination namespace \"low\"")
        .await?;
    admin.has_event("low", "fixed", "CannotUpdateObject", "Could not write from source namespace \"mid\"").await?;
    admin.inherits("Service low/named", "mid").await
}

async fn modes(operator: &TestOperator, admin: &User) -> Result<()> {
    let set = async |mode| admin.configure(json!([{"resource": "configmaps", "mode": mode}])).await;
    admin.create("ConfigMap mid/plain", json!({})).await?;
    admin.create("ConfigMap mid/willing", selector("all", "true")).await?;
    holders(operator, admin, "plain", &["low"]).await?;
    admin.syncs("configmaps", json!(["v1", "Propagate", 8, 3])).await?;

    set("AllowPropagate").await?;
    holders(operator, admin, "plain", &[]).await?;
    admin.syncs("configmaps", json!(["v1", "AllowPropagate", 8, 2])).await?;
    admin.patch("ConfigMap mid/plain", selector("select", "env")).await?;
    holders(operator, admin, "plain", &["low"]).await?;
    admin.patch("ConfigMap mid/plain", selector("select", "")).await?;
    holders(operator, admin, "plain", &[]).await?;
    admin.patch("ConfigMap mid/plain", selector("treeSelect", "low")).await?;
    holders(operator, admin, "plain", &["low"]).await?;
    let order = |it: &Value| {
        it["status"]["resources"].as_array().into_iter().flatten().map(|it| it["resource"].clone()).collect()
    };
    admin.sees("Config config", order, json!(["configmaps", "rolebindings", "roles"])).await?;

    set("Ignore").await?;
    admin.syncs("configmaps", json!(["v1", "Ignore", null, null])).await?;
    admin.syncs("secrets", Value::Null).await?;
    admin.patch("ConfigMap low/willing", json!({"data": {"now": "unprotected"}})).await?;
    admin.delete("ConfigMap top/map").await?;
    until("the watches to end", async || {
        Ok(operator.status().await?.watches.iter().all(|it| it.resource != "services" && it.resource != "configmaps"))
    })
    .await?;
    holders(operator, admin, "map", &["side"]).await?;
    admin.inherits("Secret side/sealed", "top").await?;

    set("Remove").await?;
    admin.syncs("configmaps", json!(["v1", "Remove", null, 0])).await?;
    admin.has("ConfigMap mid/willing", "/metadata/name", json!("willing")).await
}

fn cats(versions: &[&str]) -> String {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        |name: &&str| json!({"name": name, "served": true, "storage": *name == versions[0], "schema": schema});
    let versions: Vec<_> = versions.iter().map(version).collect();
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": {"kind": "Cat", "plural": "cats"}, "versions": versions});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "cats.example.com"}, "spec": spec})
        .to_string()
}

async fn types_come_and_go(operator: &TestOperator, admin: &User) -> Result<()> {
    operator.plane().apply(&cats(&["v1"])).await?;
    admin.create("Cat mid/tom", json!({"spec": {"lives": 9}, "status": {"is": "asleep"}})).await?;
    admin.configure(json!([{"resource": "cat"}])).await?;
    admin.sees("Cat low/tom", |it| json!([it["spec"], it["status"]]), json!([{"lives": 9}, null])).await?;
    guards(operator, "cats").await?;
    denied(admin.delete("Cat low/tom").await, 403, "cannot delete object propagated");
    admin.patch("Cat low/tom", json!({"status": {"is": "awake"}})).await?;
    admin.patch("Cat mid/tom", json!({"spec": {"lives": 8}})).await?;
    admin.sees("Cat low/tom", |it| json!([it["spec"], it["status"]]), json!([{"lives": 8}, {"is": "awake"}])).await?;

    operator.plane().delete_crd("cats.example.com").await?;
    admin.has_reasons("Config config", &["ResourceNotFound"]).await?;
    admin.grow(&["top>meanwhile"]).await?;
    admin.create("Role top/meanwhile", json!({})).await?;
    admin.inherits("Role meanwhile/meanwhile", "top").await?;

    // The server prefers v2, whichever it stores.
    operator.plane().apply(&cats(&["v1beta1", "v2"])).await?;
    admin.create("Cat2 mid/tom", json!({})).await?;
    admin.inherits("Cat2 low/tom", "mid").await?;
    admin.syncs("cats", json!(["v2", "Propagate", 1, 1])).await?;

    // Without a group, the name has become ambiguous.
    operator.plane().apply(&cats(&["v1"]).replace("example.com", "example.org")).await?;
    admin.has_reasons("Config config", &["Unknown"]).await?;
    admin.configure(json!([{"resource": "cat", "group": "example.com"}])).await?;
    admin.syncs("cats", json!(["v2", "Propagate", 1, 1])).await?;
    admin.has_reasons("Config config", &[]).await
}

async fn a_forbidden_type(operator: &TestOperator, admin: &User) -> Result<()> {
    // Nothing touches the type, and no connection is cut.
    let lists =
        async || operator.metric("unwedge_watch_lists_total", &[("resource", "roles.rbac.authorization.k8s.io")]).await;
    let before = lists().await?;
    operator.revoke(Rights::Type("cats.example.com")).await?;
    let says = |words: &'static str| {
        move |it: &Value| {
            let condition = &it["status"]["conditions"][0];
            json!([condition["type"], condition["message"].as_str().is_some_and(|message| message.contains(words))])
        }
    };
    admin.sees("Config config", says("cannot watch resource"), json!(["OutOfSync", true])).await?;
    assert!(before.is_some() && lists().await? == before, "the other types go on from where they were");
    admin.create("Cat2 mid/kitten", json!({})).await?;
    admin.set_parent("meanwhile", "mid").await?;
    admin.create("Cat2 mid/felix", json!({})).await?;
    admin.inherits("RoleBinding meanwhile/boss", "mid").await?;

    // With the right to read it, only a write finds out.
    let mut rules = admin.get("ClusterRole hnc-manager-role").await?["rules"].take();
    let reading = json!({"apiGroups": ["example.com"], "resources": ["cats"], "verbs": ["list", "watch"]});
    rules.as_array_mut().into_iter().for_each(|rules| rules.push(reading.clone()));
    admin.patch("ClusterRole hnc-manager-role", json!({"rules": rules})).await?;
    admin.sees("Config config", says("cannot create resource"), json!(["OutOfSync", true])).await?;

    operator.reinstall().await?;
    admin.inherits("Cat2 meanwhile/felix", "mid").await?;
    admin.syncs("cats", json!(["v2", "Propagate", 3, 6])).await?;
    admin.has_reasons("Config config", &[]).await
}
