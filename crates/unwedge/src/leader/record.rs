//! What a Lease says, in client-go's format, with a few annotations of ours.

use std::{collections::BTreeMap, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use serde_json::{Value, json};

use crate::status::leases::{Bucket, LABEL};

/// Names a replica that asks the holder to hand the bucket over.
const BID: &str = "unwedge.dev/wanted-by";
/// Names the holder while it cannot do its job. It names it, since client-go would leave it there on a takeover.
const UNFIT: &str = "unwedge.dev/unfit";
/// Tells which controllers the holder keeps in the first bucket. Replicas that differ in it disagree on keys' buckets.
const LAYOUT: &str = "unwedge.dev/layout";

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Record {
    /// None if there is no such Lease.
    pub version: Option<String>,
    pub holder: Option<String>,
    pub duration: Option<Duration>,
    acquired: Option<Timestamp>,
    renewed: Option<Timestamp>,
    transitions: i32,
    pub bid: Option<String>,
    pub is_unfit: bool,
    pub layout: Option<String>,
}

impl Record {
    pub fn of(lease: Lease) -> Self {
        let (spec, mut annotations) = (lease.spec.unwrap_or_default(), lease.metadata.annotations.unwrap_or_default());
        let holder = spec.holder_identity.filter(|holder| !holder.is_empty());
        Self {
            version: lease.metadata.resource_version,
            duration: spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok()).map(Duration::from_secs),
            acquired: spec.acquire_time.map(|time| time.0),
            renewed: spec.renew_time.map(|time| time.0),
            transitions: spec.lease_transitions.unwrap_or_default(),
            bid: annotations.remove(BID),
            layout: annotations.remove(LAYOUT),
            is_unfit: holder.is_some() && annotations.remove(UNFIT) == holder,
            holder,
        }
    }

    /// The body of a create, or of a merge patch that holds only for this version.
    pub fn to_json(&self, bucket: Bucket, operator: &str) -> Value {
        let unfit = self.holder.as_ref().filter(|_| self.is_unfit);
        let mut annotations =
            BTreeMap::from([(BID, self.bid.as_ref()), (UNFIT, unfit), (LAYOUT, self.layout.as_ref())]);
        // In a patch a null removes; in a create it would be stored as empty.
        annotations.retain(|_, value| value.is_some() || self.version.is_some());
        json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "name": bucket.lease_name(operator),
                "resourceVersion": self.version,
                "labels": {LABEL: operator},
                "annotations": annotations,
            },
            "spec": {
                "holderIdentity": self.holder.as_deref().unwrap_or_default(),
                "leaseDurationSeconds": self.duration.map(|duration| duration.as_secs()),
                "acquireTime": self.acquired.map(MicroTime),
                "renewTime": self.renewed.map(MicroTime),
                "leaseTransitions": self.transitions,
            },
        })
    }

    /// Whether the holder has given no sign of life between the two. A bid is none.
    pub fn is_same_term(&self, other: &Self) -> bool {
        (&self.holder, self.renewed, self.duration) == (&other.holder, other.renewed, other.duration)
    }

    pub fn taken(&self, by: &str, layout: Option<String>, duration: Duration, wall: Timestamp) -> Self {
        let transitions = self.transitions.saturating_add(self.version.is_some().into());
        let (version, holder, duration, wall) = (self.version.clone(), Some(by.into()), Some(duration), Some(wall));
        Self {
            version,
            holder,
            duration,
            acquired: wall,
            renewed: wall,
            transitions,
            bid: None,
            is_unfit: false,
            layout,
        }
    }

    /// Rivals look only for a change, so there must be one, even if the clock stands still or is set back.
    pub fn renewed(&self, wall: Timestamp) -> Self {
        let next = self.renewed.and_then(|last| last.checked_add(SignedDuration::from_micros(1)).ok());
        Self { renewed: Some(next.map_or(wall, |next| next.max(wall))), ..self.clone() }
    }

    /// As client-go releases. The bid stays, so that the others know whose turn it is.
    pub fn released(&self, wall: Timestamp) -> Self {
        Self { holder: None, duration: Some(Duration::from_secs(1)), is_unfit: false, ..self.renewed(wall) }
    }
}
