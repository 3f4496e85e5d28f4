//! For the framework's controllers that work on objects which are not their own, through another's handle.

use std::sync::Arc;

use http::Method;
use serde_json::{Value, json};

use super::{Context, writes};
use crate::{
    cache::{Entry, Shard},
    error::{Error, Result, Retry},
};

impl Context {
    /// Replaces exactly this version of an object that the pass has read, and returns what was stored.
    pub(crate) async fn replace(&self, entry: &Entry, object: Value) -> Result<Arc<Entry>> {
        writes::change(self, &*self.shard_of(entry)?, entry, Method::PUT, object).await
    }

    /// Merges annotations into exactly this version of an object that the pass has read.
    pub(crate) async fn annotate(&self, entry: &Entry, annotations: Value) -> Result<()> {
        writes::edit_metadata(self, &*self.shard_of(entry)?, entry, json!({"annotations": annotations})).await
    }

    fn shard_of(&self, entry: &Entry) -> Result<Arc<Shard>> {
        let mut found = None;
        self.core.each_shard_of(entry, |shard| found = Some(shard.clone()));
        found.ok_or_else(|| Error::internal(format!("{} is no longer watched", entry.key)).retry(Retry::Conflict))
    }
}
