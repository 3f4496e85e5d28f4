//! The kit's drills, for contenders that have no `/statusz`. Each returns the moment from which recovery is timed.

use std::time::Instant;

use anyhow::Result;
use futures::future::{LocalBoxFuture, join_all};
use k8s_openapi::api::{
    core::v1::{ConfigMap, ServiceAccount},
    rbac::v1::ClusterRoleBinding,
};
use kube::{Api, CustomResourceExt, Resource, ResourceExt};
use serde_json::json;
use unwedge_bench_common::Widget;
use unwedge_testkit::{Direction, Proxy, Snapshot, until};

use super::rig::{ACCOUNT, Rig};
use crate::stage::{self, HOME, ROLE};

/// More than a ping and less than any write.
const PART_OF_A_WRITE_BYTES: usize = 150;
/// Far more revisions than the server's own restart and its wait for the contenders use up.
const LOST_REVISIONS: u64 = 500;

pub struct Script {
    /// The kit's drill of this name gives the description and the target.
    pub name: &'static str,
    /// Whether the contenders are running, and settled, before it begins.
    pub starts_settled: bool,
    pub run: for<'a> fn(&'a mut Rig<'_>) -> LocalBoxFuture<'a, Result<Instant>>,
}

macro_rules! scripts {
    ($($name:literal, $script:ident, $starts_settled:literal;)*) => {
        &[$(Script { name: $name, starts_settled: $starts_settled, run: |rig| Box::pin($script(rig)) }),*]
    };
}

pub const ALL: &[Script] = scripts! {
    "crd-deleted", crd_deleted, true;
    "crd-absent-at-start", crd_absent_at_start, false;
    "version-unserved", version_unserved, true;
    "rbac-all", rbac_all, true;
    "rbac-at-start", rbac_at_start, false;
    "account-recreated", account_recreated, true;
    "api-server-down", api_server_down, true;
    "history-expired", history_expired, true;
    "throttled", throttled, true;
    "black-hole", black_hole, true;
    "black-hole-mid-write", black_hole_mid_write, true;
    "black-hole-all", black_hole_all, true;
    "etcd-restored", etcd_restored, true;
    "etcd-overtaken", etcd_overtaken, true;
    "undecodable", undecodable, false;
};

async fn crd_deleted(rig: &Rig<'_>) -> Result<Instant> {
    rig.plane().delete_crd(Widget::crd_name()).await?;
    // As the garbage collector would.
    let client = rig.plane().client();
    for child in Api::<ConfigMap>::all(client.clone()).list(&Default::default()).await? {
        if let (Some(namespace), false) = (child.namespace(), child.owner_references().is_empty()) {
            let children = Api::<ConfigMap>::namespaced(client.clone(), &namespace);
            children.delete(&child.name_any(), &Default::default()).await?;
        }
    }
    bring_crd_back(rig).await
}

async fn crd_absent_at_start(rig: &mut Rig<'_>) -> Result<Instant> {
    rig.plane().delete_crd(Widget::crd_name()).await?;
    rig.start()?;
    bring_crd_back(rig).await
}

async fn bring_crd_back(rig: &Rig<'_>) -> Result<Instant> {
    rig.endure().await;
    let lifted = Instant::now();
    rig.stage.install().await?;
    rig.recreate_widgets().await?;
    rig.edit().await.map(|()| lifted)
}

async fn version_unserved(rig: &Rig<'_>) -> Result<Instant> {
    let (crd, version) = (Widget::crd_name(), Widget::version(&()));
    rig.plane().serve_version(crd, &version, false).await?;
    rig.endure().await;
    rig.plane().serve_version(crd, &version, true).await?;
    edit_at_once(rig).await
}

async fn rbac_all(rig: &Rig<'_>) -> Result<Instant> {
    revoke(rig).await?;
    grant_again(rig).await
}

async fn rbac_at_start(rig: &mut Rig<'_>) -> Result<Instant> {
    revoke(rig).await?;
    rig.start()?;
    grant_again(rig).await
}

async fn revoke(rig: &Rig<'_>) -> Result<()> {
    Api::<ClusterRoleBinding>::all(rig.plane().client()).delete(ROLE, &Default::default()).await?;
    rig.cut_once_refused(403).await
}

async fn grant_again(rig: &Rig<'_>) -> Result<Instant> {
    endure_then(rig, rig.stage.install()).await
}

