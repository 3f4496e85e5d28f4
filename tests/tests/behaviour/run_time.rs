//! Controllers and types that come and go while the operator runs.

use anyhow::Result;
use serde_json::json;
use unwedge::status::WatchState;
use unwedge_testkit::until;

use crate::rig::{GADGETS, Rig, gadgets, operator};

const GADGET: &str = "{apiVersion: test.unwedge.dev/v1, kind: Gadget, metadata: {name: g}}";

async fn is(rig: &Rig, state: WatchState) -> Result<()> {
    until("the watch's state", async || {
        Ok(rig.status().await?.watches.iter().any(|it| it.resource == GADGETS && it.state == state))
    })
    .await
}

fn open_files(rig: &Rig) -> Result<usize> {
    Ok(std::fs::read_dir(format!("/proc/{}/fd", rig.pid()?)).map(Iterator::count).unwrap_or_default())
}

#[tokio::test]
async fn a_run_time_type_is_followed_through_its_whole_life() -> Result<()> {
    let rig = Rig::start(operator("run-time").controller_manager()).await?;
    rig.put("gadget", json!({"text": GADGETS})).await?;
    is(&rig, WatchState::Absent).await?;
    rig.plane().apply(&gadgets(&["v1"])).await?;
    rig.cause(|cause| cause.reason == "Forbidden").await?;
    let role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole,
        metadata: {name: gadgets, labels: {unwedge.dev/aggregate-to: widgets}},
        rules: [{apiGroups: [test.unwedge.dev], resources: [gadgets], verbs: [list, watch]}]}";
    rig.plane().apply(role).await?;
    rig.calm().await?;
    let files = open_files(&rig)?;

    for _ in 0..3 {
        rig.plane().apply(GADGET).await?;
        rig.reads("g", "test.unwedge.dev/v1").await?;
        rig.plane().delete_crd(GADGETS).await?;
        is(&rig, WatchState::Absent).await?;
        let status = rig.status().await?;
        assert!(status.ready && status.healthy);
        assert_eq!(
            status.watches.iter().filter(|it| it.resource == GADGETS).map(|it| it.objects).collect::<Vec<_>>(),
            [0]
        );
        rig.plane().apply(&gadgets(&["v1"])).await?;
        rig.reads("g", "gone").await?;
        is(&rig, WatchState::Synced).await?;
        rig.calm().await?;
    }
    assert!(open_files(&rig)? <= files + 2);
    rig.passes_reach("any text: g", 1).await?;

    rig.plane().apply(GADGET).await?;
    rig.plane().apply(&gadgets(&["v1", "v2"])).await?;
    rig.plane().serve_version(GADGETS, "v1", false).await?;
    rig.reads("g", "test.unwedge.dev/v2").await?;

    rig.delete("gadget").await?;
    until("the controller and its watch to go", async || {
        let status = rig.status().await?;
        Ok(status.controllers.len() == 2 && status.watches.iter().all(|watch| watch.resource != GADGETS))
    })
    .await?;
    assert_eq!(rig.metric("controller_runtime_reconcile_total", &[("controller", "gadget")]).await?, None);
    let before = rig.lines("read").len();
    rig.put("gadget", json!({"text": GADGETS})).await?;
    until("a pass by the new controller", async || Ok(rig.lines("read").len() > before)).await
}
