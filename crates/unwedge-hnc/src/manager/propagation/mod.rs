//! Keeps the copies of one type in one namespace. There is one such controller for each type.

mod ledger;
mod notices;
mod plan;
mod standings;
mod steps;

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

pub use ledger::{Ledger, RECOUNT};
use notices::hindrance;
use parking_lot::Mutex;
use plan::{Plan, Proof, Step};
pub use standings::Place;
pub use steps::is_refusal;
use unwedge::{Context, Handler, Index, Key, Outcome, Reader, Recorder, Result, Setup, Watch, Writer};

use super::{
    Shared,
    hierarchy::outcome,
    metrics::ObjectMetrics,
    server::{Server, behind},
    summary,
    view::View,
};
use crate::{
    api::{self, CONFIG, HierarchyConfiguration, HncConfiguration, Mode, ResourceSpec},
    forest::{Lineage, Nodes, Object, Readiness, Trouble},
    objects::{Spread, Type},
};

const WORKERS: usize = 10;
/// The index's value for objects that may go somewhere. Only these wake the descendants.
const SOURCE: &str = "source";
/// Its value for those that are held back by something that their owners should hear of.
const HINDERED: &str = "hindered";

pub struct Propagation {
    r#type: Type,
    /// Its entry in the HNCConfiguration. None for a type that is enforced.
    listing: Option<(ResourceSpec, Reader<HncConfiguration>)>,
    view: View,
    server: Server,
    pub objects: Reader<Object>,
    by_role: Index<Object>,
    writer: Writer<Object>,
    events: Recorder,
    metrics: ObjectMetrics,
    /// By namespace, the fingerprints of what its last pass has dealt with, which need not be decoded again.
    settled: Mutex<HashMap<Key, Settled>>,
    /// The fingerprints of the objects that were there before this replica's first pass, and get no event from it.
    taken_over: OnceLock<HashSet<u64>>,
    ledger: Arc<Ledger>,
}

/// A copy and its source, or the objects that an event has been about.
type Settled = HashSet<(u64, u64)>;

