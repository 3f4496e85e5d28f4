//! Changes made while the manager is paused, which reach it out of order.

use anyhow::Result;
use serde_json::{Value, json};
use unwedge_testkit::{Signal, TestOperator};

use crate::rig::*;

pub async fn check(operator: &TestOperator, admin: &User) -> Result<()> {
    admin.roots(&["old", "new", "twig"]).await?;
    a_move_is_not_undone(operator, admin).await?;
    a_new_child_saves_its_parent(operator, admin).await?;
    another_leaders_copy_stays(operator, admin).await?;
    ignored_copies_stay(operator, admin).await?;
    each_overwrite_asks_anew(operator, admin).await
}

/// Makes changes of which those to the type of `late` arrive last, behind large events in their watch.
async fn lagging(
    operator: &TestOperator,
    admin: &User,
    late: &str,
    changes: impl Future<Output = Result<()>>,
) -> Result<()> {
    idle(operator).await?;
    operator.signal(Signal::STOP)?;
    for n in 0..16 {
        admin.patch(late, annotations(json!({"ballast": format!("{n:02}").repeat(100_000)}))).await?;
    }
    admin.patch(late, annotations(json!({"ballast": null}))).await?;
    changes.await?;
    operator.signal(Signal::CONT)
}

async fn a_move_is_not_undone(operator: &TestOperator, admin: &User) -> Result<()> {
    admin.grow(&["old/freed"]).await?;
    lagging(operator, admin, "Namespace twig", async {
        admin.patch("Namespace freed", annotations(json!({SUBNAMESPACE_OF: null}))).await?;
        admin.set_parent("freed", "new").await.map(drop)
    })
    .await?;
    admin.has_depths("freed", json!({"new": 1, "freed": 0})).await?;
    admin.has("Hierarchy freed", "/spec/parent", json!("new")).await
}

async fn a_new_child_saves_its_parent(operator: &TestOperator, admin: &User) -> Result<()> {
    admin.grow(&["old/stem"]).await?;
    lagging(operator, admin, "Hierarchy new", async {
        admin.set_parent("twig", "stem").await?;
        admin.delete("Anchor old/stem").await
    })
    .await?;
    admin.gone("Anchor old/stem").await?;
    assert_eq!(admin.get("Namespace stem").await?["status"]["phase"], "Active");
    admin.create("Anchor old/stem", json!({})).await?;
    admin.has_reasons("Hierarchy stem", &[]).await
}

async fn another_leaders_copy_stays(operator: &TestOperator, admin: &User) -> Result<()> {
    admin.create("Role old/both", json!({})).await?;
    admin.create("Role new/both", json!({})).await?;
    admin.inherits("Role freed/both", "new").await?;
    lagging(operator, admin, "Hierarchy new", async {
        admin.set_parent("freed", "old").await?;
        admin.patch("Role freed/both", labels(json!({INHERITED_FROM: "old"}))).await.map(drop)
    })
    .await?;
    admin.has_depths("freed", json!({"old": 1, "freed": 0})).await?;
    idle(operator).await?;
    assert!(!writes(operator)?.contains(&"update roles freed/both".into()));
    Ok(())
}

async fn ignored_copies_stay(operator: &TestOperator, admin: &User) -> Result<()> {
    admin.configure(json!([{"resource": "configmaps"}])).await?;
    for name in ["orphaned", "edited"] {
        admin.create(&format!("ConfigMap stem/{name}"), json!({})).await?;
        admin.inherits(&format!("ConfigMap twig/{name}"), "stem").await?;
    }
    lagging(operator, admin, "Config config", async {
        admin.configure(json!([{"resource": "configmaps", "mode": "Ignore"}])).await?;
        admin.patch("ConfigMap twig/edited", json!({"data": {"now": "mine"}})).await?;
        admin.delete("ConfigMap stem/orphaned").await
    })
    .await?;
    admin.syncs("configmaps", json!(["v1", "Ignore", null, null])).await?;
    assert_ne!(admin.get("ConfigMap twig/orphaned").await?, Value::Null);
    assert_eq!(admin.get("ConfigMap twig/edited").await?["data"], json!({"now": "mine"}));
    Ok(())
}

/// The second comes within the time for which other steps share an answer about the ancestors.
async fn each_overwrite_asks_anew(operator: &TestOperator, admin: &User) -> Result<()> {
    let asked = || -> Result<usize> {
        Ok(operator.requests()?.iter().filter(|it| it.verb == "get" && it.uri.contains("/old/hierarchyconf")).count())
    };
    let before = asked()?;
    for name in ["first", "second"] {
        admin.create(&format!("Role twig/{name}"), json!({})).await?;
        admin.create(&format!("Role stem/{name}"), json!({})).await?;
        admin.inherits(&format!("Role twig/{name}"), "stem").await?;
    }
    assert!(asked()? >= before + 2);
    Ok(())
}
