use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use crate::{
    client::note_effect,
    controller::{Controller, Env, Setup, blueprint, core::Core},
    error::{Origin, Result},
    health,
    key::Key,
};

/// How long the passes of a removed controller get to finish.
const REMOVAL_GRACE: Duration = Duration::from_secs(2);

/// Asks a controller for a pass, from a task or from another controller. From [`Setup::trigger`].
///
/// It reaches only its own replica, so with `--buckets` the controllers at both ends keep all their keys in the first
/// bucket. See [`Setup::task`] for an example.
#[derive(Clone)]
pub struct Trigger(pub(in crate::controller) Weak<Core>);

impl Trigger {
    pub(in crate::controller) fn find(env: &Env, name: &str) -> Option<Self> {
        let core = env.controllers.lock().get(name).cloned()?;
        core.keep_together();
        Some(Self(Arc::downgrade(&core)))
    }

    /// Makes a key due. It never waits, and may be called during set-up. Once the controller has been removed, it
    /// does nothing.
    pub fn enqueue(&self, key: impl Into<Key>) {
        note_effect();
        if let Some(core) = self.0.upgrade() {
            core.enqueue(&key.into());
        }
    }

    /// Makes due every object that the controller follows, and every key whose last pass read anything. Changes overtake these.
    pub fn enqueue_all(&self) {
        note_effect();
        self.0.upgrade().iter().for_each(|core| core.enqueue_all());
    }
}

/// Adds and removes controllers while the operator runs. From [`Setup::controllers`].
///
/// They exist only on the replica whose pass added them, so add them from a controller that runs
/// [on every replica](Setup::on_every_replica), and a standby's caches are warm. An operator that has this handle keeps all
/// keys in the first bucket.
///
/// Their rights cannot be known beforehand, so the manifests hold an aggregated ClusterRole. It takes in each
/// ClusterRole with the label `unwedge.dev/aggregate-to: NAME`, where `NAME` is the operator's.
///
/// ```
/// # use unwedge::*;
/// # struct Counter(Reader<kube::core::DynamicObject>);
/// # impl Handler for Counter { async fn handle(&self, _: &Context) -> Result<Outcome> { Ok(Outcome::Done) } }
/// # async fn example(controllers: &Controllers, group: &str, plural: &str) -> Result<()> {
/// controllers.add(plural, |c| {
///     let objects = c.reads(Watch::run_time(group, plural).optional());
///     c.follows(&objects);
///     Counter(objects)
/// })?;
/// // Later:
/// controllers.remove(plural).await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Controllers(pub(in crate::controller) Arc<Env>);

impl Controllers {
    /// Sets up a controller and starts it. If one of that name is running, this does nothing; if one is being
    /// removed, the error makes the pass wait.
    #[track_caller]
    pub fn add<K, C: Controller<K>>(&self, name: &str, build: impl FnOnce(&mut Setup) -> C) -> Result<()> {
        let origin = Origin::caller();
        let Some(core) = blueprint::enter(&self.0, name).map_err(|error| error.at(origin.clone()))? else {
            return Ok(());
        };
        match health::catch(|| Setup::run(&self.0, core.clone(), build).map_err(|error| error.at(origin))) {
            Ok(blueprint) => {
                core.keep_together();
                blueprint.start();
            }
            Err(error) => {
                drop(Removal(&self.0, core));
                return Err(error);
            }
        }
        tracing::info!(parent: None, controller = name, "controller added");
        self.0.health.changed();
        Ok(())
    }

    /// Stops a controller, if there is one of that name, and the watches that only it used. Its passes get 2 s to
    /// finish, and none is running when this returns.
    pub async fn remove(&self, name: &str) {
        let Some(core) = self.0.controllers.lock().get(name).cloned() else { return };
        let removal = Removal(&self.0, core);
        removal.1.stop(Instant::now() + REMOVAL_GRACE).await;
        tracing::info!(parent: None, controller = name, "controller removed");
    }

    /// The names of all running controllers, in order.
    pub fn names(&self) -> Vec<String> {
        self.0.controllers.lock().keys().map(ToString::to_string).collect()
    }

    /// A trigger for the running controller of that name.
    pub fn trigger(&self, name: &str) -> Option<Trigger> {
        Trigger::find(&self.0, name)
    }
}

/// Frees a controller's name when dropped, so that a removal that is cancelled leaves no half-stopped one behind.
struct Removal<'a>(&'a Env, Arc<Core>);

impl Drop for Removal<'_> {
    fn drop(&mut self) {
        let Self(env, core) = self;
        core.abandon();
        let declared = core.feeds(|router| !router.is_borrowed);
        env.controllers().iter().for_each(|other| other.give_back(&declared));
        let mut controllers = env.controllers.lock();
        if controllers.get(&core.name).is_some_and(|entered| entered.id == core.id) {
            controllers.remove(&core.name);
            env.health.metrics.forget_controller(&core.name);
        }
        env.health.changed();
    }
}
