use std::time::Duration;

use anyhow::Result;
use unwedge_testkit::{
    Samples, TestOperator,
    checks::conversion::round_trips,
    drill::{self, Drills},
    until,
};

#[test]
fn no_version_loses_anything() -> Result<()> {
    round_trips(&cron::conversion(), include_str!("../samples/tasks.yaml"))
}

#[tokio::test]
async fn tasks_of_both_versions_are_defaulted_validated_and_scheduled() -> Result<()> {
    let operator = TestOperator::start(env!("CARGO_BIN_EXE_cron")).await?;
    let plane = operator.plane();
    Samples::load("samples")?.apply(plane).await?;
    let schedules = ["get", "cronjobs", "-o=jsonpath={range .items[*]}{.spec.schedule} {.spec.timeZone};{end}"];
    until("both CronJobs", async || Ok(plane.kubectl(schedules).await? == "0 3 * * * Etc/UTC;30 7 * * * Etc/UTC;"))
        .await?;

    let edit = async |spec: &str| {
        let patch = format!(r#"--patch={{"spec": {spec}}}"#);
        plane.kubectl(["patch", "tasks.v1.example.unwedge.dev/report", "--type=merge", &patch]).await
    };
    let refused = edit(r#"{"hour": 24, "command": "other"}"#).await.unwrap_err().to_string();
    assert!(refused.contains("spec.schedule.hour: must be") && refused.contains("spec.command: cannot"), "{refused}");
    // A client that knows only v1 does not lose the minute.
    edit(r#"{"hour": 8}"#).await?;
    until("the new hour", async || Ok(plane.kubectl(schedules).await?.contains("30 8 * * *"))).await?;

    // An apply removes what it no longer names, though a client of the other version owns a field too.
    plane.kubectl(["label", "tasks.v2.example.unwedge.dev/backup", "team=a"]).await?;
    for (zone, shown) in [(", zone: Asia/Tokyo", "0 3 * * * Asia/Tokyo"), ("", "0 3 * * * Etc/UTC")] {
        let head = "apiVersion: example.unwedge.dev/v1, kind: Task, metadata: {name: backup}";
        plane.apply(&format!("{{{head}, spec: {{command: pg_dump shop, hour: 3{zone}}}}}")).await?;
        until(shown, async || Ok(plane.kubectl(schedules).await?.contains(shown))).await?;
    }
    // The applier moves to v2.
    let head = "apiVersion: example.unwedge.dev/v2, kind: Task, metadata: {name: backup}";
    plane.apply(&format!("{{{head}, spec: {{command: pg_dump shop, schedule: {{hour: 4}}}}}}")).await?;
    until("the hour of v2", async || Ok(plane.kubectl(schedules).await?.contains("0 4 * * * Etc/UTC"))).await
}

/// These would edit a Task while nothing can convert it, or take away only a version that is not watched.
#[tokio::test]
async fn the_drills_allow_for_conversion() -> Result<()> {
    let drills = Drills::new(TestOperator::builder(env!("CARGO_BIN_EXE_cron")), Samples::load("samples")?);
    let drills = drills.fault_duration(Duration::from_secs(1));
    let run = async |name| drills.run(drill::ALL.iter().find(|drill| drill.name == name).unwrap()).await;
    let (unserved, refused, frozen, spoilt) =
        tokio::join!(run("version-unserved"), run("rbac-at-start"), run("black-hole-mid-list"), run("undecodable"));
    for outcome in [unserved, refused, frozen] {
        assert!(outcome.failures.is_empty() && outcome.time_to_heal.is_some(), "{outcome:#?}");
    }
    assert!(spoilt.skipped.is_some(), "{spoilt:#?}");
    Ok(())
}
