//! The labels, annotations and finalizers that HNC gives a meaning.

/// The label of every managed namespace.
pub const INCLUDED: &str = "hnc.x-k8s.io/included-namespace";
/// The annotation that names a subnamespace's parent.
pub const SUBNAMESPACE_OF: &str = "hnc.x-k8s.io/subnamespace-of";
/// The annotation by which another tool claims a namespace's ancestry.
pub const EXTERNAL_MANAGER: &str = "hnc.x-k8s.io/managed-by";
/// The label of a copy that names its source's namespace.
pub const INHERITED_FROM: &str = "hnc.x-k8s.io/inherited-from";
/// The other label of a copy.
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

/// The annotation of an anchor that is taking a subnamespace over: `PARENT/UID` of the anchor that has it.
pub const MOVE_FROM: &str = "hnc.x-k8s.io/move-from";
/// The label of the anchors' CRD, if its schema has room for conditions. HNC's own has none.
pub const HAS_CONDITIONS: &str = "hnc.x-k8s.io/has-conditions";

/// Sends a source only to the namespaces whose labels match.
pub const SELECT: &str = "propagate.hnc.x-k8s.io/select";
/// Sends a source only to some subtrees.
pub const TREE_SELECT: &str = "propagate.hnc.x-k8s.io/treeSelect";
/// Sends a source nowhere.
pub const NONE: &str = "propagate.hnc.x-k8s.io/none";
/// Sends a source to all descendants.
pub const ALL: &str = "propagate.hnc.x-k8s.io/all";
/// All four.
pub const SELECTORS: [&str; 4] = [SELECT, TREE_SELECT, NONE, ALL];

/// Holds an anchor until its subnamespace is gone.
pub const ANCHOR_FINALIZER: &str = "hnc.x-k8s.io";
/// Holds a HierarchyConfiguration, and so its leave to cascade, until the anchors beside it are gone.
pub const HIERARCHY_FINALIZER: &str = "hnc.x-k8s.io/hasSubnamespace";

const TREE_SUFFIX: &str = ".tree.hnc.x-k8s.io/depth";

/// The label that a namespace and all its descendants have.
pub fn tree_label(namespace: &str) -> String {
    [namespace, TREE_SUFFIX].concat()
}

/// The namespace that a [tree label](tree_label) stands for.
pub fn tree_label_owner(key: &str) -> Option<&str> {
    key.strip_suffix(TREE_SUFFIX)
}

/// Whether the key's prefix ends in `hnc.x-k8s.io`.
pub fn is_hncs(key: &str) -> bool {
    key.split_once('/').is_some_and(|(prefix, _)| prefix.ends_with(super::GROUP))
}
