//! Makes the elector's calls.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use http::Method;
use k8s_openapi::api::coordination::v1::Lease;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{Notify, watch};

use super::{
    Ownership, Timing,
    elector::{Elector, Step},
    herald::Herald,
    news::News,
    ownership::Claim,
    record::Record,
};
use crate::{
    cache::Caches,
    client::{ApiType, Client, Fault},
    error::{Error, Result},
    health::{Budget, Health, Now, Outage, sleep_until},
    status::{
        leases::{Bucket, LeaseStatus},
        summary,
    },
};

const WRITES_AT_ONCE: usize = 32;
/// Whatever others do to the Leases, we do not answer in a tight loop.
const CALLS: Budget = Budget::new(Duration::from_millis(20), 50);
/// For the release, and the most for writes with no answer. A Lease that is not released by then runs out by itself.
const RELEASE: Duration = Duration::from_secs(2);
const UNANSWERED: Duration = Duration::from_secs(5);
const FOR_EVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Part {
    Candidate,
    /// It never competes, and owns nothing.
    Bystander,
    /// There is no election, and it owns all.
    Sole,
}

/// How the rest of this replica is doing.
pub(crate) struct Standing {
    pub is_fit: bool,
    pub broken_watches: usize,
}

pub(crate) struct Campaign {
    pub part: Part,
    pub timing: Timing,
    /// The names of the controllers whose keys are all in the first bucket.
    pub kept_together: String,
    pub me: String,
    pub operator: String,
    pub namespace: String,
    pub client: Client,
    pub health: Arc<Health>,
    pub ownership: Arc<Ownership>,
    pub progress: Progress,
}

#[derive(Default)]
pub(crate) struct Progress {
    pub(super) holders: Mutex<BTreeMap<Bucket, String>>,
    is_resigning: watch::Sender<bool>,
    has_left: Notify,
}

enum Answer {
    Listed(Result<BTreeMap<Bucket, Record>, Fault>),
    Written(Instant, Vec<(Bucket, Result<Record, Fault>)>),
}

/// Why no call is made for now.
struct Pause {
    until: Instant,
    /// Unless the server asked for the pause, it ends once fewer watches than this are broken.
    broken_watches: usize,
}

impl Campaign {
    /// Runs on the admin thread, so that no pass can hold up a renewal.
    pub async fn run(&self, caches: &Caches, standing: impl Fn() -> Standing) -> Result<()> {
        match self.part {
            Part::Candidate => self.compete(caches, standing).await?,
            Part::Sole => self.own_all().await?,
            Part::Bystander => {}
        }
        self.progress.has_left.notify_one();
        std::future::pending().await
    }

    /// Winds the passes down, and then releases their Leases.
    pub async fn resign(&self) {
        self.progress.is_resigning.send_replace(true);
        let mut has_left = std::pin::pin!(self.progress.has_left.notified());
        if tokio::time::timeout(self.timing.grace, &mut has_left).await.is_ok() {
            return;
        }
        // No write is sent after the grace, so this sees them all.
        let is_awaited = self.part == Part::Candidate && self.ownership.has_unanswered(self.timing, Instant::now());
        let patience = RELEASE + if is_awaited { UNANSWERED } else { Duration::ZERO };
        let left = tokio::time::timeout(patience, has_left).await;
        if left.is_err() && self.part == Part::Candidate {
            tracing::warn!("leaving Leases to run out: a pass, a write or their release has not ended");
        }
    }

    pub fn status(&self) -> Vec<LeaseStatus> {
        let (holders, owned) = (self.progress.holders.lock(), self.ownership.owned());
        let mut buckets: Vec<_> = self.ownership.buckets().chain(holders.keys().copied()).collect();
        buckets.retain(|_| self.part != Part::Sole);
        buckets.sort();
        buckets.dedup();
        let status =
            |bucket| LeaseStatus { bucket, holder: holders.get(&bucket).cloned(), owned: owned.contains(&bucket) };
        buckets.into_iter().map(status).collect()
    }

