//! The webhook that books an increase of a generated quota in each ledger above it.
//!
//! It fails open, so that an outage stops no Pod. A replica that does answer must therefore deny where it cannot book.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};
use unwedge::{
    Context, Error, Result, Rule, Setup,
    webhook::{Request, Validator, Verdict},
};

use super::{Measured, Specs, ledgers::Ledgers, limits_in, specs};
use crate::{
    api::HierarchicalResourceQuota,
    forest::{Lineage, Nodes},
    manager::{Shared, server::Server, view::View},
    quotas::{Amounts, GENERATED, Limit, Refusal, Update, minimum},
};

/// The user of the API server's own quota admission.
pub const SERVER: &str = "system:apiserver";
/// Half of the hook's timeout.
const PATIENCE: Duration = Duration::from_secs(5);
const LOOK_AGAIN: Duration = Duration::from_millis(200);
/// How long a failure shows as a problem, unless a booking succeeds.
const REMEMBERED: Duration = Duration::from_secs(60);

/// A namespace that has limits.
type Level = (String, Vec<Limit>);
type Answer = Result<(), Refusal>;

pub(super) struct Booking {
    view: View,
    specs: Specs,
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
        c.client([Rule::of::<HierarchicalResourceQuota>(&["list"])]);
        Self {
            view: shared.view.clone(),
            specs: c.reads(specs()),
            server: Server::new(c, &shared.policy),
            ledgers: Ledgers::new(c),
            desks: Mutex::default(),
            failure,
        }
    }

    /// None if the caches are broken, or disagree with the limits that the leader gave the quota.
    fn cached_levels(&self, cx: &Context, namespace: &str, hard: &Amounts) -> Option<Vec<Level>> {
        let level = |name: &str| Some((name.to_owned(), limits_in(&self.view, &self.specs, cx, name).ok()?));
        let levels: Vec<Level> =
            self.view.at(cx).lineage(namespace).ok()??.names().map(level).collect::<Option<_>>()?;
        (minimum(levels.iter().flat_map(|(_, limits)| limits)) == *hard).then_some(levels)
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
    async fn try_all(&self, cx: &Context, mut levels: Vec<Level>, ask: &Ask) -> Result<Option<(String, Refusal)>> {
        let update = &ask.update;
        levels.retain(|(_, limits)| limits.iter().flat_map(|limit| limit.hard.keys()).any(|it| update.raises(it)));
        // So that the highest is named, and what it refuses takes no room below.
        for level in levels.iter().skip(usize::from(!ask.is_dry_run)).rev() {
            if let Err(refusal) = self.preview(cx, level, update).await? {
                return Ok(Some((level.0.clone(), refusal)));
            }
        }
        // Upward: what a lost race leaves behind is then below a limit that is full anyway, and holds up no sibling.
        for level in levels.iter().take(if ask.is_dry_run { 0 } else { usize::MAX }) {
            if let Err(refusal) = self.book(cx, level, update).await? {
                return Ok(Some((level.0.clone(), refusal)));
            }
        }
        Ok(None)
    }

    /// It never ends while it cannot book, and leaves the reason in `hitch`.
    async fn decide(&self, cx: &Context, ask: &Ask, hitch: &mut String) -> Verdict {
        let mut cached = self.cached_levels(cx, &ask.update.namespace, &ask.hard);
        loop {
            let attempt = async {
                let levels = match cached.take() {
                    Some(levels) => levels,
                    None => self.live_levels(&ask.update.namespace).await?,
                };
                self.try_all(cx, levels, ask).await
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
                    format!("the leading hnc-manager has not yet counted the subtree of {namespace:?}")
                }
                Err(error) => error.to_string(),
            };
            sleep(LOOK_AGAIN).await;
        }
    }
}

struct Ask {
    update: Update,
    hard: Amounts,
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
        let ask = Ask { update, hard: old.spec.hard, is_dry_run: request.is_dry_run() };
        let mut hitch = String::from("the API server was too slow");
        let decided = timeout(PATIENCE, self.decide(cx, &ask, &mut hitch)).await.ok();
        let why = format!("cannot book hierarchical quota for namespace {namespace:?} in time: {hitch}");
        *self.failure.lock() = decided.is_none().then(|| (Instant::now(), why.clone()));
        Ok(decided.unwrap_or_else(|| Verdict::deny(503, "ServiceUnavailable", format!("{why}; try again"))))
    }
}
