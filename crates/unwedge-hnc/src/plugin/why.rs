//! `why`. It reads what the user may, and says what it could not.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result, bail};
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
        let from = here.found().and_then(Object::inherited_from);
        let mut policy = Policy::default();
        policy.nopropagation_labels = self.nopropagation_label;

        let (mut notes, mode) = (Vec::new(), mode_of(cluster, &r#type).await?);
        let lineage = lineage(cluster, &policy, namespace, &mut notes).await?;
        let mut sources = BTreeMap::new();
        for ancestor in lineage.names().skip(1) {
            sources.insert(ancestor, cluster.look::<Object>(&r#type, ancestor, name).await?);
        }
        let spread = Spread { policy: &policy, r#type: &r#type, mode: mode.unwrap_or_default() };
        let winners = spread
            .winners(&lineage, |it| Ok(Vec::from_iter(sources.get(it).and_then(Sight::found).cloned().map(Arc::new))));
        let winner = winners.map_err(|error| anyhow::anyhow!("{error}"))?.remove(name);
        let winner = winner.as_ref().map(|winner| &*winner.metadata.namespace);

        let labels = lineage.labels(&policy);
        let finding = |ancestor: &str| match sources.get(ancestor) {
            Some(Sight::Found(_)) if winner == Some(ancestor) => "has the source".into(),
            Some(Sight::Found(source)) => match spread.reach(source) {
                Err(_) if source.inherited_from().is_some() => "has a copy".into(),
                Err(stay) => format!("has one that stays there: {stay}"),
                Ok(reach) if reach.matches(&labels) => "has one, but the highest wins".into(),
                Ok(_) => {
                    let set = |key| source.annotation(key).map(|value| format!("{key}={value:?}"));
                    let selectors = Vec::from_iter([keys::SELECT, keys::TREE_SELECT].into_iter().filter_map(set));
                    format!("has one whose selector leaves {namespace} out: {}", selectors.join(", "))
                }
            },
            Some(Sight::Hidden) if from == Some(ancestor) => {
                "has the source, by the copy's label; you may not read it".into()
            }
            Some(Sight::Hidden) => format!("you may not read {type} there"),
            _ => "has none".into(),
        };
        let ancestors = lineage.sound()[1..].iter().rev();
        let ancestors =
            ancestors.map(|it| Finding { namespace: it.name().into(), finding: finding(it.name()) }).collect();

        let is_hidden = |ancestor: &str| matches!(sources.get(ancestor), Some(Sight::Hidden));
        let hidden = Vec::from_iter(lineage.names().filter(|it| is_hidden(it))).join(", ");
        let mut is_amiss = true;
        let verdict = match (&here, from, winner) {
            (_, Some(from), _) if spread.mode == Mode::Ignore => {
                format!("is a copy from {from} that is no longer kept")
            }
            (_, Some(from), None) if !is_hidden(from) && !sources.is_empty() => {
                format!("is a copy from {from} that should go, since no source reaches it")
            }
            (_, Some(from), Some(winner)) if from != winner && !is_hidden(from) => {
                format!("is a copy from {from} that should give way to one from {winner}")
            }
            (Sight::Found(_), None, Some(winner)) => {
                format!("is the namespace's own, but one from {winner} should replace it")
            }
            (Sight::Absent, _, Some(winner)) => format!("is missing, though it should be copied from {winner}"),
            (here, from, winner) => {
                is_amiss = false;
                match (here, from, winner) {
                    (_, Some(from), _) => format!("is a copy from {from}; edit it there"),
                    (Sight::Found(_), ..) => "is the namespace's own".into(),
                    (Sight::Hidden, _, Some(winner)) => {
                        format!("is hidden from you; it should be a copy from {winner}")
                    }
                    (Sight::Hidden, ..) => "is hidden from you".into(),
                    _ if !spread.mode.propagates() => format!("is not there, since {type} are not propagated"),
                    _ if !hidden.is_empty() => format!("is not there; an admin of {hidden} can see more"),
                    _ => "is not there, since no ancestor sends one".into(),
                }
            }
        };
        if let Some(own) = here.found().filter(|_| from.is_none()) {
            notes.push(match spread.reach(own) {
                Ok(reach) if reach.narrows() => "It is copied to the descendants that its selector matches".into(),
                Ok(_) => "It is copied to all descendants".into(),
                Err(stay) => format!("It is copied nowhere: {stay}"),
            });
        }
        if mode.is_none() {
            notes.push(format!("You may not read the HNCConfiguration, so this supposes that {type} are propagated"));
        }
        // Each of these is a further hint, and no reason to fail.
        let halts = cluster.hierarchy(namespace).await.unwrap_or_default().status.conditions;
        notes.extend(halts.iter().filter(|it| it.type_ == ACTIVITIES_HALTED).map(condition));
        if is_amiss || here.found().is_none() {
            let about = format!("{}:{namespace}/{name}", r#type.kind);
            let events =
                events(cluster, namespace).await.unwrap_or_default().into_iter().filter(|it| it.object == about);
            notes.extend(events.map(|it| format!("Event {}: {}", it.reason, it.message)));
        }
        let explanation = Explanation {
            summary: format!("{} {namespace}/{name} {verdict}", r#type.kind),
            is_present: (!matches!(here, Sight::Hidden)).then_some(here.found().is_some()),
            inherited_from: from.map(String::from),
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
    Lineage::of(below(parent, own), &Snapshot { policy, nodes }).map_err(|error| anyhow::anyhow!("{error}"))
}

fn as_text(it: &Explanation) -> String {
    let mut lines = vec![it.summary.clone()];
    lines.extend(it.mode.map(|mode| format!("  Mode: {mode:?}")));
    lines.extend(it.ancestors.first().map(|_| "  Ancestors, from the root:".into()));
    lines.extend(it.ancestors.iter().map(|it| format!("  - {}: {}", it.namespace, it.finding)));
    lines.extend(it.notes.iter().map(|note| format!("  {note}")));
    lines.join("\n")
}
