//! Runs one controller for each type that the HNCConfiguration lists. Every replica does this, so that each has the
//! caches that admission needs.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use unwedge::{
    Context, Controllers, Handler, Outcome, Query, Reader, Result, Setup, Trigger, Watch,
    webhook::{Operation, Target},
};

use super::{
    Shared, anchors,
    propagation::{Ledger, Propagation},
    summary,
};
use crate::{
    api::{CONFIG, HncConfiguration, Mode, ResourceSpec},
    discovery,
    forest::{Object, Trouble},
    objects::Type,
};

pub const CONTROLLER: &str = "types";
/// Discovery follows a CRD a moment later, and nothing tells when.
const DISCOVERY_LAG: Duration = Duration::from_secs(3);
const WHILE_LAGGING: Duration = Duration::from_secs(1);
/// For aggregated APIs, whose types come with no CRD to wake us.
const WHILE_UNRESOLVED: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Synced {
    pub r#type: Type,
    pub mode: Mode,
    /// None in the mode `Ignore`.
    pub objects: Option<Reader<Object>>,
}

#[derive(Clone, Default)]
pub struct Resolved {
    /// What it was made from. None until the HNCConfiguration has been read.
    pub spec: Option<Vec<ResourceSpec>>,
    /// The enforced types first.
    pub types: Vec<Synced>,
    pub troubles: Vec<Trouble>,
}

