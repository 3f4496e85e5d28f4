//! Finding a cluster's operators and their summaries.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::Deployment, coordination::v1::Lease, rbac::v1::Role};
use kube::{ResourceExt, api::ListParams};
use unwedge::{
    internals::{
        leases,
        summary::{INSTALL_LABEL, LABEL, Published, Summary},
    },
    status::Bucket,
};

use super::{cluster::Cluster, trouble::seconds_between};

/// What the cluster holds, before any judgement.
#[derive(Default)]
pub struct Survey {
    /// By namespace and name.
    pub installs: BTreeMap<(String, String), Install>,
    /// What could not be read.
    pub gaps: Vec<String>,
}

#[derive(Default)]
pub struct Install {
    /// How many replicas its Deployment asks for, if it has one.
    pub wanted: Option<usize>,
    pub replicas: Vec<Heard>,
    /// Who holds each bucket whose Lease is being renewed.
    pub holders: BTreeMap<Bucket, String>,
}

/// The last word of one replica.
#[derive(Clone, Debug)]
pub struct Heard {
    pub replica: String,
    pub lease: String,
    /// In seconds. None if nothing tells.
    pub age: Option<u64>,
    pub summary: Result<Summary, String>,
}

impl Heard {
    /// Ages go by the server's clock alone where they can, so that neither a replica's nor ours matters.
    fn on(lease: &Lease, server: Option<Timestamp>) -> Self {
        let name = lease.name_any();
        let Some(Published { replica, stored, renewed, summary, .. }) = Published::on(lease) else {
            let summary = Err("its Lease has the label of a summary, but is not one".into());
            return Self { replica: name.clone(), lease: name, age: None, summary };
        };
        let now = server.unwrap_or_else(Timestamp::now);
        // A time in the future would otherwise pass for fresh until it came.
        let written = stored.or(renewed).filter(|written| seconds_between(now, *written) <= 60);
        Self { replica, lease: name, age: written.map(|written| seconds_between(written, now)), summary }
    }
}

impl Survey {
    /// Reads the Leases alone.
    pub async fn of_summaries(cluster: &Cluster, namespace: Option<&str>) -> Result<Self> {
        let labelled = |label| cluster.list::<Lease>(namespace, ListParams::default().labels(label));
        let ((summaries, clock), (buckets, _)) = tokio::try_join!(labelled(LABEL), labelled(leases::LABEL))?;
        let mut survey = Self::default();
        for lease in &summaries {
            survey.installs.entry(install_of(lease, LABEL)).or_default().replicas.push(Heard::on(lease, clock));
        }
        for lease in &buckets {
            let key = install_of(lease, leases::LABEL);
            let held = Bucket::named(&key.1, &lease.name_any()).zip(live_holder(lease, clock));
            survey.installs.get_mut(&key).into_iter().for_each(|install| install.holders.extend(held.clone()));
        }
        Ok(survey)
    }

    /// Also finds the installs and replicas that have published nothing.
    pub async fn of_all(cluster: &Cluster, namespace: Option<&str>) -> Result<Self> {
        let roles = cluster.list::<Role>(namespace, ListParams::default().labels(INSTALL_LABEL));
        let (survey, roles) = tokio::join!(Self::of_summaries(cluster, namespace), roles);
        let mut survey = survey.context(match namespace {
            Some(_) => "cannot list the summaries",
            None => "cannot list the summaries of all namespaces (-n asks for one)",
        })?;
        match roles {
            Ok((roles, _)) => roles.iter().for_each(|role| {
                survey.installs.entry(install_of(role, INSTALL_LABEL)).or_default();
            }),
            Err(error) => survey.gaps.push(format!("An operator with no summary would not show: {error}")),
        }
        if !survey.installs.is_empty()
            && let Err(error) = survey.count_wanted(cluster, namespace).await
        {
            survey.gaps.push(format!("A replica with no summary would not show: {error}"));
        }
        Ok(survey)
    }

    async fn count_wanted(&mut self, cluster: &Cluster, namespace: Option<&str>) -> Result<()> {
        let mut names: Vec<_> = self.installs.keys().map(|(_, name)| &**name).filter(|name| !name.is_empty()).collect();
        names.sort_unstable();
        names.dedup();
        let named = ListParams::default().labels(&format!("app.kubernetes.io/name in ({})", names.join(",")));
        for deployment in cluster.list::<Deployment>(namespace, named).await?.0 {
            let key = (deployment.namespace().unwrap_or_default(), deployment.name_any());
            if let Some(install) = self.installs.get_mut(&key) {
                install.wanted = deployment.spec.and_then(|spec| spec.replicas?.try_into().ok());
            }
        }
        Ok(())
    }
}

fn install_of(object: &impl ResourceExt, label: &str) -> (String, String) {
    (object.namespace().unwrap_or_default(), object.labels().get(label).cloned().unwrap_or_default())
}

/// By the server's clock, with which it stamps each write.
fn live_holder(lease: &Lease, server: Option<Timestamp>) -> Option<String> {
    let spec = lease.spec.as_ref()?;
    let stored = lease.managed_fields().iter().filter_map(|entry| Some(entry.time.as_ref()?.0)).max();
    let age = seconds_between(stored.or(Some(spec.renew_time.as_ref()?.0))?, server.unwrap_or_else(Timestamp::now));
    let is_live = age <= spec.lease_duration_seconds?.try_into().ok()?;
    spec.holder_identity.clone().filter(|holder| is_live && !holder.is_empty())
}
