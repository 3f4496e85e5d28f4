//! Keeps the copies of one type in one namespace. There is one such controller for each type.

mod plan;
mod steps;

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;
use plan::Step;
use unwedge::{Context, Error, Handler, Index, Key, Outcome, Query, Reader, Recorder, Result, Setup, Watch, Writer};

use super::{
    Shared,
    hierarchy::outcome,
    metrics::ObjectMetrics,
    server::{Server, behind},
    view::View,
};
use crate::{
    api::{self, CONFIG, HierarchyConfiguration, HncConfiguration, Mode, ResourceSpec},
    forest::{Lineage, Nodes, Object, Trouble},
    objects::{Selectors, Spread, Type},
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
}

/// A copy and its source, or twice an object that has had its event.
type Settled = HashSet<(u64, u64)>;

impl Propagation {
    pub fn new(c: &mut Setup, shared: &Shared, r#type: &Type, entry: Option<&ResourceSpec>) -> Self {
        let watch = Watch::run_time(&r#type.group, &r#type.plural).everywhere().decode_as();
        let objects = c.reads(if entry.is_some() { watch.optional() } else { watch });
        let (view, policy, indexed) = (View::for_passes(c, &shared.policy), shared.policy.clone(), r#type.clone());
        let roles = move |object: Object| {
            let is_source =
                Spread { policy: &policy, r#type: &indexed, mode: Mode::Propagate }.reach(&object).is_some();
            let role = if is_source { Some(SOURCE) } else { hindrance(&object).map(|_| HINDERED) };
            Vec::from_iter(role.map(String::from))
        };
        let config = || Watch::<HncConfiguration>::all().wake_if(|old, new| old.spec != new.spec).optional();
        c.follows(&view.namespaces);
        c.concurrency(WORKERS);
        Self {
            r#type: r#type.clone(),
            listing: entry.map(|entry| (entry.clone(), c.reads(config()))),
            server: Server::new(c, &shared.policy),
            by_role: c.index(&objects, roles),
            writer: c.writes(&objects, &["create", "update", "delete"]),
            events: c.recorder(api::GROUP),
            metrics: shared.metrics.of_type(r#type),
            settled: Mutex::default(),
            view,
            objects,
        }
    }

    fn mode_in(&self, config: Option<&HncConfiguration>) -> Mode {
        let Some((entry, _)) = &self.listing else { return Mode::Propagate };
        let listed = config.and_then(|config| config.spec.resources.iter().find(|it| it.has_name_of(entry)));
        listed.map_or(Mode::Ignore, |listed| listed.mode.unwrap_or_default())
    }

    async fn is_confirmed(&self, lineage: &Lineage, mode: Mode) -> Result<bool> {
        let config = if self.listing.is_some() { self.server.config().await? } else { None };
        Ok(self.mode_in(config.as_ref()) == mode && self.server.confirms(lineage).await?)
    }

    /// Raises an event for each object that is newly hindered. Fails if a selector is malformed.
    fn report_hindrances(&self, cx: &Context, before: &Settled, settled: &mut Settled) -> Result<()> {
        let mut malformed = None;
        for found in self.by_role.list(cx, HINDERED, Query::in_namespace(cx.key().name()))? {
            let Some((reason, message)) = hindrance(&*found.decode()?) else { continue };
            let mark = (found.fingerprint(), found.fingerprint());
            if settled.insert(mark) && !before.contains(&mark) {
                self.events.warning(cx, &self.reference(found.key(), found.uid()), reason, &message);
            }
            if reason == MALFORMED {
                malformed = Some(Error::new(format!("{found:?} goes nowhere: {message}")).reason(reason).permanent());
            }
        }
        malformed.map_or(Ok(()), Err)
    }

    async fn propagate(&self, cx: &Context, before: &Settled, settled: &mut Settled) -> Result<Outcome> {
        let config = self.listing.as_ref().map(|(_, config)| config.get(cx, CONFIG)).transpose()?.flatten();
        let mode = self.mode_in(config.as_deref());
        let lineage = if mode == Mode::Ignore { None } else { self.view.at(cx).lineage(cx.key().name())? };
        // A namespace that is being deleted takes its copies with it, and refuses new ones.
        let Some(lineage) = lineage.filter(|it| !it.node().namespace.is_terminating()) else {
            return Ok(Outcome::Done);
        };
        let hindrances = if mode.propagates() { self.report_hindrances(cx, before, settled) } else { Ok(()) };
        let is_uninstalling = self.view.is_leaving(cx, HierarchyConfiguration::CRD)?;
        if let Some(halt) = is_uninstalling.then(Trouble::deleting_crd).or_else(|| lineage.halt()) {
            return Ok(outcome(&[halt]));
        }
        let steps = self.plan(cx, &lineage, mode, before, settled)?;
        if steps.iter().any(Step::needs_confirming) && !self.is_confirmed(&lineage, mode).await? {
            return Ok(behind());
        }
        // One copy that fails holds up no other.
        let (had_steps, mut result) = (!steps.is_empty(), Ok(()));
        for step in steps {
            result = result.and(self.take(cx, step, settled).await);
        }
        // Sources that come, change and go by the hundred are no loop. A copy that is fought over is.
        let sources = |pairs: &Settled| pairs.iter().map(|(_, source)| *source).collect::<HashSet<_>>();
        if had_steps && sources(before) != sources(settled) {
            cx.has_new_work();
        }
        result.and(hindrances).map(|()| Outcome::Done)
    }
}

impl Handler for Propagation {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        let (_counted, mut settled) = (self.metrics.passes.begin(), Settled::new());
        let before = self.settled.lock().remove(cx.key()).unwrap_or_default();
        let outcome = self.propagate(cx, &before, &mut settled).await;
        if !settled.is_empty() {
            self.settled.lock().insert(cx.key().clone(), settled);
        }
        outcome
    }
}

const MALFORMED: &str = "CannotParseSelector";
const UNPROPAGATED: &str = "CannotPropagateObject";

/// The reason and the message of its event.
fn hindrance(object: &Object) -> Option<(&'static str, String)> {
    if !object.metadata.finalizers.is_empty() {
        return Some((UNPROPAGATED, "Objects with finalizers cannot be propagated".into()));
    }
    Selectors::of(object).err().filter(|_| object.inherited_from().is_none()).map(|why| (MALFORMED, why))
}
