use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use kube::api::WatchEvent;
use unwedge_testkit::{ControlPlane, until};

use crate::plane::{CAT, CRD};

#[tokio::test]
async fn history_can_be_rewound_and_expired() -> Result<()> {
    let plane = ControlPlane::start().await?;
    let map = |name| format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}");
    let maps = plane.apply(&map("kept")).await?[0].api(plane.client());
    let snapshot = plane.snapshot().await?;
    plane.advance_revision_past(plane.revision().await? + 200).await?;
    plane.apply(&map("lost")).await?;
    let old_revision = plane.revision().await?;

    plane.restore(&snapshot).await?;
    assert!(maps.get_opt("kept").await?.is_some() && maps.get_opt("lost").await?.is_none());
    let revision = plane.revision().await?;
    assert!(revision < old_revision);

    plane.compact().await?;
    let first = maps.watch(&Default::default(), &revision.to_string()).await?.boxed().try_next().await?;
    assert!(matches!(&first, Some(WatchEvent::Error(status)) if status.code == 410), "{first:?}");
    Ok(())
}

#[tokio::test]
async fn types_can_be_unserved_loosened_and_deleted() -> Result<()> {
    let plane = ControlPlane::start().await?;
    let cats = plane.apply(&format!("{CRD}---\n{CAT}")).await?[1].api(plane.client());
    let count = async || cats.list(&Default::default()).await.ok().map(|list| list.items.len());

    plane.serve_version("cats.example.com", "v1", false).await?;
    assert_eq!(count().await, None);
    plane.serve_version("cats.example.com", "v1", true).await?;
    assert_eq!(count().await, Some(1));

    let odd = CAT.replace("kind:", "spec: 7, kind:");
    assert!(plane.apply(&odd).await.is_err());
    plane.loosen_schema("cats.example.com").await?;
    until("the odd cat to be stored", async || plane.apply(&odd).await.map(|_| true)).await?;

    plane.delete_crd("cats.example.com").await?;
    assert_eq!(count().await, None);
    plane.apply(CRD).await?;
    assert_eq!(count().await, Some(0));
    Ok(())
}

#[tokio::test]
async fn a_throttled_user_gets_429_until_it_is_lifted() -> Result<()> {
    let plane = ControlPlane::start().await?;
    let token = plane.token("default", "hasty").await?;
    let http = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build()?;
    let get = async || http.get(format!("https://{}/api", plane.address())).bearer_auth(&token).send().await;

    let throttle = plane.throttle("system:serviceaccount:default:hasty").await?;
    for _ in 0..5 {
        let answer = get().await?;
        assert_eq!(answer.status(), 429);
        assert!(answer.headers().contains_key("retry-after"));
    }
    throttle.lift().await?;
    until("the user to be served", async || Ok(get().await?.status() == 200)).await
}
