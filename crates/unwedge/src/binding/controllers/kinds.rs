//! Watches, and has the webhook called for, the kinds of workload that bindings need.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use kube::{discovery::Scope, error::DiscoveryError};

use super::{
    registry::{ANY, Registry, Unwatched, Watched, is_refusal},
    unbind::Unbind,
};
use crate::{
    binding::{
        Binding,
        catalog::{Catalog, kinds_of},
        subject::Kind,
    },
    cache::Query,
    client::{Resource, classified},
    controller::{Context, Controllers, Handler, Outcome, Setup, Trigger},
    error::{Error, Result, reason},
    key::Key,
    webhook::{Operation, Target, Targets},
};

/// A replica that lags may still inject for a binding that has gone, and that must be seen and undone.
const LINGER: Duration = Duration::from_secs(15);
/// One kind that cannot be looked at holds up the rules for the others no longer than this.
const PATIENCE: Duration = Duration::from_secs(60);
/// A key that is no kind, so that the rules are set even with no binding.
const RULES: &str = "*";
const MAX_NAME_BYTES: usize = 63;

pub(super) struct Kinds<B> {
    catalog: Catalog<B>,
    registry: Arc<Registry>,
    targets: Targets,
    has_set_targets: AtomicBool,
    first_listed: OnceLock<Instant>,
    controllers: Controllers,
    binder: Trigger,
    client: kube::Client,
}

impl<B: Binding> Kinds<B> {
    pub fn new(c: &mut Setup, registry: Arc<Registry>, targets: Targets, binder: &str) -> Self {
        c.on_every_replica();
        let catalog = Catalog::<B>::new(c);
        let annotation = catalog.kinds_annotation.clone();
        c.wakes(&catalog.bindings, move |binding| {
            Ok(kinds_of::<B>(&binding.entry.decode()?, &annotation).into_iter().map(|kind| Key::from(kind.0)).collect())
        });
        c.trigger(&format!("{binder}-kinds")).enqueue(RULES);
        let (controllers, binder, client) = (c.controllers(), c.trigger(binder), c.client([]));
        let (has_set_targets, first_listed) = Default::default();
        Self { catalog, registry, targets, has_set_targets, first_listed, controllers, binder, client }
    }

    async fn keep(&self, cx: &Context, kind: &Kind) -> Result<Outcome> {
        let users = self.catalog.users(cx, kind)?;
        if users.is_empty() {
            return self.retire(cx, kind).await;
        }
        let mut ended = Ok(Outcome::Done);
        if !self.registry.0.read().get(kind).is_some_and(Result::is_ok) {
            let watched = self.watch(kind).await.map_err(classified).map_err(|error| {
                let why =
                    Unwatched { reason: error.reason_word(), message: error.to_string(), fix: error.0.fix.clone() };
                ended = Err(error);
                why
            });
            let mut kinds = self.registry.0.write();
            let is_news = kinds.get(kind).is_none_or(|known| known.as_ref().err() != watched.as_ref().err());
            kinds.insert(kind.clone(), watched);
            users.iter().filter(|_| is_news).for_each(|binding| self.binder.enqueue(binding.key()));
        }
        if let Some(Ok(watched)) = self.registry.0.write().get_mut(kind) {
            watched.unused_since = None;
            watched.is_readable = match (watched.is_readable, watched.workloads.is_served(cx)) {
                (Some(true), _) | (_, Ok(true)) => Some(true),
                (known, Err(error)) if !is_refusal(error.reason_word()) => known,
                _ => Some(false),
            };
        }
        ended
    }

    async fn watch(&self, kind: &Kind) -> Result<Watched> {
        let served = match kube::discovery::group(&self.client, kind.group()).await {
            Ok(group) => group.resources_by_stability(),
            Err(kube::Error::Discovery(DiscoveryError::MissingApiGroup(_))) => Vec::new(),
            Err(error) => return Err(failed_lookup(error).within(format!("cannot look {kind} up"))),
        };
        let mut served = served.into_iter().filter(|(_, traits)| traits.scope == Scope::Namespaced);
        let Some((found, _)) = served.find(|(found, _)| Kind::new(&found.group, &found.kind) == *kind) else {
            let error = Error::internal(format!("the API server has no namespaced kind {kind}")).waiting();
            return Err(error
                .reason(reason::TYPE_MISSING)
                .fix("correct the subject's apiVersion and kind, or install the type"));
        };
        let (resource, mut watched) = (Resource::new(&found.group, &found.plural), None);
        self.controllers.add(&unbinder::<B>(kind), |c| {
            let (unbind, workloads, carriers) = Unbind::new(c, self.catalog.clone(), kind, &resource);
            watched = Some(Watched { resource, workloads, carriers, is_readable: None, unused_since: None });
            unbind
        })?;
        watched.ok_or_else(|| Error::internal(format!("another controller is named {}", unbinder::<B>(kind))))
    }

