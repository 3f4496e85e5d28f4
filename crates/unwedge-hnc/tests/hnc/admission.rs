use anyhow::Result;
use serde_json::{Value, json};
use unwedge_testkit::{Endpoint, Rights, TestOperator, eventually, until};

use crate::{install, rig::*, tenants};

#[tokio::test]
async fn admission_refuses_what_would_break_the_tree() -> Result<()> {
    let builder = manager().flag("--managed-namespace-label=team").flag("--included-namespace-regex=[^x].*");
    let (operator, admin) = start(builder.controller_manager()).await?;
    registration(&admin).await?;
    // As in HNC's own manifests: the manager's writes reach its webhooks, which must know it.
    let configuration = "Webhooks hnc-validating-webhook-configuration";
    let mut hooks = admin.get(configuration).await?["webhooks"].take();
    hooks.as_array_mut().into_iter().flatten().for_each(|hook| hook["matchConditions"] = Value::Null);
    admin.patch(configuration, json!({"webhooks": hooks})).await?;
    operator.plane().admission_settled().await?;
    admin.roots(&["org", "other"]).await?;
    admin.grow(&["org>a", "org>b", "a>a1", "a>a2", "b/sub"]).await?;
    namespaces(&admin).await?;
    hierarchies(&admin).await?;
    an_unseen_namespace(&operator, &admin).await?;
    anchors(&operator, &admin).await?;
    objects(&operator, &admin).await?;
    copies(&operator, &admin).await?;
    config(&operator, &admin).await?;
    a_throttled_type(&operator, &admin).await?;
    authorization(&operator, &admin).await?;
    tenants::all(&operator, &admin).await?;
    a_failed_review(&operator, &admin).await?;
    install::under_hncs_manifests(&operator, &admin).await?;
    // With the webhooks' conditions back in place.
    tenants::subresources(&operator, &admin).await?;
    while_it_is_down(&operator, &admin).await?;
    install::as_a_pair(&operator, &admin).await
}

async fn registration(admin: &User) -> Result<()> {
    let hooks = admin.get("Webhooks hnc-validating-webhook-configuration").await?["webhooks"].take();
    let own = |plural| (plural, format!("/validate-hnc-x-k8s-io-v1alpha2-{plural}"), 10);
    let others = [("namespaces", "/validate-v1-namespace".into(), 10), ("objects", "/validate-objects".into(), 2)];
    for (name, path, seconds) in
        ["hierarchyconfigurations", "subnamespaceanchors", "hncconfigurations"].map(own).into_iter().chain(others)
    {
        let hook = hooks.as_array().into_iter().flatten().find(|it| it["name"] == format!("{name}.hnc.x-k8s.io"));
        let fields = [
            "/clientConfig/service/name",
            "/clientConfig/service/path",
            "/failurePolicy",
            "/sideEffects",
            "/admissionReviewVersions",
            "/timeoutSeconds",
            "/rules/0/operations",
        ];
        let expected =
            json!(["hnc-webhook-service", path, "Fail", "None", ["v1"], seconds, ["CREATE", "UPDATE", "DELETE"]]);
        assert_eq!(json!(fields.map(|field| hook?.pointer(field))), expected, "{name}");
    }
    let hook = admin.get("Mutators hnc-mutating-webhook-configuration").await?["webhooks"][0].take();
    let found = json!([
        hook["name"],
        hook["clientConfig"]["service"]["path"],
        hook["failurePolicy"],
        hook["rules"][0]["operations"]
    ]);
    assert_eq!(found, json!(["namespacelabel.hnc.x-k8s.io", "/mutate-namespace", "Ignore", ["CREATE", "UPDATE"]]));
    Ok(())
}

async fn a_failed_review(operator: &TestOperator, admin: &User) -> Result<()> {
    admin.roots(&["unreviewed"]).await?;
    operator.revoke(Rights::Type("subjectaccessreviews.authorization.k8s.io")).await?;
    denied(admin.set_parent("unreviewed", "org").await, 500, "cannot check who administers org");
    let everything = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]});
    admin.patch("ClusterRole hnc-manager-role", json!({"rules": [everything]})).await?;
    until("the move", async || admin.set_parent("unreviewed", "org").await.map(|_| true)).await
}

