//! What an operator needs in a cluster: printed by `manifests`, and verified by `check`.

mod check;
mod manifests;
mod roles;

pub(super) use check::check;
pub(super) use manifests::manifests;
