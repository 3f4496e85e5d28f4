//! The drills: how each fault is brought about, and lifted.

use std::time::Duration;

use anyhow::{Result, ensure};
use kube::api::Patch;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Drill,
    checks::Reach,
    stage::{NotApplicable, SPARE_NAMESPACE, Stage},
};
use crate::{Direction, Rights, Snapshot, operator::UNCHECKED, until};

pub(super) const RBAC_NAMESPACE: &str = "rbac-namespace";

/// Makes a list long enough that its middle lies well past the handshake and the other lists.
const PADDING_BYTES: usize = 200_000;
/// More than a ping and less than any write.
const PART_OF_A_WRITE_BYTES: usize = 150;
/// Far more revisions than the servers' own restart uses up.
const LOST_REVISIONS: u64 = 500;

macro_rules! drills {
    ($($name:expr, $script:ident, $reason:literal, $report:literal, $heal:literal, $fault:literal;)*) => {
        &[$(Drill {
            name: $name,
            fault: $fault,
            reason: $reason,
            report_within: Duration::from_secs($report),
            heal_within: Duration::from_secs($heal),
            script: |stage| Box::pin($script(stage)),
        }),*]
    };
}

/// Every drill.
pub const ALL: &[Drill] = drills! {
    "crd-deleted", crd_deleted, "TypeMissing", 3, 4, "A CRD is deleted, and created again";
    "crd-absent-at-start", crd_absent_at_start, "TypeMissing", 3, 4, "The operator starts before its CRD exists";
    "version-unserved", version_unserved, "TypeMissing", 3, 4, "A CRD's version is no longer served";
    "rbac-type", rbac_type, "Forbidden", 3, 4, "The rights on one type are revoked";
    RBAC_NAMESPACE, rbac_namespace, "Forbidden", 3, 4, "The rights in one of several watched namespaces are revoked";
    "rbac-all", rbac_all, "Forbidden", 3, 4, "All rights are revoked";
    "rbac-at-start", rbac_at_start, "Forbidden", 3, 4, "The operator starts with no rights";
    "account-recreated", account_recreated, "Unauthorized", 3, 4, "The ServiceAccount is recreated, with a new token";
    "api-server-down", api_server_down, "Unreachable", 3, 5, "The API server is down";
    "history-expired", history_expired, "Unreachable", 3, 5, "etcd is compacted while the operator is cut off (410)";
    "throttled", throttled, "Throttled", 3, 5, "Every request is answered with 429";
    "black-hole", black_hole, "Unreachable", 20, 20, "Open connections fall silent";
    "black-hole-mid-list", black_hole_mid_list, "Unreachable", 20, 20, "A connection falls silent during a list";
    "black-hole-mid-write", black_hole_mid_write, "Unreachable", 20, 20, "A connection falls silent during a write";
    "black-hole-all", black_hole_all, "Unreachable", 20, 20, "Open and new connections fall silent";
    "etcd-restored", etcd_restored, "Unreachable", 3, 10, "etcd goes back to an older snapshot";
    "etcd-overtaken", etcd_overtaken, "Unreachable", 3, 10, "etcd goes back, and later writes pass the old revision";
    "undecodable", undecodable, "Undecodable", 3, 2, "One object does not fit the operator's type";
};

async fn crd_deleted(stage: &Stage) -> Result<()> {
    let crd = stage.custom_sample()?.type_name();
    stage.plane().delete_crd(&crd).await?;
    stage.endure(Reach::Type(crd)).await?;
    reinstall(stage).await
}

async fn crd_absent_at_start(stage: &mut Stage) -> Result<()> {
    let crd = stage.custom_sample()?.type_name();
    // In this order, so that the operator can remove its finalizers.
    stage.plane().delete_crd(&crd).await?;
    stage.operator.stop().await?;
    stage.start_afresh().await?;
    stage.endure(Reach::Type(crd)).await?;
    reinstall(stage).await
}

