//! Adds and removes one finalizer, and leaves the others.

use kube::core::ObjectMeta;

/// The object's finalizers, with `ours` among them or not. An object that is being deleted can gain none.
pub fn holding(meta: &ObjectMeta, ours: &str, is_held: bool) -> Option<Vec<String>> {
    let mut all = meta.finalizers.clone().unwrap_or_default();
    all.retain(|finalizer| is_held || finalizer != ours);
    if is_held && meta.deletion_timestamp.is_none() && !has(meta, ours) {
        all.push(ours.into());
    }
    Some(all).filter(|all| !all.is_empty())
}

pub fn has(meta: &ObjectMeta, ours: &str) -> bool {
    meta.finalizers.iter().flatten().any(|finalizer| finalizer == ours)
}
