//! Handles for code that answers calls, where a controller makes passes.

use std::{sync::Arc, time::Duration};

use super::{
    Blueprint, Context, Env, Setup,
    core::{Core, Gate},
};
use crate::{
    cache::{Feed, Shard},
    error::{Error, Result},
    key::Key,
};

/// What a call's handler reads, by itself or through the controllers that it comes after.
pub(crate) struct Sources {
    core: Arc<Core>,
    after: Vec<Arc<Core>>,
    own: Vec<Arc<Feed>>,
}

impl Sources {
    /// Runs a set-up function. It is not entered as a controller: it has no passes, and outlasts them at the end.
    pub fn set_up<H>(
        env: &Arc<Env>,
        name: &str,
        after: &[String],
        build: impl FnOnce(&mut Setup) -> H,
    ) -> Result<(H, Self, Blueprint)> {
        let find = |name: &String| {
            let error = || Error::internal(format!("there is no controller {name:?} to come after"));
            env.controllers.lock().get(&**name).cloned().ok_or_else(error)
        };
        let after = after.iter().map(find).collect::<Result<Vec<_>>>()?;
        if let Some(elected) = after.iter().find(|core| !core.is_on_every_replica()) {
            let error = Error::internal(format!("the controller {} runs on one replica only", elected.name));
            return Err(error.fix("call Setup::on_every_replica in it, since any replica may get the call"));
        }
        let core = Core::new(env, name);
        env.health.metrics.forget_controller(name);
        let (handler, blueprint) = Setup::run_for_calls(env, core.clone(), build)?;
        let own = blueprint.routers.iter().map(|router| router.feed.clone()).collect();
        Ok((handler, Self { core, after, own }, blueprint))
    }

    /// Its reads subscribe to nothing, and put up with a broken watch for as long as is `tolerated`.
    pub fn context(&self, key: Key, tolerated: Option<Duration>) -> Context {
        Context::for_call(self.core.clone(), key, tolerated)
    }

    /// The required caches that cover a namespace, or all of them. None while some are not known yet.
    pub fn shards(&self, namespace: Option<&str>) -> Option<Vec<Arc<Shard>>> {
        let theirs = self.after.iter().flat_map(|core| core.feeds(|_| true));
        let mut shards = Vec::new();
        for feed in self.own.iter().cloned().chain(theirs).filter(|feed| !feed.spec.is_optional) {
            feed.knows_members().then_some(())?;
            match namespace.and_then(|namespace| feed.shard(Some(namespace)).ok()) {
                Some(shard) => shards.push(shard),
                None => shards.append(&mut feed.shards()),
            }
        }
        Some(shards)
    }

    /// A controller that it comes after, and that has passes due or under way.
    pub fn busy_controller(&self) -> Option<&str> {
        let is_busy = |core: &&Arc<Core>| {
            let state = core.state.lock();
            state.gate != Gate::Open || !state.running.is_empty() || state.schedule.due().0 > 0
        };
        self.after.iter().find(is_busy).map(|core| &*core.name)
    }
}
