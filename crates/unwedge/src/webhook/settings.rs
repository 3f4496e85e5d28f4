//! Judges edits of the settings ConfigMap before they are stored.

use k8s_openapi::api::core::v1::ConfigMap;

use super::{Hook, Request, Target, Validator, Verdict, hook::Reach};
use crate::{
    controller::{Context, Install},
    error::Result,
    settings::{FaultKind, Live, SettingsType, config_map_name},
};

/// It fails open, so that settings can be mended while the operator is down.
pub(crate) fn hook(install: &Install) -> Hook {
    let mut hook = Hook::new("settings", [Target::of::<ConfigMap>()]).fail_open().timeout_seconds(3);
    hook.reach = Reach::Own;
    hook.only_if(&format!("object.metadata.name == '{}'", config_map_name(&install.name)))
}

pub(crate) struct SettingsCheck<T> {
    pub settings: Live<T>,
    pub install: Install,
}

impl<T: SettingsType> Validator for SettingsCheck<T> {
    type Object = ConfigMap;

    async fn validate(&self, request: &Request<'_, ConfigMap>, _: &Context) -> Result<Verdict> {
        let (schema, mut verdict) = (self.settings.schema(), Verdict::allow());
        // An API server before 1.28 drops the condition.
        if request.name() != config_map_name(&self.install.name) {
            return Ok(verdict);
        }
        let (new, old) = (request.object()?, request.old_object()?.unwrap_or_default());
        let known = schema.check(&old);
        for fault in schema.check(&new) {
            let text = format!("{}; {}", fault.message, fault.fix);
            let [before, after] = [&old, &new].map(|map| map.data.as_ref().and_then(|data| data.get(&fault.key)));
            // A key may be for the version that is being rolled out, and an old fault must not block other edits.
            match fault.kind == FaultKind::UnknownKey || (before == after && known.contains(&fault)) {
                true => verdict.warn(text),
                false if fault.key == "data" => verdict.invalid("data", text),
                false => verdict.invalid(format!("data[{}]", fault.key), text),
            }
        }
        Ok(verdict)
    }
}
