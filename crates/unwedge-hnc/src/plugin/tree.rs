//! `tree`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt};
use serde::Serialize;

use super::{
    cluster::{Cluster, refused},
    connection::Connection,
    output::{Output, condition},
};
use crate::api::{Condition, HierarchyConfiguration, SubnamespaceAnchor};

const READS_AT_ONCE: usize = 16;

#[derive(clap::Args)]
pub struct Tree {
    /// The namespaces at the top
    #[arg(value_name = "NAMESPACE")]
    tops: Vec<String>,
    /// Every tree, orphans and cycles included
    #[arg(long, short = 'A')]
    all_namespaces: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Default)]
struct Known {
    hierarchies: BTreeMap<String, HierarchyConfiguration>,
    /// Parent and child.
    anchors: BTreeSet<(String, String)>,
}

#[derive(Serialize)]
struct Branch {
    name: String,
    subnamespace: bool,
    conditions: Vec<Condition>,
    children: Vec<Branch>,
}

impl Tree {
    pub async fn run(self, connection: &Connection) -> Result<()> {
        ensure!(self.all_namespaces || !self.tops.is_empty(), "Error: Must specify the root of the tree(s)");
        let (cluster, mut tops) = (connection.open().await?, self.tops);
        for top in &tops {
            cluster.ensure_exists(top).await?;
        }
        let known = match Known::list(&cluster).await {
            Err(kube::Error::Api(status)) if status.code == 403 && !self.all_namespaces => {
                Known::walk(&cluster, &tops).await?
            }
            listed => listed.map_err(|error| refused("list the hierarchies", &error))?,
        };
        if self.all_namespaces {
            let all = Api::<Namespace>::all(cluster.0.clone()).list_metadata(&Default::default()).await;
            tops =
                known.tops(all.map_err(|error| refused("list the namespaces", &error))?.iter().map(|it| it.name_any()));
        }
        let trees: Vec<_> = tops.iter().map(|top| known.branch("", top, &mut BTreeSet::new())).collect();
        self.output.print(&trees, |trees| as_text(trees))
    }
}

impl Known {
    async fn list(cluster: &Cluster) -> kube::Result<Self> {
        let hierarchies = Api::<HierarchyConfiguration>::all(cluster.0.clone());
        let (anchors, all) = (Api::<SubnamespaceAnchor>::all(cluster.0.clone()), Default::default());
        let (hierarchies, anchors) = tokio::try_join!(hierarchies.list(&all), anchors.list_metadata(&all))?;
        Ok(Self {
            hierarchies: hierarchies.into_iter().map(|it| (it.namespace().unwrap_or_default(), it)).collect(),
            anchors: anchors.iter().map(|it| (it.namespace().unwrap_or_default(), it.name_any())).collect(),
        })
    }

    /// For a tenant, who may read only within the tree.
    async fn walk(cluster: &Cluster, tops: &[String]) -> Result<Self> {
        let (mut known, mut level) = (Self::default(), tops.to_vec());
        while !level.is_empty() {
            let read = async |name: String| {
                let hierarchy = cluster.hierarchy(&name).await?;
                let anchors =
                    if hierarchy.status.children.is_empty() { Vec::new() } else { cluster.anchors(&name).await? };
                anyhow::Ok((name, hierarchy, anchors))
            };
            let found: Vec<_> =
                stream::iter(level.split_off(0)).map(read).buffered(READS_AT_ONCE).try_collect().await?;
            for (name, hierarchy, anchors) in found {
                level.extend(hierarchy.status.children.iter().cloned());
                known.anchors.extend(anchors.iter().map(|anchor| (name.clone(), anchor.name_any())));
                known.hierarchies.insert(name, hierarchy);
            }
            level.retain(|name| !known.hierarchies.contains_key(name));
        }
        Ok(known)
    }

    fn children(&self, name: &str) -> &[String] {
        self.hierarchies.get(name).map_or(&[], |it| &it.status.children)
    }

    fn conditions(&self, name: &str) -> &[Condition] {
        self.hierarchies.get(name).map_or(&[], |it| &it.status.conditions)
    }

    fn is_in_cycle(&self, name: &str) -> bool {
        self.conditions(name).iter().any(|condition| condition.reason == "InCycle")
    }

    /// Whatever would be drawn below nothing else.
    fn tops(&self, all: impl Iterator<Item = String>) -> Vec<String> {
        let children: BTreeSet<_> = self.hierarchies.values().flat_map(|it| &it.status.children).collect();
        let tops: BTreeSet<_> = all.filter(|name| !children.contains(name) || self.is_in_cycle(name)).collect();
        tops.into_iter().collect()
    }

    /// `drawn` ends a cycle that has no condition yet.
    fn branch<'a>(&'a self, parent: &str, name: &'a str, drawn: &mut BTreeSet<&'a str>) -> Branch {
        drawn.insert(name);
        let mut children = Vec::new();
        for child in self.children(name).iter().collect::<BTreeSet<_>>() {
            if !drawn.contains(child.as_str()) && !self.is_in_cycle(child) {
                children.push(self.branch(name, child, drawn));
            }
        }
        let subnamespace = self.anchors.contains(&(parent.into(), name.into()));
        Branch { name: name.into(), subnamespace, conditions: self.conditions(name).to_vec(), children }
    }
}

#[derive(Default)]
struct Drawing {
    text: String,
    has_subnamespaces: bool,
    /// The number of each.
    footnotes: BTreeMap<String, usize>,
}

impl Drawing {
    fn add(&mut self, branch: &Branch, lead: &str, indent: &str) {
        let mut number = |it| {
            let next = self.footnotes.len() + 1;
            self.footnotes.entry(condition(it)).or_insert(next).to_string()
        };
        let numbers: Vec<_> = branch.conditions.iter().map(&mut number).collect();
        let notes = if numbers.is_empty() { String::new() } else { format!(" ({})", numbers.join(",")) };
        self.has_subnamespaces |= branch.subnamespace;
        self.text += &format!("{lead}{}{}{notes}\n", if branch.subnamespace { "[s] " } else { "" }, branch.name);
        for (at, child) in branch.children.iter().enumerate() {
            let (fork, trunk) =
                if at + 1 == branch.children.len() { ("└── ", "    ") } else { ("├── ", "│   ") };
            self.add(child, &format!("{indent}{fork}"), &format!("{indent}{trunk}"));
        }
    }
}

fn as_text(trees: &[Branch]) -> String {
    let mut drawing = Drawing::default();
    trees.iter().for_each(|tree| drawing.add(tree, "", ""));
    let Drawing { mut text, has_subnamespaces, footnotes } = drawing;
    text.extend(has_subnamespaces.then_some("\n[s] indicates subnamespaces\n"));
    text.extend((!footnotes.is_empty()).then_some("\nConditions:\n"));
    let in_order: BTreeMap<_, _> = footnotes.into_iter().map(|(note, number)| (number, note)).collect();
    text.extend(in_order.iter().map(|(number, note)| format!("{number}) {note}\n")));
    text
}
