//! Temporary folders.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Child,
};

use anyhow::{Context, Result};
use tempfile::TempDir;

/// A private folder that is removed when it is dropped, or when this process dies.
pub(crate) struct Scratch {
    folder: TempDir,
    undertaker: Child,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        Self::inside(&std::env::temp_dir()).context("set TMPDIR to a folder that you can write to")
    }

    pub fn inside(parent: &Path) -> Result<Self> {
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("unwedge-").permissions(private).tempdir_in(parent)?;
        // The pause lets the processes that write here die first.
        let undertaker = super::undertaker(r#"sleep 1; rm -rf -- "$1""#, folder.path().as_os_str())?;
        Ok(Self { folder, undertaker })
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Replaces a file in one step, so that no reader sees half of it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let (draft, path) = (self.join(&format!("{name}.new")), self.join(name));
        let written = fs::write(&draft, content).and_then(|()| fs::rename(&draft, &path));
        written.with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.undertaker.kill().ok();
        self.undertaker.wait().ok();
    }
}
