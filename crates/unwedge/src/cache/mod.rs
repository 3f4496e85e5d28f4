//! Compact copies of what the server holds, kept current by list and watch, and shared by all that read them.

mod age;
mod cached;
mod entry;
mod events;
mod feed;
pub(crate) mod ingest;
mod namespaces;
mod overlay;
mod probes;
mod query;
mod readiness;
mod recheck;
mod recovery;
mod registry;
mod shard;
pub(crate) mod store;
mod sync;
mod terms;
mod watch;
pub(crate) mod wire;

pub(crate) use age::tolerating;
pub use cached::Cached;
pub(crate) use entry::{Entry, Unpacked, compare_versions};
pub(crate) use feed::{Feed, Lookup};
pub(crate) use ingest::OWNER_LABEL;
pub use namespaces::{NamespaceList, Namespaces};
pub(crate) use overlay::Author;
pub use query::Query;
pub(crate) use registry::Caches;
pub(crate) use shard::{Listener, Shard};
pub(crate) use store::Change;
pub(crate) use terms::{Indexer, Topic};
pub use watch::Watch;
pub(crate) use watch::{WatchSpec, field_selector};
