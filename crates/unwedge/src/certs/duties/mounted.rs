//! Serves files that someone else keeps. While they are unusable, the last good certificate stays.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::Timestamp;
use tokio::io::AsyncReadExt;

use super::load::Outlet;
use crate::{
    certs::{pem, serving::Loaded, stored::BUNDLE},
    controller::{Context, Handler, Outcome},
    error::{Error, Result},
};

/// The kubelet swaps a link to update a mount, which file watchers are known to miss.
const POLL: Duration = Duration::from_secs(2);
/// The most that a Secret holds.
const MAX_FILE_BYTES: u64 = 1 << 20;

pub(super) struct LoadMounted {
    pub folder: PathBuf,
    pub files: [String; 2],
    pub outlet: Outlet,
}

impl Handler for LoadMounted {
    async fn handle(&self, _: &Context) -> Result<Outcome> {
        let unusable = |error: Error| {
            self.outlet.count_failure();
            let fix = "see to whatever writes the files, such as a cert-manager Certificate";
            error.within(self.folder.display()).fix(fix)
        };
        self.outlet.serve(self.load().await.map_err(unusable)?);
        Ok(Outcome::Again(POLL))
    }
}

impl LoadMounted {
    async fn load(&self) -> Result<Loaded> {
        let [chain, key] = &self.files;
        let (chain, key) = (self.required(chain).await?, self.required(key).await?);
        let (certified, validity) = pem::certified(&chain, &key).map_err(|error| error.reason("BadCertificate"))?;
        if !validity.covers(Timestamp::now()) {
            let error = Error::internal(format!(
                "{} is valid only from {} to {}",
                self.files[0], validity.from, validity.until
            ));
            return Err(error.reason("BadCertificate"));
        }
        let bundle = self.optional(BUNDLE).await?.map(|bundle| pem::bundle(&pem::authorities(&bundle)));
        Ok(Loaded { certified, validity, bundle: bundle.filter(|bundle| !bundle.is_empty()) })
    }

    async fn required(&self, name: &str) -> Result<Vec<u8>> {
        let missing = || Error::internal(format!("there is no {name}")).reason("FileMissing").waiting();
        self.optional(name).await?.ok_or_else(missing)
    }

    async fn optional(&self, name: &str) -> Result<Option<Vec<u8>>> {
        match read(&self.folder.join(name)).await {
            Ok(bytes) => Ok(Some(bytes)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::internal(error).within(format!("cannot read {name}"))),
        }
    }
}

async fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let size = tokio::fs::File::open(path).await?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).await?;
    if size as u64 > MAX_FILE_BYTES { Err(std::io::Error::other("it is larger than 1 MiB")) } else { Ok(bytes) }
}