    async fn own_all(&self) -> Result<()> {
        let mut resigning = self.progress.is_resigning.subscribe();
        loop {
            let (now, is_leaving) = (Instant::now(), *resigning.borrow_and_update());
            let alarm = self.follow(|_| Some(Claim { until: now + FOR_EVER, is_leaving }), now);
            if is_leaving && !self.ownership.buckets().any(|it| self.ownership.is_busy(it, self.timing, now)) {
                return Ok(());
            }
            tokio::select! {
                changed = resigning.changed() => changed?,
                () = self.ownership.has_quieted.notified() => {}
                () = sleep_until(alarm) => {}
            }
        }
    }

    async fn compete(&self, caches: &Caches, standing: impl Fn() -> Standing) -> Result<()> {
        let (news, _feed) = News::follow(caches, &self.namespace);
        let count = self.ownership.buckets().count() as u16;
        let layout = (!self.kept_together.is_empty()).then(|| {
            tracing::info!(
                controllers = self.kept_together,
                "keeping all their keys in the first bucket, for their triggers"
            );
            format!("{:08x}", crc32fast::hash(self.kept_together.as_bytes()))
        });
        let mut elector = Elector::new(&self.me, (count, layout), self.timing, fastrand::Rng::new(), Instant::now());
        let (mut resigning, mut changes) = (self.progress.is_resigning.subscribe(), self.health.changes());
        let (mut call, mut pause, mut budget) = (None::<BoxFuture<'_, Answer>>, None::<Pause>, CALLS);
        let (mut outage, mut herald) = (Outage::default(), Herald::new(self));
        loop {
            let (now, Standing { is_fit, broken_watches }) = (Now::read(), standing());
            elector.set_fit(is_fit, now.0);
            let is_resigning = *resigning.borrow_and_update();
            if is_resigning {
                elector.resign();
            }
            if call.is_none() {
                news.tell(&mut elector, &self.operator, now.0);
            }
            let mut alarm = self.follow(|bucket| elector.claim(bucket), now.0);
            herald.announce(self, &elector);
            if is_resigning && call.is_none() && !elector.holds_any() {
                return Ok(());
            }

            pause.take_if(|pause| pause.until <= now.0 || broken_watches < pause.broken_watches);
            let wake = match (&call, &pause) {
                (None, None) => match elector.next(now, |bucket| self.ownership.is_busy(bucket, self.timing, now.0)) {
                    Step::Wait(until) => {
                        herald.recovered(&mut outage);
                        until
                    }
                    Step::List => {
                        call = Some(self.list().map(Answer::Listed).boxed());
                        None
                    }
                    Step::Write(writes) => {
                        call = Some(self.write_all(writes).boxed());
                        None
                    }
                },
                _ => pause.as_ref().map(|pause| pause.until),
            };
            alarm = alarm.into_iter().chain(wake).min();

            let answer = tokio::select! {
                Some(answer) = futures::future::OptionFuture::from(call.as_mut()) => answer,
                changed = resigning.changed() => { changed?; pause = None; continue }
                changed = changes.changed() => { changed?; continue }
                () = news.bell.notified() => continue,
                () = self.ownership.has_quieted.notified() => continue,
                () = sleep_until(alarm) => continue,
            };
            call = None;
            let now = Instant::now();
            pause = match take_in(answer, &mut elector, now) {
                Some(fault) => {
                    let broken_watches = if fault.retry_after().is_some() { 0 } else { broken_watches };
                    let raise = |error: Error| herald.fault.raise(&error);
                    let wait = report_lease_fault(fault, "cannot take part in the election", &mut outage, raise);
                    Some(Pause { until: now + wait, broken_watches })
                }
                None => budget.take(now).err().map(|until| Pause { until, broken_watches: 0 }),
            };
        }
    }

    fn follow(&self, claim: impl Fn(Bucket) -> Option<Claim>, now: Instant) -> Option<Instant> {
        let (alarm, count) = self.ownership.update(claim, self.timing, now);
        if count > 0 {
            tracing::warn!(count, "cancelling passes that are still running");
        }
        alarm
    }

    async fn list(&self) -> Result<BTreeMap<Bucket, Record>, Fault> {
        let uri = format!("{}?labelSelector=%21{}", self.path(&[]), summary::LABEL);
        let list: Value = self.client.impatient(self.timing.patience()).get(&uri).await?;
        // Only ours are decoded, so that another's Lease cannot stop the election.
        let record = |lease: &Value| {
            let bucket = Bucket::named(&self.operator, lease["metadata"]["name"].as_str()?)?;
            Some(Lease::deserialize(lease).map(|lease| (bucket, Record::of(lease))))
        };
        let items = list["items"].as_array().ok_or_else(|| Fault::lost("its list of Leases has no items"))?;
        items.iter().filter_map(record).collect::<Result<_, _>>().map_err(|error| Fault::malformed(&error))
    }

    async fn write_all(&self, writes: Vec<(Bucket, Record)>) -> Answer {
        let sent = Instant::now();
        let write = |(bucket, record)| self.write(bucket, record, sent).map(move |written| (bucket, written));
        Answer::Written(sent, stream::iter(writes).map(write).buffer_unordered(WRITES_AT_ONCE).collect().await)
    }

    /// A patch, since a PUT would create a Lease that was deleted.
    async fn write(&self, bucket: Bucket, record: Record, begun: Instant) -> Result<Record, Fault> {
        let time_left = self.timing.patience().checked_sub(begun.elapsed());
        let client = self.client.impatient(time_left.ok_or_else(|| Fault::silence("the Leases' writes are too slow"))?);
        let (method, path) = match record.version {
            Some(_) => (Method::PATCH, self.path(&[&bucket.lease_name(&self.operator)])),
            None => (Method::POST, self.path(&[])),
        };
        let answer = client.write(method, &path, &record.to_json(bucket, &self.operator)).await?;
        serde_json::from_slice(&answer).map(Record::of).map_err(|error| Fault::malformed(&error))
    }

    fn path(&self, rest: &[&str]) -> String {
        ApiType::of::<Lease>().path(Some(&self.namespace), rest)
    }
}

/// Returns a fault, unless all went well or only races were lost.
fn take_in(answer: Answer, elector: &mut Elector, now: Instant) -> Option<Fault> {
    let (sent, results) = match answer {
        Answer::Listed(found) => {
            return found.map(|found| elector.listed(found, now)).inspect_err(|_| elector.doubt()).err();
        }
        Answer::Written(sent, results) => (sent, results),
    };
    let mut failure = None;
    for (bucket, result) in results {
        match result {
            Ok(record) => elector.written(bucket, record, sent, now),
            Err(fault) => {
                elector.doubt();
                let is_race = fault.code() == Some(409) || (fault.code() == Some(404) && !lacks_namespace(&fault));
                failure = failure.or((!is_race).then_some(fault));
            }
        }
    }
    failure
}

fn lacks_namespace(fault: &Fault) -> bool {
    let details = fault.status.as_ref().and_then(|status| status.details.as_ref());
    fault.code() == Some(404) && details.is_some_and(|details| details.kind == "namespaces")
}

/// Raises a fault of a Lease call once it has lasted, and returns the pause before the next try.
pub(crate) fn report_lease_fault(fault: Fault, what: &str, outage: &mut Outage, raise: impl FnOnce(Error)) -> Duration {
    let (is_due, pause) = outage.failed(fault.retry_after(), Instant::now());
    let fix = "create the operator's namespace, or name the right one with --namespace";
    match (is_due, lacks_namespace(&fault)) {
        (true, true) => raise(fault.into_error().within(what).fix(fix)),
        (true, false) => raise(fault.into_error().within(what)),
        (false, _) => tracing::debug!(error = %fault, "{what}, and trying again"),
    }
    pause
}
