//! Takes a running plane back to an earlier state, in milliseconds.

use std::collections::HashMap;

use anyhow::Result;
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::json;

use super::ControlPlane;
use crate::until;

/// The API server renews these by itself.
const SERVERS_OWN: [&str; 2] = ["/registry/masterleases/", "/registry/leases/kube-system/apiserver-"];
/// How often one object is put back in one wipe.
const UNDOS: usize = 3;

/// Every object, as etcd held it at one moment.
pub(crate) struct Slate(HashMap<String, Stored>);

#[derive(Deserialize)]
pub(super) struct Stored {
    key: ByteString,
    #[serde(default)]
    value: ByteString,
    create_revision: String,
    mod_revision: String,
}

impl Stored {
    /// Such as `/registry/configmaps/NAMESPACE/NAME`.
    pub fn key(&self) -> String {
        String::from_utf8_lossy(&self.key.0).into_owned()
    }
}

impl ControlPlane {
    pub(crate) async fn slate(&self) -> Result<Slate> {
        Ok(Slate(self.stored(true).await?.into_iter().map(|stored| (stored.key(), stored)).collect()))
    }

    /// Undoes all changes since the slate was taken. It writes to etcd, so no finalizer or webhook can object, and
    /// to the servers these are changes like any other.
    pub(crate) async fn wipe_to(&self, slate: &mut Slate) -> Result<()> {
        // The controller manager may react, so this goes on until a round finds nothing to do. What it does again
        // and again is its answer to the slate itself, which was taken before it had caught up, and is left.
        let mut undone = HashMap::<String, usize>::new();
        let mut may_undo = |key: &str| *undone.entry(key.into()).and_modify(|count| *count += 1).or_insert(1) <= UNDOS;
        until("the cluster to be as it was", async || {
            let (mut now, mut is_clean) = (self.stored(false).await?, true);
            // Newest first, so that children go before their owners and namespaces.
            now.sort_by_cached_key(|stored| std::cmp::Reverse(stored.create_revision.parse::<u64>().ok()));
            for added in now.iter().filter(|stored| !slate.0.contains_key(&stored.key())) {
                if may_undo(&added.key()) {
                    self.etcd("deleterange", json!({"key": added.key})).await?;
                    is_clean = false;
                }
            }
            let revisions: HashMap<_, _> = now.iter().map(|stored| (stored.key(), &stored.mod_revision)).collect();
            for (key, old) in &mut slate.0 {
                if revisions.get(key) != Some(&&old.mod_revision) && may_undo(key) {
                    old.mod_revision = self.etcd("put", json!({"key": old.key, "value": old.value})).await?.to_string();
                    is_clean = false;
                }
            }
            Ok(is_clean)
        })
        .await
    }

    pub(super) async fn stored(&self, with_values: bool) -> Result<Vec<Stored>> {
        #[derive(Deserialize)]
        struct Range {
            kvs: Vec<Stored>,
        }
        let [from, to] = ["/registry/", "/registry0"].map(|key| ByteString(key.into()));
        let request = json!({"key": from, "range_end": to, "keys_only": !with_values});
        let Range { mut kvs } = self.ask_etcd("range", request).await?;
        kvs.retain(|stored| !SERVERS_OWN.iter().any(|prefix| stored.key.0.starts_with(prefix.as_bytes())));
        Ok(kvs)
    }
}
