//! Has Kubernetes recount a namespace after its usage rose. That frees what was admitted and then failed, and lifts the
//! namespace's floor. See [`RECOUNT`].

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::ResourceQuota;
use kube::{Api, Client, api::Patch};
use serde_json::json;
use tokio::time::Instant;
use unwedge::{Context, Key, Reader, Result};

use super::{Measured, ledgers::has_won, number};
use crate::quotas::{GENERATED, Ledger, RECOUNT};

/// By then an object that the quota has admitted is taken to be in kube-controller-manager's cache, or to have failed.
/// A create waits as long for room that is in doubt, so it is well below the webhook's patience.
const SAFELY_AFTER: Duration = Duration::from_secs(2);
/// Where nothing is in doubt, the rises of this long share a recount.
const AT_LEISURE: Duration = Duration::from_secs(10);
const MOST_SIGHTINGS: usize = 64;

/// A namespace, and the version of its quota that is safely old.
type Recount = (String, u64);

/// For each namespace with a floor, when this leader first saw each version of its quota.
#[derive(Clone, Default)]
pub struct Recounts(BTreeMap<String, Vec<(u64, Instant)>>);

impl Recounts {
    /// The recounts to ask for now, and when the next is due. The watch tells of all else.
    pub fn due(
        &mut self,
        cx: &Context,
        quotas: &Reader<Measured>,
        ledger: &Ledger,
    ) -> Result<(Vec<Recount>, Option<Instant>)> {
        let (mut before, mut due, mut later) = (std::mem::take(&mut self.0), Vec::new(), Vec::new());
        for rise in ledger.rises() {
            let Some(quota) = quotas.get(cx, Key::namespaced(rise.namespace, GENERATED))? else { continue };
            let (version, now) = (number(&quota.metadata.resource_version)?, Instant::now());
            let mut seen = before.remove(rise.namespace).unwrap_or_default();
            if seen.len() < MOST_SIGHTINGS && seen.last().is_none_or(|(last, _)| *last < version) {
                seen.push((version, now));
            }
            seen.retain(|(version, _)| *version > rise.version);
            if let Some((_, first)) = seen.first().filter(|_| quota.recount_in(&quota.spec) <= rise.version) {
                let at = *first + if rise.is_in_doubt { SAFELY_AFTER } else { AT_LEISURE };
                match seen.iter().rfind(|(_, seen)| *seen + SAFELY_AFTER <= now).filter(|_| at <= now) {
                    Some((safe, _)) => due.push((rise.namespace.clone(), *safe)),
                    None => later.push(at),
                }
            }
            self.0.insert(rise.namespace.clone(), seen);
        }
        Ok((due, later.into_iter().min()))
    }
}

pub async fn ask(client: &Client, namespace: &str, version: u64) -> Result<()> {
    let patch = Patch::Merge(json!({"spec": {"hard": {RECOUNT: version.to_string()}}}));
    let quotas = Api::<ResourceQuota>::namespaced(client.clone(), namespace);
    has_won(quotas.patch_metadata(GENERATED, &Default::default(), &patch).await).map(drop)
}
