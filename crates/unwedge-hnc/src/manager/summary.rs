//! Creates the HNCConfiguration, and keeps its status: the types, their counts, and what is wrong anywhere.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use unwedge::{Cached, Context, Handler, Index, Outcome, Query, Reader, Result, Setup, Watch, Writer};

use super::{Shared, hierarchy::outcome, propagation::RECOUNT, types::Synced};
use crate::{
    api::{CONFIG, ConfigStatus, HierarchyConfiguration, HncConfiguration, ResourceStatus},
    forest::{ACTIVITIES_HALTED, BAD_CONFIGURATION, Trouble, conditions},
};

pub const CONTROLLER: &str = "config";
const REFRESH: Duration = Duration::from_secs(10);
const NAMED: usize = 3;
const TROUBLED: &str = "troubled";

pub struct Summary {
    shared: Shared,
    config: Reader<HncConfiguration>,
    writer: Writer<HncConfiguration>,
    troubled: Index<Standing>,
}

/// Of a HierarchyConfiguration, only what is summed up.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Standing {
    status: Listed,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Listed {
    conditions: Vec<Named>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    r#type: String,
    reason: String,
}

impl Summary {
    pub fn new(c: &mut Setup, shared: &Shared) -> Self {
        let config = c.reads(Watch::all());
        let hierarchies = c.reads(Watch::<HierarchyConfiguration>::all().decode_as());
        c.follows(&config);
        // A burst of changes is taken in together, and so is not mistaken for a loop.
        c.rate_limit(5, Duration::from_secs(2));
        // While a pass waits on a trouble, nothing else brings the counts up to date in time.
        c.resync(REFRESH);
        let mark = |it: Standing| Vec::from_iter(it.status.conditions.first().map(|_| TROUBLED.into()));
        Self {
            shared: shared.clone(),
            writer: c.writes(&config, &["create", "patch"]),
            troubled: c.index(&hierarchies, mark),
            config,
        }
    }

    fn namespace_troubles(&self, cx: &Context) -> Result<Vec<Trouble>> {
        let mut affected = BTreeMap::<_, Vec<_>>::new();
        for hierarchy in self.troubled.list(cx, TROUBLED, Query::everywhere())? {
            let Some(namespace) = hierarchy.key().namespace().filter(|it| self.shared.policy.manages(it)) else {
                continue;
            };
            for condition in hierarchy.decode_as::<Standing>()?.status.conditions {
                affected.entry((condition.r#type, condition.reason)).or_default().push(namespace.to_owned());
            }
        }
        self.shared.metrics.count_conditions(&affected);
        let summary = |((r#type, reason), names): ((String, String), Vec<String>)| {
            let r#type = [ACTIVITIES_HALTED, BAD_CONFIGURATION].into_iter().find(|known| *known == r#type)?;
            let (some, more) =
                (names[..names.len().min(NAMED)].join(", "), if names.len() > NAMED { ", ..." } else { "" });
            let count =
                if names.len() == 1 { "1 namespace is".into() } else { format!("{} namespaces are", names.len()) };
            let message = format!("{count} affected by {reason:?}: {some}{more}");
            Some(Trouble { r#type: "NamespaceCondition", reason: r#type, message })
        };
        Ok(affected.into_iter().filter_map(summary).collect())
    }
}

impl Handler for Summary {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        let (stored, resolved) = (self.config.find(cx, CONFIG)?, self.shared.registry.get());
        let before = stored.as_ref().map(Cached::decode).transpose()?.unwrap_or_default();
        if resolved.spec.as_ref() != Some(&before.spec.resources) {
            // The controller of the types is about to wake this one, or shows why it cannot.
            return Ok(Outcome::Again(RECOUNT));
        }
        let (mut resources, mut troubles, mut is_old) = (Vec::new(), resolved.troubles.clone(), false);
        for Synced { r#type, mode, objects } in &resolved.types {
            let (mut count, mut fault) = (None, None);
            if let Some((objects, ledger)) = objects.as_ref().zip(self.shared.registry.ledger(r#type)) {
                match ledger.count(cx, objects, &self.shared.policy) {
                    Err(error) if error.reason_word() == "NotSynced" => return Err(error),
                    Err(error) => fault = Some(error.to_string()),
                    Ok(counted) => (count, fault) = (Some(counted), ledger.denial()),
                }
                is_old |= ledger.is_behind();
            }
            let message = fault.map(|fault| format!("{type} is not synced: {fault}"));
            troubles.extend(message.map(|message| Trouble { r#type: "OutOfSync", reason: "Unknown", message }));
            resources.push(ResourceStatus {
                group: r#type.group.clone(),
                version: r#type.version.clone(),
                resource: r#type.plural.clone(),
                mode: *mode,
                num_propagated_objects: count.map(|count| count.copies),
                num_source_objects: count.filter(|_| mode.propagates()).map(|count| count.sources),
            });
        }
        resources.sort_by(|left, right| (&left.group, &left.resource).cmp(&(&right.group, &right.resource)));
        let all_troubles = [troubles.clone(), self.namespace_troubles(cx)?].concat();
        let conditions = conditions(&all_troubles, &before.status.conditions, Timestamp::now());
        let status = ConfigStatus { resources, conditions };
        match stored {
            Some(stored) if status != before.status => {
                let conditions = Some(&status.conditions).filter(|conditions| !conditions.is_empty());
                let patch = json!({"status": {"resources": status.resources, "conditions": conditions}});
                self.writer.patch(cx, &stored, patch).await?;
            }
            None if !self.shared.view.is_leaving(cx, HncConfiguration::CRD)? => {
                self.writer.create(cx, &json!({"metadata": {"name": CONFIG}, "spec": {}, "status": status})).await?;
            }
            _ => {}
        }
        Ok(if is_old && troubles.is_empty() { Outcome::Again(RECOUNT) } else { outcome(&troubles) })
    }
}
