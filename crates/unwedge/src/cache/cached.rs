use std::{
    fmt,
    hash::BuildHasher,
    marker::PhantomData,
    sync::{Arc, LazyLock},
};

use serde::de::DeserializeOwned;

use super::{Entry, readiness::unreadiness};
use crate::{
    client::{ApiType, note_doubt},
    error::{Error, Origin, Result, Retry, reason},
    key::Key,
};

/// One version of an object, not yet decoded. Its key, UID and labels cost nothing to look at.
pub struct Cached<T> {
    pub(crate) entry: Arc<Entry>,
    _type: PhantomData<fn() -> T>,
}

impl<T> Cached<T> {
    pub(crate) fn new(entry: Arc<Entry>) -> Self {
        Self { entry, _type: PhantomData }
    }

    /// Its namespace and name.
    pub fn key(&self) -> &Key {
        &self.entry.key
    }

    /// What tells it from another object that had, or will have, the same name.
    pub fn uid(&self) -> &str {
        self.entry.uid()
    }

    /// The value of one of its labels.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.entry.label(key)
    }

    /// Whether it has a `deletionTimestamp`.
    pub fn is_deleting(&self) -> bool {
        self.entry.is_deleting
    }

    /// A number that changes whenever the object does, for remembering within one process what has been looked at.
    pub fn fingerprint(&self) -> u64 {
        static KEYED: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
        KEYED.hash_one(&self.entry.packed)
    }

    /// Decodes the object as another type than its reader's, such as a whole `serde_json::Value` after a slim struct.
    #[track_caller]
    pub fn decode_as<U: DeserializeOwned>(&self) -> Result<U> {
        let origin = Origin::caller();
        self.entry.decode().map_err(|error| error.at(origin)).inspect_err(|_| note_doubt())
    }

    /// Passes if the object has become what its spec asks for. Otherwise, `?` makes the pass wait, as `NotReady`, until
    /// the object changes. See [`Children`](crate::Children) for an example.
    ///
    /// Workloads must be rolled out and available, a Job complete, a claim bound, a load balancer given an address,
    /// and a custom resource `Ready` at its present generation. Other built-in kinds are ready once they exist.
    #[track_caller]
    pub fn ready(&self) -> Result<()> {
        let (origin, ApiType { resource, kind, .. }) = (Origin::caller(), self.entry.api_type());
        unreadiness(&resource.group, kind, &self.entry.decode()?).map_or(Ok(()), |why| {
            let error = Error::internal(format!("{self:?} is not ready: {why}")).reason(reason::NOT_READY);
            Err(error.at(origin).waiting().retry(Retry::OnChange))
        })
    }
}

impl<T: DeserializeOwned + Send + Sync + 'static> Cached<T> {
    /// The object, without its `managedFields`. If it does not fit `T`, the error names it and the field.
    #[track_caller]
    pub fn decode(&self) -> Result<Arc<T>> {
        let origin = Origin::caller();
        self.entry.decode_shared().map_err(|error| error.at(origin)).inspect_err(|_| note_doubt())
    }
}

impl<T> Clone for Cached<T> {
    fn clone(&self) -> Self {
        Self::new(self.entry.clone())
    }
}

impl<T> fmt::Debug for Cached<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.entry.api_type().kind, self.entry.key)
    }
}
