//! An operator's manifests, applied to a plane.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{ResourceExt, api::DynamicObject};

use super::{OperatorBuilder, Router, webhooks};
use crate::{ControlPlane, ObjectId, PATIENCE, documents, host::Scratch};

/// What the replicas of one operator share.
pub(crate) struct Install {
    pub options: OperatorBuilder,
    pub plane: ControlPlane,
    pub manifests: Vec<DynamicObject>,
    /// One for each of the manifests.
    pub objects: Vec<ObjectId>,
    pub name: String,
    pub namespace: String,
    pub account: String,
    /// The arguments of the Deployment's container.
    pub args: Vec<String>,
    /// None if it has no webhooks.
    pub router: Option<Router>,
    pub trusted: tokio::sync::OnceCell<()>,
    folder: Scratch,
}

impl OperatorBuilder {
    /// What `PROGRAM manifests` prints with this operator's flags, and then `flags`.
    pub async fn manifests(&self, flags: &[&str]) -> Result<String> {
        let shown = format!("`{} manifests`", self.program.display());
        let mut command = tokio::process::Command::from(self.command());
        let output = command.arg("manifests").args(&self.flags).args(flags).kill_on_drop(true).output();
        let output = tokio::time::timeout(PATIENCE, output).await.with_context(|| format!("{shown} does not end"))?;
        let output = output.with_context(|| format!("cannot run {shown}"))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{shown} ended with {}: {}", output.status, complaint.trim());
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }
}

impl Install {
    pub(super) async fn manifests(options: &OperatorBuilder) -> Result<Vec<DynamicObject>> {
        documents::parse(&options.manifests(&[]).await?).with_context(|| {
            format!("`{} manifests` printed no manifests; is it an unwedge operator?", options.program.display())
        })
    }

    pub(super) async fn apply(
        options: OperatorBuilder,
        plane: ControlPlane,
        manifests: Vec<DynamicObject>,
    ) -> Result<Self> {
        let mut install = Self::plan(options, plane, manifests, None).await?;
        install.objects = install.plane.apply_objects(&install.manifests).await?;
        install.renew_token().await?;
        Ok(install)
    }

    /// An install of which nothing is applied yet. It takes over `router`, if it needs one.
    pub(super) async fn plan(
        options: OperatorBuilder,
        plane: ControlPlane,
        mut manifests: Vec<DynamicObject>,
        router: Option<Router>,
    ) -> Result<Self> {
        let is_deployment = |object: &&DynamicObject| object.types.as_ref().is_some_and(|it| it.kind == "Deployment");
        let Some(deployment) = manifests.iter().find(is_deployment) else {
            bail!("the manifests of {} hold no Deployment; is it an unwedge operator?", options.program.display());
        };
        let deployment: Deployment = deployment.clone().try_parse()?;
        let (name, namespace) = (deployment.name_any(), deployment.namespace().unwrap_or_else(|| "default".into()));
        let pod = deployment.spec.and_then(|spec| spec.template.spec).unwrap_or_default();
        let account = pod.service_account_name.context("the manifests' Deployment names no ServiceAccount")?;
        let mut args = pod.containers.into_iter().next().and_then(|container| container.args).unwrap_or_default();
        // A pod would read it from its ServiceAccount's files.
        args.push(format!("--namespace={namespace}"));

        let (router, trusted) = (webhooks::wire(&plane, &mut manifests, router).await?, Default::default());
        if options.spares_admin {
            manifests.iter_mut().for_each(webhooks::spare_admin);
        }
        Ok(Self {
            options,
            plane,
            manifests,
            objects: Vec::new(),
            name,
            namespace,
            account,
            args,
            router,
            trusted,
            folder: Scratch::new()?,
        })
    }

    pub fn token_file(&self) -> PathBuf {
        self.folder.join("token")
    }

    pub async fn renew_token(&self) -> Result<()> {
        self.folder.write("token", self.plane.token(&self.namespace, &self.account).await?).map(drop)
    }
}
