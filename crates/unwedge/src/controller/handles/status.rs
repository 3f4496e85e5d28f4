use std::marker::PhantomData;

use kube::core::object::HasStatus;
use serde::Serialize;
use serde_json::json;

use super::{
    applied::drop_nulls,
    apply::{Apply, Live},
};
use crate::{
    client::Client,
    controller::Context,
    error::{Error, Origin, Result},
};

/// Writes the status of a reconciler's own object. From [`Setup::status`](crate::Setup::status).
///
/// ```
/// # use unwedge::{Context, Result, StatusWriter};
/// # #[derive(kube::CustomResource, Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
/// # #[kube(group = "example.com", version = "v1", kind = "Pool", status = "PoolStatus")]
/// # struct PoolSpec {}
/// # #[derive(Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
/// # struct PoolStatus { ready: i32 }
/// # async fn example(status: &StatusWriter<Pool>, cx: &Context) -> Result<()> {
/// status.write(cx, PoolStatus { ready: 3 }).await?;
/// # Ok(()) }
/// ```
pub struct StatusWriter<T> {
    client: Client,
    _type: PhantomData<fn() -> T>,
}

impl<T> StatusWriter<T> {
    pub(in crate::controller) fn new(client: Client) -> Self {
        Self { client, _type: PhantomData }
    }
}

impl<T: HasStatus<Status: Serialize>> StatusWriter<T> {
    /// Applies the status, unless it is already so. A field that was written before and is now `None` is removed.
    ///
    /// It lands only on the version that this pass was given. If the object has changed since, the error makes the
    /// pass run again, quietly. The write does not wake the pass.
    #[track_caller]
    pub fn write<'a>(
        &'a self,
        cx: &'a Context,
        status: T::Status,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        write(&self.client, cx, serde_json::to_value(status), Origin::caller())
    }
}

async fn write(
    client: &Client,
    cx: &Context,
    status: serde_json::Result<serde_json::Value>,
    origin: Origin,
) -> Result<()> {
    let write = async {
        let mut wanted = json!({ "status": status.map_err(Error::internal)? });
        drop_nulls(&mut wanted);
        let (entry, shard) = cx.subject()?;
        let live = Live::read(cx, entry, Some("status"))?;
        let (api_type, key) = (live.entry.api_type(), &live.entry.key);
        // The status endpoint ignores a UID, and the version guards against a successor of the same name as well.
        let precondition = ("resourceVersion", live.entry.version());
        Apply { client, shard: &shard, api_type, key, subresource: Some("status"), wanted, precondition }
            .run(cx, Some(&live))
            .await
    };
    write.await.map(drop).map_err(|error| error.within("cannot write the status").at(origin))
}
