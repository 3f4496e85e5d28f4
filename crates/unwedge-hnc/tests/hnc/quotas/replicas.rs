use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use serde_json::{Value, json};
use unwedge_testkit::{Endpoint, TestOperator, until};

use super::{at_rest, generated, hard, limited};
use crate::rig::*;

const PATH: &str = "/validate-hnc-x-k8s-io-v1alpha2-resourcesquotasstatus";
/// The first four are under both limits.
const NAMESPACES: [&str; 9] = ["team", "t1", "t2", "t3", "org", "o1", "o2", "o3", "o4"];
const ORG: usize = 60;
const TEAM: usize = 15;
const CLIENTS_EACH: usize = 3;

#[tokio::test]
async fn a_quota_holds_and_is_reached_with_three_replicas() -> Result<()> {
    let (leader, admin) = start(manager().flag("--enable-hrq").controller_manager()).await?;
    admin.roots(&["org"]).await?;
    admin.grow(&["org/team", "team/t1", "team/t2", "t2/t3", "org/o1", "org/o2", "o2/o3", "org>o4"]).await?;
    // These take the Service over, and the leader only counts.
    let servers = manager().plane(leader.plane()).flag("--enable-hrq").flag("--webhooks-only").name("servers");
    let first = servers.start().await?;
    let mut replicas = [first.replica()?, first.replica()?, first];
    for replica in &mut replicas[..2] {
        replica.run().await?;
        replica.ready().await?;
    }
    admin.create("Quota org/cap", hard(json!({"secrets": ORG, "services": 2}))).await?;
    admin.create("Quota team/cap", hard(json!({"secrets": TEAM}))).await?;
    for (at, namespace) in NAMESPACES.into_iter().enumerate() {
        let secrets = if at < 4 { TEAM } else { ORG }.to_string();
        limited(&admin, namespace, json!({"secrets": secrets, "services": "2"})).await?;
    }
    admin.has("Quota team/cap", "/status/used/secrets", json!("0")).await?;
    admin.has("Quota org/cap", "/status/used", json!({"secrets": "0", "services": "0"})).await?;
    leader.plane().admission_settled().await?;

    crowd(&replicas, &admin).await?;
    made_up(&replicas[0], &admin).await?;
    never_stored(&replicas, &admin).await
}

async fn secrets_in(admin: &User, namespaces: &[&str]) -> Result<usize> {
    let all = admin.list("Secret ").await?;
    Ok(all.iter().filter(|it| namespaces.iter().any(|namespace| it["metadata"]["namespace"] == *namespace)).count())
}

async fn crowd(replicas: &[TestOperator; 3], admin: &User) -> Result<()> {
    let mut round = 0;
    // Until it is refused.
    let client = async |name: String| {
        for n in 0..ORG {
            if admin.create(&format!("Secret {name}-{n}"), json!({})).await.is_err() {
                return;
            }
        }
    };
    until("the quota to be reached, and each replica to be called", async || {
        round += 1;
        // The API server refuses a batch whole, so the last places take single clients.
        let each = if round == 1 { CLIENTS_EACH } else { 1 };
        let names = NAMESPACES.iter().flat_map(|it| (0..each).map(move |at| format!("{it}/s{round}-{at}")));
        join_all(names.map(&client)).await;
        let (all, team) = (secrets_in(admin, &NAMESPACES).await?, secrets_in(admin, &NAMESPACES[..4]).await?);
        assert!(all <= ORG && team <= TEAM, "{all} in all, and {team} of the team's");
        for replica in replicas {
            let calls = replica.metric("controller_runtime_webhook_requests_total", &[("webhook", PATH)]).await?;
            if calls.unwrap_or_default() == 0.0 {
                replica.router()?.reconnect().await?;
                return Ok(false);
            }
        }
        Ok(all == ORG)
    })
    .await?;
    admin.has("Quota org/cap", "/status/used/secrets", json!(ORG.to_string())).await
}

