//! Counts one subtree into its ledger and the status of its limits, and frees what was booked and never stored.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ResourceQuota;
use kube::{Api, api::Patch};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};
use unwedge::{Cached, Context, Handler, Key, Outcome, Query, Reader, Recorder, Result, Rule, Setup, Watch, Writer};

use super::{
    Measured, Specs, UNENFORCED,
    generated::reference,
    if_same,
    ledgers::{Ledgers, has_won},
    limits_in, number,
    recounts::{self, Recounts},
    replacing, specs,
};
use crate::{
    api::{self, HierarchicalResourceQuota},
    forest::Forest,
    manager::{
        Shared,
        server::{Server, behind},
        view::{Indexes, View},
    },
    quotas::{Amounts, Count, GENERATED, Ledger, Limit, Usage, amount, minimum, summary},
};

/// The API server gives up on quota admission after as long.
const CLAIMS_LAST: Duration = Duration::from_secs(10);
/// The annotation that gives a quota a new version, so that no update that was booked for the old one can be stored.
const VOIDED: &str = "hnc.x-k8s.io/voided-version";
/// Each booking calls for a count, and each count competes with the bookings.
const LEAST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// A large subtree is counted for a tenth of the time.
const PAUSE_PER_EFFORT: u32 = 10;
const TRIES: usize = 20;
const RECOUNTS_AT_ONCE: usize = 8;
const WORKERS: usize = 32;

pub struct Accounts {
    view: View,
    indexes: Indexes,
    server: Server,
    ledgers: Ledgers,
    specs: Specs,
    /// The same objects. This reader is woken by a change of status, which may need repair.
    limits: Reader<Value>,
    writer: Writer<Value>,
    quotas: Reader<Measured>,
    events: Recorder,
    memories: Mutex<HashMap<Key, Memory>>,
}

#[derive(Clone, Default)]
struct Memory {
    next_count: Option<Instant>,
    /// When this leader first saw each claim. No other replica's clock counts.
    claims: BTreeMap<(String, u64), Instant>,
    recounts: Recounts,
    /// What the last event said.
    faults: Vec<String>,
}

impl Accounts {
    pub fn new(c: &mut Setup, shared: &Shared, recount: Duration) -> Self {
        let limits = c.reads(Watch::<HierarchicalResourceQuota>::all().decode_as().optional());
        let ledgers = Ledgers::new(c);
        c.wakes(&limits, |limit| Ok(Vec::from_iter(limit.key().namespace().map(Key::from))));
        c.wakes(&ledgers.cache, |map| Ok(Vec::from_iter(Ledgers::subject(map.key().name()).map(Key::from))));
        c.needs([Rule::of::<ResourceQuota>(&["get", "patch"]).named(GENERATED)]);
        c.concurrency(WORKERS);
        if !recount.is_zero() {
            c.resync(recount);
        }
        Self {
            view: View::for_admission(c, &shared.policy),
            indexes: shared.indexes.clone(),
            server: Server::new(c, &shared.policy),
            specs: c.reads(specs()),
            writer: c.writes(&limits, &["patch"]),
            quotas: c.reads(Watch::<ResourceQuota>::all().named(GENERATED).decode_as()),
            events: c.recorder(api::GROUP),
            memories: Mutex::default(),
            ledgers,
            limits,
        }
    }

    fn usage(&self, cx: &Context, namespace: &str) -> Result<Option<Usage>> {
        self.quotas.get(cx, Key::namespaced(namespace, GENERATED))?.map(|quota| quota.usage()).transpose()
    }

    fn count(&self, cx: &Context, uid: &str, limits: &[Limit]) -> Result<Count> {
        let (name, position) = (cx.key().name(), number(&self.quotas.resource_version(cx)?)?);
        let subtree = self.view.indexed(&self.indexes, cx).descendants(name)?.into_iter().chain([name.into()]);
        let members = subtree.map(|it| self.usage(cx, &it).map(|usage| (it, usage))).collect::<Result<_>>()?;
        Ok(Count { namespace_uid: uid.into(), position, resources: minimum(limits).into_keys().collect(), members })
    }