async fn namespaces(admin: &User) -> Result<()> {
    assert_eq!(admin.create("Namespace born", json!({})).await?["metadata"]["labels"][INCLUDED], "true");
    assert_eq!(admin.create("Namespace x-out", json!({})).await?["metadata"]["labels"][INCLUDED], Value::Null);
    let include = async |namespace| admin.patch(namespace, labels(json!({INCLUDED: "true"}))).await;
    denied(include("Namespace x-out").await, 403, INCLUDED);
    // Its webhook fails open, after 2 s. The manager then takes the label off again.
    let refusal = eventually("a refusal", async || Ok(include("Namespace kube-system").await.err())).await?;
    denied::<()>(Err(refusal), 403, INCLUDED);
    denied(admin.patch("Namespace a", labels(json!({INCLUDED: "false"}))).await, 403, INCLUDED);
    denied(
        admin.create("Namespace forged", labels(json!({tree_label("org"): "1"}))).await,
        403,
        "cannot set or modify tree label",
    );
    admin.has_depths("a", json!({"org": 1, "a": 0})).await?;
    denied(
        admin.patch("Namespace a", labels(json!({tree_label("org"): "2"}))).await,
        403,
        "cannot set or modify tree label",
    );
    denied(admin.patch("Namespace a", labels(json!({tree_label("org"): null}))).await, 403, "cannot remove tree label");
    denied(admin.patch("Namespace a", annotations(json!({EXTERNAL: "tool"}))).await, 403, "is a child of");

    let metadata = json!({"annotations": {EXTERNAL: "tool"}, "labels": {tree_label("folder"): "1"}});
    admin.create("Namespace ext", json!({"metadata": metadata})).await?;
    admin.has_depths("ext", json!({"folder": 1, "ext": 0})).await?;
    for reserved in ["Namespace folder", "Anchor a/folder"] {
        denied(admin.create(reserved, json!({})).await, 409, "is reserved by the external hierarchy manager");
    }
    admin.grow(&["ext/inner"]).await?;
    admin.patch("Namespace ext", labels(json!({tree_label("folder"): null, tree_label("drive"): "2"}))).await?;
    admin.has_depths("inner", json!({"drive": 3, "ext": 1, "inner": 0})).await?;
    // Full children do not hold a namespace.
    admin.roots(&["gone"]).await?;
    admin.grow(&["gone>left"]).await?;
    admin.delete("Namespace gone").await
}

async fn hierarchies(admin: &User) -> Result<()> {
    let entry = |key, value| json!([{"key": key, "value": value}]);
    denied(admin.set_parent("x-out", "org").await, 403, "is not managed by HNC");
    denied(admin.set_parent("a", "kube-system").await, 403, "is not managed by HNC");
    denied(admin.set("a", json!({"labels": entry("other", "x")})).await, 422, "not a managed label");
    denied(admin.set("a", json!({"labels": entry("a/b/c", "x")})).await, 422, "is not a valid key");
    denied(admin.set("a", json!({"labels": entry("team", "a b")})).await, 422, "spec.labels");
    denied(admin.set("a", json!({"annotations": entry("team", "x")})).await, 422, "not a managed annotation");
    denied(admin.set_parent("ext", "org").await, 403, "cannot have a parent in HNC");
    denied(admin.set_parent("sub", "org").await, 409, "because it's a subnamespace of");
    denied(admin.set_parent("a", "nowhere").await, 403, "requested parent \"nowhere\" does not exist");
    denied(admin.set_parent("a", "a").await, 409, "cannot be set as its own parent");
    denied(admin.set_parent("org", "a1").await, 409, "cycle when making");
    denied(admin.create("Hierarchy a/second", json!({})).await, 422, "hierarchy");

    admin.create("Role a1/twin", json!({})).await?;
    admin.create("Role other/twin", selector("treeSelect", "a1")).await?;
    admin.syncs("roles", json!(["v1", "Propagate", 2, 0])).await?;
    denied(admin.set_parent("a", "other").await, 409, "would overwrite the following object(s): Role a1/twin");
    admin.patch("Role other/twin", selector("treeSelect", "!a1")).await?;
    until("the move to be allowed", async || admin.set_parent("a", "other").await.map(|_| true)).await?;
    admin.inherits("Role a2/twin", "other").await?;
    admin.set_parent("a", "org").await?;
    admin.gone("Role a2/twin").await
}

