//! Controllers: from a change to a key, from a key to a pass, and the handles that a pass works with.

mod blueprint;
mod borrowed;
mod calls;
mod context;
mod core;
mod env;
mod events;
pub(crate) mod handles;
mod inspect;
mod outcome;
mod recheck;
mod reconciling;
mod router;
pub(crate) mod schedule;
mod setup;
mod share;
mod subscriptions;
mod traits;
mod worker;
mod writes;

pub(crate) use blueprint::{Blueprint, Draft};
pub(crate) use calls::Sources;
pub use context::Context;
pub(crate) use env::{Env, Install};
pub use events::{Events, Recorder};
pub use handles::{Children, Conditions, Controllers, Index, PolledAll, PolledEach, Reader, StatusWriter, Trigger};
pub use outcome::{Outcome, Wait};
pub(crate) use reconciling::declare_conditions;
pub use setup::Setup;
pub use traits::{Controller, Handler, Reconciler};
pub use writes::Writer;
