//! Publishes this replica's summary on a Lease of its own, and removes those of replicas that have left.

mod cadence;
mod departures;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use cadence::{Cadence, SPACING};
use departures::{Departures, SOONEST_LOOK, Sighting};
use http::{Method, Request};
use k8s_openapi::{List, api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use serde_json::json;
use tokio::{
    sync::{Mutex, watch},
    time::{sleep, timeout},
};

use super::vitals::Vitals;
use crate::{
    client::{ApiType, Client, Deadline, Fault, Rule},
    error::Result,
    health::{Flag, Now, Outage},
    key::Key,
    leader::report_lease_fault,
    status::{
        SubjectKind,
        summary::{ANNOTATION, FIELD_MANAGER, LABEL, Published, QUIET_AFTER, Summary, lease_name, server_time},
    },
};

/// Most operators have synced by then, so their first summary is not out of date at once.
const FIRST_WRITE_AFTER: Duration = Duration::from_secs(1);
const WITHDRAWAL_DEADLINE: Duration = Duration::from_secs(2);
/// After an outage, the others get this long to come back before their silence counts.
const AMNESTY: Duration = Duration::from_secs(120);
const LEASES_PER_LOOK: usize = 500;

/// For summaries and for the election. A summary's name is random, and each replica must see the Leases of any
/// `--buckets`, so no rule can name them.
pub(super) fn rule() -> Rule {
    Rule::of::<Lease>(&["create", "patch", "list", "watch", "delete"]).in_own_namespace()
}

#[derive(Clone, Copy, PartialEq)]
enum Presence {
    Unsent,
    Sent,
    Withdrawn,
}

pub(super) struct Publisher {
    vitals: Arc<Vitals>,
    client: Client,
    name: String,
    /// Held during a write, so that none lands after the withdrawal.
    presence: Mutex<Presence>,
    /// From when others' Leases may be deleted. None while our own cannot be written.
    may_judge_from: watch::Sender<Option<Instant>>,
}

impl Publisher {
    pub fn new(vitals: Arc<Vitals>, client: Client) -> Arc<Self> {
        let name = lease_name(&vitals.env.install.name, &vitals.replica);
        Arc::new(Self {
            vitals,
            client,
            name,
            presence: Mutex::new(Presence::Unsent),
            may_judge_from: Default::default(),
        })
    }

    /// Runs on the admin thread, so that a blocked runtime is published too.
    pub async fn run(self: Arc<Self>) -> Result<()> {
        tokio::select! {
            ended = self.keep_publishing() => ended,
            ended = self.keep_sweeping() => ended,
        }
    }

    /// Deletes this replica's Lease, and writes it no more.
    pub async fn withdraw(&self) {
        let withdrawal = async {
            let mut presence = self.presence.lock().await;
            match std::mem::replace(&mut *presence, Presence::Withdrawn) {
                Presence::Sent => self.delete(&self.name, json!({})).await,
                Presence::Unsent | Presence::Withdrawn => Ok(()),
            }
        };
        let late = |_| Err(Fault::silence(&format!("no answer within {WITHDRAWAL_DEADLINE:?}")));
        if let Err(fault) = timeout(WITHDRAWAL_DEADLINE, withdrawal).await.unwrap_or_else(late) {
            tracing::warn!(name = self.name, error = %fault, "leaving the summary's Lease for a later replica to delete");
        }
    }

    async fn keep_publishing(&self) -> Result<()> {
        let (mut cadence, mut outage, mut flag) = (Cadence::default(), Outage::default(), self.flag(&self.name));
        let mut changes = self.vitals.env.health.changes();
        sleep(FIRST_WRITE_AFTER).await;
        loop {
            let summary = self.summary()?;
            let wait = cadence.wait(&summary, Instant::now());
            if !wait.is_zero() {
                // Counts of objects change without notice, and notices may come in floods.
                let notice = async { tokio::join!(changes.changed(), sleep(SPACING / 10)) };
                timeout(wait.min(SPACING), notice).await.ok();
                continue;
            }
            match self.write(&summary).await {
                Ok(()) => {
                    let (now, amnesty) = (Instant::now(), if outage.end() { AMNESTY } else { Duration::ZERO });
                    cadence.written(summary, now);
                    flag.clear();
                    self.may_judge_from.send_modify(|from| *from = from.or(Some(now + amnesty)));
                }
                Err(fault) => {
                    cadence.failed();
                    self.may_judge_from.send_replace(None);
                    endure(fault, "cannot publish the summary", &mut outage, &mut flag).await;
                }
            }
        }
    }

    fn summary(&self) -> Result<Summary> {
        let (mut status, own) = (self.vitals.status(), &self.name);
        // Whoever reads this summary has proof that the trouble in publishing it is over.
        for cause in status.causes.iter_mut().filter(|cause| cause.subject == SubjectKind::Lease) {
            cause.count -= cause.examples.extract_if(.., |problem| problem.name == *own).count();
        }
        status.causes.retain(|cause| cause.count > 0);
        let mut summary = Summary::from(&status);
        summary.cut_to_fit()?;
        Ok(summary)
    }

    async fn write(&self, summary: &Summary) -> Result<(), Fault> {
        let mut presence = self.presence.lock().await;
        if *presence == Presence::Withdrawn {
            return Ok(());
        }
        *presence = Presence::Sent;
        let json = serde_json::to_string(summary).map_err(|error| Fault::malformed(&error))?;
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": self.name, "labels": {LABEL: summary.operator}, "annotations": {ANNOTATION: json}},
            "spec": {
                "holderIdentity": summary.replica,
                "renewTime": MicroTime(summary.written),
                "leaseDurationSeconds": QUIET_AFTER.as_secs(),
            },
        });
        self.client.apply(&self.path(&[&self.name]), FIELD_MANAGER, &lease).await.map(drop)
    }

    async fn keep_sweeping(&self) -> Result<()> {
        let (mut departures, mut outage) = (Departures::default(), Outage::default());
        let mut flag = self.flag(&ApiType::of::<Lease>().resource.to_string());
        loop {
            // In an outage the writes are the probe, and this waits behind them.
            let from = *self.may_judge_from.subscribe().wait_for(Option::is_some).await?;
            match self.sweep(&mut departures, from.is_some_and(|from| from <= Instant::now())).await {
                Ok(pause) => {
                    outage.end();
                    flag.clear();
                    sleep(pause).await;
                }
                Err(fault) => endure(fault, "cannot clear away old summaries", &mut outage, &mut flag).await,
            }
        }
    }

    /// Returns how long the next sweep can wait.
    async fn sweep(&self, departures: &mut Departures, may_delete: bool) -> Result<Duration, Fault> {
        let operator = &self.vitals.env.install.name;
        let query = format!("labelSelector={LABEL}%3D{operator}&limit={LEASES_PER_LOOK}");
        let request = Request::get(format!("{}?{query}", self.path(&[]))).body(kube::client::Body::empty());
        let request = request.map_err(|error| Fault::malformed(&error))?;
        let (head, body) = self.client.send(request, Deadline::Call).await?.into_parts();
        let list: List<Lease> =
            serde_json::from_slice(&body.bytes().await?).map_err(|error| Fault::malformed(&error))?;

        let is_partial = list.items.len() >= LEASES_PER_LOOK;
        let sighting = |lease: Lease| {
            let Published { stored, renewed, .. } = Published::on(&lease).filter(|it| it.operator == *operator)?;
            let (name, uid, resource_version) =
                (lease.metadata.name?, lease.metadata.uid?, lease.metadata.resource_version?);
            (name != self.name).then_some(Sighting { name, uid, resource_version, stored, renewed })
        };
        let seen = list.items.into_iter().filter_map(sighting).collect();
        let (departed, pause) = departures.judge(seen, server_time(&head.headers), Now::read());
        if !may_delete && !departed.is_empty() {
            return Ok(AMNESTY);
        }
        for Sighting { name, uid, resource_version, .. } in departed {
            self.delete(&name, json!({"uid": uid, "resourceVersion": resource_version})).await?;
            tracing::debug!(name, "cleared away the summary of a replica that has left");
        }
        Ok(if is_partial { SOONEST_LOOK } else { pause })
    }

    /// A Lease that is gone already, or has changed since it was judged, needs nothing more.
    async fn delete(&self, name: &str, preconditions: serde_json::Value) -> Result<(), Fault> {
        match self.client.write(Method::DELETE, &self.path(&[name]), &json!({"preconditions": preconditions})).await {
            Err(fault) if !matches!(fault.code(), Some(404 | 409)) => Err(fault),
            _ => Ok(()),
        }
    }

    fn path(&self, rest: &[&str]) -> String {
        ApiType::of::<Lease>().path(Some(&self.vitals.env.install.namespace), rest)
    }

    fn flag(&self, name: &str) -> Flag {
        let env = &self.vitals.env;
        env.health.flag(SubjectKind::Lease, None, Key::namespaced(&env.install.namespace, name))
    }
}

/// Reports a fault that lasts, and waits until it is time to try again.
async fn endure(fault: Fault, what: &str, outage: &mut Outage, flag: &mut Flag) {
    // Waiting, like an optional watch: no work depends on it, so it is no ground for `--restart-after`.
    sleep(report_lease_fault(fault, what, outage, |error| flag.raise(&error.waiting()))).await;
}
