//! Finds etcd, kube-apiserver, kube-controller-manager and kubectl.

mod download;

use std::{
    env,
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use etcetera::BaseStrategy;

/// A package of the conda-forge channel, and the programs that are taken from it.
struct Package {
    file: &'static str,
    sha256: &'static str,
    programs: &'static [&'static str],
}

const PLATFORM: &str = "linux-64";
const CACHE_FOLDER: &str = "unwedge/kubernetes-1.34.3-etcd-3.4.16-linux-64";
const PACKAGES: [Package; 3] = [
    Package {
        file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
        sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        programs: &["kube-apiserver", "kube-controller-manager"],
    },
    Package {
        file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
        sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
        programs: &["kubectl"],
    },
    Package {
        file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
        sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
        programs: &["etcd"],
    },
];

const OWN_BINARIES: &str =
    "set KUBEBUILDER_ASSETS to a folder that holds etcd, kube-apiserver, kube-controller-manager and kubectl";

/// The folder that holds the control plane's programs.
pub(crate) struct Binaries(PathBuf);

impl Binaries {
    /// `KUBEBUILDER_ASSETS`, or else the user's cache, which is filled on first use.
    pub async fn find() -> Result<Self> {
        if let Some(folder) = env::var_os("KUBEBUILDER_ASSETS").filter(|folder| !folder.is_empty()) {
            return Ok(Self(std::path::absolute(folder)?));
        }
        let (os, arch) = (env::consts::OS, env::consts::ARCH);
        ensure!((os, arch) == ("linux", "x86_64"), "no control plane is pinned for {os} on {arch}; {OWN_BINARIES}");
        let home = etcetera::choose_base_strategy().context("there is no home folder; set HOME")?;
        let folder = home.cache_dir().join(CACHE_FOLDER);
        fill(&folder).await.with_context(|| {
            let folder = folder.display();
            format!("cannot download the control plane into {folder} (XDG_CACHE_HOME moves it; or {OWN_BINARIES})")
        })?;
        Ok(Self(folder))
    }

    pub fn path(&self, program: &str) -> Result<PathBuf> {
        let path = self.0.join(program);
        ensure!(path.is_file(), "there is no {program} in {}; {OWN_BINARIES}, or unset it", self.0.display());
        Ok(path)
    }
}

async fn fill(folder: &Path) -> Result<()> {
    let is_missing = |package: &&Package| package.programs.iter().any(|program| !folder.join(program).is_file());
    if !PACKAGES.iter().any(|package| is_missing(&package)) {
        return Ok(());
    }
    fs::create_dir_all(folder)?;
    // Tests start together. One downloads, and the others then find nothing missing.
    let lock = File::create(folder.join("download.lock"))?;
    while let Err(error) = lock.try_lock() {
        match error {
            TryLockError::WouldBlock => tokio::time::sleep(std::time::Duration::from_millis(200)).await,
            TryLockError::Error(error) => return Err(error.into()),
        }
    }
    for package in &PACKAGES {
        if is_missing(&package) {
            let url = download::channel_url(PLATFORM, package.file);
            download::install(package, &url, folder).await.context(package.file)?;
        }
    }
    Ok(())
}
