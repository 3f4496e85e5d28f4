//! The `unwedge` program, run as a user would, on the workspace's examples.

mod dev;
mod drill;
mod example_checksum;
mod harness;