async fn an_unseen_namespace(operator: &TestOperator, admin: &User) -> Result<()> {
    // Without its finalizer, a namespace goes and leaves its contents behind.
    admin.grow(&["org>forced"]).await?;
    admin.has_depths("forced", json!({"org": 1, "forced": 0})).await?;
    admin.finalize("forced", |it| it["spec"] = json!({})).await?;
    until("it to go", async || {
        admin.delete("Namespace forced").await.ok();
        Ok(admin.get("Namespace forced").await?.is_null())
    })
    .await?;
    let impatient = User(operator.plane().client_without_retries());
    denied(impatient.delete("Hierarchy forced").await, 503, "has not reconciled namespace");

    // For a namespace that it lacks, the API server passes on nothing but deletions. So this one is made by hand.
    let request = json!({
        "uid": "1", "operation": "CREATE", "namespace": "unseen", "name": "hierarchy",
        "userInfo": {"username": "someone"}, "object": {"spec": {"parent": "org"}},
    });
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
    let path = "/validate-hnc-x-k8s-io-v1alpha2-hierarchyconfigurations";
    let answer = operator.post(Endpoint::Webhooks, path, "application/json", review.to_string()).await?.body;
    assert_eq!(serde_json::from_str::<Value>(&answer)?["response"]["status"]["code"], 503, "{answer}");
    assert!(answer.contains("has not reconciled namespace"), "{answer}");
    Ok(())
}

async fn anchors(operator: &TestOperator, admin: &User) -> Result<()> {
    denied(admin.create("Anchor a/not.a.label", json!({})).await, 422, "not a valid namespace name");
    let illegal = json!({"spec": {"labels": [{"key": "other", "value": "x"}]}});
    denied(admin.patch("Anchor b/sub", illegal.clone()).await, 422, "not a managed label");
    User::named(operator, &operator.user())?.create("Anchor b/stranded", illegal).await?;
    admin.has("Anchor b/stranded", "/status/status", json!("Ok")).await?;
    admin.delete("Anchor b/stranded").await?;
    denied(
        admin.create("Anchor x-out/child", json!({})).await,
        403,
        "cannot create a subnamespace in the unmanaged namespace",
    );
    denied(admin.create("Anchor a/x-child", json!({})).await, 403, "using the unmanaged namespace name");
    for taken in ["Anchor a/other", "Anchor a/sub"] {
        denied(admin.create(taken, json!({})).await, 409, "cannot create a subnamespace using an existing namespace");
    }
    Ok(())
}

async fn objects(operator: &TestOperator, admin: &User) -> Result<()> {
    let refusals = [
        (selector("tree-select", "a"), "invalid HNC exceptions annotation"),
        (selector("select", "a!=b"), "invalid Kubernetes labelSelector"),
        (selector("treeSelect", "a,b"), "should only have one non-negated namespace"),
        (selector("treeSelect", "a,"), "is not a valid namespace name"),
        (
            annotations(json!({"propagate.hnc.x-k8s.io/all": "1", "propagate.hnc.x-k8s.io/none": "0"})),
            "cannot have more than one selector",
        ),
    ];
    for (body, words) in refusals {
        denied(admin.create("Role org/bad", body.clone()).await, 400, words);
        admin.create("Role x-out/unchecked", body).await?;
        admin.delete("Role x-out/unchecked").await?;
    }
    for body in [json!({}), selector("treeSelect", "a1")] {
        denied(admin.create("Role org/twin", body).await, 409, "in the following descendant namespace(s): a1");
    }
    admin.create("Role org/twin", selector("treeSelect", "!a1")).await?;
    admin.inherits("Role b/twin", "org").await?;

    // Not even the ServiceAccounts beside the manager's are let through.
    let neighbour = "system:serviceaccount:hnc-system:default";
    admin.create("RoleBinding b/neighbour", binding("cluster-admin", neighbour)).await?;
    let neighbour = User::named(operator, neighbour)?;
    until("the neighbour's rights", async || neighbour.get("Role b/twin").await.map(|_| true)).await?;
    for user in [admin, &neighbour] {
        denied(
            user.create("Role b/fake", labels(json!({INHERITED_FROM: "org"}))).await,
            403,
            "cannot create objects with the label",
        );
        denied(user.delete("Role b/twin").await, 403, "cannot delete object propagated from namespace \"org\"");
        denied(user.patch("Role b/twin", labels(json!({INHERITED_FROM: null}))).await, 403, "cannot modify the label");
        denied(
            user.patch("Role b/twin", labels(json!({"a": "b"}))).await,
            403,
            "cannot modify object propagated from namespace \"org\"",
        );
    }
    denied(admin.patch("Role a1/twin", labels(json!({INHERITED_FROM: "org"}))).await, 403, "cannot modify the label");
    admin.delete("Role org/twin").await
}

