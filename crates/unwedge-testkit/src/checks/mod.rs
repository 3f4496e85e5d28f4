//! Checks that need no cluster.

pub mod conversion;
pub mod settings;
