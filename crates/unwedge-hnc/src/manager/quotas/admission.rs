//! The webhook that books an increase of a generated quota in each ledger above it.
//!
//! It fails open, so that an outage stops no Pod. A replica that does answer must therefore deny where it cannot book.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use k8s_openapi::api::core::v1::ResourceQuota;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};
use unwedge::{
    Context, Error, Key, Reader, Result, Rule, Setup, Watch,
    webhook::{Request, Validator, Verdict},
};

use super::{HASH, Measured, Specs, ledgers::Ledgers, levels_of, number, specs};
use crate::{
    api::HierarchicalResourceQuota,
    forest::{Lineage, Nodes},
    manager::{Shared, server::Server, view::View},
    quotas::{GENERATED, Level, Limit, Refusal, Update, hash},
};

/// The user of the API server's own quota admission.
pub const SERVER: &str = "system:apiserver";
/// Half of the hook's timeout.
const PATIENCE: Duration = Duration::from_secs(5);
const LOOK_AGAIN: Duration = Duration::from_millis(200);
/// How long a failure shows as a problem, unless a booking succeeds.
const REMEMBERED: Duration = Duration::from_secs(60);

type Answer = Result<(), Refusal>;

pub(super) struct Booking {
    view: View,
    specs: Specs,
    quotas: Reader<Measured>,
    server: Server,
    ledgers: Ledgers,
    desks: Mutex<HashMap<String, Weak<Desk>>>,
    failure: Arc<Mutex<Option<(Instant, String)>>>,
}

/// The calls that wait for one ledger share a write, in place of racing for it.
#[derive(Default)]
struct Desk {
    waiting: Mutex<Vec<Slip>>,
    turn: tokio::sync::Mutex<()>,
}

struct Slip {
    update: Update,
    limits: Vec<Limit>,
    answer: oneshot::Sender<Answer>,
}

impl Booking {
    /// It asks for no cache that a call would wait for, since that wait would end in an allowance.
    pub fn new(c: &mut Setup, shared: &Shared) -> Self {
        let failure = Arc::<Mutex<Option<(Instant, String)>>>::default();
        let checked = failure.clone();
        c.check("quota-bookings", Duration::from_secs(2), move || {
            let recent = checked.lock().clone().filter(|(at, _)| at.elapsed() < REMEMBERED);
            std::future::ready(recent.map_or(Ok(()), |(_, why)| Err(Error::new(why).reason("CannotBook"))))
        });
        c.needs([
            Rule::of::<HierarchicalResourceQuota>(&["list"]),
            Rule::of::<ResourceQuota>(&["get"]).named(GENERATED),
        ]);
        Self {
            view: shared.view.clone(),
            specs: c.reads(specs()),
            quotas: c.reads(Watch::<ResourceQuota>::all().named(GENERATED).decode_as().optional()),
            server: Server::new(c, &shared.policy),
            ledgers: Ledgers::new(c),
            desks: Mutex::default(),
            failure,
        }
    }

    /// None if the caches are broken, or disagree with the limits that the leader gave the quota.
    fn cached_levels(&self, cx: &Context, ask: &Ask) -> Option<Vec<Level>> {
        let lineage = self.view.at(cx).lineage(&ask.update.namespace).ok()??;
        levels_of(&self.view, &self.specs, cx, &lineage).ok().filter(|levels| Some(hash(levels)) == ask.hash)
    }

    /// Whether the quota is as the review says. Anybody who reaches the port can send one.
    async fn is_genuine(&self, cx: &Context, ask: &Ask, may_use_cache: bool) -> Result<bool> {
        let Update { namespace, version, old, .. } = &ask.update;
        let agrees = |Measured { metadata, status, .. }: &Measured| {
            number(&metadata.resource_version).is_ok_and(|it| it == *version)
                && status.used == *old
                && metadata.annotations.get(HASH) == ask.hash.as_ref()
        };
        let cached = self.quotas.get(cx, Key::namespaced(namespace, GENERATED)).ok().flatten();
        if may_use_cache && cached.is_some_and(|it| agrees(&it)) {
            return Ok(true);
        }
        let live = Api::<ResourceQuota>::namespaced(self.server.client.clone(), namespace).get_opt(GENERATED).await?;
        let Some(live) = live else { return Ok(false) };
        Ok(agrees(&serde_json::from_value(serde_json::to_value(live)?)?))
    }

