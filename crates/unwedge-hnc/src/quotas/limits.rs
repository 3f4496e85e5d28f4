//! The limits of one HierarchicalResourceQuota, and of several together.

use serde_json::{Value, json};

use super::{Amounts, Quantity, RECOUNT, amount};

const SCOPED: &str = "scopes are not supported; remove it, or use a ResourceQuota in each namespace";

/// In one generated quota. It keeps that far below the size that the server stores.
pub const MOST_RESOURCES: usize = 500;

/// A namespace and its limits.
pub type Level = (String, Vec<Limit>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limit {
    pub name: String,
    pub hard: Amounts,
    /// The fields that are not enforced, each with why.
    pub faults: Vec<(String, String)>,
}

impl Limit {
    /// A quota with scopes limits nothing, since without them it would refuse what it was never meant for.
    pub fn new(name: &str, spec: &Value) -> Self {
        let mut limit = Self { name: name.into(), ..Self::default() };
        if spec["scopeSelector"]["matchExpressions"].get(0).is_some() {
            limit.faults.push((".spec.scopeSelector".into(), SCOPED.into()));
            return limit;
        }
        for (resource, value) in spec["hard"].as_object().into_iter().flatten() {
            let fault = match Quantity::try_from(value) {
                Ok(_) if resource == RECOUNT => "this name is reserved".into(),
                Ok(hard) if hard >= Quantity::default() => {
                    limit.hard.insert(resource.clone(), hard.rounded_up_to_thousandths());
                    continue;
                }
                Ok(_) => "must be greater than or equal to 0".into(),
                Err(fault) => fault,
            };
            limit.faults.push((".spec.hard".into(), format!("{resource}: {fault}")));
        }
        limit
    }
}

/// For each resource, the least that any of them allows.
pub fn minimum<'a>(limits: impl IntoIterator<Item = &'a Limit>) -> Amounts {
    let mut least = Amounts::new();
    for (resource, hard) in limits.into_iter().flat_map(|limit| &limit.hard) {
        least.entry(resource.clone()).and_modify(|least| *least = (*least).min(*hard)).or_insert(*hard);
    }
    least
}

/// The limits of a generated quota, and the levels that have more than fits. `levels` go upward, and the highest get
/// room first, so that no tenant can crowd out what is imposed on it.
pub fn measured(levels: &[Level]) -> (Amounts, Vec<&str>) {
    let (mut least, mut cut) = (Amounts::new(), Vec::new());
    for (namespace, limits) in levels.iter().rev() {
        for (resource, hard) in minimum(limits) {
            if least.len() < MOST_RESOURCES || least.contains_key(&resource) {
                least.entry(resource).and_modify(|least| *least = (*least).min(hard)).or_insert(hard);
            } else if cut.last() != Some(&namespace.as_str()) {
                cut.push(namespace.as_str());
            }
        }
    }
    (least, cut)
}

/// It tells whether two replicas know of the same limits in the same places. It is stored.
pub fn hash(levels: &[Level]) -> String {
    let each = levels.iter().map(|(namespace, limits)| (namespace, minimum(limits)));
    let limited = Vec::from_iter(each.filter(|(_, hard)| !hard.is_empty()));
    format!("{:08x}", crc32fast::hash(json!(limited).to_string().as_bytes()))
}

/// A status's `limitsSummary`, or its `requestsSummary`.
pub fn summary(hard: &Amounts, used: &Amounts, of_limits: bool) -> String {
    let shown = hard.iter().filter(|(resource, _)| resource.starts_with("limits.") == of_limits);
    Vec::from_iter(shown.map(|(resource, hard)| format!("{resource}: {}/{hard}", amount(used, resource)))).join(", ")
}
