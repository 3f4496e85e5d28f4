//! `hrq`.

use anyhow::{Result, bail};
use kube::{Api, ResourceExt};

use super::{
    cluster::refused,
    connection::Connection,
    output::{Output, age, table},
};
use crate::{
    api::{HierarchicalResourceQuota, Quantities, QuotaStatus},
    quotas::{self, Amounts},
};

#[derive(clap::Args)]
pub struct Hrq {
    /// Only these
    names: Vec<String>,
    /// In all namespaces
    #[arg(long, short = 'A')]
    all_namespaces: bool,
    /// Add a column of labels
    #[arg(long)]
    show_labels: bool,
    #[command(flatten)]
    output: Output,
}

impl Hrq {
    pub async fn run(self, connection: &Connection) -> Result<()> {
        let (cluster, namespace) = (connection.open().await?, connection.namespace.as_deref().unwrap_or("default"));
        let api = if self.all_namespaces { Api::all(cluster.0.clone()) } else { cluster.api(namespace)? };
        let listed = api.list(&Default::default()).await.map_err(|error| refused("list the quotas", &error))?;
        let mut quotas: Vec<HierarchicalResourceQuota> = listed.items;
        quotas.retain(|quota| self.names.is_empty() || self.names.contains(&quota.name_any()));
        match (quotas.is_empty() && !self.output.is_data(), self.all_namespaces) {
            (true, true) => bail!("No resources found"),
            (true, false) => bail!("No resources found in {namespace} namespace."),
            _ => {}
        }
        let shown = usize::from(!self.all_namespaces)..5 + usize::from(self.show_labels);
        let row = |quota: &HierarchicalResourceQuota| {
            let labels: Vec<_> = quota.labels().iter().map(|(key, value)| format!("{key}={value}")).collect();
            let cells = [
                quota.namespace().unwrap_or_default(),
                quota.name_any(),
                quota.creation_timestamp().map(|time| age(time.0)).unwrap_or_default(),
                summary(&quota.status, false),
                summary(&quota.status, true),
                if labels.is_empty() { "<none>".into() } else { labels.join(",") },
            ];
            cells[shown.clone()].to_vec()
        };
        let header = ["NAMESPACE", "NAME", "AGE", "REQUEST", "LIMIT", "LABELS"][shown.clone()].to_vec();
        self.output.print(&quotas, |quotas| table(header, quotas.iter().map(row)))
    }
}

/// HNC v1.1.0 stored none.
fn summary(status: &QuotaStatus, of_limits: bool) -> String {
    let amounts = |stored: &Quantities| -> Amounts {
        stored.iter().filter_map(|(resource, it)| Some((resource.clone(), it.try_into().ok()?))).collect()
    };
    quotas::summary(&amounts(&status.hard), &amounts(&status.used), of_limits)
}
