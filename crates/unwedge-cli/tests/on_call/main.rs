//! What the person on call sees: summaries, `status`, `why`, the page and the alerts, with the greeter on real servers.

mod access;
mod commands;
#[path = "../examples/mod.rs"]
mod examples;
mod leases;
mod monitoring;
mod page;
mod rig;
