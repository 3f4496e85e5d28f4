//! What hierarchical quotas allow. No I/O.

mod ledger;
mod limits;
mod quantity;
#[cfg(test)]
mod simulation;

use std::collections::BTreeMap;

pub use ledger::{Count, Ledger, Refusal, Update, Usage};
pub use limits::{Limit, minimum, summary};
pub use quantity::Quantity;

/// The name of the ResourceQuota that each namespace under a limit gets.
pub const GENERATED: &str = "hrq.hnc.x-k8s.io";

/// By the name of a resource. One that is absent is zero.
pub type Amounts = BTreeMap<String, Quantity>;

pub fn amount(amounts: &Amounts, resource: &str) -> Quantity {
    amounts.get(resource).copied().unwrap_or_default()
}
