//! Pollers, streams, periodic passes, rate limits, and namespaces that come and go.

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use unwedge_testkit::{Rights, until};

use crate::rig::{Rig, leave_alone, operator};

#[tokio::test]
async fn the_world_outside_wakes_passes_and_has_its_own_health() -> Result<()> {
    let rig = Rig::start(operator("outside")).await?;
    rig.cause(|cause| cause.examples[0].name == "ledger").await?;
    rig.write_file("ledger", "a=1\nb=1")?;
    rig.reads("b", "1").await?;
    rig.write_file("ledger", "a=1\nc=2")?;
    rig.reads("b", "nothing").await?;
    rig.reads("c", "2").await?;
    until("the recheck", async || Ok(rig.lines("read").iter().filter(|line| line["name"] == "a").count() > 1)).await?;
    leave_alone(1).await;
    // One for the value, and one to see what that pass has done.
    assert_eq!(rig.lines("read").iter().filter(|line| line["name"] == "a").count(), 2);

    rig.write_file("file", "one")?;
    rig.put("w", json!({"act": "poll", "text": "file"})).await?;
    rig.reads("w", "one").await?;
    rig.write_file("file", "two")?;
    rig.reads("w", "two").await?;
    rig.switch("file", false)?;
    assert!(rig.stuck("w", "Failed").await?.examples[0].message.contains("No such file"));
    rig.write_file("file", "three")?;
    rig.reads("w", "three").await?;
    rig.delete("w").await?;
    until("the polling to stop", async || {
        let before = rig.lines("fetch").len();
        leave_alone(1).await;
        Ok(rig.lines("fetch").len() == before)
    })
    .await?;

    rig.write_file("letter", "mailed")?;
    rig.passes_reach("mailed", 1).await?;
    rig.switch("deaf", true)?;
    rig.cause(|cause| cause.examples[0].name == "mailbox" && cause.examples[0].message == "the mailbox is closed")
        .await?;
    rig.switch("deaf", false)?;
    rig.write_file("letter", "mailed")?;
    rig.passes_reach("mailed", 2).await?;

    rig.put("ticking", json!({})).await?;
    rig.passes_reach("ticking", 4).await?;
    rig.passes_reach("limited-10", 1).await?;
    let last: Timestamp = rig.lines("begin").iter().find(|line| line["name"] == "limited-10").unwrap()["timestamp"]
        .as_str()
        .unwrap()
        .parse()?;
    assert!(last.duration_since(rig.status().await?.started).as_millis() >= 1999);
    rig.calm().await
}

#[tokio::test]
async fn namespaces_join_and_leave_and_leaving_is_no_deletion() -> Result<()> {
    let rig = Rig::start(operator("labelled-namespaces")).await?;
    rig.namespaces(&["a", "b"]).await?;
    for key in ["a/one", "b/two", "three"] {
        rig.put(key, json!({})).await?;
    }
    rig.reads("census", "").await?;
    rig.plane().kubectl(["label", "namespace", "a", "b", "managed=yes"]).await?;
    rig.reads("census", "a/one b/two").await?;
    rig.cause(|cause| cause.reason == "Member" && cause.count == 2).await?;

    let mut listed = Rig::install(operator("listed-namespaces").plane(rig.plane()).name("listed")).await?;
    listed.run().await?;
    listed.cause(|cause| (&*cause.examples[0].name, &*cause.reason) == ("census", "NotSynced")).await?;
    assert!(listed.lines("read").is_empty() && !listed.status().await?.healthy && !listed.is_ready().await?);
    for (names, found) in [("b", "b/two"), ("a", "a/one"), ("", "")] {
        listed.put("listed/list", json!({"text": names})).await?;
        listed.reads("census", found).await?;
    }
    listed.calm().await?;

    rig.plane().kubectl(["label", "namespace", "a", "b", "managed-"]).await?;
    rig.reads("census", "").await?;
    rig.calm().await?;
    until("their watches to stop", async || {
        Ok(rig.status().await?.watches.iter().filter(|it| it.required).count() == 2)
    })
    .await?;
    assert!(rig.lines("read").iter().all(|line| line["found"] != "gone" && line["name"] != "three"));

    rig.revoke(Rights::Type("namespaces")).await?;
    rig.proxy().cut();
    rig.cause(|cause| (&*cause.examples[0].name, &*cause.reason) == ("census", "Forbidden")).await?;
    rig.reinstall().await?;
    rig.calm().await?;

    rig.plane().kubectl(["label", "namespace", "b", "managed=yes"]).await?;
    rig.stuck("b/two", "Member").await?;
    rig.delete("b/two").await?;
    rig.reads("two", "gone").await
}