async fn version_unserved(stage: &Stage) -> Result<()> {
    let crd = stage.custom_sample()?.type_name();
    // All of them, since the operator may watch another than the sample's.
    let versions = stage.plane().served_versions(&crd).await?;
    stage.plane().serve_versions(&crd, &versions, false).await?;
    stage.endure(Reach::Type(crd.clone())).await?;
    let lifted = Instant::now();
    stage.plane().serve_versions(&crd, &versions, true).await?;
    stage.edit_all().await?;
    stage.heal(lifted).await
}

async fn rbac_type(stage: &Stage) -> Result<()> {
    let type_name = stage.first_sample().type_name();
    refused(stage, Rights::Type(&type_name), Reach::Type(type_name.clone())).await
}

async fn rbac_namespace(stage: &Stage) -> Result<()> {
    let has_copies = stage.reconciled.iter().any(|(id, _)| id.namespace.as_deref() == Some(SPARE_NAMESPACE));
    ensure!(has_copies, NotApplicable("the samples that it reconciles are not in a namespace".into()));
    refused(stage, Rights::Namespace(SPARE_NAMESPACE), Reach::Namespace(SPARE_NAMESPACE)).await
}

async fn rbac_all(stage: &Stage) -> Result<()> {
    refused(stage, Rights::All, Reach::Everything).await
}

async fn refused(stage: &Stage, rights: Rights<'_>, reach: Reach) -> Result<()> {
    stage.operator.revoke(rights).await?;
    stage.operator.proxy().cut();
    stage.endure(reach).await?;
    stage.edit_all().await?;
    reinstall(stage).await
}

async fn rbac_at_start(stage: &mut Stage) -> Result<()> {
    stage.operator.stop().await?;
    stage.operator.revoke(Rights::All).await?;
    stage.start_afresh().await?;
    stage.endure(Reach::Everything).await?;
    reinstall(stage).await
}

/// Lifts a fault by applying the manifests, and the samples that went with a CRD.
async fn reinstall(stage: &Stage) -> Result<()> {
    let lifted = Instant::now();
    stage.operator.reinstall().await?;
    // They may need the operator's conversion webhook.
    until("the samples to apply", async || stage.samples.apply(stage.plane()).await.map(|_| true)).await?;
    stage.heal(lifted).await
}

async fn account_recreated(stage: &Stage) -> Result<()> {
    stage.operator.delete_account().await?;
    stage.operator.proxy().cut();
    stage.endure(Reach::Everything).await?;
    stage.edit_all().await?;
    let lifted = Instant::now();
    stage.operator.renew_token().await?;
    stage.heal(lifted).await
}

async fn api_server_down(stage: &Stage) -> Result<()> {
    stage.plane().stop_api_server().await;
    stage.endure(Reach::Everything).await?;
    stage.plane().start_api_server().await?;
    let lifted = Instant::now();
    stage.edit_all().await?;
    stage.heal(lifted).await
}

async fn history_expired(stage: &Stage) -> Result<()> {
    stage.operator.proxy().refuse().await;
    let meanwhile = async {
        stage.edit_all().await?;
        stage.plane().compact().await
    };
    tokio::try_join!(stage.endure(Reach::Everything), meanwhile)?;
    reconnect(stage).await
}

async fn reconnect(stage: &Stage) -> Result<()> {
    stage.operator.proxy().restore()?;
    stage.heal(Instant::now()).await
}

async fn throttled(stage: &Stage) -> Result<()> {
    let throttle = stage.plane().throttle(&stage.operator.user()).await?;
    stage.operator.proxy().cut();
    stage.endure(Reach::Everything).await?;
    stage.edit_all().await?;
    let lifted = Instant::now();
    throttle.lift().await?;
    stage.heal(lifted).await
}

async fn black_hole(stage: &Stage) -> Result<()> {
    stage.operator.proxy().black_hole_existing();
    tokio::try_join!(stage.ride_out(), stage.edit_all()).map(drop)
}

