//! Settings that change while the operator runs. Start at [`Operator::settings`](crate::Operator::settings).

pub(crate) mod example;
pub(crate) mod fault;
mod keeper;
mod levels;
mod live;
pub(crate) mod scalars;
pub(crate) mod schema;
mod shape;

use example::{CHECKSUM_ANNOTATION, EXAMPLE_KEY, example_checksum};
pub(crate) use fault::FaultKind;
pub(crate) use keeper::Keeper;
pub(crate) use levels::LogLevels;
pub use live::Live;
pub(crate) use scalars::duration;

/// The name of an install's settings ConfigMap, which is in the install's namespace.
pub(crate) fn config_map_name(install: &str) -> String {
    format!("{install}-settings")
}

/// A struct that can hold settings. Derive `Default`, `Serialize`, `Deserialize` and `JsonSchema` to get it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot hold settings",
    note = "derive Default, serde::Serialize, serde::Deserialize and schemars::JsonSchema for it"
)]
pub trait SettingsType:
    Default + serde::Serialize + serde::de::DeserializeOwned + schemars::JsonSchema + Send + Sync + 'static
{
}

#[diagnostic::do_not_recommend]
impl<T> SettingsType for T where
    T: Default + serde::Serialize + serde::de::DeserializeOwned + schemars::JsonSchema + Send + Sync + 'static
{
}

#[cfg(test)]
mod tests;
