//! The `unwedge` program, run as a user would, on the workspace's examples.

mod completion;
mod dev;
mod drill;
mod example_checksum;
#[path = "../examples/mod.rs"]
mod examples;
mod harness;
mod new;
mod restarts;
