//! Checks that need no cluster.

pub mod chart;
pub mod conversion;
mod made_up;
pub mod settings;
