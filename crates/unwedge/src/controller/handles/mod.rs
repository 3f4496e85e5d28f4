//! What a pass reads and writes with.

mod children;
mod controllers;
mod polled;
mod reader;
mod snapshot;
mod status;

pub use children::Children;
pub use controllers::{Controllers, Trigger};
pub use polled::{PolledAll, PolledEach};
pub use reader::{Index, Reader};
pub(super) use status::Mark;
pub use status::{Conditions, StatusWriter};
