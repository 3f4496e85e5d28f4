//! A name must suit a folder, a package, a program, a namespace and a ClusterRole at once.

/// The library's limit.
const LONGEST: usize = 48;

const OF_CARGO: [&str; 12] = [
    "alloc",
    "build",
    "core",
    "crate",
    "deps",
    "examples",
    "incremental",
    "proc-macro",
    "self",
    "std",
    "super",
    "test",
];
const DEPENDENCIES: [&str; 9] =
    ["anyhow", "k8s-openapi", "kube", "schemars", "serde", "serde-json", "tokio", "unwedge", "unwedge-testkit"];
/// The manifests would overwrite these, and deleting the manifests would delete them.
const OF_KUBERNETES: [&str; 8] =
    ["admin", "cluster-admin", "default", "edit", "kube-node-lease", "kube-public", "kube-system", "view"];

pub fn parse(name: &str) -> Result<String, String> {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    let is_well_formed = name.starts_with(|first: char| first.is_ascii_lowercase())
        && name.bytes().all(is_allowed)
        && !name.ends_with('-')
        && name.len() <= LONGEST;
    if !is_well_formed {
        return Err(format!(
            "use up to {LONGEST} lower-case letters, digits and inner dashes, and begin with a letter"
        ));
    }
    let taken = [
        (&OF_CARGO[..], "Rust keeps that name for itself"),
        (&DEPENDENCIES, "the operator depends on a crate of that name"),
        (&OF_KUBERNETES, "every cluster has a namespace or a ClusterRole of that name"),
    ];
    match taken.iter().find(|(names, _)| names.contains(&name)) {
        Some((_, why)) => Err(format!("{why}; try {name}-operator")),
        None => Ok(name.into()),
    }
}
