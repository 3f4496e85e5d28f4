//! A controller that is set up and not yet started.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{TryFutureExt, future::BoxFuture};

use super::{
    Controller, Env, Setup,
    core::{Core, Gate},
    router::Router,
    traits::DynHandler,
    worker,
};
use crate::{
    cache::{Feed, WatchSpec},
    client::{ApiType, Authority, Grant, classified},
    error::{Error, Result},
    health::{Streak, supervise, within_deadline},
    status::SubjectKind,
};

const MAX_NAME_BYTES: usize = 63;

pub(crate) struct Blueprint {
    pub grants: BTreeSet<Grant>,
    pub adds_controllers: bool,
    /// What it needs in the manifests, beside its rights.
    pub objects: Vec<serde_json::Value>,
    /// The type whose conditions the framework keeps.
    pub conditions_of: Option<ApiType>,
    pub(super) core: Arc<Core>,
    pub(super) handler: Option<Arc<dyn DynHandler>>,
    pub(super) routers: Vec<Router>,
    pub(super) chores: Vec<Chore>,
    pub(super) workers: usize,
    pub(super) deadline: Duration,
}

/// An author's background task, or with `every` a check.
#[derive(Clone)]
pub(super) struct Chore {
    pub name: String,
    pub every: Option<Duration>,
    pub start: Arc<dyn Fn() -> BoxFuture<'static, Result<()>> + Send + Sync>,
}

type SetUp = dyn FnOnce(&Arc<Env>, Arc<Core>) -> Result<Blueprint>;

/// An author's set-up function, to be run once the command line is known.
pub(crate) struct Draft {
    name: String,
    set_up: Box<SetUp>,
}

impl Draft {
    pub fn new<K, C: Controller<K>>(name: &str, build: impl FnOnce(&mut Setup) -> C + 'static) -> Self {
        Self { name: name.into(), set_up: Box::new(|env, core| Setup::run(env, core, build)) }
    }

    /// All are entered before any is set up, so that each can trigger any other.
    pub fn set_up_all(env: &Arc<Env>, drafts: Vec<Self>) -> Result<Vec<Blueprint>> {
        let twice = |name| Error::internal(format!("two controllers are named {name}")).fix("give each its own name");
        let cores = drafts.iter().map(|draft| enter(env, &draft.name)?.ok_or_else(|| twice(&draft.name)));
        let cores = cores.collect::<Result<Vec<_>>>()?;
        let blueprints = drafts.into_iter().zip(cores).map(|(draft, core)| (draft.set_up)(env, core));
        let blueprints = blueprints.collect::<Result<Vec<_>>>()?;
        // Any of them may be triggered later, and all replicas must agree on a key's bucket from the start.
        if blueprints.iter().any(|blueprint| blueprint.adds_controllers) {
            blueprints.iter().for_each(|blueprint| blueprint.core.keep_together());
        }
        Ok(blueprints)
    }
}

/// Takes a name for a new controller. None if it is taken.
pub(super) fn enter(env: &Arc<Env>, name: &str) -> Result<Option<Arc<Core>>> {
    // It goes into a field manager, a finalizer and a query.
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    let has_plain_ends = name.starts_with(is_plain) && name.ends_with(is_plain);
    if !has_plain_ends || name.len() > MAX_NAME_BYTES || !name.chars().all(|c| is_plain(c) || "-_.".contains(c)) {
        let error = Error::internal(format!("{name:?} cannot name a controller"));
        return Err(error.fix(format!("use up to {MAX_NAME_BYTES} letters, digits, and inner '-', '_' and '.'")));
    }
    let mut controllers = env.controllers.lock();
    if controllers.get(name).is_some_and(|core| core.state.lock().gate == Gate::Closed) {
        return Err(Error::internal(format!("the controller {name} is still being removed"))
            .reason("Removing")
            .waiting());
    }
    let is_free = !controllers.contains_key(name);
    Ok(is_free.then(|| controllers.entry(name.into()).or_insert(Core::new(env, name)).clone()))
}

impl Blueprint {
    pub(super) fn new(core: Arc<Core>) -> Self {
        let (grants, adds_controllers, objects, conditions_of, handler, routers, chores) = Default::default();
        Self {
            grants,
            adds_controllers,
            objects,
            conditions_of,
            core,
            handler,
            routers,
            chores,
            workers: 16,
            deadline: Duration::from_secs(60),
        }
    }

    pub fn watches(&self) -> impl Iterator<Item = &WatchSpec> {
        self.routers.iter().map(|router| &router.feed.spec)
    }

    pub(super) fn router(&mut self, feed: &Arc<Feed>) -> &mut Router {
        let known = self.routers.iter().position(|router| router.feed.id == feed.id);
        match known {
            Some(at) => &mut self.routers[at],
            None => self.routers.push_mut(Router::new(feed.clone())),
        }
    }

    /// Starts the watches, workers and tasks on the current runtime.
    pub fn start(self) {
        let Self { core, handler, routers, chores, workers, deadline, .. } = self;
        core.update(|state, _| {
            (state.workers, state.deadline) = (workers, deadline);
            state.schedule.set_workers(workers);
            state.share.has_observer = handler.as_ref().is_some_and(|handler| handler.observes());
        });
        routers.into_iter().for_each(|router| core.attach(router));
        let flag = |name: &str| core.flag(SubjectKind::Task, name.into());
        let mut tasks = Vec::new();
        let routers: Vec<_> = core.routers.lock().values().cloned().collect();
        for router in routers {
            router.feed.start();
            if !router.mappers.is_empty() {
                tasks.push(supervise(flag("mapper-retries"), move || router.clone().retry_mappers()));
            }
        }
        if !core.is_on_every_replica() {
            let core = core.clone();
            tasks.push(supervise(flag("ownership"), move || core.clone().follow_ownership()));
        }
        for handler in handler.iter().flat_map(|handler| std::iter::repeat_n(handler.clone(), workers)) {
            let core = core.clone();
            tasks.push(supervise(flag("worker"), move || worker::work(core.clone(), handler.clone(), deadline)));
        }
        let clock = core.clone();
        tasks.push(supervise(flag("clock"), move || clock.clone().keep_time()));
        for chore in chores {
            let (flag, core) = (flag(&chore.name), core.clone());
            tasks.push(match chore.every {
                None => supervise(flag, move || Authority::Conditional.over((chore.start)()).map_err(classified)),
                Some(every) => supervise(flag, move || keep_checking(core.clone(), chore.clone(), every, deadline)),
            });
        }

        // It may have been removed while it was being set up.
        let mut state = core.state.lock();
        if state.gate == Gate::Unstarted {
            state.gate = Gate::Syncing;
            *core.tasks.lock() = tasks;
        }
        drop(state);
        core.open_if_settled();
    }
}

async fn keep_checking(core: Arc<Core>, check: Chore, every: Duration, deadline: Duration) -> Result<()> {
    let (mut flag, mut streak) = (core.flag(SubjectKind::Check, (&check.name).into()), Streak::default());
    loop {
        let pause = match within_deadline(deadline, async { Authority::Conditional.over((check.start)()).await }).await
        {
            Ok(()) => {
                flag.clear();
                streak.end();
                every
            }
            Err(error) => {
                flag.raise(&classified(error));
                every.min(streak.failed())
            }
        };
        tokio::time::sleep(pause).await;
    }
}