    /// Another replica may have learnt of a move before this one.
    async fn add_newcomers(&self, cx: &Context, ledger: &Ledger, count: &mut Count) -> Result<()> {
        let strangers =
            Vec::from_iter(ledger.rises().map(|it| it.namespace).filter(|it| !count.members.contains_key(*it)));
        for namespace in strangers {
            if self.server.lineage(namespace).await?.is_some_and(|it| it.names().any(|it| it == cx.key().name())) {
                count.members.insert(namespace.clone(), self.usage(cx, namespace)?);
            }
        }
        Ok(())
    }

    async fn settle(&self, cx: &Context, mut count: Count) -> Result<Result<Ledger, Outcome>> {
        let name = cx.key().name();
        let mut stored = self.ledgers.cached(cx, name)?;
        for _ in 0..TRIES {
            self.add_newcomers(cx, &stored.ledger, &mut count).await?;
            let Some(ledger) = stored.ledger.settled(&count) else { return Ok(Err(behind())) };
            if ledger == stored.ledger {
                return Ok(Ok(ledger));
            }
            // Objects that come by the hundred are no loop.
            cx.note_new_work();
            if self.ledgers.swap(name, &stored, &ledger).await? {
                return Ok(Ok(ledger));
            }
            stored = self.ledgers.read(name).await?;
        }
        Ok(Err(Outcome::waiting("LedgerBusy", format!("bookings have overtaken the count {TRIES} times in a row"))))
    }

    /// The next count then finds those claims decided.
    async fn void_old_claims(&self, cx: &Context, memory: &Memory) -> Result<()> {
        let mut result = Ok(());
        for ((namespace, version), _) in memory.claims.iter().filter(|(_, seen)| seen.elapsed() >= CLAIMS_LAST) {
            result = result.and(self.void(cx.key().name(), namespace, *version).await);
        }
        result
    }

    async fn void(&self, top: &str, namespace: &str, version: u64) -> Result<()> {
        let (quotas, text) =
            (Api::<ResourceQuota>::namespaced(self.server.client.clone(), namespace), version.to_string());
        let patch = Patch::Merge(json!({"metadata": {"resourceVersion": text, "annotations": {VOIDED: text}}}));
        if has_won(quotas.patch_metadata(GENERATED, &Default::default(), &patch).await)? {
            return Ok(());
        }
        let live = quotas.get_metadata_opt(GENERATED).await?.and_then(|it| it.metadata.resource_version);
        // No count would ever decide a claim for a version that is yet to come.
        if live.as_deref().map(number).transpose()?.is_none_or(|live| live < version) {
            let stored = self.ledgers.read(top).await?;
            let mut ledger = stored.ledger.clone();
            ledger.strike(namespace, version);
            if ledger != stored.ledger {
                self.ledgers.swap(top, &stored, &ledger).await?;
            }
        }
        Ok(())
    }

    /// Returns when the next is due.
    async fn ask_for_recounts(&self, cx: &Context, ledger: &Ledger, memory: &mut Memory) -> Result<Option<Instant>> {
        let (due, next) = memory.recounts.due(cx, &self.quotas, ledger)?;
        if !due.is_empty() {
            cx.note_new_work();
        }
        let client = &self.server.client;
        let ask = |(namespace, version): (String, u64)| async move { recounts::ask(client, &namespace, version).await };
        let asked: Vec<Result<()>> = stream::iter(due).map(ask).buffer_unordered(RECOUNTS_AT_ONCE).collect().await;
        asked.into_iter().collect::<Result<()>>().map(|()| next)
    }

