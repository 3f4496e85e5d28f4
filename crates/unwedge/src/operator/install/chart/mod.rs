//! Writes a Helm chart that renders what `manifests` prints.
//!
//! The program runs itself once for each combination of the chart's switches, with placeholders for the namespace and
//! for lists (`variants`). Each object becomes lines of a template (`template`), and the variants' lines are merged
//! under conditions (`merge`). So the chart follows whatever a flag or an edit does, and nothing is kept twice.

mod folder;
mod merge;
mod template;
mod values;
mod variants;

use std::{collections::BTreeMap, path::Path};

use serde_json::{Value, json};
use template::Templates;
use values::Values;
pub(super) use variants::is_for_a_variant;
use variants::{Switch, Variants};

use crate::{
    error::{Error, Result},
    names::is_dns_label,
};

/// Each doubles the runs that a chart takes.
const MAX_SWITCHES: usize = 6;

/// What an operator with [flags of its own](crate::Operator::main_with_args) adds to its Helm chart. Others need none.
///
/// ```
/// let chart = unwedge::Chart::new("shop")
///     .switch("audit.enabled", "--audit", "Record each order")
///     .list("regions", "--region", &["eu"], "Where to sell");
/// unwedge::Operator::new("shop").chart(chart);
/// ```
#[must_use]
pub struct Chart {
    name: String,
    flags: Vec<String>,
    switches: Vec<Switch>,
    /// Each Deployment's name, and the key under which its values are.
    deployments: Vec<(String, String)>,
}

impl Chart {
    /// A chart of this name. Without a `Chart`, it has the install's.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), flags: Vec::new(), switches: Vec::new(), deployments: Vec::new() }
    }

    /// The value at `key`, false by default, renders what `manifests` prints with `flag`.
    pub fn switch(mut self, key: &str, flag: &str, help: &str) -> Self {
        self.switches.push(Switch::boolean(key, flag, help));
        self
    }

    /// The list at `key` renders what `manifests` prints with `flag=ITEM` for each item. An item must be a name, such
    /// as a namespace's, that the manifests hold only in items of their own lists.
    pub fn list(mut self, key: &str, flag: &str, default: &[&str], help: &str) -> Self {
        self.switches.push(Switch::list(key, flag, default, help));
        self
    }

    /// Renders what `manifests` prints with this flag, whatever the values.
    pub fn flag(mut self, flag: &str) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Puts a Deployment's values, such as `replicas` and `resources`, under `key`. Without this, they are at the top,
    /// and are for the first Deployment.
    pub fn deployment(mut self, name: &str, key: &str) -> Self {
        self.deployments.push((name.into(), key.into()));
        self
    }

    /// Returns what to tell the user.
    pub(super) async fn write(mut self, folder: &Path) -> Result<String> {
        if !is_dns_label(&self.name) {
            let error = Error::internal(format!("{:?} cannot name a chart", self.name));
            return Err(error.fix("use lower-case letters, digits and inner dashes"));
        }
        if self.switches.len() > MAX_SWITCHES {
            let error = Error::internal(format!("a chart takes up to {MAX_SWITCHES} switches and lists"));
            return Err(error.fix("leave the flags that only reach the Deployment to the value extraArgs"));
        }
        let variants = Variants::gather(&self.flags, self.switches).await?;
        if self.deployments.is_empty() {
            let mut objects = variants.all.iter().take(1).flatten().flatten();
            let first = objects.find(|object| object["kind"] == "Deployment");
            self.deployments
                .extend(first.and_then(|it| Some((it["metadata"]["name"].as_str()?.into(), String::new()))));
        }

        let mut values = Values::default();
        for switch in &variants.switches {
            values.declare(&switch.key, switch.default.clone(), &switch.help);
        }
        let mut templates = Templates::new(&variants.switches, &self.deployments, &mut values);
        let mut lines = BTreeMap::<String, BTreeMap<usize, Vec<String>>>::new();
        for (variant, objects) in variants.all.iter().enumerate() {
            for (file, text) in templates.of(objects)? {
                lines.entry(file).or_default().entry(variant).or_default().extend(text);
            }
        }
        let mut files = BTreeMap::new();
        for (file, by_variant) in lines {
            let template = merge::merge(&variants, file == template::REFUSALS, &by_variant);
            files.insert(format!("templates/{file}.yaml"), folder::template(&template));
        }
        files.insert("Chart.yaml".into(), folder::yaml(&serde_saphyr::to_string(&about(&self.name))?));
        files.insert("values.yaml".into(), folder::yaml(&values.to_yaml()?));
        let mut schema = values.to_schema();
        let lists = variants.switches.iter().filter(|switch| switch.placeholder().is_some());
        lists.for_each(|list| values::only_names(&mut schema, &list.key));
        files.insert("values.schema.json".into(), folder::json(schema)?);
        folder::write(folder, &files)?;
        let (name, folder) = (self.name, folder.display());
        Ok(format!(
            "Wrote the chart. Install it with: helm install {name} {folder} --namespace NAMESPACE --create-namespace\n"
        ))
    }
}

fn about(name: &str) -> Value {
    json!({"apiVersion": "v2", "name": name, "description": format!("The {name} operator"), "type": "application", "version": "0.1.0"})
}
