//! Hierarchical quotas.
//!
//! Kubernetes measures each namespace, through a ResourceQuota that [`generated`] keeps there. [`accounts`] sums those
//! into a ledger for each namespace that has limits, and any replica books increases into it through [`admission`].

mod accounts;
mod admission;
mod generated;
mod ledgers;
mod meter;
mod recounts;
mod validation;

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::ResourceQuota;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use unwedge::{
    Context, ErrorContext, Operator, Query, Reader, Result, Watch,
    webhook::{Hook, Operation, Target},
};

pub use self::meter::Meter;
use super::{Later, view::View};
use crate::{
    api::{HierarchicalResourceQuota, Specified},
    forest::Lineage,
    quotas::{Amounts, GENERATED, Level, Limit, RECOUNT, Usage},
};

/// The annotation of a generated quota that has the [`crate::quotas::hash`] of the limits above it.
const HASH: &str = "hnc.x-k8s.io/limits-hash";
const UNENFORCED: &str = "QuotaNotEnforced";

/// `recount` is zero for never.
pub fn declare(op: &mut Operator, later: &Later, recount: Duration) {
    let shared = later.clone();
    op.controller("quota", move |c| generated::Generated::new(c, &shared.get()));
    let shared = later.clone();
    op.controller("quota-ledger", move |c| accounts::Accounts::new(c, &shared.get(), recount));

    let hook = |name: &str, target| {
        let path = format!("/validate-hnc-x-k8s-io-v1alpha2-{name}");
        Hook::new(&format!("{name}.hnc.x-k8s.io"), [target]).path(&path).everywhere()
    };
    // So that a status can be written while no replica serves webhooks.
    let new_spec = "oldObject == null || !has(oldObject.spec) || !has(object.spec) || object.spec != oldObject.spec";
    op.validator(hook("hrq", Target::of::<HierarchicalResourceQuota>()).only_if(new_spec), |c| {
        validation::Validation::new(c)
    });
    let usage = Target::of::<ResourceQuota>().subresource("status").operations([Operation::Update]);
    let by_the_server =
        format!("request.userInfo.username == {:?} && request.name == {GENERATED:?}", admission::SERVER);
    let shared = later.clone();
    op.validator(
        hook("resourcesquotasstatus", usage).only_if(&by_the_server).with_side_effects().fail_open(),
        move |c| admission::Booking::new(c, &shared.get()),
    );
}

/// The specs of the HierarchicalResourceQuotas.
type Specs = Reader<Specified<Value>>;

fn specs() -> Watch<Specified<Value>> {
    Watch::<HierarchicalResourceQuota>::all().decode_as().wake_if(|old, new| old != new).optional()
}

/// There are none once their type is being uninstalled. If it is only not served, they are unknown.
fn limits_in(view: &View, specs: &Specs, cx: &Context, namespace: &str) -> Result<Vec<Limit>> {
    if view.is_leaving(cx, HierarchicalResourceQuota::CRD)? {
        return Ok(Vec::new());
    }
    let found = specs.list(cx, Query::in_namespace(namespace))?;
    found.iter().map(|found| Ok(Limit::new(found.key().name(), &found.decode()?.spec))).collect()
}

/// The namespaces that have limits, from the lowest up.
fn levels_of(view: &View, specs: &Specs, cx: &Context, lineage: &Lineage) -> Result<Vec<Level>> {
    let level = |name: &str| Ok((name.to_owned(), limits_in(view, specs, cx, name)?));
    let mut levels = lineage.names().map(level).collect::<Result<Vec<Level>>>()?;
    levels.retain(|(_, limits)| limits.iter().any(|limit| !limit.hard.is_empty() || limit.faults.is_empty()));
    Ok(levels)
}

/// A generated quota, with what Kubernetes has measured.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Measured {
    metadata: Version,
    spec: Figures,
    status: Figures,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Version {
    resource_version: String,
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Figures {
    hard: Amounts,
    used: Amounts,
}

impl Measured {
    fn usage(&self) -> Result<Usage> {
        let (version, recounted) = (number(&self.metadata.resource_version)?, self.recount_in(&self.status));
        Ok(Usage { version, used: self.status.used.clone(), recounted })
    }

    /// Zero if there is none, or if it names no earlier version, as in a quota from a backup.
    fn recount_in(&self, figures: &Figures) -> u64 {
        let version = figures.hard.get(RECOUNT).and_then(|it| it.whole());
        version.filter(|it| number(&self.metadata.resource_version).is_ok_and(|own| *it < own)).unwrap_or(0)
    }
}

/// The versions of one built-in type are ordered.
fn number(resource_version: &str) -> Result<u64> {
    resource_version.parse::<u64>().context("the API server's resourceVersions are not numbers")
}

/// The merge patch that makes `wanted` of a stored map.
fn replacing(stored: &Value, wanted: &Amounts) -> Value {
    let removed = stored.as_object().into_iter().flat_map(Map::keys).map(|key| (key.clone(), Value::Null));
    removed.chain(wanted.iter().map(|(resource, amount)| (resource.clone(), json!(amount)))).collect()
}

/// A stored map, if it has the values that are wanted, however it spells them.
fn if_same(stored: &Value, wanted: &Amounts) -> Option<Amounts> {
    Option::<Amounts>::deserialize(stored).ok().map(Option::unwrap_or_default).filter(|stored| stored == wanted)
}