impl Resolved {
    fn modes(&self) -> impl Iterator<Item = (&Type, Mode)> {
        self.types.iter().map(|synced| (&synced.r#type, synced.mode))
    }
}

/// The types, as admission and the summary see them.
#[derive(Clone, Default)]
pub struct Registry {
    resolved: Arc<Mutex<Arc<Resolved>>>,
    /// By type. Each ends with its controller.
    ledgers: Arc<Mutex<HashMap<String, Weak<Ledger>>>>,
}

impl Registry {
    pub fn get(&self) -> Arc<Resolved> {
        self.resolved.lock().clone()
    }

    pub fn ledger(&self, r#type: &Type) -> Option<Arc<Ledger>> {
        self.ledgers.lock().get(&r#type.to_string())?.upgrade()
    }

    pub fn enter_ledger(&self, r#type: &Type, ledger: &Arc<Ledger>) {
        let mut ledgers = self.ledgers.lock();
        ledgers.retain(|_, ledger| ledger.strong_count() > 0);
        ledgers.insert(r#type.to_string(), Arc::downgrade(ledger));
    }

    fn drop_reader(&self, r#type: &Type) {
        let mut resolved = self.resolved.lock();
        let types = Arc::make_mut(&mut resolved).types.iter_mut();
        types.filter(|synced| synced.r#type == *r#type).for_each(|synced| synced.objects = None);
    }

    pub fn enforce(&self, synced: Synced) {
        Arc::make_mut(&mut self.resolved.lock()).types.push(synced);
    }
}

struct Running {
    r#type: Type,
    entry: ResourceSpec,
    objects: Reader<Object>,
}

pub struct Types {
    shared: Shared,
    config: Reader<HncConfiguration>,
    controllers: Controllers,
    client: kube::Client,
    summary: Trigger,
    anchors: Trigger,
    running: Mutex<Vec<Running>>,
    /// A hash of all CRDs, and when it last changed.
    crds: Mutex<Option<(u64, Instant)>>,
}

impl Types {
    pub fn new(c: &mut Setup, shared: &Shared) -> Self {
        c.on_every_replica();
        c.concurrency(1);
        // A burst of changes is taken in together, and so is not mistaken for a loop.
        c.rate_limit(5, Duration::from_secs(2));
        c.trigger(CONTROLLER).enqueue(CONFIG);
        Self {
            shared: shared.clone(),
            config: c.reads(Watch::<HncConfiguration>::all().wake_if(|old, new| old.spec != new.spec).optional()),
            controllers: c.controllers(),
            client: c.client([]),
            summary: c.trigger(summary::CONTROLLER),
            anchors: c.trigger(anchors::CONTROLLER),
            running: Mutex::default(),
            crds: Mutex::default(),
        }
    }

    fn is_discovery_lagging(&self, cx: &Context) -> Result<bool> {
        let mut hasher = DefaultHasher::new();
        self.shared.view.crds.list(cx, Query::everywhere())?.iter().for_each(|crd| crd.fingerprint().hash(&mut hasher));
        let (hash, mut known) = (hasher.finish(), self.crds.lock());
        let since = known.filter(|(known, _)| *known == hash).map_or_else(Instant::now, |(_, since)| since);
        *known = Some((hash, since));
        Ok(since.elapsed() < DISCOVERY_LAG)
    }

    async fn stop_all_but(&self, wanted: &[(Type, &ResourceSpec)]) {
        let is_wanted = |it: &Running| {
            let mut watched = wanted.iter().filter(|(_, entry)| entry.mode != Some(Mode::Ignore));
            watched.any(|(r#type, entry)| *r#type == it.r#type && entry.has_name_of(&it.entry))
        };
        let unwanted: Vec<_> =
            self.running.lock().iter().filter(|it| !is_wanted(it)).map(|it| it.r#type.clone()).collect();
        for r#type in unwanted {
            // A watch ends with its last reader, and a type that has changed its version needs a new one.
            self.shared.registry.drop_reader(&r#type);
            self.running.lock().retain(|it| it.r#type != r#type);
            self.controllers.remove(&controller_name(&r#type)).await;
        }
    }

    fn start(&self, r#type: &Type, entry: &ResourceSpec) -> Result<Option<Reader<Object>>> {
        let mut running = self.running.lock();
        if entry.mode != Some(Mode::Ignore) && !running.iter().any(|it| it.r#type == *r#type) {
            self.controllers.add(&controller_name(r#type), |c| {
                let propagation = Propagation::new(c, &self.shared, r#type, Some(entry));
                running.push(Running {
                    r#type: r#type.clone(),
                    entry: entry.clone(),
                    objects: propagation.objects.clone(),
                });
                propagation
            })?;
        }
        Ok(running.iter().find(|it| it.r#type == *r#type).map(|it| it.objects.clone()))
    }
}

impl Handler for Types {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        let config = if self.config.is_served(cx)? { self.config.get(cx, CONFIG)? } else { None };
        let spec = config.map(|config| config.spec.resources.clone()).unwrap_or_default();
        let is_lagging = !spec.is_empty() && self.is_discovery_lagging(cx)?;
        let catalog = if spec.is_empty() { Default::default() } else { discovery::catalog(&self.client).await? };
        let (mut wanted, mut troubles) = (Vec::new(), Vec::new());
        for (resolved, entry) in catalog.resolve(&spec).into_iter().zip(&spec) {
            match resolved {
                Ok(r#type) => wanted.push((r#type, entry)),
                Err(trouble) => troubles.push(trouble),
            }
        }

        self.stop_all_but(&wanted).await;
        let mut types = self.shared.registry.get().types.clone();
        types.truncate(Type::enforced().len());
        for (r#type, entry) in wanted {
            types.push(Synced { objects: self.start(&r#type, entry)?, mode: entry.mode.unwrap_or_default(), r#type });
        }
        self.shared.targets.set(types.iter().map(|Synced { r#type, .. }| {
            let operations = [Operation::Create, Operation::Update, Operation::Delete];
            Target::run_time(&r#type.group, &r#type.plural).operations(operations).namespaced()
        }));
        // The summary reports the troubles. This pass has done all that it can.
        let outcome = match (is_lagging, troubles.is_empty()) {
            (true, _) => Outcome::Again(WHILE_LAGGING),
            (false, false) => Outcome::Again(WHILE_UNRESOLVED),
            (false, true) => Outcome::Done,
        };
        let resolved = Arc::new(Resolved { spec: Some(spec), types, troubles });
        let before = std::mem::replace(&mut *self.shared.registry.resolved.lock(), resolved.clone());
        // A type's controller reads its mode for itself, and may have woken the anchors before this knew of it.
        if before.spec != resolved.spec || !before.modes().eq(resolved.modes()) {
            self.anchors.enqueue_all();
        }
        self.summary.enqueue(CONFIG);
        Ok(outcome)
    }
}

/// Within the 63 characters of a controller's name, and apart from the other controllers' names.
pub fn controller_name(r#type: &Type) -> String {
    let name = format!("copy-{type}");
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    name.get(..46).filter(|_| name.len() > 63).map(|start| format!("{start}-{:016x}", hasher.finish())).unwrap_or(name)
}
