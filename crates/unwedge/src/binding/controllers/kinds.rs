//! Watches, and has the webhook called for, the kinds of workload that bindings need.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use kube::{discovery::Scope, error::DiscoveryError};
use serde_json::Value;

use super::{
    registry::{ANY, Registry, Unwatched, Watched},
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
    controller::{Context, Controllers, Env, Handler, Outcome, Setup, Trigger},
    error::{Error, Result, reason},
    key::Key,
    webhook::{Operation, Target, Targets},
};

/// A replica that lags may still inject for a binding that has gone, and that must be seen and undone.
const LINGER: Duration = Duration::from_secs(15);
/// A key that is no kind, so that the rules are set even with no binding.
const RULES: &str = "*";
const MAX_NAME_BYTES: usize = 63;

pub(super) struct Kinds<B> {
    catalog: Catalog<B>,
    registry: Arc<Registry>,
    targets: Targets,
    has_set_targets: AtomicBool,
    controllers: Controllers,
    binder: Trigger,
    client: kube::Client,
    env: Arc<Env>,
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
        let (controllers, binder, client, env) = (c.controllers(), c.trigger(binder), c.client([]), c.env());
        Self { catalog, registry, targets, has_set_targets: false.into(), controllers, binder, client, env }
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
                (known, Err(error)) if error.reason_word() == reason::NOT_SYNCED => known,
                _ => Some(false),
            };
        }
        ended
    }

    async fn watch(&self, kind: &Kind) -> Result<Watched> {
        let served = match kube::discovery::group(&self.client, kind.group()).await {
            Ok(group) => group.resources_by_stability(),
            Err(kube::Error::Discovery(DiscoveryError::MissingApiGroup(_))) => Vec::new(),
            Err(error) => return Err(Error::internal(error).within(format!("cannot look {kind} up"))),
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
                Err(error) if matches!(error.reason_word(), reason::FORBIDDEN | reason::TYPE_MISSING) => {}
                Err(error) => return Err(error),
                Ok(carriers) if !carriers.is_empty() => return Ok(Outcome::Done),
                Ok(_) => match LINGER.checked_sub(watched.unused_since.get_or_insert_with(Instant::now).elapsed()) {
                    Some(rest) => return Ok(Outcome::Again(rest)),
                    None => tracing::info!("no binding needs this kind any more"),
                },
            }
        }
        let retired = self.registry.0.write().remove(kind);
        if let Some(Ok(watched)) = retired {
            self.controllers.remove(&unbinder::<B>(kind)).await;
            watched.workloads.recall(&self.env);
        }
        Ok(Outcome::Done)
    }

    /// Only kinds that an admin has let the operator read, or anyone could put the webhook in the way of any type.
    fn set_targets(&self, cx: &Context) -> Result<()> {
        let kinds = self.registry.0.write();
        // A replica that is starting must not take away the rules for kinds that it has not looked at yet.
        if !self.has_set_targets.load(Relaxed) {
            let is_known =
                |kind: &Kind| kinds.get(kind).is_some_and(|it| !it.as_ref().is_ok_and(|it| it.is_readable.is_none()));
            for binding in self.catalog.bindings.list(cx, Query::everywhere())? {
                if !kinds_of::<B>(&binding.entry.decode::<Value>()?, &self.catalog.kinds_annotation)
                    .iter()
                    .all(is_known)
                {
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
            RULES => Ok(Outcome::Done),
            kind => self.keep(cx, &Kind(kind.into())).await,
        };
        self.set_targets(cx).and(ended)
    }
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