/// Asks one replica for Services as the API server would, and stores nothing. Returns the refusal, or null.
async fn ask(replica: &TestOperator, admin: &User, namespace: &str, services: u32, is_dry_run: bool) -> Result<Value> {
    review(replica, &admin.get(&generated(namespace)).await?, services, is_dry_run).await
}

async fn review(replica: &TestOperator, old: &Value, services: u32, is_dry_run: bool) -> Result<Value> {
    let namespace = &old["metadata"]["namespace"];
    let mut new = old.clone();
    new["status"]["used"]["services"] = json!(services.to_string());
    let request = json!({
        "uid": "1", "operation": "UPDATE", "namespace": namespace, "name": "hrq.hnc.x-k8s.io", "subResource": "status",
        "userInfo": {"username": "system:apiserver"}, "dryRun": is_dry_run, "oldObject": old, "object": new,
    });
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
    let reply = replica.post(Endpoint::Webhooks, PATH, "application/json", review.to_string()).await?;
    ensure!(reply.code == 200, "{}", reply.body);
    Ok(serde_json::from_str::<Value>(&reply.body)?["response"]["status"].take())
}

/// A review of a quota that never was books nothing, and a claim for one does not last.
async fn made_up(replica: &TestOperator, admin: &User) -> Result<()> {
    const NEVER: u64 = 9_000_000_000_000_000_000;
    for (field, value) in [("/metadata/resourceVersion", NEVER), ("/status/used/services", 1)] {
        let mut old = admin.get(&generated("o1")).await?;
        *old.pointer_mut(field).context("no such field")? = json!(value.to_string());
        let refusal = review(replica, &old, 2, false).await?;
        assert_eq!(refusal["code"], 409, "{refusal}");
    }
    let name = "ConfigMap hnc-system/hnc-quota-ledger-org";
    until("the claim to be put in", async || {
        let map = admin.get(name).await?;
        let mut ledger: Value = serde_json::from_str(map["data"]["ledger"].as_str().unwrap_or_default())?;
        let one = json!({"services": "1"});
        ledger["claims"]["o1"] = json!({"version": NEVER, "from": {}, "to": one, "floor": one});
        let unchanged = json!({"resourceVersion": map["metadata"]["resourceVersion"]});
        admin.patch(name, json!({"metadata": unchanged, "data": {"ledger": ledger.to_string()}})).await.map(|_| true)
    })
    .await?;
    at_rest(admin).await
}

async fn never_stored([first, second, third]: &[TestOperator; 3], admin: &User) -> Result<()> {
    until("a dry run to fit", async || Ok(ask(first, admin, "o1", 2, true).await?.is_null())).await?;
    // The dry run took nothing, and the retries take nothing more.
    let old = admin.get(&generated("t1")).await?;
    let booked = &old["metadata"]["resourceVersion"];
    let voided = |it: &Value| it["metadata"]["annotations"]["hnc.x-k8s.io/voided-version"].clone();
    let is_voided = async || admin.get(&generated("t1")).await.map(|it| voided(&it) == *booked);
    for replica in [first, second, third] {
        let refusal = review(replica, &old, 2, false).await?;
        assert!(refusal.is_null() || is_voided().await?, "{refusal}");
    }
    until("the booking to take the room", async || {
        let refusal = ask(second, admin, "o1", 1, true).await?;
        Ok(refusal["message"].as_str().is_some_and(|it| it.contains("used: services=2")) || is_voided().await?)
    })
    .await?;

    third.proxy().black_hole_all();
    let refusal = ask(third, admin, "o2", 1, false).await?;
    assert!(
        refusal["code"] == 503 && refusal["message"].as_str().is_some_and(|it| it.contains("cannot book")),
        "{refusal}"
    );
    let is_reported = async || Ok(third.status().await?.causes.iter().any(|it| it.reason == "CannotBook"));
    until("the refusal to be a problem", is_reported).await?;

    until("the booking to come free", async || Ok(ask(first, admin, "o1", 2, true).await?.is_null())).await?;
    admin.sees(&generated("t1"), voided, booked.clone()).await
}
