mod replicas;

use anyhow::{Result, ensure};
use kube::{Api, api::PostParams};
use serde_json::{Map, Value, json};
use unwedge_testkit::{TestOperator, until};

use crate::{plugin::Hns, rig::*};

const WEBHOOKS: &str = "Webhooks hnc-validating-webhook-configuration";

fn generated(namespace: &str) -> String {
    format!("ResourceQuota {namespace}/hrq.hnc.x-k8s.io")
}

fn hard(limits: Value) -> Value {
    json!({"spec": {"hard": limits}})
}

/// Waits until Kubernetes enforces these limits in a namespace.
async fn limited(admin: &User, namespace: &str, limits: Value) -> Result<()> {
    admin.has(&generated(namespace), "/status/hard", limits).await
}

/// Waits until all that was booked is recounted.
async fn at_rest(admin: &User) -> Result<()> {
    until("the ledgers to have no claims", async || {
        let all = admin.list("ConfigMap ").await?;
        Ok(all.iter().filter_map(|it| it["data"]["ledger"].as_str()).all(|it| it.contains(r#""claims":{}"#)))
    })
    .await?;
    until("the recounts to be over", async || {
        let all = admin.list("ResourceQuota ").await?;
        Ok(!all.iter().any(|it| json!([it["spec"], it["status"]]).to_string().contains("hnc.x-k8s.io/recount")))
    })
    .await
}

/// For a create that a recount may hold up or outdate. A false 403 fails the test.
async fn admits(admin: &User, secret: &str) -> Result<()> {
    until("the create to pass", async || {
        let refusal = admin.create(&format!("Secret {secret}"), json!({})).await.err().map(|it| it.to_string());
        assert!(!refusal.as_ref().is_some_and(|it| it.contains("exceeded hierarchical")), "{refusal:?}");
        ensure!(refusal.is_none(), "{refusal:?}");
        Ok(true)
    })
    .await
}

/// For what follows a change that another watch has yet to bring.
async fn refuses(admin: &User, secret: &str, words: &str) -> Result<()> {
    until(&format!("the refusal {words:?}"), async || {
        let refusal = admin.create(&format!("Secret {secret}"), json!({})).await.err().map(|it| it.to_string());
        ensure!(
            refusal.as_ref().is_some_and(|it| it.contains(&words.replace('"', "\\\"")) || it.contains(words)),
            "{refusal:?}"
        );
        Ok(true)
    })
    .await
}

#[tokio::test]
async fn quotas_follow_the_tree() -> Result<()> {
    let (mut operator, admin) = start(manager().flag("--enable-hrq").controller_manager()).await?;
    admin.roots(&["org", "apart", "figures"]).await?;
    admin.grow(&["org>team", "team/api", "org>ops"]).await?;
    nested(&operator, &admin).await?;
    moved(&admin).await?;
    failed_create(&admin).await?;
    spelt_as_the_server_does(&admin).await?;
    taken_over(&mut operator, &admin).await?;
    restored(&operator, &admin).await?;
    stored_without_admission(&operator, &admin).await?;

    for plural in ["hierarchyconfigurations", "subnamespaceanchors", "hierarchicalresourcequotas"] {
        admin.delete(&format!("Crd {plural}.hnc.x-k8s.io")).await?;
    }
    for object in [generated("org"), generated("api"), "ConfigMap hnc-system/hnc-quota-ledger-org".into()] {
        admin.gone(&object).await?;
    }
    admin.has("ResourceQuota org/own", "/spec/hard/pods", json!("1")).await
}

async fn nested(operator: &TestOperator, admin: &User) -> Result<()> {
    denied(admin.create("Quota org/bad", hard(json!({"nonsense": 1}))).await, 422, "nonsense");
    denied(admin.create("Quota org/bad", hard(json!({"pods": -1}))).await, 422, ".spec.hard");
    denied(admin.create("Quota org/bad", hard(json!({"cpu": "1e1.5"}))).await, 422, "is not a quantity");
    denied(admin.create("Quota org/bad", scoped()).await, 422, "scopes are not supported");

    admin.create("Secret ops/before", json!({})).await?;
    admin.create("Quota org/cap", hard(json!({"secrets": 4, "limits.memory": "1Gi"}))).await?;
    admin.create("Quota team/own", hard(json!({"secrets": "2", "cpu": "0.5"}))).await?;
    for namespace in ["org", "ops"] {
        limited(admin, namespace, json!({"secrets": "4", "limits.memory": "1Gi"})).await?;
    }
    for namespace in ["team", "api"] {
        limited(admin, namespace, json!({"secrets": "2", "limits.memory": "1Gi", "cpu": "500m"})).await?;
    }
    admin.has("Quota org/cap", "/status/requestsSummary", json!("secrets: 1/4")).await?;
    admin.has("Quota team/own", "/status/used", json!({"secrets": "0", "cpu": "0"})).await?;
    assert!(admin.get(&generated("apart")).await?.is_null());

    for (secret, used) in [("team/a", 1), ("api/a", 2)] {
        // The API server's own cache of the quota may lag, and it would then count nothing.
        operator.plane().admission_settled().await?;
        admits(admin, secret).await?;
        admin.has("Quota team/own", "/status/used/secrets", json!(used.to_string())).await?;
    }
    let figures = "requested: secrets=1, used: secrets=2, limited: secrets=2";
    let words = format!(r#"exceeded hierarchical quota in namespace "team": "own", {figures}"#);
    refuses(admin, "api/b", &words).await?;
    let secrets = Api::<k8s_openapi::api::core::v1::Secret>::namespaced(admin.0.clone(), "ops");
    let trial = serde_json::from_value(json!({"metadata": {"name": "trial"}}))?;
    secrets.create(&PostParams { dry_run: true, field_manager: None }, &trial).await?;
    admits(admin, "ops/a").await?;
    admin.has("Quota org/cap", "/status/used", json!({"secrets": "4", "limits.memory": "0"})).await?;
    refuses(admin, "api/b", r#"in namespace "org": "cap", requested: secrets=1, used: secrets=4"#).await?;

    let table = Hns::run_with(&operator.plane().kubeconfig(), "hrq -n org").await?.1;
    assert!(table.contains("secrets: 4/4   limits.memory: 0/1Gi"), "{table}");
    let table = operator.plane().kubectl(["get", "hrq", "-n", "org"]).await?;
    assert!(table.contains("secrets: 4/4") && table.contains("limits.memory: 0/1Gi"), "{table}");
    Ok(())
}

async fn moved(admin: &User) -> Result<()> {
    admin.set_parent("ops", "apart").await?;
    admin.gone(&generated("ops")).await?;
    admin.has("Quota org/cap", "/status/used/secrets", json!("2")).await?;
    admits(admin, "org/a").await?;
    // Excess that moves in is shown, and stops only what would add to it.
    admin.set_parent("ops", "org").await?;
    admin.has("Quota org/cap", "/status/requestsSummary", json!("secrets: 5/4")).await?;
    refuses(admin, "org/b", "exceeded hierarchical quota").await?;
    admin.delete("Secret ops/a").await?;
    admin.delete("Anchor team/api").await?;
    admin.gone("Namespace api").await?;
    admin.has("Quota org/cap", "/status/used/secrets", json!("3")).await?;
    admits(admin, "org/b").await?;
    admin.delete("Quota team/own").await?;
    admin.grow(&["team/api"]).await?;
    for namespace in ["team", "api"] {
        limited(admin, namespace, json!({"secrets": "4", "limits.memory": "1Gi"})).await?;
    }
    admin.gone("ConfigMap hnc-system/hnc-quota-ledger-team").await?;
    admin.has("Quota org/cap", "/status/used/secrets", json!("4")).await
}

/// Kubernetes by itself would free it after five minutes.
async fn failed_create(admin: &User) -> Result<()> {
    admin.delete("Secret org/b").await?;
    admin.has("Quota org/cap", "/status/used/secrets", json!("3")).await?;
    refuses(admin, "org/a", "already exists").await?;
    admin.has(&generated("org"), "/status/used/secrets", json!("1")).await?;
    until("the room to come free", async || admin.create("Secret team/b", json!({})).await.map(|_| true)).await?;
    admin.has("Quota org/cap", "/status/used/secrets", json!("4")).await
}

async fn spelt_as_the_server_does(admin: &User) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    let suffixes: Vec<_> = ",n,u,m,k,M,G,T,Ki,Mi,Gi,Ti,Pi,Ei,e0,e1,E2,e+3,e7,e-1,e-3,e-12".split(',').collect();
    let edges = "0 0Gi 0.0001 1000m 1024Ki 1023Ki 0.5Ki 1.0001Ki 0.0001Ki 8Ei 9223372036854775808 999E 1000P .5 5.";
    let mut texts: Vec<String> = edges.split(' ').map(String::from).collect();
    for _ in 0..400 {
        let whole = random.u64(..1000) * [1, 1, 1000, 1024][random.usize(..4)];
        let fraction =
            ["", "", ".0", ".5", ".125", &format!(".{:07}", random.u32(..10_000_000))][random.usize(..6)].to_owned();
        texts.push(format!("{whole}{fraction}{}", suffixes[random.usize(..suffixes.len())]));
    }
    // The server repeats some spellings as they came. With this many digits it spells the number itself.
    let padded = |text: &String| {
        let (number, suffix) = text.split_at(text.find(|c: char| c.is_alphabetic()).unwrap_or(text.len()));
        format!("{number}{}{}{suffix}", if number.contains('.') { "" } else { "." }, "0".repeat(20))
    };
    let named = |texts: Vec<String>| -> Map<_, _> {
        texts.into_iter().enumerate().map(|(at, text)| (format!("kubernetes.io/r{at}"), json!(text))).collect()
    };
    let reference = hard(named(texts.iter().map(padded).collect()).into());
    let theirs = admin.create("ResourceQuota apart/reference", reference).await?["spec"]["hard"].take();
    admin.create("Quota figures/all", hard(named(texts.clone()).into())).await?;
    admin.sees("Quota figures/all", |it| json!(it["status"]["hard"].is_object()), json!(true)).await?;
    let ours = admin.get("Quota figures/all").await?["status"]["hard"].take();
    for (resource, text) in named(texts) {
        assert_eq!(ours[&resource], theirs[&resource], "{text}");
    }
    admin.has(&generated("figures"), "/spec/hard", theirs).await?;
    admin.delete("Quota figures/all").await?;
    admin.gone(&generated("figures")).await?;
    admin.gone("ConfigMap hnc-system/hnc-quota-ledger-figures").await
}

/// HNC keeps no ledger, and may have spelt a figure otherwise.
async fn taken_over(operator: &mut TestOperator, admin: &User) -> Result<()> {
    let ledger = "ConfigMap hnc-system/hnc-quota-ledger-org";
    at_rest(admin).await?;
    idle(operator).await?;
    operator.stop().await?;
    admin.delete(ledger).await?;
    admin.patch(&generated("team"), hard(json!({"limits.memory": "1073741824"}))).await?;
    let status =
        json!({"hard": {"secrets": 4, "limits.memory": "1073741824"}, "limitsSummary": "limits.memory: 0/1073741824"});
    admin.patch("Quota org/cap", json!({"status": status})).await?;
    let before = writes(operator)?.len();
    operator.run().await?;
    operator.ready().await?;
    admin.has(ledger, "/data/format", json!("1")).await?;
    idle(operator).await?;
    let mut since = writes(operator)?.split_off(before);
    since.retain(|write| write.contains("resourcequotas "));
    assert_eq!(since, [""; 0]);
    refuses(admin, "api/c", "used: secrets=4").await
}

async fn restored(operator: &TestOperator, admin: &User) -> Result<()> {
    admin.configure(json!([{"resource": "resourcequotas"}])).await?;
    admin.create("ResourceQuota org/own", hard(json!({"pods": 1}))).await?;
    admin.inherits("ResourceQuota api/own", "org").await?;
    let bare =
        json!({"metadata": {"labels": null, "annotations": null}, "spec": {"hard": {"secrets": "9", "pods": "9"}}});
    admin.patch(&generated("org"), bare).await?;
    admin.delete(&generated("ops")).await?;
    let marks = |it: &Value| {
        let (metadata, notes) = (&it["metadata"], &it["metadata"]["annotations"]);
        let is_hashed = notes["hnc.x-k8s.io/limits-hash"].is_string();
        json!([metadata["labels"], notes["propagate.hnc.x-k8s.io/none"], is_hashed, it["spec"]["hard"]])
    };
    let wanted = json!([
        {"hnc.x-k8s.io/hrq": "true"}, "true", true, {"secrets": "4", "limits.memory": "1Gi"},
    ]);
    for namespace in ["org", "ops"] {
        admin.sees(&generated(namespace), marks, wanted.clone()).await?;
    }
    idle(operator).await?;
    assert!(admin.get(&generated("api")).await?["metadata"]["labels"][INHERITED_FROM].is_null());

    let ledger = "ConfigMap hnc-system/hnc-quota-ledger-org";
    admin.patch(ledger, json!({"data": {"ledger": "damaged"}})).await?;
    let is_mended = |it: &Value| json!(it["data"]["ledger"].as_str().is_some_and(|it| it.contains(r#""secrets":"4""#)));
    admin.sees(ledger, is_mended, json!(true)).await
}

fn scoped() -> Value {
    let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": ["high"]});
    json!({"spec": {"hard": {"pods": 1}, "scopeSelector": {"matchExpressions": [scope]}}})
}

async fn stored_without_admission(operator: &TestOperator, admin: &User) -> Result<()> {
    admin.delete(WEBHOOKS).await?;
    operator.plane().admission_settled().await?;
    admin.create("Quota apart/scoped", scoped()).await?;
    admin.has_event("apart", "scoped", "QuotaNotEnforced", "scopes are not supported").await?;
    admin.create("Quota team/bad", hard(json!({"nonsense": 1}))).await?;
    let words = r#"could not create/update lower-level ResourceQuota in namespace "api""#;
    for (namespace, name) in [("team", "bad"), ("org", "cap")] {
        admin.has_event(namespace, name, "CannotWriteResourceQuota", words).await?;
    }
    // The limits above still reach a new subnamespace, which is not ready without the others.
    admin.create("Anchor team/late", json!({})).await?;
    limited(admin, "late", json!({"secrets": "4", "limits.memory": "1Gi"})).await?;
    admin.has("Anchor team/late", "/status/conditions/0/reason", json!("QuotaPending")).await?;
    admin.delete("Quota team/bad").await?;
    admin.has("Anchor team/late", "/status/conditions/0/status", json!("True")).await?;
    let is_reported = async || Ok(operator.status().await?.causes.iter().any(|it| it.reason == "QuotaNotEnforced"));
    until("the scoped quota to be a problem", is_reported).await?;
    assert!(admin.get(&generated("apart")).await?.is_null());
    Ok(())
}
