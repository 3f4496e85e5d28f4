//! The handle through which passes read the settings.

use std::sync::{Arc, OnceLock};

use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::Mutex;

use super::{SettingsType, fault::FaultKind, schema::Schema};
use crate::{
    client::note_doubt,
    controller::{Context, Reader},
    error::{Error, Origin, Result, Retry},
    key::Key,
};

/// Settings that follow a ConfigMap. From [`Operator::settings`](crate::Operator::settings), which has an example.
///
/// Clone it for each controller that needs it.
pub struct Live<T>(Arc<Shared<T>>);

struct Shared<T> {
    schema: Arc<Schema>,
    /// Known once the command line is.
    source: OnceLock<(Reader<ConfigMap>, Key)>,
    memory: Mutex<Memory<T>>,
}

struct Memory<T> {
    /// The version that was last judged, so that each is parsed once. Inside, none is no ConfigMap.
    judged: Option<Option<Arc<ConfigMap>>>,
    /// The last good settings. Until there have been any, the keys that are to blame.
    settings: Result<Arc<T>, String>,
}

impl<T: SettingsType> Live<T> {
    pub(crate) fn new() -> Self {
        let memory = Mutex::new(Memory { judged: None, settings: Err(String::new()) });
        Self(Arc::new(Shared { schema: Arc::new(Schema::of::<T>()), source: OnceLock::new(), memory }))
    }

    /// The settings. All reads of one pass give the same, and the pass runs again when they change.
    ///
    /// After a bad edit, these are the last good settings. If there have been none since the start, or the watch of the
    /// ConfigMap is broken, it is an error that makes the pass wait: pass it on with `?`.
    #[track_caller]
    pub fn get(&self, cx: &Context) -> Result<Arc<T>> {
        let origin = Origin::caller();
        cx.snapshot(|| self.latest(cx)).map_err(|error| error.at(origin))
    }

    /// Whether there have been good settings since the start.
    ///
    /// Return it from the `is_ready` of a webhook handler that reads them. A replica that starts with a bad value then
    /// stays unready, and takes no calls from one that still has the last good settings.
    ///
    /// ```
    /// # use unwedge::{Context, Result, settings::Live, webhook::{Request, Validator, Verdict}};
    /// # struct Quota(Live<()>);
    /// impl Validator for Quota {
    /// #   type Object = kube::core::DynamicObject;
    /// #   async fn validate(&self, _: &Request<'_, Self::Object>, _: &Context) -> Result<Verdict> { Ok(Verdict::allow()) }
    ///     fn is_ready(&self) -> bool {
    ///         self.0.is_ready()
    ///     }
    /// }
    /// ```
    pub fn is_ready(&self) -> bool {
        self.0.memory.lock().settings.is_ok()
    }

    /// Judges any ConfigMap, with [`Schema::check`].
    pub(crate) fn schema(&self) -> &Arc<Schema> {
        &self.0.schema
    }

    pub(super) fn connect(&self, maps: Reader<ConfigMap>, key: Key) {
        self.0.source.get_or_init(|| (maps, key));
    }

    fn latest(&self, cx: &Context) -> Result<Arc<T>> {
        let unconnected = || Error::internal("these settings belong to an operator that is not running").permanent();
        let (maps, key) = self.0.source.get().ok_or_else(unconnected)?;
        // Held over the read, or a slow thread could put an older version back.
        let mut memory = self.0.memory.lock();
        let map = maps.get(cx, key)?;
        let is_judged = match (&memory.judged, &map) {
            (Some(Some(judged)), Some(map)) => Arc::ptr_eq(judged, map) || judged == map,
            (Some(None), None) => true,
            _ => false,
        };
        if !is_judged {
            match self.0.schema.read(map.as_deref().unwrap_or(&ConfigMap::default())) {
                Ok(value) => memory.settings = Ok(Arc::new(serde_json::from_value(value)?)),
                Err(_) if memory.settings.is_ok() => {}
                Err(faults) => {
                    let keys: Vec<_> = faults.iter().map(|fault| format!("`{}`", fault.key)).collect();
                    memory.settings = Err(keys.join(", "));
                }
            }
            memory.judged = Some(map);
        }
        // It may go into an object's conditions, whose readers need not see the value.
        memory.settings.clone().map_err(|keys| {
            note_doubt();
            let error = Error::internal(format!("the operator's ConfigMap {key} has a bad value for {keys}"));
            let error = error.reason(FaultKind::BadValue.reason()).waiting().retry(Retry::OnChange);
            error.fix("correct it; the operator's problem with its settings says how")
        })
    }
}

impl<T> Clone for Live<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
