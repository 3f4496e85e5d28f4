//! What is wrong, and how that is written down.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{Lineage, Policy, Sort};
use crate::api::Condition;

pub const ACTIVITIES_HALTED: &str = "ActivitiesHalted";
pub const BAD_CONFIGURATION: &str = "BadConfiguration";
/// The schema of a condition allows 32,768.
pub(super) const MAX_MESSAGE_CHARS: usize = 4096;

/// A condition without its time.
#[derive(Clone, Debug, PartialEq)]
pub struct Trouble {
    pub r#type: &'static str,
    pub reason: &'static str,
    pub message: String,
}

impl Trouble {
    pub fn bad_configuration(reason: &'static str, message: String) -> Self {
        Self { r#type: BAD_CONFIGURATION, reason, message }
    }

    pub fn deleting_crd() -> Self {
        let message = "The HierarchyConfiguration CRD is being deleted or is gone; no copy is touched".into();
        Self { r#type: ACTIVITIES_HALTED, reason: "DeletingCRD", message }
    }
}

impl Lineage {
    pub fn troubles(&self, policy: &Policy) -> Vec<Trouble> {
        let (node, mut troubles) = (self.node(), Vec::from_iter(self.halt()));
        if let Some(parent) = node.namespace.subnamespace_of().filter(|_| !node.has_anchor) {
            let message = format!("The anchor is missing in the parent namespace {parent:?}");
            troubles.push(Trouble::bad_configuration("SubnamespaceAnchorMissing", message));
        }
        for sort in Sort::BOTH {
            let reason = sort.pick("IllegalManagedLabel", "IllegalManagedAnnotation");
            let declared = sort.pick(&node.spec.labels, &node.spec.annotations).iter();
            let faults = declared.filter_map(|entry| sort.fault(policy, entry));
            troubles.extend(faults.map(|message| Trouble::bad_configuration(reason, message)));
        }
        troubles
    }
}

/// One condition of each type, with the last reason and every message. One that was there `before` keeps its time.
pub fn conditions(troubles: &[Trouble], before: &[Condition], now: Timestamp) -> Vec<Condition> {
    let mut troubles: Vec<_> = troubles.iter().collect();
    troubles.sort_by_key(|trouble| trouble.r#type);
    let condition = |alike: &[&Trouble]| {
        let Trouble { r#type, reason, .. } = alike.last()?;
        let messages: Vec<_> = alike.iter().map(|trouble| &*trouble.message).collect();
        let known = before.iter().find(|known| known.type_ == *r#type && known.reason == *reason);
        Some(Condition {
            type_: (*r#type).into(),
            status: "True".into(),
            reason: (*reason).into(),
            message: messages.join("; ").chars().take(MAX_MESSAGE_CHARS).collect(),
            last_transition_time: known.map_or(Time(now), |known| known.last_transition_time.clone()),
            observed_generation: None,
        })
    };
    troubles.chunk_by(|left, right| left.r#type == right.r#type).filter_map(condition).collect()
}
