//! What the benchmark and its contenders agree on. The Go contender has its own copy.
//!
//! A contender takes its [`Settings`] from the environment and its cluster from `KUBECONFIG`. It prints one
//! [`Report`] a line, as JSON, and ends when its standard input does.

mod admission;
mod memory;
mod objects;
mod replay;
mod settings;
mod tally;

pub use admission::{ADMIT_NAME, ADMIT_PATH, default_pod, unpinned_images};
pub use memory::Memory;
pub use objects::{Endpoint, GROUP_LABEL, GROUP_SIZE, MARK_LABEL, SlimPod, Subject, Widget, WidgetSpec, WidgetStatus};
pub use replay::{CHUNK_BYTES, Growth, Replay};
pub use settings::{Settings, Workload};
pub use tally::{ListBy, Report, Tally};
