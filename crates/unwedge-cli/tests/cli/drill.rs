use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::harness::Desk;

/// Speed is left out: a crowded machine may be late, but must get there.
#[tokio::test]
async fn faults_of_each_kind_are_reported_and_healed() -> Result<()> {
    let names = ["crd-deleted", "rbac-type", "rbac-namespace", "throttled", "black-hole-mid-write", "etcd-overtaken"];
    let desk = Desk::new()?;
    let only = format!("--only={}", names.join(","));
    let ended =
        desk.run(&["drill", "-p=tomcat-operator", "--fault-duration=2s", "--secure-metrics", "-ojson", &only]).await?;
    let report: Value = serde_json::from_str(&ended.stdout).with_context(|| format!("{ended:#?}"))?;
    assert_eq!(ended.code == Some(0), report["passed"] == true, "{ended:#?}");
    for (index, name) in names.into_iter().enumerate() {
        let drill = &report["drills"][index];
        assert_eq!((&drill["name"], &drill["failures"]), (&json!(name), &json!([])), "{drill:#}");
        assert!(drill["timeToReport"].is_number() && drill["timeToHeal"].is_number(), "{drill:#}");
    }
    assert!(report["drills"][1]["requests"].as_u64() > Some(0), "{report:#}");
    desk.is_left_clean().await
}

#[tokio::test]
async fn an_operator_that_asks_for_a_restart_misses() -> Result<()> {
    let args = ["drill", "-p=greeter", "--fault-duration=6s", "--only=rbac-all", "--", "--restart-after=1s"];
    let ended = Desk::new()?.run(&args).await?;
    assert_eq!(ended.code, Some(1), "{ended:#?}");
    assert!(ended.stdout.contains("rbac-all missed:") && ended.stdout.contains("/livez fails"), "{ended:#?}");
    Ok(())
}

#[tokio::test]
async fn an_example_converges_on_its_samples_alone() -> Result<()> {
    let desk = Desk::new()?;
    let ended = desk.run(&["drill", "-p=greeter", "--only=converge-kill,converge-lag,converge-skip"]).await?;
    assert_eq!(ended.code, Some(0), "{ended:#?}");
    for line in [
        r#"killed after the create of configmaps default/world-card in "apply them again": same"#,
        "with the watch of greetings.example.unwedge.dev delayed: same",
        r#"blind during "delete them" and "apply them again": same"#,
    ] {
        assert!(ended.stderr.contains(line), "{ended:#?}");
    }
    desk.is_left_clean().await
}

#[tokio::test]
async fn bad_input_is_refused_before_any_drill() -> Result<()> {
    let desk = Desk::new()?;
    desk.run(&["drill", "--only", "rbac"]).await?.assert_fails_with("rbac-all");
    desk.run(&["drill", "--fault-duration", "60"]).await?.assert_fails_with("with its unit, such as 90s");
    desk.run(&["drill", "--ignore", "data.password"]).await?.assert_fails_with("such as Secret:/data/password");
    let empty = desk.file("empty.yaml", "")?;
    desk.run(&["drill", "-p=greeter", "--samples", &empty]).await?.assert_fails_with("needs objects to reconcile");
    Ok(())
}