async fn copies(operator: &TestOperator, admin: &User) -> Result<()> {
    let unchecked = User::named(operator, &operator.user())?;
    admin.roots(&["src"]).await?;
    admin.grow(&["src>dst"]).await?;
    admin.create("Role src/copied", json!({})).await?;
    admin.inherits("Role dst/copied", "src").await?;
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]});
    for edit in [rules, annotations(json!({"a": "b"}))] {
        denied(admin.patch("Role dst/copied", edit).await, 403, "cannot modify object propagated from namespace");
    }
    let uid = admin.get("Namespace dst").await?["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": "dst", "uid": uid});
    let own = json!({"metadata": {"ownerReferences": [owner], "finalizers": ["example.com/hold"]}});
    admin.patch("Role dst/copied", own).await?;

    unchecked.set_parent("dst", "nowhere").await?;
    admin.has_reasons("Hierarchy dst", &["ParentMissing"]).await?;
    denied(admin.delete("Role dst/copied").await, 403, "cannot delete object propagated");
    admin.set_parent("dst", "src").await?;

    unchecked.create("Role src/malformed", selector("treeSelect", "a,")).await?;
    admin.patch("Role src/malformed", labels(json!({"a": "b"}))).await?;
    denied(admin.patch("Role src/malformed", selector("treeSelect", "b,")).await, 400, "not a valid namespace name");
    admin.delete("Role src/malformed").await
}

/// A type that cannot be watched holds up no move.
async fn a_throttled_type(operator: &TestOperator, admin: &User) -> Result<()> {
    let (throttle, manager) = (operator.plane().throttle("nobody").await?, operator.user());
    let one_type = json!({"verbs": ["*"], "apiGroups": [""], "resources": ["podtemplates"], "clusterScope": true});
    let rule = json!({"subjects": [{"kind": "User", "user": {"name": manager}}], "resourceRules": [one_type]});
    let spec =
        json!({"matchingPrecedence": 3, "priorityLevelConfiguration": {"name": "unwedge-throttle"}, "rules": [rule]});
    let (version, metadata) = ("flowcontrol.apiserver.k8s.io/v1", json!({"name": "one-type"}));
    let flow = json!({"apiVersion": version, "kind": "FlowSchema", "metadata": metadata, "spec": spec});
    operator.plane().apply(&flow.to_string()).await?;
    let unchecked = User::named(operator, &manager)?;
    until("the type to be throttled", async || Ok(unchecked.list("PodTemplate ").await.is_err())).await?;
    unchecked.configure(json!([{"resource": "podtemplates"}])).await?;
    until("its watch to break", async || Ok(operator.status().await?.causes.iter().any(|it| it.reason == "Throttled")))
        .await?;
    admin.set_parent("src", "other").await?;
    admin.configure(json!([])).await?;
    throttle.lift().await
}

async fn config(operator: &TestOperator, admin: &User) -> Result<()> {
    denied(admin.delete("Config config").await, 403, "forbidden");
    let refusals = [
        (json!({"resource": "unicorns"}), "spec.resources[1]: Resource \"unicorns\" not found"),
        (json!({"resource": "nodes"}), "is not namespaced"),
        (json!({"resource": "roles", "group": "rbac.authorization.k8s.io"}), "always uses the 'Propagate' mode"),
        (json!({"resource": "secret"}), "duplicate"),
    ];
    for (entry, words) in refusals {
        denied(admin.configure(json!([{"resource": "secrets"}, entry])).await, 422, words);
    }
    admin.create("Secret org/key", json!({})).await?;
    admin.create("Secret a2/key", json!({})).await?;
    let with_mode = |mode| json!([{"resource": "secrets", "mode": mode}]);
    for before in [json!([]), with_mode("Ignore"), with_mode("Remove"), with_mode("AllowPropagate")] {
        admin.configure(before).await?;
        denied(
            admin.configure(json!([{"resource": "secrets"}])).await,
            409,
            "would overwrite user-created object(s): Secret a2/key",
        );
    }
    admin.configure(with_mode("Ignore")).await?;
    // The status cannot tell when admission knows, since it may still show the Ignore of the loop above.
    let opt_in = async || admin.patch("Secret org/key", selector("all", "true")).await.map(|_| true);
    until("the type to be ignored", opt_in).await?;
    denied(admin.configure(with_mode("AllowPropagate")).await, 409, "user-created object(s): Secret a2/key");

    // An entry whose type has gone does not stand in the way of the others.
    let vanished = json!({"resource": "unicorns"});
    User::named(operator, &operator.user())?.configure(json!([vanished])).await?;
    admin.configure(json!([vanished, {"resource": "secrets", "mode": "Remove"}])).await.map(drop)
}

/// A user who administers exactly these namespaces, and can look at no others.
pub async fn admin_of(operator: &TestOperator, admin: &User, name: &str, namespaces: &[&str]) -> Result<User> {
    granted(operator, admin, name, "hnc-admin", namespaces).await
}

