//! The operators that the tests run. `OPERATOR` chooses one.

mod operators {
    pub mod certs;
    pub mod expiring;
    pub mod family;
    pub mod hooks;
    pub mod install;
    pub mod lifecycle;
    pub mod mistakes;
    pub mod outside;
    pub mod planted;
    pub mod readers;
    pub mod replicas;
    pub mod run_time;
    pub mod scripted;
    pub mod settings;
    pub mod webhooks;
    pub mod workloads;
}
mod widget;

use operators::{family, hooks, lifecycle, mistakes, outside, readers, run_time, scripted, workloads};

fn main() -> std::process::ExitCode {
    let mut op = unwedge::Operator::new("widgets");
    op.crd::<widget::Widget>();
    match std::env::var("OPERATOR").unwrap_or_default().as_str() {
        "scripted" => scripted::add(&mut op),
        "workloads" => workloads::add(&mut op),
        "readers" => readers::add(&mut op),
        "run-time" => run_time::add(&mut op),
        "family" => family::add(&mut op),
        "lifecycle" => lifecycle::add(&mut op),
        "outside" => outside::add(&mut op),
        "labelled-namespaces" => outside::add_namespaced(&mut op, false),
        "listed-namespaces" => outside::add_namespaced(&mut op, true),
        "install" => operators::install::add(&mut op),
        "expiring" => operators::expiring::add(&mut op),
        "hooks" => hooks::add(&mut op),
        name if let Some(variant) = name.strip_prefix("replicas/") => operators::replicas::add(&mut op, variant),
        name if let Some(variant) = name.strip_prefix("settings/") => operators::settings::add(&mut op, variant),
        name if let Some(variant) = name.strip_prefix("certs/") => operators::certs::add(&mut op, variant),
        name if let Some(variant) = name.strip_prefix("webhooks/") => operators::webhooks::add(&mut op, variant),
        name if let Some(variant) = name.strip_prefix("planted/") => operators::planted::add(&mut op, variant),
        mistake => mistakes::add(&mut op, mistake),
    }
    op.main()
}
