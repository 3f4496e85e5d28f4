//! The ConfigMap in the manifests, through installs and upgrades.

use std::process::{Command, Output};

use anyhow::Result;
use serde_json::{Value, json};
use unwedge_testkit::until;

use super::{example, problem, set};
use crate::rig::{PROGRAM, Rig, operator};

fn manifests(variant: &str, greeting: &str) -> Result<Output> {
    Ok(Command::new(PROGRAM).arg("manifests").env("OPERATOR", variant).env("DEFAULT_GREETING", greeting).output()?)
}

#[tokio::test]
async fn applying_the_manifests_again_or_a_newer_release_keeps_the_settings_and_is_no_edit() -> Result<()> {
    let rig = Rig::start(operator("settings/speaker")).await?;
    let (plane, file) = (rig.plane(), tempfile::NamedTempFile::new()?);
    rig.put("reader", json!({})).await?;
    set(&rig, json!({"loud": "true"})).await?;
    let own = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "widgets-settings"}, "data": {"greeting": "mine"}});
    std::fs::write(&file, own.to_string())?;
    let path = file.path().to_string_lossy();
    plane.kubectl(["apply", "--server-side", "--field-manager=settings", "-n=widgets", "-f", &path]).await?;
    let ways: [&[&str]; 2] = [&[], &["--server-side", "--force-conflicts"]];
    for (round, (flags, release)) in ways.iter().flat_map(|flags| [(flags, "hello"), (flags, "newer")]).enumerate() {
        let yaml = String::from_utf8(manifests("settings/speaker", release)?.stdout)?;
        assert!(yaml.contains("  _example: |\n"), "{yaml}");
        std::fs::write(&file, yaml)?;
        plane.kubectl([&["apply", "-f", &*path], *flags].concat()).await?;
        assert!(example(&rig).await?.contains(&format!("# What to say.\ngreeting: \"{release}\"\n")));
        // Once this has been read, so has the apply.
        set(&rig, json!({"time-limit": format!("{round}s")})).await?;
        rig.reads("reader", &format!("mine {:?} true", std::time::Duration::from_secs(round as u64))).await?;
        rig.calm().await?;
    }
    assert!(rig.logs().iter().all(|line| line["reason"] != "ExampleEdited"));

    // As the fix says, applying them again undoes an edit.
    set(&rig, json!({"_example": format!("{}\nloud: maybe", example(&rig).await?)})).await?;
    problem(&rig, "ExampleEdited").await?;
    plane.kubectl(["apply", "-f", &path]).await?;
    rig.calm().await?;

    let role: Value = serde_json::from_str(&plane.kubectl(["get", "role/widgets", "-n=widgets", "-o=json"]).await?)?;
    let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["widgets-settings"], "verbs": ["list", "watch"]});
    assert_eq!(role["rules"], json!([rule]));
    assert!(rig.check().await?.status.success());

    let levels = Rig::start(operator("settings/levels-only").plane(plane).name("terse").namespace("elsewhere")).await?;
    set(&levels, json!({"log-level": "debug"})).await?;
    until("a debug line", async || Ok(levels.logs().iter().any(|line| line["level"] == "DEBUG"))).await
}

#[test]
fn a_type_that_cannot_hold_settings_stops_the_program() -> Result<()> {
    let output = manifests("settings/unfit", "")?;
    let complaint = String::from_utf8(output.stderr)?;
    assert!(!output.status.success() && complaint.contains("not a struct"), "{complaint}");
    Ok(())
}
