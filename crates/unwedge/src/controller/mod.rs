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
mod kinds;
mod outcome;
mod recheck;
mod reconciling;
mod router;
pub(crate) mod schedule;
mod setup;
mod share;
mod subscriptions;
mod worker;
mod writes;

pub(crate) use blueprint::{Blueprint, Draft};
pub(crate) use calls::Sources;
pub use context::Context;
pub(crate) use env::{Env, Install, is_dns_label};
pub use events::{Events, Recorder};
pub use handles::{Children, Conditions, Controllers, Index, PolledAll, PolledEach, Reader, StatusWriter, Trigger};
pub use kinds::{Controller, Handler, Reconciler};
pub use outcome::{Outcome, Wait};
pub(crate) use reconciling::declare_conditions;
pub use setup::Setup;
pub use writes::Writer;
