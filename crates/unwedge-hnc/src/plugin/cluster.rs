//! The reads that several commands share, and the words for a refusal.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use k8s_openapi::{NamespaceResourceScope, api::core::v1::Namespace};
use kube::{Api, Client, Resource};

use crate::{
    api::{HIERARCHY, HierarchyConfiguration, SubnamespaceAnchor},
    forest::syntax,
};

const TRIES: u32 = 10;

pub struct Cluster(pub Client);

impl Cluster {
    /// The name becomes part of a path, so it is checked here.
    pub fn api<K>(&self, namespace: &str) -> Result<Api<K>>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        ensure!(
            syntax::is_namespace_name(namespace),
            "Error reading namespace {namespace}: not a valid namespace name"
        );
        Ok(Api::namespaced(self.0.clone(), namespace))
    }

    pub async fn ensure_exists(&self, namespace: &str) -> Result<()> {
        self.api::<HierarchyConfiguration>(namespace)?;
        let found = Api::<Namespace>::all(self.0.clone()).get_metadata(namespace).await;
        found.map(drop).map_err(|error| anyhow!("Error reading namespace {namespace}: {}", words(&error)))
    }

    /// The default if there is none.
    pub async fn hierarchy(&self, namespace: &str) -> Result<HierarchyConfiguration> {
        let found = self.api(namespace)?.get_opt(HIERARCHY).await;
        Ok(found.map_err(|error| refused(&format!("read the hierarchy of {namespace}"), &error))?.unwrap_or_default())
    }

    pub async fn anchors(&self, namespace: &str) -> Result<Vec<SubnamespaceAnchor>> {
        let found = self.api(namespace)?.list(&Default::default()).await;
        Ok(found.map_err(|error| refused(&format!("list the anchors in {namespace}"), &error))?.items)
    }
}

/// The manager writes status into the same objects, so a read and a write may have to be tried again.
pub async fn retrying<T>(action: &str, mut attempt: impl AsyncFnMut() -> Result<kube::Result<T>>) -> Result<T> {
    let mut tries = 0;
    loop {
        tries += 1;
        match attempt().await? {
            Err(kube::Error::Api(status))
                if tries < TRIES
                    && (status.code == 503
                        || (status.code == 409 && !status.message.contains("admission webhook"))) =>
            {
                tokio::time::sleep(Duration::from_millis(50) * tries).await
            }
            result => return result.map_err(|error| refused(action, &error)),
        }
    }
}

pub fn refused(action: &str, error: &kube::Error) -> anyhow::Error {
    anyhow!("\nCould not {action}.\nReason: {}", words(error))
}

fn words(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}
