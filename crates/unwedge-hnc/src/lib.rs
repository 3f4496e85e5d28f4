//! A drop-in replacement for the Hierarchical Namespace Controller: trees of namespaces, and objects that are inherited
//! down them.
//!
//! | Module | Holds | I/O |
//! |---|---|---|
//! | [`manager`] | `hnc-manager`: the reconcilers, the webhooks and the manifests | Yes |
//! | [`plugin`] | `kubectl-hns` | Yes |
//! | `discovery` | The server's types | Yes |
//! | `rules` | What admission allows | No |
//! | `objects` | Which source goes where, and what a copy holds | No |
//! | `quotas` | Quantities, limits, and the ledger of a subtree | No |
//! | `listing` | What a request for a subtree's objects asks for | No |
//! | `forest` | Ancestry, halting, and the labels that follow from them | No |
//! | [`api`] | The types of `hnc.x-k8s.io/v1alpha2` | No |
//!
//! Each uses only those below it.

pub mod api;
mod discovery;
mod forest;
mod listing;
pub mod manager;
#[cfg(test)]
mod model;
mod objects;
pub mod plugin;
mod quotas;
mod rules;
mod switches;
