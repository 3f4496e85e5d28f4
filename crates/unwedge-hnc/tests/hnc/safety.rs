//! Takeovers, restarts, kills and replicas.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};
use unwedge_testkit::{Signal, TestOperator, until};

use crate::{
    certificates::{self, Issued},
    rig::*,
};

/// The version of each namespace, and of all that the manager keeps in them.
async fn versions(admin: &User) -> Result<BTreeMap<String, Value>> {
    let mut all = BTreeMap::new();
    for kind in ["Namespace ", "RoleBinding ", "Secret ", "Anchor "] {
        for it in admin.list(kind).await?.iter().map(|it| &it["metadata"]).filter(|it| it["namespace"] != "hnc-system")
        {
            all.insert(format!("{kind}{}/{}", it["namespace"], it["name"]), json!([it["uid"], it["resourceVersion"]]));
        }
    }
    Ok(all)
}

#[tokio::test]
async fn a_converged_cluster_is_taken_over_untouched_and_survives_kills() -> Result<()> {
    let mut operator = manager().controller_manager().run_flag("--lease-duration=3s").install().await?;
    let admin = User(operator.client());
    admin.delete("Webhooks hnc-validating-webhook-configuration").await?;
    operator.plane().admission_settled().await?;
    operator.plane().apply(include_str!("left-by-hnc.yaml")).await?;
    let (before, issued) = (versions(&admin).await?, Issued::by_hnc(&admin).await?);

    operator.run().await?;
    operator.ready().await?;
    admin.syncs("secrets", json!(["v1", "Propagate", 1, 2])).await?;
    operator.plane().kubectl(["wait", "subns", "--all", "-A", "--for=condition=Ready", "--timeout=60s"]).await?;
    idle(&operator).await?;
    // Anchors gain their condition, in one write each.
    let (anchors, mut after) = (admin.list("Anchor ").await?, versions(&admin).await?);
    after
        .iter_mut()
        .filter(|(name, _)| name.starts_with("Anchor"))
        .for_each(|(name, it)| it[1] = before[name][1].clone());
    assert_eq!(after, before);
    let mut written = writes(&operator)?;
    written
        .retain(|it| !["hnc-system", "webhookconfigurations", "hncconfigurations"].iter().any(|own| it.contains(own)));
    let is_for_anchors = written.iter().all(|it| it.starts_with("patch subnamespaceanchors"));
    assert!(is_for_anchors && written.len() == anchors.len(), "{written:?}");
    assert_eq!(admin.get("Webhooks hnc-validating-webhook-configuration").await?, Value::Null, "the off switch");

    operator.reinstall().await?;
    guards(&operator, "secrets").await?;
    until("the CA", async || Ok(admin.create("Namespace certified", json!({})).await.map(|_| true)?)).await?;
    admin.has_depths("certified", json!({"certified": 0})).await?;
    issued.is_still_trusted(&admin).await?;
    kills(&mut operator, &admin).await?;
    restart(&mut operator, &admin).await?;
    a_leaf(&operator, &admin).await?;
    skewed_watches(&operator, &admin).await?;
    pause(&mut operator, &admin).await?;
    replicas(operator, &admin).await
}

/// The manager is killed while it builds a subtree, and again while it starts.
async fn kills(operator: &mut TestOperator, admin: &User) -> Result<()> {
    let before = versions(admin).await?;
    for n in 0..30 {
        admin.create(&format!("Anchor team/t{n}"), json!({})).await?;
    }
    for _ in 0..2 {
        operator.signal(Signal::KILL)?;
        operator.wait().await?;
        operator.run().await?;
    }
    admin.syncs("secrets", json!(["v1", "Propagate", 1, 32])).await?;
    admin.syncs("rolebindings", json!(["v1", "Propagate", 1, 32])).await?;
    for n in 0..30 {
        admin.has(&format!("Anchor team/t{n}"), "/status/status", json!("Ok")).await?;
        admin.has(&format!("Hierarchy t{n}"), "/spec/parent", json!("team")).await?;
    }
    let after = versions(admin).await?;
    assert!(before.iter().all(|(object, version)| after.get(object) == Some(version)));
    assert!(!writes(operator)?.iter().any(|write| write.starts_with("delete")));
    Ok(())
}

async fn passes(operator: &TestOperator) -> Result<f64> {
    let mut passes = 0.0;
    for name in ["hnc_reconcilers_hierconfig_total", "hnc_reconcilers_object_total"] {
        passes += operator.metric(name, &[]).await?.unwrap_or_default();
    }
    Ok(passes)
}

async fn restart(operator: &mut TestOperator, admin: &User) -> Result<()> {
    admin.create("Role org/held", held(true)).await?;
    admin.has_event("org", "held", "CannotPropagateObject", "finalizers").await?;
    idle(operator).await?;
    operator.stop().await?;
    let before = writes(operator)?;
    operator.run().await?;
    operator.ready().await?;
    // One for each namespace, from the hierarchy's controller and from that of each of three types.
    let expected = 4 * admin.list("Namespace ").await?.len();
    until("all first passes", async || Ok(passes(operator).await? >= expected as f64)).await?;
    idle(operator).await?;
    assert_eq!(writes(operator)?[before.len()..], [""; 0]);
    Ok(())
}

