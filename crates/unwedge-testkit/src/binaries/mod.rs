//! Finds etcd, kube-apiserver, kube-controller-manager, kubectl and Helm.

mod download;
mod pinned;

use std::{
    env,
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use etcetera::BaseStrategy;
use pinned::{Choice, HELM, KUBERNETES, PLATFORM, Package};

const OWN_BINARIES: &str =
    "set KUBEBUILDER_ASSETS to a folder that holds etcd, kube-apiserver, kube-controller-manager and kubectl";

/// The folder that holds the control plane's programs.
pub(crate) struct Binaries(PathBuf);

impl Binaries {
    /// `KUBEBUILDER_ASSETS`, or else the user's cache, which is filled on first use.
    pub async fn find() -> Result<Self> {
        match own_folder()? {
            Some(folder) => Ok(Self(folder)),
            None => Ok(Self(cached(&KUBERNETES, OWN_BINARIES).await?)),
        }
    }

    /// Only those who ask for it download it.
    pub async fn helm() -> Result<PathBuf> {
        match own_folder()?.map(|folder| folder.join("helm")).filter(|helm| helm.is_file()) {
            Some(helm) => Ok(helm),
            None => Ok(cached(&HELM, &format!("{OWN_BINARIES}, and helm")).await?.join("helm")),
        }
    }

    pub fn path(&self, program: &str) -> Result<PathBuf> {
        let path = self.0.join(program);
        ensure!(path.is_file(), "there is no {program} in {}; {OWN_BINARIES}, or unset it", self.0.display());
        Ok(path)
    }
}

fn own_folder() -> Result<Option<PathBuf>> {
    let folder = env::var_os("KUBEBUILDER_ASSETS").filter(|folder| !folder.is_empty());
    Ok(folder.map(std::path::absolute).transpose()?)
}

fn wanted(choice: &Choice) -> String {
    env::var_os(choice.variable).unwrap_or_default().to_string_lossy().into_owned()
}

/// The chosen release's folder in the user's cache, filled. `otherwise` says how to do without.
async fn cached(choice: &'static Choice, otherwise: &str) -> Result<PathBuf> {
    let (release, os, arch) = (choice.release(&wanted(choice))?, env::consts::OS, env::consts::ARCH);
    ensure!((os, arch) == ("linux", "x86_64"), "no programs are pinned for {os} on {arch}; {otherwise}");
    let home = etcetera::choose_base_strategy().context("there is no home folder; set HOME")?;
    let folder = home.cache_dir().join(format!("unwedge/{}-{PLATFORM}", release.folder));
    let filled = fill(&folder, release.packages).await;
    filled.with_context(|| {
        format!("cannot download into {} (XDG_CACHE_HOME moves it; or {otherwise})", folder.display())
    })?;
    Ok(folder)
}

async fn fill(folder: &Path, packages: &'static [Package]) -> Result<()> {
    let is_missing = |package: &&Package| package.programs.iter().any(|program| !folder.join(program).is_file());
    if !packages.iter().any(|package| is_missing(&package)) {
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
    for package in packages {
        if is_missing(&package) {
            let url = download::channel_url(PLATFORM, package.file);
            download::install(package, &url, folder).await.context(package.file)?;
        }
    }
    Ok(())
}
