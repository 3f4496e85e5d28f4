//! Builds the workspace's examples.

use std::path::PathBuf;

use anyhow::{Context, Result};
use cargo_metadata::Message;
use unwedge_testkit::cargo;

pub async fn program(name: &str) -> Result<PathBuf> {
    let built = cargo().args(["build", "--workspace", "--bin", name, "--message-format=json"]).output().await?;
    let program = Message::parse_stream(&built.stdout[..]).find_map(|message| match message {
        Ok(Message::CompilerArtifact(artifact)) if artifact.target.name == name => artifact.executable,
        _ => None,
    });
    program.map(PathBuf::from).with_context(|| String::from_utf8_lossy(&built.stderr).into_owned())
}
