//! What hierarchical quotas allow. No I/O.

mod ledger;
mod limits;
mod quantity;
#[cfg(test)]
mod simulation;

use std::collections::BTreeMap;

pub use ledger::{Count, Ledger, Refusal, Update, Usage};
pub use limits::{Level, Limit, MOST_RESOURCES, hash, measured, minimum, summary};
pub use quantity::Quantity;

/// The name of the ResourceQuota that each namespace under a limit gets.
pub const GENERATED: &str = "hrq.hnc.x-k8s.io";

/// No resource. Kubernetes recounts a namespace when its quota's `spec.hard` changes, and copies that to `status.hard`
/// with the result. Its amount is a version of the quota so old that the recount sees every object admitted by then.
pub const RECOUNT: &str = "hnc.x-k8s.io/recount";

/// By the name of a resource. One that is absent is zero.
pub type Amounts = BTreeMap<String, Quantity>;

pub fn amount(amounts: &Amounts, resource: &str) -> Quantity {
    amounts.get(resource).copied().unwrap_or_default()
}
