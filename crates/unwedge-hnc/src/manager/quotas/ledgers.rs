//! Where ledgers are stored: in ConfigMaps of the manager's namespace, out of the tenants' reach.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{DeleteParams, Preconditions},
};
use serde_json::json;
use unwedge::{Context, Error, Key, Reader, Result, Rule, Setup, Watch};

use crate::{api::keys, quotas::Ledger};

const PREFIX: &str = "hnc-quota-ledger-";
const LABEL: &str = "hnc.x-k8s.io/quota-ledger";
const FORMAT: &str = "1";

#[derive(Clone)]
pub struct Ledgers {
    pub cache: Reader<ConfigMap>,
    api: Api<ConfigMap>,
    home: String,
}

#[derive(Default)]
pub struct Stored {
    /// None if there is no such ConfigMap.
    pub version: Option<String>,
    /// Blank if it is absent or damaged, so that nothing is booked until it has been counted anew.
    pub ledger: Ledger,
}

impl Stored {
    fn of(map: Option<&ConfigMap>) -> Result<Self> {
        let Some(map) = map else { return Ok(Self::default()) };
        let field = |name: &str| map.data.as_ref().and_then(|data| data.get(name));
        if let Some(format) = field("format").filter(|format| *format != FORMAT) {
            let name = map.metadata.name.as_deref().unwrap_or_default();
            let error = Error::new(format!("the ledger {name} has the format {format:?}, which this manager lacks"));
            return Err(error.reason("LedgerUnreadable").fix("finish the upgrade, or delete that ConfigMap"));
        }
        let ledger = field("ledger").and_then(|text| serde_json::from_str(text).ok());
        Ok(Self { version: map.metadata.resource_version.clone(), ledger: ledger.unwrap_or_default() })
    }
}

impl Ledgers {
    pub fn new(c: &mut Setup) -> Self {
        let client = c.client([Rule::of::<ConfigMap>(&["get", "create", "update", "delete"]).in_own_namespace()]);
        let home = c.operator_namespace().to_owned();
        let cache = c.reads(Watch::all().in_own_namespace().label(LABEL, "true").optional());
        Self { cache, api: Api::namespaced(client, &home), home }
    }

    /// The namespace whose subtree the ConfigMap of this name is for.
    pub fn subject(name: &str) -> Option<&str> {
        name.strip_prefix(PREFIX)
    }

    /// It may be out of date, so it is good only as the base of a write.
    pub fn cached(&self, cx: &Context, namespace: &str) -> Result<Stored> {
        Stored::of(self.cache.get(cx, Key::namespaced(&self.home, &name(namespace)))?.as_deref())
    }

    pub async fn read(&self, namespace: &str) -> Result<Stored> {
        Stored::of(self.api.get_opt(&name(namespace)).await?.as_ref())
    }

    /// False if what is stored is no longer `before`.
    pub async fn swap(&self, namespace: &str, before: &Stored, after: &Ledger) -> Result<bool> {
        let map = serde_json::from_value(json!({
            "metadata": {
                "name": name(namespace), "resourceVersion": before.version,
                "labels": {LABEL: "true"}, "annotations": {keys::NONE: "true"},
            },
            "data": {"format": FORMAT, "ledger": serde_json::to_string(after)?},
        }))?;
        let written = match before.version {
            Some(_) => self.api.replace(&name(namespace), &Default::default(), &map).await,
            None => self.api.create(&Default::default(), &map).await,
        };
        has_won(written)
    }

    /// If it has changed, the watch tells of that.
    pub async fn delete(&self, namespace: &str, version: String) -> Result<()> {
        let unchanged = Preconditions { resource_version: Some(version), uid: None };
        has_won(self.api.delete(&name(namespace), &DeleteParams::default().preconditions(unchanged)).await).map(drop)
    }
}

fn name(namespace: &str) -> String {
    [PREFIX, namespace].concat()
}

/// Whether a write for one version found that version.
pub fn has_won<T>(written: kube::Result<T>) -> Result<bool> {
    match written {
        Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) => Ok(false),
        written => Ok(written.map(|_| true)?),
    }
}
