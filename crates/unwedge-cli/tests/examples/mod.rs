//! Builds the workspace's examples.

use std::{env, path::PathBuf};

use anyhow::{Context, Result};
use cargo_metadata::Message;
use tokio::process::Command;

pub async fn program(name: &str) -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    // A build script that watches these would be run again.
    for (name, _) in
        env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        cargo.env_remove(name);
    }
    let built = cargo.args(["build", "--workspace", "--bin", name, "--message-format=json"]).output().await?;
    let program = Message::parse_stream(&built.stdout[..]).find_map(|message| match message {
        Ok(Message::CompilerArtifact(artifact)) if artifact.target.name == name => artifact.executable,
        _ => None,
    });
    program.map(PathBuf::from).with_context(|| String::from_utf8_lossy(&built.stderr).into_owned())
}
