//! Declares webhooks, and starts and drains their server.

mod assembly;
mod bindings;
mod declare;
mod files;
mod running;

use std::{net::TcpListener, sync::Arc, time::Duration};

use assembly::Assembly;
pub(super) use files::CertificateFiles;
use futures::future::BoxFuture;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use prometheus_client::registry::Registry;
use serde_json::Value;

use super::{
    admin,
    args::{Address, address, duration},
    vitals::Check,
};
use crate::{
    certs::{Certificate, Mount},
    controller::{Blueprint, Draft, Env},
    error::Result,
    health::Task,
    webhook::{Names, server::LONGEST_DRAIN},
};

pub(super) const WEBHOOK_PORT: u16 = 9443;

#[derive(clap::Args)]
pub(super) struct WebhookArgs {
    /// Where to serve webhooks, if it has any; 0 for nowhere
    #[arg(long, value_name = "ADDRESS", default_value = ":9443", value_parser = address)]
    webhook_bind_address: Address,
    /// After SIGTERM, serve webhooks until no call has come for this long, and for 20s at most
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = quiet)]
    webhook_drain: Duration,
}

fn quiet(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|quiet| *quiet < LONGEST_DRAIN)
        .ok_or_else(|| format!("keep it below {LONGEST_DRAIN:?}"))
}

type Declaration = Box<dyn FnOnce(&mut Assembly) -> Result<()>>;
type Assemble = fn(Declared, &mut Parts<'_>) -> Result<Option<Arc<dyn Service>>>;
type Rename = Box<dyn FnOnce(&str, &mut Names)>;
type AdjustCertificate = Box<dyn FnOnce(&str, Certificate) -> Certificate>;

#[derive(Default)]
pub(super) struct Declared {
    webhooks: Vec<Declaration>,
    rename: Option<Rename>,
    adjust_certificate: Option<AdjustCertificate>,
    is_served_elsewhere: bool,
    assemble: Option<Assemble>,
}

/// The rest of the operator, to which webhooks add.
pub(super) struct Parts<'a> {
    pub env: &'a Arc<Env>,
    pub files: &'a CertificateFiles,
    pub crds: &'a mut Vec<Crd>,
    pub metrics: &'a mut Registry,
    pub drafts: Vec<Draft>,
    pub blueprints: Vec<Blueprint>,
}

impl Parts<'_> {
    fn set_up_controllers(&mut self) -> Result<()> {
        self.blueprints.append(&mut Draft::set_up_all(self.env, std::mem::take(&mut self.drafts))?);
        Ok(())
    }
}

impl Declared {
    /// Sets up the controllers, and then the handlers.
    pub fn assemble(self, mut parts: Parts<'_>) -> Result<(Vec<Blueprint>, Webhooks)> {
        let service = match self.assemble {
            Some(assemble) => assemble(self, &mut parts)?,
            None => parts.set_up_controllers().map(|()| None)?,
        };
        Ok((parts.blueprints, Webhooks(service)))
    }
}

trait Service: Send + Sync {
    fn serve(&self, listener: TcpListener, quiet: Duration) -> Result<Task>;
    fn readiness(&self) -> Option<Vec<Check>>;
    fn drain(&self) -> BoxFuture<'_, ()>;
    fn needs(&self) -> &Needs;
}

#[derive(Clone)]
pub(super) struct Webhooks(Option<Arc<dyn Service>>);

pub(super) struct Listener(Option<(TcpListener, Duration)>);

impl Webhooks {
    /// Before the first log line.
    pub fn bind(&self, args: &WebhookArgs) -> Result<Listener> {
        let address = if self.0.is_some() { args.webhook_bind_address } else { Address::Nowhere };
        Ok(Listener(admin::listen(address, "--webhook-bind-address")?.map(|listener| (listener, args.webhook_drain))))
    }

    /// On the working runtime, before any watch or election starts.
    pub fn serve(&self, listener: Listener) -> Result<Vec<Task>> {
        self.0.iter().zip(listener.0).map(|(service, (listener, quiet))| service.serve(listener, quiet)).collect()
    }

    /// The checks that take the place of `watches`. None without webhooks.
    pub fn readiness(&self) -> Option<Vec<Check>> {
        self.0.as_ref()?.readiness()
    }

    /// After the Leases are released, and while the caches still run.
    pub async fn drain(&self) {
        if let Some(service) = &self.0 {
            service.drain().await;
        }
    }

    /// None without webhooks.
    pub fn needs(&self) -> Option<&Needs> {
        Some(self.0.as_ref()?.needs())
    }
}

/// What webhooks need in the manifests, beside what their controllers ship.
pub(super) struct Needs {
    /// It lacks its selector.
    pub service: Value,
    pub api_services: Vec<Value>,
    pub mount: Option<Mount>,
    pub flags: Vec<String>,
}