    /// Returns what is wrong with it.
    async fn publish(&self, cx: &Context, found: &Cached<Value>, totals: &Amounts) -> Result<Option<String>> {
        let object = found.decode()?;
        let (Limit { name, hard, faults }, status) =
            (Limit::new(found.key().name(), &object["spec"]), &object["status"]);
        let used: Amounts = hard.keys().map(|resource| (resource.clone(), amount(totals, resource))).collect();
        let summaries = |hard, used| [false, true].map(|of_limits| summary(hard, used, of_limits));
        let stored = ["requestsSummary", "limitsSummary"].map(|field| status[field].as_str().unwrap_or_default());
        let same = if_same(&status["hard"], &hard).zip(if_same(&status["used"], &used));
        if same.as_ref().is_none_or(|(hard, used)| summaries(hard, used) != stored) {
            let [requests, limits] = summaries(&hard, &used).map(|text| Some(text).filter(|text| !text.is_empty()));
            let status = json!({
                "hard": replacing(&status["hard"], &hard), "used": replacing(&status["used"], &used),
                "requestsSummary": requests, "limitsSummary": limits,
            });
            self.writer.patch(cx, found, json!({"status": status})).await?;
        }
        let faults = Vec::from_iter(faults.iter().map(|(field, why)| format!("{field}: {why}")));
        Ok((!faults.is_empty()).then(|| format!("the quota {name} is not enforced as written: {}", faults.join("; "))))
    }

    async fn keep(&self, cx: &Context, uid: &str, limits: &[Limit], memory: &mut Memory) -> Result<Outcome> {
        let begun = Instant::now();
        let count = self.count(cx, uid, limits)?;
        memory.next_count = Some(begun + (begun.elapsed() * PAUSE_PER_EFFORT).clamp(LEAST_PAUSE, LONGEST_PAUSE));
        let ledger = match self.settle(cx, count).await? {
            Ok(ledger) => ledger,
            Err(waiting) => return Ok(waiting),
        };
        let claims = ledger.claims().map(|(namespace, version)| (namespace.clone(), version));
        memory.claims = claims.map(|it| (it.clone(), memory.claims.get(&it).copied().unwrap_or(begun))).collect();
        let voided = self.void_old_claims(cx, memory).await;
        let next_recount = self.ask_for_recounts(cx, &ledger, memory).await;

        let mut faults = Vec::new();
        for found in self.limits.list(cx, Query::in_namespace(cx.key().name()))? {
            let Some(fault) = self.publish(cx, &found, ledger.used()).await? else { continue };
            if !memory.faults.contains(&fault) {
                self.events.warning(cx, &reference(&found), UNENFORCED, &fault);
            }
            faults.push(fault);
        }
        memory.faults = faults;
        voided?;
        let next = memory.claims.values().map(|seen| *seen + CLAIMS_LAST).chain(next_recount?).min();
        if let Some(next) = next {
            cx.wake_within(next.saturating_duration_since(Instant::now()).max(LEAST_PAUSE));
        }
        Ok(memory.faults.first().map_or(Outcome::Done, |fault| Outcome::waiting(UNENFORCED, fault)))
    }
}

impl Handler for Accounts {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        let mut memory = self.memories.lock().remove(cx.key()).unwrap_or_default();
        if let Some(next_count) = memory.next_count {
            sleep_until(next_count).await;
        }
        let name = cx.key().name();
        let limits = limits_in(&self.view, &self.specs, cx, name)?;
        let is_managed = self.view.policy.manages(name);
        if let Some(namespace) = self.view.namespaces.find(cx, name)?.filter(|_| is_managed && !limits.is_empty()) {
            let outcome = self.keep(cx, namespace.uid(), &limits, &mut memory).await;
            self.memories.lock().insert(cx.key().clone(), memory);
            return outcome;
        }
        if let Some(version) = self.ledgers.cached(cx, name)?.version {
            self.ledgers.delete(name, version).await?;
        }
        Ok(match is_managed || limits.is_empty() {
            true => Outcome::Done,
            false => Outcome::waiting(UNENFORCED, "HNC does not manage this namespace, so its quotas limit nothing"),
        })
    }
}
