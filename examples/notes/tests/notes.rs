use std::fs;

use anyhow::Result;
use unwedge_testkit::{Samples, TestOperator, until};

#[tokio::test]
async fn a_note_is_kept_on_disk_until_it_is_deleted() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let operator = TestOperator::builder(env!("CARGO_BIN_EXE_notes")).env("NOTES_DIR", folder.path()).start().await?;
    let plane = operator.plane();
    Samples::load("samples")?.apply(plane).await?;
    plane.kubectl(["wait", "--for=condition=Ready", "note/shopping", "--timeout=2m"]).await?;
    let path = plane.kubectl(["get", "note/shopping", "-o=jsonpath={.status.path}"]).await?;
    let is_right = async || Ok(fs::read_to_string(&path)? == "Bread\nOlives\n");
    assert!(is_right().await?);

    fs::write(&path, "Cake")?;
    until("the text to be repaired", &is_right).await?;
    fs::remove_file(&path)?;
    until("the file to return", &is_right).await?;

    plane.kubectl(["delete", "note/shopping", "--timeout=2m"]).await?;
    assert_eq!(fs::read_dir(folder.path())?.count(), 0);
    Ok(())
}
