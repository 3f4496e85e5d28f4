//! `why`. It reads what the user may, and says what it could not.

mod case;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result, anyhow, bail};
use case::Case;
use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use serde::Serialize;

use super::{
    cluster::Cluster,
    describe::events,
    kinds::Sight,
    output::{Output, condition},
};
use crate::{
    api::{CONFIG, HierarchySpec, HncConfiguration, Mode, keys},
    forest::{ACTIVITIES_HALTED, Lineage, Meta, Node, Object, Policy, Snapshot, label},
    objects::{Spread, Type},
};

#[derive(clap::Args)]
pub struct Why {
    #[arg(value_name = "KIND/NAME")]
    object: String,
    /// The manager's flag of this name, which cannot be read from the cluster. Repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = label, default_value = "cattle.io/creator=norman")]
    nopropagation_label: Vec<(String, String)>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation {
    summary: String,
    /// None if the user may not read it.
    is_present: Option<bool>,
    inherited_from: Option<String>,
    /// None if the user may not read it.
    mode: Option<Mode>,
    /// From the root down.
    ancestors: Vec<Finding>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Finding {
    namespace: String,
    finding: String,
}

impl Why {
    pub async fn run(self, cluster: &Cluster) -> Result<()> {
        let parts = self
            .object
            .split_once('/')
            .filter(|(kind, name)| !kind.is_empty() && !["", ".", ".."].contains(name) && !name.contains(['/', '%']));
        let (kind, name) = parts.context("Error: name the object as KIND/NAME, such as rolebinding/admins")?;
        let (namespace, r#type) = (cluster.0.default_namespace(), cluster.namespaced_type(kind).await?);
        let here: Sight<Object> = cluster.look(&r#type, namespace, name).await?;
        let mut policy = Policy::default();
        policy.nopropagation_labels = self.nopropagation_label;

        let (mut notes, mode) = (Vec::new(), mode_of(cluster, &r#type).await?);
        let lineage = lineage(cluster, &policy, namespace, &mut notes).await?;
        let mut sources = BTreeMap::new();
        for ancestor in lineage.names().skip(1) {
            sources.insert(ancestor, cluster.look::<Object>(&r#type, ancestor, name).await?);
        }
        let spread = Spread { policy: &policy, r#type: &r#type, mode: mode.unwrap_or_default() };
        let case = Case::new(spread, &lineage, &here, sources).map_err(|error| anyhow!("{error}"))?;
        let ancestors = lineage.sound()[1..].iter().rev().map(Node::name);
        let ancestors = ancestors.map(|it| Finding { namespace: it.into(), finding: case.finding(it) }).collect();
        notes.extend(case.onward());
        if mode.is_none() {
            notes.push(format!("You may not read the HNCConfiguration, so this supposes that {type} are propagated"));
        }
        // Each of these is a further hint, and no reason to fail.
        let halts = cluster.hierarchy(namespace).await.unwrap_or_default().status.conditions;
        notes.extend(halts.iter().filter(|it| it.type_ == ACTIVITIES_HALTED).map(condition));
        if case.fault().is_some() || here.found().is_none() {
            let about = format!("{}:{namespace}/{name}", r#type.kind);
            let events =
                events(cluster, namespace).await.unwrap_or_default().into_iter().filter(|it| it.object == about);
            notes.extend(events.map(|it| format!("Event {}: {}", it.reason, it.message)));
        }
        let explanation = Explanation {
            summary: format!("{} {namespace}/{name} {}", r#type.kind, case.verdict()),
            is_present: (!matches!(here, Sight::Hidden)).then_some(here.found().is_some()),
            inherited_from: case.origin().map(String::from),
            mode,
            ancestors,
            notes,
        };
        self.output.print(&explanation, as_text)
    }
}

async fn mode_of(cluster: &Cluster, r#type: &Type) -> Result<Option<Mode>> {
    let config = Api::<HncConfiguration>::all(cluster.0.clone()).get(CONFIG).await;
    Ok(Sight::of(config, "read the HNC Configuration")?.found().map(|config| {
        let entry = config.status.resources.iter().find(|it| r#type.is(&it.group, &it.resource));
        entry.map_or(Mode::Ignore, |entry| entry.mode)
    }))
}

/// From the namespace's own tree labels, which its tenants can read.
async fn lineage(cluster: &Cluster, policy: &Policy, name: &str, notes: &mut Vec<String>) -> Result<Lineage> {
    let bare = |name: &str| Object { metadata: Meta { name: name.into(), ..Meta::default() }, ..Object::default() };
    let mut own = bare(name);
    match Sight::of(Api::<Namespace>::all(cluster.0.clone()).get_metadata(name).await, "read the namespace")? {
        Sight::Absent => bail!("Error reading namespace {name}: it does not exist"),
        Sight::Hidden => notes.push(format!("You may not read the namespace {name}, whose labels name its ancestors")),
        Sight::Found(found) => {
            own.metadata.labels = found.metadata.labels.unwrap_or_default();
            notes.extend(
                found.metadata.deletion_timestamp.map(|_| format!("{name} is being deleted, and gets no copies")),
            );
            if !own.metadata.labels.contains_key(keys::INCLUDED) {
                notes.push(format!("{name} is not managed by HNC, so nothing is copied to it or from it"));
                own.metadata.labels.clear();
            }
        }
    }
    let depth =
        |(key, depth): (&String, &String)| Some((depth.parse::<u32>().ok()?, keys::tree_label_owner(key)?.to_owned()));
    let by_depth: BTreeMap<_, _> = own.metadata.labels.iter().filter_map(depth).filter(|it| it.1 != name).collect();
    let (mut nodes, mut parent) = (BTreeMap::new(), String::new());
    let below =
        |parent, namespace| Node::new(Arc::new(namespace), HierarchySpec { parent, ..Default::default() }, None);
    for ancestor in by_depth.into_values().rev() {
        nodes.insert(ancestor.clone(), below(parent, bare(&ancestor)));
        parent = ancestor;
    }
    Lineage::of(below(parent, own), &Snapshot { policy, nodes }).map_err(|error| anyhow!("{error}"))
}

fn as_text(it: &Explanation) -> String {
    let mut lines = vec![it.summary.clone()];
    lines.extend(it.mode.map(|mode| format!("  Mode: {mode:?}")));
    lines.extend(it.ancestors.first().map(|_| "  Ancestors, from the root:".into()));
    lines.extend(it.ancestors.iter().map(|it| format!("  - {}: {}", it.namespace, it.finding)));
    lines.extend(it.notes.iter().map(|note| format!("  {note}")));
    lines.join("\n")
}
