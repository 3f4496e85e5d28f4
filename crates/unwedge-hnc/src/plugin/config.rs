//! `config`.

use anyhow::{Result, ensure};
use kube::Api;

use super::{
    cluster::{Cluster, refused, retrying},
    output::{Output, condition, say},
};
use crate::api::{CONFIG, ConfigStatus, HncConfiguration, Mode, ResourceSpec};

#[derive(clap::Subcommand)]
pub enum Config {
    /// Show the types that are synchronized, and what is wrong
    Describe(Output),
    /// Set the mode of a type
    SetResource {
        resource: String,
        /// Omitted for the core group
        #[arg(long, default_value = "")]
        group: String,
        #[arg(long, ignore_case = true, default_value = "Propagate")]
        mode: Mode,
        /// Go from Ignore to propagating
        #[arg(long, short)]
        force: bool,
    },
    /// Remove a type's entry, which leaves its copies in place
    DeleteType {
        /// Omitted for the core group
        #[arg(long, default_value = "")]
        group: String,
        #[arg(long)]
        resource: String,
    },
}

impl Config {
    pub async fn run(self, cluster: &Cluster) -> Result<()> {
        match self {
            Self::Describe(output) => output.print(&read(cluster).await?.status, as_text),
            Self::SetResource { resource, group, mode, force } => {
                let wanted = ResourceSpec { group, resource, mode: Some(mode) };
                let set = |entries: &mut Vec<ResourceSpec>| {
                    match entries.iter_mut().find(|entry| entry.has_name_of(&wanted)) {
                        Some(entry) => {
                            ensure!(
                                force || entry.mode != Some(Mode::Ignore) || !mode.propagates(),
                                "Switching from 'Ignore' to '{mode:?}' lets ancestors' objects overwrite those of the \
                                 same name below them.\nIf you are sure, add the '--force' flag."
                            );
                            entry.mode = Some(mode);
                        }
                        None => entries.push(wanted.clone()),
                    }
                    Ok(())
                };
                edit(cluster, set).await.map(drop)
            }
            Self::DeleteType { group, resource } => {
                let (name, unwanted) =
                    (format!("group: {group}, resource: {resource}"), ResourceSpec { group, resource, mode: None });
                let remove = |entries: &mut Vec<ResourceSpec>| {
                    entries.retain(|entry| !entry.has_name_of(&unwanted));
                    Ok(())
                };
                say(match edit(cluster, remove).await? {
                    true => format!("Configuration for type with {name} is deleted"),
                    false => format!("Nothing to delete; No configuration for type with {name}"),
                });
                Ok(())
            }
        }
    }
}

async fn read(cluster: &Cluster) -> Result<HncConfiguration> {
    Api::all(cluster.0.clone()).get(CONFIG).await.map_err(|error| refused("read the HNC Configuration", &error))
}

/// Whether anything has changed.
async fn edit(cluster: &Cluster, change: impl Fn(&mut Vec<ResourceSpec>) -> Result<()>) -> Result<bool> {
    retrying("update the HNC Configuration", async || {
        let before = read(cluster).await?;
        let mut after = before.clone();
        change(&mut after.spec.resources)?;
        if after == before {
            return Ok(Ok(false));
        }
        Ok(Api::all(cluster.0.clone()).replace(CONFIG, &Default::default(), &after).await.map(|_| true))
    })
    .await
}

fn as_text(status: &ConfigStatus) -> String {
    let mut lines = vec!["Synchronized resources:".to_owned()];
    for it in &status.resources {
        let verb = match it.mode {
            Mode::Propagate => "Propagating",
            Mode::AllowPropagate => "AllowPropagate",
            Mode::Remove => "Removing",
            Mode::Ignore => "Ignoring",
        };
        lines.push(format!("* {verb}: {} ({}/{})", it.resource, it.group, it.version));
    }
    lines.push("\nConditions:".into());
    lines.extend(status.conditions.iter().map(condition));
    lines.join("\n")
}