impl Propagation {
    pub fn new(c: &mut Setup, shared: &Shared, r#type: &Type, entry: Option<&ResourceSpec>) -> Self {
        let watch = Watch::run_time(&r#type.group, &r#type.plural).everywhere().decode_as();
        let objects = c.reads(if entry.is_some() { watch.optional() } else { watch });
        let (view, policy, indexed) = (View::for_passes(c, &shared.policy), shared.policy.clone(), r#type.clone());
        let roles = move |object: Object| {
            let is_source = Spread { policy: &policy, r#type: &indexed, mode: Mode::Propagate }.reach(&object).is_ok();
            let role = if is_source { Some(SOURCE) } else { hindrance(&object).map(|_| HINDERED) };
            Vec::from_iter(role.map(String::from))
        };
        let config = || Watch::<HncConfiguration>::all().wake_if(|old, new| old.spec != new.spec).optional();
        c.follows(&view.namespaces);
        c.concurrency(WORKERS);
        c.retry_within(std::time::Duration::from_secs(10));
        let ledger = Ledger::new(c, &objects, &shared.policy, summary::CONTROLLER);
        shared.registry.enter_ledger(r#type, &ledger);
        // Nobody has told of the objects of a type that is listed while the manager runs.
        let is_newly_listed = shared.registry.get().spec.is_some();
        Self {
            r#type: r#type.clone(),
            listing: entry.map(|entry| (entry.clone(), c.reads(config()))),
            server: Server::new(c, &shared.policy),
            by_role: c.index(&objects, roles),
            writer: c.writes(&objects, &["create", "update", "delete"]),
            events: c.recorder(api::GROUP),
            metrics: shared.metrics.of_type(r#type),
            settled: Mutex::default(),
            taken_over: if is_newly_listed { HashSet::new().into() } else { OnceLock::new() },
            ledger,
            view,
            objects,
        }
    }

    fn mode_in(&self, config: Option<&HncConfiguration>) -> Mode {
        let Some((entry, _)) = &self.listing else { return self.view.policy.rbac_mode(&self.r#type.plural) };
        let listed = config.and_then(|config| config.spec.resources.iter().find(|it| it.has_name_of(entry)));
        listed.map_or(Mode::Ignore, |listed| listed.mode.unwrap_or_default())
    }

    /// Raises `proven` towards `needed`, for as long as the server agrees.
    async fn prove(&self, lineage: &Lineage, mode: Mode, needed: Proof, proven: &mut Proof) -> Result<()> {
        let is_listed = needed >= Proof::Mode && self.listing.is_some();
        if is_listed && self.mode_in(self.server.config().await?.as_ref()) != mode {
            return Ok(());
        }
        *proven = needed.min(Proof::Mode);
        let agrees = match needed {
            Proof::Nothing | Proof::Mode => true,
            Proof::Ancestry => self.server.confirms(lineage).await?,
            Proof::FreshAncestry => self.server.confirms_afresh(lineage).await?,
        };
        if agrees {
            *proven = needed;
        }
        Ok(())
    }

    async fn propagate(&self, cx: &Context, before: &Settled, settled: &mut Settled) -> Result<Outcome> {
        let config = self.listing.as_ref().map(|(_, config)| config.get(cx, CONFIG)).transpose()?.flatten();
        let mode = self.mode_in(config.as_deref());
        if mode == Mode::Ignore {
            return Ok(Outcome::Done);
        }
        self.take_over(cx)?;
        let name = cx.key().name();
        let (Some(lineage), Some(namespace)) = (self.view.at(cx).lineage(name)?, self.view.namespaces.find(cx, name)?)
        else {
            self.ledger.standings.forget(name);
            return Ok(Outcome::Done);
        };
        // A namespace that is being deleted takes its copies with it, and refuses new ones and events. Only a grant
        // that outlasts that is left to deal with.
        let is_terminating = lineage.node().namespace.is_terminating();
        if is_terminating && !self.has_held_grant(cx)? {
            return Ok(Outcome::Done);
        }
        let is_heard = mode.propagates() && !is_terminating;
        let hindrances = if is_heard { self.report_hindrances(cx, before, settled) } else { Ok(()) };
        let is_uninstalling = self.view.is_leaving(cx, HierarchyConfiguration::CRD)?;
        if let Some(halt) = is_uninstalling.then(Trouble::deleting_crd).or_else(|| lineage.halt()) {
            // Sources may come meanwhile, so what held before the halt says nothing about the time after it.
            self.ledger.standings.forget(name);
            return Ok(outcome(&[halt]));
        }
        let Plan { mut steps, mut lingering } = self.plan(cx, &lineage, mode, before, settled)?;
        if is_terminating {
            steps.retain(|step| matches!(step, Step::Remove { copy, .. } if copy.is_deleting()));
            lingering.clear();
        }
        let (needed, mut proven) = (steps.iter().map(Step::needs).max().unwrap_or(Proof::Nothing), Proof::Nothing);
        let mut result = self.prove(&lineage, mode, needed, &mut proven).await;
        // Doubt about one step holds up no other, but nothing is handed down an ancestry that is known to be wrong.
        let is_behind = result.is_ok() && proven < needed;
        steps.retain(|step| step.needs() <= proven && (!is_behind || matches!(step, Step::Remove { .. })));
        let had_steps = !steps.is_empty();
        for step in steps {
            // Nor does a copy that fails. A missing right is the error to keep, since it concerns the whole type.
            let taken = self.take(cx, step, settled).await;
            result = if taken.as_ref().is_err_and(ledger::is_denial) { taken } else { result.and(taken) };
        }
        let readiness = match &result {
            Err(error) => is_refusal(error).then(|| Readiness::Unready("CopyRefused", error.to_string())),
            Ok(()) if is_behind => None,
            Ok(()) => Some(self.readiness(cx, &lingering)?),
        };
        if let Some(readiness) = readiness {
            let place = Place { uid: namespace.uid(), labels: &lineage.labels(&self.view.policy), mode };
            self.ledger.standings.note(&lineage.node().namespace, &place, readiness);
        }
        let waits = self.report_lingering(cx, lingering, before, settled);
        // Sources that come, change and go by the hundred are no loop. A copy that is fought over is.
        let sources = |pairs: &Settled| pairs.iter().map(|(_, source)| *source).collect::<HashSet<_>>();
        if had_steps && sources(before) != sources(settled) {
            cx.note_new_work();
        }
        result.and(if is_behind { Ok(behind()) } else { hindrances.and(waits) })
    }
}

impl Handler for Propagation {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        let (_counted, mut settled) = (self.metrics.passes.begin(), Settled::new());
        let before = self.settled.lock().remove(cx.key()).unwrap_or_default();
        let outcome = self.propagate(cx, &before, &mut settled).await;
        self.ledger.note_ending(cx.key(), outcome.as_ref().err());
        if !settled.is_empty() {
            self.settled.lock().insert(cx.key().clone(), settled);
        }
        outcome
    }
}
