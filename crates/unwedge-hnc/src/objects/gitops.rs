//! Keeps GitOps tools from taking a copy for the source that they have applied.

use serde_json::{Value, json};

use crate::forest::{GitOps, Sort};

struct Marks {
    /// By these the tool knows its own objects.
    tracking_labels: &'static [&'static str],
    tracking_annotations: &'static [&'static str],
    /// For an install that tracks by other keys, or whose repository has an object of the copy's name.
    opt_outs: &'static [(&'static str, &'static str)],
}

const ARGO_CD: Marks = Marks {
    tracking_labels: &["app.kubernetes.io/instance", "argocd.argoproj.io/instance"],
    tracking_annotations: &["argocd.argoproj.io/tracking-id", "argocd.argoproj.io/installation-id"],
    opt_outs: &[
        ("argocd.argoproj.io/compare-options", "IgnoreExtraneous"),
        ("argocd.argoproj.io/sync-options", "Prune=false,Delete=false"),
    ],
};

const FLUX: Marks = Marks {
    tracking_labels: &[
        "kustomize.toolkit.fluxcd.io/name",
        "kustomize.toolkit.fluxcd.io/namespace",
        "helm.toolkit.fluxcd.io/name",
        "helm.toolkit.fluxcd.io/namespace",
    ],
    tracking_annotations: &["meta.helm.sh/release-name", "meta.helm.sh/release-namespace"],
    opt_outs: &[
        ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
        ("kustomize.toolkit.fluxcd.io/reconcile", "disabled"),
        ("helm.toolkit.fluxcd.io/driftDetection", "disabled"),
        ("helm.sh/resource-policy", "keep"),
    ],
};

/// Whether some tool would take an object with this key for its own, and prune it if the repository lacks it.
pub fn is_tracking(sort: Sort, key: &str) -> bool {
    [ARGO_CD, FLUX].iter().any(|marks| sort.pick(marks.tracking_labels, marks.tracking_annotations).contains(&key))
}

pub fn mark(tool: GitOps, metadata: &mut Value) {
    let marks = match tool {
        GitOps::Argocd => ARGO_CD,
        GitOps::Flux => FLUX,
    };
    for (field, tracking) in [("labels", marks.tracking_labels), ("annotations", marks.tracking_annotations)] {
        if let Some(entries) = metadata[field].as_object_mut() {
            entries.retain(|key, _| !tracking.contains(&key.as_str()));
        }
    }
    for (key, value) in marks.opt_outs {
        metadata["annotations"][key] = json!(value);
    }
}
