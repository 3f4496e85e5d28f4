//! Tokens and kubeconfigs for ServiceAccounts.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Api;
use serde_json::{Value, json};

use super::ControlPlane;

const TOKEN_SECONDS: u32 = 30 * 24 * 3600;

impl ControlPlane {
    /// A new token for a ServiceAccount, which is created if it does not exist. Its namespace must exist.
    pub async fn token(&self, namespace: &str, account: &str) -> Result<String> {
        let accounts = Api::<ServiceAccount>::namespaced(self.client(), namespace);
        if accounts.get_opt(account).await?.is_none() {
            let metadata = json!({"namespace": namespace, "name": account});
            self.apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}).to_string())
                .await?;
        }
        let request = json!({"spec": {"expirationSeconds": TOKEN_SECONDS}}).to_string();
        let request = kube::core::Request::new(accounts.resource_url()).create_subresource(
            "token",
            account,
            &Default::default(),
            request.into(),
        )?;
        let answer: Value = self.client().request(request).await?;
        Ok(answer["status"]["token"].as_str().context("the API server issued no token")?.into())
    }

    /// A kubeconfig that holds a [`token`](Self::token) of that ServiceAccount. It lasts as long as the plane.
    pub async fn kubeconfig_for(&self, namespace: &str, account: &str) -> Result<PathBuf> {
        let user = json!({"token": self.token(namespace, account).await?});
        let kubeconfig = kubeconfig(self.address(), &self.ca_file(), user)?;
        self.0.folder.write(&format!("kubeconfig-{namespace}.{account}"), kubeconfig)
    }

    /// The text of a kubeconfig that reaches this plane by way of `server`, with the token in a file.
    pub(crate) fn kubeconfig_through(&self, server: SocketAddr, token_file: &Path) -> Result<String> {
        kubeconfig(server, &self.ca_file(), json!({"tokenFile": serde_json::to_value(token_file)?}))
    }
}

pub(super) fn kubeconfig(server: SocketAddr, ca_file: &Path, user: Value) -> Result<String> {
    let cluster =
        json!({"server": format!("https://{server}"), "certificate-authority": serde_json::to_value(ca_file)?});
    Ok(serde_saphyr::to_string(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "unwedge", "cluster": cluster}],
        "users": [{"name": "unwedge", "user": user}],
        "contexts": [{"name": "unwedge", "context": {"cluster": "unwedge", "user": "unwedge"}}],
        "current-context": "unwedge",
    }))?)
}