/// Its parent has 32 descendants, and no controller may visit them.
async fn a_leaf(operator: &TestOperator, admin: &User) -> Result<()> {
    let before = (passes(operator).await?, writes(operator)?.len());
    admin.grow(&["org/leaf"]).await?;
    admin.inherits("Secret leaf/key", "org").await?;
    admin.inherits("RoleBinding leaf/admins", "org").await?;
    idle(operator).await?;
    let (passes, mut written) = (passes(operator).await? - before.0, writes(operator)?.split_off(before.1));
    written.retain(|write| !write.contains("hncconfigurations"));
    assert!(passes < 32.0 && written.len() <= 10, "{passes} passes, and {written:?}");
    Ok(())
}

/// While the manager is paused, another leader builds a subtree. Then the news of the copies overtakes that of the
/// parents, which waits behind large events in its own watch.
async fn skewed_watches(operator: &TestOperator, admin: &User) -> Result<()> {
    let (other, before) = (User::named(operator, &operator.user())?, writes(operator)?.len());
    let copy = json!({"metadata": {"labels": admin.get("Secret leaf/key").await?["metadata"]["labels"]}, "data": {"key": "c2VjcmV0"}});
    operator.signal(Signal::STOP)?;
    for n in 0..12 {
        other.patch("Hierarchy t0", annotations(json!({"ballast": n.to_string().repeat(100_000)}))).await?;
    }
    for n in 0..5 {
        other.create(&format!("Namespace late{n}"), labels(json!({tree_label("org"): "1"}))).await?;
        other.set_parent(&format!("late{n}"), "org").await?;
        other.create(&format!("Secret late{n}/key"), copy.clone()).await?;
    }
    operator.signal(Signal::CONT)?;
    for n in 0..5 {
        admin.inherits(&format!("RoleBinding late{n}/admins"), "org").await?;
        admin.has_depths(&format!("late{n}"), json!({"org": 1, format!("late{n}"): 0})).await?;
    }
    idle(operator).await?;
    let mut written = writes(operator)?.split_off(before);
    written.retain(|write| write.starts_with("delete"));
    assert_eq!(written, [""; 0]);
    Ok(())
}

/// As admins pause HNC. What they change meanwhile is followed once it is back.
async fn pause(operator: &mut TestOperator, admin: &User) -> Result<()> {
    operator.stop().await?;
    admin.delete("Webhooks hnc-validating-webhook-configuration").await?;
    operator.plane().admission_settled().await?;
    admin.set_parent("late0", "").await?;
    admin.delete("Secret late1/key").await?;
    operator.reinstall().await?;
    operator.run().await?;
    admin.gone("Secret late0/key").await?;
    admin.inherits("Secret late1/key", "org").await?;
    admin.gone("RoleBinding late0/admins").await?;
    admin.has_depths("late0", json!({"late0": 0})).await?;
    guards(operator, "secrets").await?;
    until("admission", async || admin.create("Role late0/back", json!({})).await.map(|_| true)).await
}

async fn replicas(mut operator: TestOperator, admin: &User) -> Result<()> {
    let mut standby = operator.replica()?;
    standby.run().await?;
    standby.ready().await?;
    assert_eq!(passes(&standby).await?, 0.0);
    // The calls go to both.
    for _ in 0..6 {
        denied(admin.delete("Secret leaf/key").await, 403, "cannot delete object propagated");
        denied(admin.create("Anchor org/team", json!({})).await, 409, "existing namespace");
    }
    let before = versions(admin).await?;
    operator.stop().await?;
    admin.create("Role org/handed-over", json!({})).await?;
    admin.inherits("Role t29/handed-over", "org").await?;
    idle(&standby).await?;
    assert_eq!(versions(admin).await?, before);

    operator.run().await?;
    operator.ready().await?;
    admin.create("Role org/last-words", json!({})).await?;
    standby.signal(Signal::KILL)?;
    standby.wait().await?;
    until("the other to admit", async || admin.create("Role org/orphaned", json!({})).await.map(|_| true)).await?;
    for role in ["Role t29/last-words", "Role t29/orphaned"] {
        admin.inherits(role, "org").await?;
    }
    idle(&operator).await?;
    assert_eq!(versions(admin).await?, before);

    operator.stop().await?;
    let (bystander, _) = start(manager().plane(operator.plane()).run_flag("--webhooks-only")).await?;
    denied(admin.delete("Secret leaf/key").await, 403, "cannot delete object propagated");
    admin.create("Role org/unheeded", json!({})).await?;
    idle(&bystander).await?;
    assert_eq!((passes(&bystander).await?, admin.get("Role leaf/unheeded").await?), (0.0, Value::Null));
    bystander.stop().await?;
    certificates::mounted(&operator, admin).await
}