    async fn live_levels(&self, namespace: &str) -> Result<Vec<Level>> {
        let (lineage, mut levels) = (self.server.lineage(namespace).await?, Vec::new());
        let names: Vec<String> = lineage.iter().flat_map(Lineage::names).map(String::from).collect();
        let resource = kube::core::ApiResource::erase::<HierarchicalResourceQuota>(&());
        for name in names {
            let api = Api::<kube::core::DynamicObject>::namespaced_with(self.server.client.clone(), &name, &resource);
            let found = match api.list(&Default::default()).await {
                Err(_) if self.server.is_leaving(HierarchicalResourceQuota::CRD).await? => return Ok(Vec::new()),
                found => found?,
            };
            let limit =
                |it: kube::core::DynamicObject| Limit::new(&it.name_any(), it.data.get("spec").unwrap_or(&Value::Null));
            levels.push((name, found.into_iter().map(limit).collect()));
        }
        Ok(levels)
    }

    /// Books the slips on the ledger as it is stored, in one write.
    async fn commit(&self, cx: &Context, namespace: &str, slips: &[Slip]) -> Result<Vec<Answer>> {
        let mut guess = self.ledgers.cached(cx, namespace).ok();
        loop {
            let (stored, is_live) = match guess.take() {
                Some(cached) => (cached, false),
                None => (self.ledgers.read(namespace).await?, true),
            };
            let mut ledger = stored.ledger.clone();
            let answers = slips.iter().map(|slip| ledger.book(&slip.update, &slip.limits)).collect();
            let is_current =
                if ledger == stored.ledger { is_live } else { self.ledgers.swap(namespace, &stored, &ledger).await? };
            if is_current {
                return Ok(answers);
            }
        }
    }

    fn desk(&self, namespace: &str) -> Arc<Desk> {
        let mut desks = self.desks.lock();
        desks.retain(|_, desk| desk.strong_count() > 0);
        let desk = desks.get(namespace).and_then(Weak::upgrade).unwrap_or_default();
        desks.insert(namespace.into(), Arc::downgrade(&desk));
        desk
    }

    async fn book(&self, cx: &Context, (namespace, limits): &Level, update: &Update) -> Result<Answer> {
        let desk = self.desk(namespace);
        // Round again if the call that took the slip has failed, or was given up.
        loop {
            let (answer, mut answered) = oneshot::channel();
            desk.waiting.lock().push(Slip { update: update.clone(), limits: limits.clone(), answer });
            let _turn = desk.turn.lock().await;
            if let Ok(answer) = answered.try_recv() {
                return Ok(answer);
            }
            let mut slips = std::mem::take(&mut *desk.waiting.lock());
            slips.retain(|slip| !slip.answer.is_closed());
            let answers = self.commit(cx, namespace, &slips).await?;
            slips.into_iter().zip(answers).for_each(|(slip, answer)| drop(slip.answer.send(answer)));
            if let Ok(answer) = answered.try_recv() {
                return Ok(answer);
            }
        }
    }

    /// Whether it would fit. Only a refusal is confirmed with the server.
    async fn preview(&self, cx: &Context, (namespace, limits): &Level, update: &Update) -> Result<Answer> {
        match self.ledgers.cached(cx, namespace).map(|mut cached| cached.ledger.book(update, limits)) {
            Ok(Ok(())) => Ok(Ok(())),
            _ => Ok(self.ledgers.read(namespace).await?.ledger.book(update, limits)),
        }
    }

