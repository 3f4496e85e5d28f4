//! Controllers: from a change to a key, from a key to a pass, and the handles that a pass works with.

mod blueprint;
mod context;
mod core;
mod env;
mod handles;
mod inspect;
mod kinds;
mod outcome;
mod router;
pub(crate) mod schedule;
mod setup;
mod subscriptions;
mod worker;

pub(crate) use blueprint::{Blueprint, Draft};
pub use context::Context;
pub(crate) use env::{Env, Install, is_dns_label};
pub use handles::{Children, Controllers, Index, Reader, StatusWriter, Trigger};
pub use kinds::{Controller, Handler, Reconciler};
pub use outcome::{Outcome, Wait};
pub use setup::Setup;
