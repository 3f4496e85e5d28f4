//! Checks that need no cluster.

pub mod conversion;
mod made_up;
pub mod settings;