    /// The first refusal, and whose it is. `levels` go from the namespace upward.
    async fn try_all(
        &self,
        cx: &Context,
        mut levels: Vec<Level>,
        ask: &Ask,
        has_waited: bool,
    ) -> Result<Option<(String, Refusal)>> {
        let update = &ask.update;
        levels.retain(|(_, limits)| limits.iter().flat_map(|limit| limit.hard.keys()).any(|it| update.raises(it)));
        // So that the highest is named, and what it refuses takes no room below.
        for level in levels.iter().skip(usize::from(!ask.is_dry_run && !has_waited)).rev() {
            if let Err(refusal) = self.preview(cx, level, update).await? {
                return Ok(Some((level.0.clone(), refusal)));
            }
        }
        if ask.is_dry_run || levels.is_empty() {
            return Ok(None);
        }
        // Only now: the recount that a call waits for outdates it, and the API server tries but a few times.
        if !self.is_genuine(cx, ask, !has_waited).await? {
            return Ok(Some((update.namespace.clone(), Refusal::Outdated)));
        }
        // Upward: what a lost race leaves behind is then below a limit that is full anyway, and holds up no sibling.
        for level in &levels {
            if let Err(refusal) = self.book(cx, level, update).await? {
                return Ok(Some((level.0.clone(), refusal)));
            }
        }
        Ok(None)
    }

    /// It never ends while it cannot book, and leaves the reason in `hitch`.
    async fn decide(&self, cx: &Context, ask: &Ask, hitch: &mut String) -> Verdict {
        let (mut cached, mut has_waited) = (self.cached_levels(cx, ask), false);
        loop {
            let attempt = async {
                let levels = match cached.take() {
                    Some(levels) => levels,
                    None => self.live_levels(&ask.update.namespace).await?,
                };
                self.try_all(cx, levels, ask, has_waited).await
            };
            *hitch = match attempt.await {
                Ok(None) => return Verdict::allow(),
                Ok(Some((namespace, Refusal::Exceeded(name, figures)))) => {
                    let message =
                        format!("exceeded hierarchical quota in namespace {namespace:?}: {name:?}, {figures}");
                    return Verdict::deny(403, "Forbidden", message);
                }
                Ok(Some((_, Refusal::Outdated))) => {
                    return Verdict::deny(409, "Conflict", "the quota has been modified; try again");
                }
                Ok(Some((namespace, Refusal::Uncounted))) => {
                    format!(
                        "the leading hnc-manager or kube-controller-manager has yet to count the subtree of {namespace:?}"
                    )
                }
                Err(error) => error.to_string(),
            };
            sleep(LOOK_AGAIN).await;
            has_waited = true;
        }
    }
}

struct Ask {
    update: Update,
    hash: Option<String>,
    is_dry_run: bool,
}

impl Validator for Booking {
    type Object = Measured;

    async fn validate(&self, request: &Request<'_, Measured>, cx: &Context) -> Result<Verdict> {
        let is_ours = request.name() == GENERATED && request.user()?.username.as_deref() == Some(SERVER);
        let namespace = request.namespace().filter(|namespace| is_ours && self.view.policy.manages(namespace));
        let Some((namespace, old)) = namespace.zip(request.old_object()?) else { return Ok(Verdict::allow()) };
        let (usage, new) = (old.usage()?, request.object()?.status.used);
        let update = Update { namespace: namespace.into(), version: usage.version, old: usage.used, new };
        if !update.new.keys().any(|resource| update.raises(resource)) {
            return Ok(Verdict::allow());
        }
        let ask = Ask { update, hash: old.metadata.annotations.get(HASH).cloned(), is_dry_run: request.is_dry_run() };
        let mut hitch = String::from("the API server was too slow");
        let decided = timeout(PATIENCE, self.decide(cx, &ask, &mut hitch)).await.ok();
        let why = format!("cannot book hierarchical quota for namespace {namespace:?} in time: {hitch}");
        *self.failure.lock() = decided.is_none().then(|| (Instant::now(), why.clone()));
        Ok(decided.unwrap_or_else(|| Verdict::deny(503, "ServiceUnavailable", format!("{why}; try again"))))
    }
}
