use std::{fs, time::Duration};

use anyhow::{Context, Result};
use unwedge_testkit::{
    Samples,
    drill::{self, Drills},
};

use crate::rig::operator;

#[tokio::test]
async fn a_drill_spoils_an_object_past_its_mutator() -> Result<()> {
    let file = tempfile::NamedTempFile::with_suffix(".yaml")?;
    fs::write(&file, "{apiVersion: test.unwedge.dev/v1, kind: Widget, metadata: {name: w}, spec: {}}")?;
    let drills = Drills::new(operator("webhooks/reconciled"), Samples::load(&file)?);
    let undecodable = drill::ALL.iter().find(|drill| drill.name == "undecodable").context("no such drill")?;
    let outcome = drills.fault_duration(Duration::from_secs(1)).run(undecodable).await;
    assert!(outcome.failures.is_empty() && outcome.time_to_heal.is_some(), "{outcome:#?}");
    Ok(())
}
