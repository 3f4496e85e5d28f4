//! The controller that watches the ConfigMap on every replica: it reports what is wrong, and sets the log levels.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::Mutex;
use serde_json::json;

use super::{
    CHECKSUM_ANNOTATION, EXAMPLE_KEY, Live, LogLevels, SettingsType, config_map_name, example, example_checksum,
    fault::Fault,
    schema::{Schema, log_levels},
};
use crate::{
    cache::Watch,
    controller::{Context, Draft, Handler, Outcome, Reader, Setup},
    error::{Error, Result, Retry},
    key::Key,
    status::SubjectKind,
};

const CONTROLLER: &str = "settings";
/// So many fit into a problem's text.
const FAULTS_SHOWN: usize = 6;

pub(crate) struct Keeper<T> {
    live: Live<T>,
    maps: Reader<ConfigMap>,
    set_levels: fn(&LogLevels),
    told: Mutex<Told>,
    lacks_settings: Arc<AtomicBool>,
}

/// What the log has been told.
#[derive(Default)]
struct Told {
    levels: LogLevels,
    /// The keys and values in force.
    settings: Option<serde_json::Value>,
    is_missing: bool,
}

impl<T: SettingsType> Keeper<T> {
    pub fn draft(live: Live<T>, set_levels: fn(&LogLevels)) -> Draft {
        Draft::new(CONTROLLER, move |c| Self::new(c, live, set_levels))
    }

    fn new(c: &mut Setup, live: Live<T>, set_levels: fn(&LogLevels)) -> Self {
        let schema = live.schema().clone();
        let key = Key::namespaced(c.operator_namespace(), &config_map_name(c.operator_name()));
        c.requires(schema.validate());
        c.on_every_replica();
        c.reports_as(SubjectKind::Settings);
        c.concurrency(1);
        c.ships(manifest(&schema, &key));
        // Not `follows`, which would make it the controller of all ConfigMaps in the eyes of tools.
        c.trigger(CONTROLLER).enqueue(&key);

        // Both share one watch. Passes do not run again for a bad edit, a log level or an annotation.
        let watch = || Watch::<ConfigMap>::all().in_own_namespace().named(key.name());
        let changes =
            c.reads(watch().wake_if(move |old, new| schema.read(new).is_ok_and(|new| schema.read(old) != Ok(new))));
        c.holds_up_all_controllers(&changes);
        live.connect(changes, key.clone());
        Self { live, maps: c.reads(watch()), set_levels, told: Mutex::default(), lacks_settings: c.lacks_settings() }
    }

    /// Returns whether the values are good.
    fn take_in(&self, map: &ConfigMap, is_missing: bool) -> bool {
        let (schema, mut told) = (self.live.schema(), self.told.lock());
        // By itself, so that the log can be turned up while another value is bad.
        if let Some(levels) = log_levels(map).ok().filter(|levels| *levels != told.levels) {
            (self.set_levels)(&levels);
            told.levels = levels;
        }
        if !std::mem::replace(&mut told.is_missing, is_missing) && is_missing {
            tracing::warn!("the settings' ConfigMap does not exist, so the defaults apply");
        }
        let Ok(new) = schema.read(map) else { return false };
        if let Some(old) = told.settings.replace(new.clone()).filter(|old| *old != new) {
            let keys: Vec<_> = schema.keys().filter(|key| old[key] != new[key]).collect();
            tracing::info!(keys = keys.join(", "), "settings changed");
        }
        true
    }
}

impl<T: SettingsType> Handler for Keeper<T> {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        let found = self.maps.get(cx, cx.key()).map_err(without_origin)?;
        // Also when no pass asks, so that there is a last good value to fall back on.
        let has_settings = self.live.get(cx).is_ok();
        self.lacks_settings.store(!has_settings, Relaxed);
        let is_missing = found.is_none();
        let map = found.unwrap_or_default();
        let effect = match (self.take_in(&map, is_missing), has_settings) {
            (true, _) => "",
            (false, true) => "; the last good settings stay in force until a restart",
            (false, false) => "; what reads the settings waits",
        };
        problem(&self.live.schema().check(&map), effect).map_or(Ok(Outcome::Done), Err)
    }
}

/// A line of the framework would tell the author nothing.
fn without_origin(mut error: Error) -> Error {
    error.0.origin = None;
    error
}

/// It counts as waiting, for a person. So `--restart-after` ignores it: a restart would lose the last good settings.
fn problem(faults: &[Fault], effect: &str) -> Option<Error> {
    let (worst, shown) = (faults.first()?, &faults[..faults.len().min(FAULTS_SHOWN)]);
    let joined = |part: fn(&Fault) -> &str| shown.iter().map(part).collect::<Vec<_>>().join("; ");
    let more =
        faults.get(FAULTS_SHOWN..).filter(|rest| !rest.is_empty()).map(|rest| format!("; and {} more", rest.len()));
    let error = Error::internal(format!("{}{}{effect}", joined(|fault| &fault.message), more.unwrap_or_default()));
    Some(error.reason(worst.kind.reason()).fix(joined(|fault| &fault.fix)).waiting().retry(Retry::OnChange))
}

/// It holds no setting, so that applying it again leaves those of the admin alone.
fn manifest(schema: &Schema, key: &Key) -> serde_json::Value {
    let example = example::render(schema);
    let annotations = json!({CHECKSUM_ANNOTATION: example_checksum(&example)});
    let metadata = json!({"name": key.name(), "namespace": key.namespace(), "annotations": annotations});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {EXAMPLE_KEY: example}})
}
