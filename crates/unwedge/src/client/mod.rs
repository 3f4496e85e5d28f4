//! Talking to the API server: credentials, connections, deadlines, and errors classified by cause.

mod api_type;
mod body;
mod connection;
mod credentials;
mod effects;
mod fault;
mod guard;
mod raw;
mod requests;
mod rule;
mod transport;

pub(crate) use api_type::{ApiType, Resource, is_namespaced};
pub(crate) use body::{Body, Deadline};
pub(crate) use connection::Pulse;
pub(crate) use credentials::Credentials;
pub(crate) use effects::{has_doubt, note_doubt, note_effect, note_news, with_effects};
pub(crate) use fault::{Fault, classified};
pub(crate) use guard::{Authority, Fence};
pub use requests::as_yaml;
pub use rule::Rule;
pub(crate) use rule::{Grant, Scope};
pub(crate) use transport::Client;