pub async fn granted(
    operator: &TestOperator,
    admin: &User,
    name: &str,
    role: &str,
    namespaces: &[&str],
) -> Result<User> {
    let user = User::named(operator, name)?;
    for namespace in namespaces {
        let mut grant = binding(role, name);
        grant["metadata"] = selector("none", "true")["metadata"].take();
        admin.create(&format!("RoleBinding {namespace}/{name}"), grant).await?;
        until("the grant to hold", async || user.get(&format!("Hierarchy {namespace}")).await.map(|_| true)).await?;
    }
    Ok(user)
}

#[track_caller]
pub fn unauthorized(result: Result<Value>, namespace: &str, role: &str) {
    denied(result, 401, &format!("is not authorized to modify the subtree of {namespace}, which is the {role}"));
}

async fn authorization(operator: &TestOperator, admin: &User) -> Result<()> {
    let refused = |result, user, namespace, role| {
        denied(
            result,
            401,
            &format!("User {user} is not authorized to modify the subtree of {namespace}, which is the {role}"),
        )
    };
    let tenant = admin_of(operator, admin, "tenant", &["a2", "born"]).await?;
    refused(tenant.set_parent("born", "org").await, "tenant", "org", "proposed parent");
    refused(tenant.set_parent("a2", "").await, "tenant", "org", "current root ancestor");
    refused(tenant.delete("Hierarchy a2").await.map(|()| Value::Null), "tenant", "org", "current root ancestor");
    refused(tenant.set_parent("a2", "born").await, "tenant", "org", "current root ancestor");
    refused(tenant.set_parent("a2", "a1").await, "tenant", "a", "most recent common ancestor");
    tenant.set("a2", json!({"allowCascadingDeletion": true})).await?;
    tenant.set_parent("born", "a2").await?;

    let lead = admin_of(operator, admin, "lead", &["a", "a2"]).await?;
    refused(lead.set_parent("a2", "b").await, "lead", "org", "most recent common ancestor");
    lead.set_parent("a2", "a1").await?;
    let boss = admin_of(operator, admin, "boss", &["org", "a2"]).await?;
    refused(boss.set_parent("a2", "other").await, "boss", "other", "proposed parent");
    boss.delete("Hierarchy a2").await?;

    // Only the manager's account can store these.
    let unchecked = User::named(operator, &operator.user())?;
    admin.has("Hierarchy a2", "/status/children", json!(["born"])).await?;
    for (parent, reason) in [("nowhere", "ParentMissing"), ("kube-system", "IllegalParent")] {
        unchecked.set_parent("a2", parent).await?;
        admin.has_reasons("Hierarchy a2", &[reason]).await?;
        denied(tenant.set_parent("born", "").await, 403, "has a critical condition");
        refused(tenant.set_parent("a2", "b").await, "tenant", "b", "proposed parent");
        tenant.set_parent("a2", "").await?;
    }
    Ok(())
}

async fn while_it_is_down(operator: &TestOperator, admin: &User) -> Result<()> {
    assert!(operator.check().await?.status.success());
    admin.roots(&["ending"]).await?;
    // Kubernetes begins to empty it 5 s later.
    admin.delete("Namespace ending").await?;
    operator.stop().await?;
    let relabel = async |name| admin.patch_subresource(name, "status", labels(json!({"by": "status"}))).await;
    denied(relabel("Namespace a").await, 500, "namespacesubresources.hnc.x-k8s.io");
    relabel("Namespace kube-system").await?;
    denied(admin.delete("RoleBinding a/lead").await, 500, "objects.hnc.x-k8s.io");
    denied(admin.create("Namespace late", json!({})).await, 500, "namespaces.hnc.x-k8s.io");
    denied(admin.patch("Namespace a", labels(json!({"a": "b"}))).await, 500, "namespaces.hnc.x-k8s.io");
    denied(admin.set_parent("a", "").await, 500, "hierarchyconfigurations.hnc.x-k8s.io");
    for namespace in ["kube-system", "hnc-system"] {
        admin.create(&format!("RoleBinding {namespace}/spare"), binding("view", "x")).await?;
        admin.delete(&format!("RoleBinding {namespace}/spare")).await?;
        admin.patch(&format!("Namespace {namespace}"), labels(json!({"still": "writable"}))).await?;
    }
    denied(admin.create("Anchor a/late", json!({})).await, 500, "subnamespaceanchors.hnc.x-k8s.io");
    denied(admin.configure(json!([])).await, 500, "hncconfigurations.hnc.x-k8s.io");
    admin.create("ConfigMap a/unlisted", json!({})).await?;
    admin.gone("Namespace ending").await
}
