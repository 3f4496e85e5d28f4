//! Writes and removes copies, and tells their owners what fails.

use k8s_openapi::api::core::v1::ObjectReference;
use serde_json::Value;
use unwedge::{Cached, Context, Error, Key, Result};

use super::{
    Propagation, Settled,
    notices::{UNPROPAGATED, UNWRITTEN},
    plan::{Step, is_copy},
};
use crate::{
    api::keys,
    forest::Object,
    objects::{copy_of, is_shielded, keep_assigned, must_be_recreated},
};

const IN_THE_WAY: &str = "ObjectInTheWay";

impl Propagation {
    pub(super) async fn take(&self, cx: &Context, step: Step, settled: &mut Settled) -> Result<()> {
        self.metrics.writes.inc();
        match step {
            Step::Write { source, over } => {
                let written = self.write(cx, &source, over.as_ref()).await;
                let (namespace, from) = (cx.key().name(), source.key().namespace().unwrap_or_default());
                let of_source = self.reference(source.key(), source.uid());
                let key = Key::namespaced(namespace, source.key().name());
                let of_copy = self.reference(&key, over.as_ref().map_or("", Cached::uid));
                if let Some(error) = written.as_ref().err().filter(|error| is_refusal(error)) {
                    let message = format!("Could not write to destination namespace {namespace:?}: {error}");
                    self.events.warning(cx, &of_source, UNPROPAGATED, message);
                    let message = format!("Could not write from source namespace {from:?}: {error}");
                    self.events.warning(cx, &of_copy, UNWRITTEN, message);
                }
                // Also if the server has changed what we sent, since sending it again would not help.
                settled.extend(written?.map(|copy| (copy.fingerprint(), source.fingerprint())));
                Ok(())
            }
            Step::Remove { copy, .. } => self.remove(cx, &copy).await.inspect_err(|error| {
                if let Some(from) = copy.label(keys::INHERITED_FROM).filter(|_| is_refusal(error)) {
                    let message = format!("Could not remove from source namespace {from:?}: {error}");
                    self.events.warning(cx, &self.reference(copy.key(), copy.uid()), UNWRITTEN, message);
                }
            }),
        }
    }

    async fn remove(&self, cx: &Context, object: &Cached<Object>) -> Result<()> {
        match self.disarmed(object)? {
            Some(disarmed) => self.writer.delete(cx, &self.writer.replace(cx, object, &disarmed).await?).await,
            None => self.writer.delete(cx, object).await,
        }
    }

    /// Awaits a request that destroys `over`. If that is a user's, the log has it first, since the answer may be lost.
    async fn displacing<T>(
        &self,
        cx: &Context,
        over: &Cached<Object>,
        source: &Cached<Object>,
        request: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        if is_copy(over) {
            return request.await;
        }
        let by =
            format!("the object of the same name in the ancestor {:?}", source.key().namespace().unwrap_or_default());
        tracing::warn!(object = over.key().name(), "overwriting a user's object with {by}");
        let answer = request.await?;
        let about = self.reference(over.key(), over.uid());
        self.events.warning(cx, &about, "ObjectOverwritten", format!("Overwritten by {by}"));
        self.metrics.overwrites.inc();
        Ok(answer)
    }

    /// None if the place is not free yet.
    async fn write(
        &self,
        cx: &Context,
        source: &Cached<Object>,
        over: Option<&Cached<Object>>,
    ) -> Result<Option<Cached<Object>>> {
        let original: Value = source.decode_as()?;
        let mut copy = copy_of(&self.view.policy, &self.r#type, &original, cx.key().name());
        let Some(over) = over else { return self.writer.create(cx, &copy).await.map(Some) };
        let present: Value = over.decode_as()?;
        if !is_copy(over) && is_shielded(&self.r#type, &present, &original) {
            let error = Error::new(format!("{over:?} is a user's own, and is not overwritten")).reason(IN_THE_WAY);
            return Err(error.fix("delete it, or leave its namespace out with a selector on the source"));
        }
        // Of users' own objects, only a RoleBinding is deleted to make way, as in HNC.
        let may_go = is_copy(over) || self.r#type.is_role_binding();
        if may_go && must_be_recreated(&self.r#type, &present, &copy) {
            // An outdated copy is better than none, unless it is a grant that its source has withdrawn.
            if !(is_copy(over) && self.r#type.is_role_binding()) {
                self.server.would_admit(&self.r#type, cx.key().name(), copy.clone()).await?;
            }
            self.displacing(cx, over, source, self.remove(cx, over)).await?;
            let is_held = !over.decode()?.metadata.finalizers.is_empty();
            return if is_held { Ok(None) } else { self.writer.create(cx, &copy).await.map(Some) };
        }
        keep_assigned(&self.r#type, &present, &mut copy);
        // These are other controllers'. The owners of a user's object are not the copy's.
        for field in ["finalizers"].into_iter().chain(is_copy(over).then_some("ownerReferences")) {
            copy["metadata"][field] = present["metadata"][field].clone();
        }
        if let Some(status) = present.get("status") {
            copy["status"] = status.clone();
        }
        self.displacing(cx, over, source, self.writer.replace(cx, over, &copy)).await.map(Some)
    }

    pub(super) fn reference(&self, key: &Key, uid: &str) -> ObjectReference {
        ObjectReference {
            api_version: Some(self.r#type.api_version()),
            kind: Some(self.r#type.kind.clone()),
            namespace: key.namespace().map(String::from),
            name: Some(key.name().into()),
            uid: Some(uid.into()),
            ..Default::default()
        }
    }
}

/// Whether it says something about the object. A lost race or an outage does not.
pub fn is_refusal(error: &Error) -> bool {
    error.reason_word() == IN_THE_WAY
        || error.status_code().is_some_and(|code| !matches!(code, 401 | 404 | 409 | 429 | 502..=504))
}
