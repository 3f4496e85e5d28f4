//! What an operator needs in a cluster: printed by `manifests`, and verified by `check`.

mod cert_manager;
mod chart;
mod check;
mod manifests;
mod monitoring;
mod roles;

pub use chart::Chart;
pub(super) use check::check;
use serde_json::Value;
use tokio::runtime::Runtime;

use super::{Operator, args::ManifestArgs};
use crate::{client::Credentials, error::Result};

impl Operator {
    /// Adds to the Helm chart that `manifests --chart` writes. [`Chart`] has an example.
    pub fn chart(&mut self, chart: Chart) {
        self.chart = Some(chart);
    }

    /// The `manifests` command. Returns what it prints.
    pub(super) fn manifests(mut self, runtime: &Runtime, mut args: ManifestArgs) -> Result<String> {
        if args.cert_manager {
            args.names.files.mount_by_default();
        }
        // A file that is never read, so that a pod which prints manifests does not lend them its namespace.
        let assembled = self.assemble(runtime, &args.names, Credentials::new(Some("".into()), None))?;
        let image = args.image.clone().unwrap_or_else(|| format!("{}:latest", self.name));
        let mut objects = manifests::manifests(&assembled, &self.crds, &image, &args)?;
        self.edits.into_iter().try_for_each(|edit| edit(&mut objects))?;
        objects.retain(|object| !args.no_crds || object["kind"] != "CustomResourceDefinition");
        objects.iter_mut().for_each(Value::sort_all_objects);
        match &args.chart {
            None => Ok(serde_saphyr::to_string_multiple(&objects)?),
            Some(_) if chart::is_for_a_variant() => Ok(serde_json::to_string(&objects)?),
            Some(folder) => {
                let chart = self.chart.unwrap_or_else(|| Chart::new(&assembled.env.install.name));
                runtime.block_on(chart.write(folder))
            }
        }
    }
}
