//! The manager and the plugin, on real API servers. Each test has one control plane, and checks one area on it.

mod additions;
mod admission;
mod certificates;
mod connection;
mod hierarchy;
mod install;
mod listing;
mod plugin;
mod propagation;
mod quotas;
mod rig;
mod safety;
mod subnamespaces;
mod tenants;