async fn account_recreated(rig: &Rig<'_>) -> Result<Instant> {
    Api::<ServiceAccount>::namespaced(rig.plane().client(), HOME).delete(ACCOUNT, &Default::default()).await?;
    rig.cut_once_refused(401).await?;
    endure_then(rig, rig.renew_token()).await
}

async fn api_server_down(rig: &Rig<'_>) -> Result<Instant> {
    rig.plane().stop_api_server().await;
    rig.endure().await;
    rig.plane().start_api_server().await?;
    edit_at_once(rig).await
}

async fn history_expired(rig: &Rig<'_>) -> Result<Instant> {
    cut_off_while(rig, async {
        rig.edit().await?;
        rig.plane().compact().await
    })
    .await
}

async fn throttled(rig: &Rig<'_>) -> Result<Instant> {
    let throttle = rig.plane().throttle(&stage::user(ACCOUNT)).await?;
    rig.proxies().for_each(Proxy::cut);
    endure_then(rig, throttle.lift()).await
}

async fn black_hole(rig: &Rig<'_>) -> Result<Instant> {
    rig.proxies().for_each(Proxy::black_hole_existing);
    edit_at_once(rig).await
}

async fn black_hole_mid_write(rig: &Rig<'_>) -> Result<Instant> {
    rig.proxies().for_each(|proxy| proxy.freeze_each_after(Direction::ToServer, PART_OF_A_WRITE_BYTES));
    let since = edit_at_once(rig).await?;
    until("a connection of each to freeze", async || Ok(rig.proxies().all(|proxy| proxy.frozen() > 0))).await?;
    Ok(since)
}

async fn black_hole_all(rig: &Rig<'_>) -> Result<Instant> {
    rig.proxies().for_each(Proxy::black_hole_all);
    endure_then(rig, async { rig.proxies().try_for_each(Proxy::restore) }).await
}

async fn etcd_restored(rig: &mut Rig<'_>) -> Result<Instant> {
    let snapshot = run_ahead_of_a_snapshot(rig).await?;
    rig.plane().stop_api_server().await;
    rig.endure().await;
    rig.plane().restore(&snapshot).await?;
    edit_at_once(rig).await
}

async fn etcd_overtaken(rig: &mut Rig<'_>) -> Result<Instant> {
    let snapshot = run_ahead_of_a_snapshot(rig).await?;
    cut_off_while(rig, async {
        let old_revision = rig.plane().revision().await?;
        rig.plane().restore(&snapshot).await?;
        // This edit gets revisions that the contenders believe they have seen.
        rig.edit().await?;
        rig.plane().advance_revision_past(old_revision).await
    })
    .await
}

async fn run_ahead_of_a_snapshot(rig: &mut Rig<'_>) -> Result<Snapshot> {
    let snapshot = rig.plane().snapshot().await?;
    rig.plane().advance_revision_past(rig.plane().revision().await? + LOST_REVISIONS).await?;
    rig.edit().await?;
    rig.settle().await?;
    Ok(snapshot)
}

/// The bad object is there from the start and stays. What is timed is its neighbour.
async fn undecodable(rig: &mut Rig<'_>) -> Result<Instant> {
    rig.plane().loosen_schema(Widget::crd_name()).await?;
    for path in rig.paths(1) {
        let spoil = async || rig.stage.patch(path, json!({"spec": "spoilt"})).await.map(|()| true);
        until("the schema to loosen", spoil).await?;
    }
    rig.edit().await?;
    rig.start()?;
    Ok(Instant::now())
}

/// Makes the change, lets the fault last, and lifts it.
async fn endure_then(rig: &Rig<'_>, lift: impl Future<Output = Result<()>>) -> Result<Instant> {
    rig.edit().await?;
    rig.endure().await;
    let lifted = Instant::now();
    lift.await.map(|()| lifted)
}

/// Where no change can be made during the fault, or the fault is never lifted.
async fn edit_at_once(rig: &Rig<'_>) -> Result<Instant> {
    let since = Instant::now();
    until("the server to take an edit", async || rig.edit().await.map(|()| true)).await.map(|()| since)
}

async fn cut_off_while(rig: &Rig<'_>, meanwhile: impl Future<Output = Result<()>>) -> Result<Instant> {
    join_all(rig.proxies().map(Proxy::refuse)).await;
    tokio::join!(meanwhile, rig.endure()).0?;
    rig.proxies().try_for_each(Proxy::restore)?;
    Ok(Instant::now())
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_script_is_of_a_drill_in_the_kit() {
        for script in super::ALL {
            assert!(unwedge_testkit::drill::named(script.name).is_ok(), "{}", script.name);
        }
    }
}
