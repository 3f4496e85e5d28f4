//! What a pass reads and writes with.

mod applied;
mod apply;
mod children;
mod controllers;
mod reader;
mod status;

pub use children::Children;
pub use controllers::{Controllers, Trigger};
pub use reader::{Index, Reader};
pub use status::StatusWriter;