async fn black_hole_mid_list(stage: &mut Stage) -> Result<()> {
    stage.annotate(&stage.first_sample(), "unwedge-drill-padding", &"x".repeat(PADDING_BYTES)).await?;
    stage.operator.stop().await?;
    stage.operator.proxy().freeze_after(Direction::ToClient, PADDING_BYTES / 2);
    stage.start_afresh().await?;
    frozen(stage).await?;
    stage.ride_out().await
}

async fn black_hole_mid_write(stage: &Stage) -> Result<()> {
    // New objects are the one thing that every operator has something to write about.
    // Backwards, since a Namespace takes the later samples with it. The operator may make a singleton anew.
    for (id, _) in stage.reconciled.iter().rev() {
        let objects = id.api(stage.operator.client());
        let uid = async || anyhow::Ok(objects.get_metadata_opt(&id.name).await?.and_then(|it| it.metadata.uid));
        let Some(deleted) = uid().await? else { continue };
        objects.delete(&id.name, &Default::default()).await?;
        until(&format!("{id} to go"), async || Ok(uid().await?.as_ref() != Some(&deleted))).await?;
    }
    stage.catch_up().await?;
    stage.operator.proxy().freeze_each_after(Direction::ToServer, PART_OF_A_WRITE_BYTES);
    stage.samples.apply(stage.plane()).await?;
    frozen(stage).await?;
    stage.ride_out().await
}

async fn frozen(stage: &Stage) -> Result<()> {
    until("a connection to freeze", async || Ok(stage.operator.proxy().frozen() > 0)).await
}

async fn black_hole_all(stage: &Stage) -> Result<()> {
    stage.operator.proxy().black_hole_all();
    stage.endure(Reach::Everything).await?;
    stage.edit_all().await?;
    reconnect(stage).await
}

async fn etcd_restored(stage: &Stage) -> Result<()> {
    let snapshot = run_ahead_of_a_snapshot(stage).await?;
    stage.plane().stop_api_server().await;
    stage.endure(Reach::Everything).await?;
    stage.plane().restore(&snapshot).await?;
    let lifted = Instant::now();
    stage.edit_all().await?;
    stage.heal(lifted).await
}

async fn etcd_overtaken(stage: &Stage) -> Result<()> {
    let snapshot = run_ahead_of_a_snapshot(stage).await?;
    stage.operator.proxy().refuse().await;
    let plane = stage.plane();
    let meanwhile = async {
        let old_revision = plane.revision().await?;
        plane.restore(&snapshot).await?;
        // These edits get revisions that the operator believes it has seen.
        stage.edit_all().await?;
        plane.advance_revision_past(old_revision).await
    };
    tokio::try_join!(stage.endure(Reach::Everything), meanwhile)?;
    reconnect(stage).await
}

async fn run_ahead_of_a_snapshot(stage: &Stage) -> Result<Snapshot> {
    let snapshot = stage.plane().snapshot().await?;
    stage.plane().advance_revision_past(stage.plane().revision().await? + LOST_REVISIONS).await?;
    stage.edit_all().await?;
    stage.catch_up().await?;
    Ok(snapshot)
}

async fn undecodable(stage: &Stage) -> Result<()> {
    let sample = stage.custom_sample()?;
    let spec = sample.api(stage.operator.client()).get(&sample.name).await?.data["spec"].take();
    ensure!(spec.is_object(), NotApplicable(format!("{sample} has no spec to spoil")));
    let is_converted = stage.plane().is_converted(&sample.type_name()).await?;
    ensure!(!is_converted, NotApplicable(format!("the server stores {sample} only if the webhook can convert it")));
    stage.plane().loosen_schema(&sample.type_name()).await?;
    let objects = sample.api(stage.plane().client_as(UNCHECKED, &["system:masters"])?);
    let set = async |spec: &Value| {
        objects.patch(&sample.name, &Default::default(), &Patch::Merge(json!({"spec": spec}))).await
    };
    until("the schema to loosen", async || Ok(set(&json!("spoilt")).await.map(|_| true)?)).await?;
    stage.endure(Reach::Object(sample.clone())).await?;
    let lifted = Instant::now();
    set(&spec).await?;
    stage.heal(lifted).await
}
