//! The docs' samples that are not taken from `examples/`, so that they compile. Nothing here runs.

#![allow(dead_code, unused_variables)]

mod certificates;
mod convergence;
mod from_controller_runtime;
mod from_kube_rs;
mod settings;
mod writing_operators;

fn main() {}
