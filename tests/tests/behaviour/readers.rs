//! What reads answer, and when they refuse to.

use anyhow::Result;
use serde_json::json;
use unwedge::status::{State, SubjectKind, WatchState};
use unwedge_testkit::{ControlPlane, Rights, until};

use crate::rig::{Rig, WIDGETS, leave_alone, namespaces, operator};

#[tokio::test]
async fn each_way_of_reading_answers_and_subscribes() -> Result<()> {
    let rig = Rig::start(operator("readers")).await?;
    for way in ["all", "label", "index", "named", "slim", "metadata", "cluster"] {
        rig.reads(way, "").await?;
    }
    rig.namespaces(&["a", "b"]).await?;
    let red = |text| json!({"metadata": {"labels": {"colour": "red"}}, "spec": {"text": text}});
    rig.put_object("a/one", red("wanted")).await?;
    rig.put_object("b/two", red("other")).await?;
    rig.put("a/three", json!({"text": "wanted"})).await?;
    rig.plane().kubectl(["create", "secret", "generic", "password", "-n=a", "--from-literal=k=v"]).await?;
    rig.plane().kubectl(["create", "configmap", "settings", "-n=widgets", "--from-literal=speed=9"]).await?;
    rig.plane().kubectl(["create", "secret", "generic", "typed", "-n=a", "--type=a,b=c"]).await?;
    let expected = [
        ("field", "a/typed"),
        ("all", "a/one a/three b/two"),
        ("namespace", "a/one a/three"),
        ("label", "a/one b/two"),
        ("watch-label", "a/one b/two"),
        ("selector", "a/three"),
        ("index", "a/one a/three"),
        ("slim", "wanted"),
        ("named", "speed"),
        ("metadata", "apiVersion kind metadata"),
        ("cluster", "b"),
    ];
    for (way, found) in expected {
        rig.reads(way, found).await?;
    }

    rig.calm().await?;
    let before = rig.lines("read").len();
    rig.put("b/four", json!({})).await?;
    rig.reads("selector", "a/three b/four").await?;
    leave_alone(1).await;
    let mut woken: Vec<_> = rig.lines("read")[before..].iter().map(|line| line["name"].to_string()).collect();
    woken.sort();
    assert_eq!(woken, [r#""all""#, r#""selector""#]);

    rig.put("a/one", json!({"text": "changed"})).await?;
    rig.delete("a/three").await?;
    for (way, found) in
        [("label", "b/two"), ("watch-label", "b/two"), ("index", ""), ("slim", "changed"), ("namespace", "a/one")]
    {
        rig.reads(way, found).await?;
    }

    let watches = rig.status().await?.watches;
    let selectors: Vec<_> =
        watches.iter().filter(|it| it.resource == WIDGETS).map(|it| it.selector.as_deref()).collect();
    assert_eq!(selectors, [None, Some("colour=red")]);
    let as_operator = format!("--as={}", rig.user());
    assert!(rig.plane().kubectl(["get", "configmaps", "-n=widgets", &as_operator]).await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_forbidden_namespace_is_unknown_and_not_empty_and_joins_later() -> Result<()> {
    let plane = ControlPlane::start().await?;
    plane.apply(&namespaces(&["closed", "unwatched"])).await?;
    let mut rig = Rig::install(operator("scripted").plane(&plane).flag("--watch-namespaces=default,closed")).await?;
    rig.revoke(Rights::Namespace("closed")).await?;
    rig.put("open", json!({"act": "card", "text": "served"})).await?;
    rig.put("peeks", json!({"act": "copy-from", "text": "closed"})).await?;
    rig.put("strays", json!({"act": "copy-from", "text": "unwatched"})).await?;
    rig.put("closed/later", json!({})).await?;
    rig.put("unwatched/never", json!({})).await?;
    rig.run().await?;

    rig.card_says("open", "served").await?;
    let waiting = rig.stuck("peeks", "Forbidden").await?;
    assert_eq!(waiting.state, State::Waiting);
    assert!(waiting.examples[0].message.starts_with("the watch of configmaps in namespace closed is broken"));
    let broken = rig.cause(|cause| cause.subject == SubjectKind::Watch && cause.count == 2).await?;
    let fixes: Vec<_> = broken.examples.iter().filter_map(|problem| problem.fix.as_deref()).collect();
    assert!(fixes.iter().any(|fix| fix.contains("the verb list on configmaps in namespace closed")), "{fixes:?}");
    assert_eq!(
        rig.stuck("strays", "Failed").await?.examples[0].message,
        "configmaps are not watched in namespace unwatched"
    );
    assert!(!rig.is_ready().await? && rig.is_live().await?);

    rig.reinstall().await?;
    rig.done("peeks").await?;
    rig.done("closed/later").await?;
    rig.ready().await?;
    assert_eq!(rig.passes("never"), 0);
    Ok(())
}

#[tokio::test]
async fn an_undecodable_object_is_named_and_costs_only_itself() -> Result<()> {
    let mut rig = Rig::install(operator("scripted")).await?;
    rig.plane().loosen_schema(WIDGETS).await?;
    let spoil = async |rig: &Rig, name| {
        until("the schema to loosen", async || rig.put(name, json!({"size": "huge"})).await.map(|()| true)).await
    };
    spoil(&rig, "born-bad").await?;
    rig.put_many("good", 100, json!({"act": "card", "text": "served"})).await?;
    rig.run().await?;
    until("the good ones", async || Ok(rig.lines("end").len() == 100)).await?;

    spoil(&rig, "good-7").await?;
    for name in ["born-bad", "good-7"] {
        let message = rig.stuck(name, "Undecodable").await?.examples.remove(0).message;
        assert_eq!(message, format!("cannot decode Widget default/{name} at spec.size: invalid type, expected i32"));
    }
    rig.card_says("good-7", "served").await?;
    let status = rig.status().await?;
    assert!(status.healthy && status.ready);
    assert!(
        status.watches.iter().any(|it| it.resource == WIDGETS && (it.state, it.objects) == (WatchState::Synced, 101))
    );

    rig.put("good-7", json!({"act": "card", "text": "mended"})).await?;
    rig.card_says("good-7", "mended").await?;
    rig.delete("born-bad").await?;
    rig.calm().await
}

#[tokio::test]
async fn an_index_that_cannot_place_an_object_says_so_and_gives_no_partial_answer() -> Result<()> {
    let rig = Rig::start(operator("readers")).await?;
    rig.plane().loosen_schema(WIDGETS).await?;
    until("the schema to loosen", async || {
        rig.put("odd", json!({"text": "wanted", "size": "huge"})).await.map(|()| true)
    })
    .await?;
    rig.reads("index", "default/odd").await?;

    rig.put("odd", json!({"text": ["wanted"]})).await?;
    let cause = rig.cause(|cause| cause.reason == "Undecodable").await?;
    assert!(cause.examples[0].name == "index" && cause.examples[0].message.contains("Widget default/odd at spec.text"));
    rig.reads("index", "default/odd").await?;
    rig.reads("all", "default/odd").await?;
    rig.put("odd", json!({"text": "other"})).await?;
    rig.reads("index", "").await?;
    rig.calm().await
}