    /// No binding needs the kind. It stays while a workload holds additions, as after a finalizer was forced off.
    async fn retire(&self, cx: &Context, kind: &Kind) -> Result<Outcome> {
        if let Some(Ok(watched)) = self.registry.0.write().get_mut(kind).filter(|it| it.as_ref().is_ok_and(is_read)) {
            match watched.carriers.list(cx, ANY, Query::everywhere()) {
                Err(error) if is_refusal(error.reason_word()) => {}
                Err(error) => return Err(error),
                Ok(carriers) if !carriers.is_empty() => return Ok(Outcome::Done),
                Ok(_) => match LINGER.checked_sub(watched.unused_since.get_or_insert_with(Instant::now).elapsed()) {
                    Some(rest) => return Ok(Outcome::Again(rest)),
                    None => tracing::info!("no binding needs this kind any more"),
                },
            }
        }
        let was_watched = self.registry.0.write().remove(kind).is_some_and(|retired| retired.is_ok());
        if was_watched {
            self.controllers.remove(&unbinder::<B>(kind)).await;
        }
        Ok(Outcome::Done)
    }

    /// Only kinds that an admin has let the operator read, or anyone could put the webhook in the way of any type.
    fn set_targets(&self, cx: &Context) -> Result<()> {
        let kinds = self.registry.0.write();
        // A replica that is starting must not take away the rules for kinds that it knows nothing of yet.
        if !self.has_set_targets.load(Relaxed) {
            let is_known = |kind: &Kind| match kinds.get(kind) {
                Some(Ok(watched)) => watched.is_readable.is_some(),
                Some(Err(unwatched)) => unwatched.reason == reason::TYPE_MISSING,
                None => false,
            };
            let bindings = self.catalog.bindings.list(cx, Query::everywhere())?;
            let is_patient = self.first_listed.get_or_init(Instant::now).elapsed() < PATIENCE;
            for binding in bindings.iter().filter(|_| is_patient) {
                if !kinds_of::<B>(&binding.entry.decode()?, &self.catalog.kinds_annotation).iter().all(is_known) {
                    return Ok(());
                }
            }
            self.has_set_targets.store(true, Relaxed);
        }
        self.targets.set(kinds.iter().filter_map(|(kind, watched)| {
            let Resource { group, plural } = &watched.as_ref().ok().filter(|it| is_read(it))?.resource;
            let target = Target::run_time(group, plural).namespaced();
            Some(if kind.is_immutable() { target.operations([Operation::Create]) } else { target })
        }));
        Ok(())
    }
}

impl<B: Binding> Handler for Kinds<B> {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        let ended = match cx.key().name() {
            RULES if self.has_set_targets.load(Relaxed) => Ok(Outcome::Done),
            RULES => Ok(Outcome::Again(PATIENCE / 4)),
            kind => self.keep(cx, &Kind(kind.into())).await,
        };
        self.set_targets(cx).and(ended)
    }
}

/// A version of the group that answers 404 says nothing of the kind. As `TypeMissing`, it would drop the kind's rule,
/// and let its bindings go with nothing undone.
fn failed_lookup(error: kube::Error) -> Error {
    let error = classified(Error::internal(error));
    if error.reason_word() != reason::TYPE_MISSING {
        return error;
    }
    Error::internal(error.to_string())
        .waiting()
        .reason("DiscoveryFailed")
        .fix("if it lasts, see to that group's APIServices")
}

fn is_read(watched: &Watched) -> bool {
    watched.is_readable == Some(true)
}

fn unbinder<B: Binding>(kind: &Kind) -> String {
    let name = format!("{}-unbind-{kind}", B::plural(&()));
    match name.len() > MAX_NAME_BYTES {
        true => format!("{name:.54}-{:08x}", crc32fast::hash(name.as_bytes())),
        false => name,
    }
}
