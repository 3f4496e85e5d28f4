//! Fetches one package, checks its hash, and takes its programs out.

use std::{
    fs::{self, File},
    io::{Read, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest;
use indicatif::{ProgressBar, ProgressStyle};
use rattler_conda_types::{Channel, ChannelConfig};

use super::Package;
use crate::host::Scratch;

const SILENCE: Duration = Duration::from_secs(120);

pub(super) fn channel_url(platform: &str, file: &str) -> String {
    let channel = Channel::from_name("conda-forge", &ChannelConfig::default_with_root_dir(PathBuf::new()));
    format!("{}{platform}/{file}", channel.base_url.as_str())
}

/// Each program appears in `folder` whole or not at all.
pub(super) async fn install(package: &'static Package, url: &str, folder: &Path) -> Result<()> {
    let scratch = Scratch::inside(folder)?;
    let found = fetch(url, package.file, &scratch.join(package.file)).await?;
    ensure!(found == package.sha256, "the download has the SHA-256 {found}, and not the pinned {}", package.sha256);
    let folder = folder.to_owned();
    tokio::task::spawn_blocking(move || {
        unpack(package, &scratch)?;
        for program in package.programs {
            let unpacked = scratch.join(program);
            File::open(&unpacked).with_context(|| format!("it holds no bin/{program}"))?.sync_all()?;
            fs::rename(unpacked, folder.join(program))?;
        }
        Ok(())
    })
    .await?
}

/// Returns the file's SHA-256.
async fn fetch(url: &str, name: &'static str, destination: &Path) -> Result<String> {
    let client = reqwest::Client::builder().connect_timeout(SILENCE).read_timeout(SILENCE).build()?;
    let mut response = client.get(url).send().await?.error_for_status()?;
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}")?;
    let bar = ProgressBar::new(response.content_length().unwrap_or(0)).with_style(style).with_message(name);
    if bar.is_hidden() {
        eprintln!("Downloading {name}, once.");
    }
    let (mut file, mut hash) = (File::create(destination)?, digest::Context::new(&digest::SHA256));
    while let Some(chunk) = response.chunk().await? {
        file.write_all(&chunk)?;
        hash.update(&chunk);
        bar.inc(chunk.len() as u64);
    }
    bar.finish();
    Ok(hex::encode(hash.finish()))
}

fn unpack(package: &Package, scratch: &Scratch) -> Result<()> {
    let archive = File::open(scratch.join(package.file))?;
    let Some(stem) = package.file.strip_suffix(".conda") else {
        return take_programs(package, bzip2::read::BzDecoder::new(archive), scratch);
    };
    let mut outer = zip::ZipArchive::new(archive)?;
    take_programs(package, zstd::Decoder::new(outer.by_name(&format!("pkg-{stem}.tar.zst"))?)?, scratch)
}

fn take_programs(package: &Package, tar: impl Read, scratch: &Scratch) -> Result<()> {
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        if let Some(program) = package.programs.iter().find(|program| path == Path::new("bin").join(program)) {
            entry.unpack(scratch.join(program))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;

    #[tokio::test]
    async fn a_download_with_another_hash_installs_nothing() -> Result<()> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}/package", listener.local_addr()?);
        let serve = async {
            let (mut socket, _) = listener.accept().await?;
            ensure!(socket.read(&mut [0; 4096]).await? > 0);
            anyhow::Ok(socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nwrong").await?)
        };
        let folder = tempfile::tempdir()?;
        let (served, installed) = tokio::join!(serve, install(&super::super::pinned::ETCD, &url, folder.path()));
        served?;
        assert!(installed.unwrap_err().to_string().contains("not the pinned 0ecaf7fe"));
        assert_eq!(fs::read_dir(&folder)?.count(), 0);
        Ok(())
    }
}
