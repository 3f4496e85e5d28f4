//! Finds the one object of a type without guessing its name.

use std::{fmt::Debug, time::Duration};

use kube::{Api, Resource, ResourceExt, api::ListParams};
use serde::de::DeserializeOwned;

use crate::key::Key;

const DEADLINE: Duration = Duration::from_secs(20);
const MAX_CANDIDATES: u32 = 50;

/// Why [`singleton`] has no answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SingletonError {
    /// There is no such object.
    #[error("there is none at {path}; is the operator installed?")]
    None {
        /// The collection that was listed.
        path: String,
    },
    /// There are several, and the user must choose.
    #[error("there are several at {path}; name one of: {}", .candidates.join(", "))]
    Several {
        /// The collection that was listed.
        path: String,
        /// Up to 50 of them, as `namespace/name` or `name`.
        candidates: Vec<String>,
    },
    /// The list failed, or took more than 20 s.
    #[error("cannot list {path}")]
    List {
        /// The collection that was listed.
        path: String,
        /// What went wrong.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
}

/// The only object that `api` lists. For clients of an operator, whose objects `--name` may have renamed.
///
/// ```no_run
/// # use k8s_openapi::api::storage::v1::StorageClass as Issuer;
/// # async fn example(client: kube::Client) -> Result<(), unwedge::plugin::SingletonError> {
/// let issuer: Issuer = unwedge::plugin::singleton(&kube::Api::all(client)).await?;
/// # Ok(()) }
/// ```
pub async fn singleton<T>(api: &Api<T>) -> Result<T, SingletonError>
where
    T: Resource + Clone + DeserializeOwned + Debug,
{
    let path = api.resource_url().to_owned();
    let mut found = match tokio::time::timeout(DEADLINE, api.list(&ListParams::default().limit(MAX_CANDIDATES))).await {
        Ok(Ok(list)) => list.items,
        Ok(Err(error)) => return Err(SingletonError::List { path, source: error.into() }),
        Err(elapsed) => return Err(SingletonError::List { path, source: elapsed.into() }),
    };
    if found.len() > 1 {
        let key = |object: &T| Key::namespaced(&object.namespace().unwrap_or_default(), &object.name_any());
        let candidates = found.iter().map(|object| key(object).to_string()).collect();
        return Err(SingletonError::Several { path, candidates });
    }
    found.pop().ok_or(SingletonError::None { path })
}
