mod calls;
mod internal;
mod object;
mod others;
mod outside;
mod replicas;

use std::{sync::Arc, time::Duration};

use object::Asked;
use serde::de::DeserializeOwned;

use super::{Controller, Controllers, Env, Index, Reader, Trigger, blueprint::Blueprint, core::Core, router::Router};
use crate::{
    cache::{Cached, Feed, Indexer, Watch, WatchSpec},
    client::Rule,
    error::{Error, Result},
    health::Budget,
    key::Key,
    names::is_dns_label,
};

/// Longer than any process lives, and short enough that adding it to an `Instant` cannot overflow.
const LONGEST_WAIT: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// Hands out one controller's handles. What is asked for here gives its watches, its RBAC and its `check`.
///
/// Nothing here does I/O, and the set-up function also runs for `manifests` and `check`.
pub struct Setup {
    env: Arc<Env>,
    plan: Blueprint,
    /// What has been asked for that needs a reconciler's object.
    asked: Option<Asked>,
    mistakes: Vec<Error>,
}

impl Setup {
    fn new(env: &Arc<Env>, core: Arc<Core>) -> Self {
        Self { env: env.clone(), plan: Blueprint::new(core), asked: None, mistakes: Vec::new() }
    }

    pub(super) fn run<K, C: Controller<K>>(
        env: &Arc<Env>,
        core: Arc<Core>,
        build: impl FnOnce(&mut Self) -> C,
    ) -> Result<Blueprint> {
        let mut setup = Self::new(env, core);
        setup.plan.handler = Some(build(&mut setup).erase(&mut setup).0);
        setup.finish()
    }

    /// A cached view of some objects. Grants `list` and `watch`.
    pub fn reads<T>(&mut self, watch: Watch<T>) -> Reader<T> {
        Reader::new(self.feed(watch.spec))
    }

    /// Finds a reader's objects by values of your choosing. See [`Index`].
    ///
    /// `values` runs once for each change. Its parameter may be a slimmer type than the reader's.
    pub fn index<T, P: DeserializeOwned>(
        &mut self,
        reader: &Reader<T>,
        values: impl Fn(P) -> Vec<String> + Send + Sync + 'static,
    ) -> Index<T> {
        let indexer = Indexer::new(Box::new(move |entry| entry.decode().map(&values)));
        reader.feed.add_indexer(&indexer);
        Index::new(reader.clone(), indexer)
    }

    /// A client for what the handles do not cover, with the rights that it needs.
    ///
    /// Its calls have the operator's deadlines and error classes, and are not retried. They bypass the caches.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Pod;
    /// # fn example(c: &mut unwedge::Setup) {
    /// let client: kube::Client = c.client([unwedge::Rule::of::<Pod>(&["delete"])]);
    /// # }
    /// ```
    pub fn client(&mut self, rules: impl IntoIterator<Item = Rule>) -> kube::Client {
        self.needs(rules);
        self.env.client.to_kube(&self.env.install.namespace)
    }

    /// Adds rights that no handle brings, such as `bind` for a child that is a RoleBinding.
    ///
    /// ```
    /// # use k8s_openapi::api::rbac::v1::ClusterRole;
    /// # fn example(c: &mut unwedge::Setup) {
    /// c.needs([unwedge::Rule::of::<ClusterRole>(&["bind"]).named("view")]);
    /// # }
    /// ```
    pub fn needs(&mut self, rules: impl IntoIterator<Item = Rule>) {
        rules.into_iter().for_each(|rule| self.grant(rule));
    }

    /// Gives each of a reader's objects a pass under its own key: at the start, on each change, and once it is gone.
    pub fn follows<T>(&mut self, reader: &Reader<T>) {
        self.plan.router(&reader.feed).follows = true;
    }

    /// Wakes the keys that `keys` names for an object, on each of its changes. It sees the old version and the new.
    ///
    /// What a pass reads wakes it anyway, so this is for keys that have had no pass yet. If `keys` fails or panics,
    /// that is reported, and tried again.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Pod;
    /// # fn example(c: &mut unwedge::Setup) {
    /// let pods = c.reads(unwedge::Watch::<Pod>::all());
    /// c.wakes(&pods, |pod| Ok(pod.label("team").map(unwedge::Key::from).into_iter().collect()));
    /// # }
    /// ```
    pub fn wakes<T: 'static>(
        &mut self,
        reader: &Reader<T>,
        keys: impl Fn(&Cached<T>) -> Result<Vec<Key>> + Send + Sync + 'static,
    ) {
        self.plan.router(&reader.feed).mappers.push(Box::new(move |entry| keys(&Cached::new(entry.clone()))));
    }

    /// Enqueues keys in the controller of this name, which may be this one.
    pub fn trigger(&mut self, controller: &str) -> Trigger {
        self.plan.core.keep_together();
        Trigger::find(&self.env, controller).unwrap_or_else(|| {
            let known: Vec<_> = self.env.controllers().iter().map(|core| core.name.clone()).collect();
            let error = Error::internal(format!("there is no controller {controller:?} to trigger"));
            self.mistakes.push(error.fix(format!("name one of: {}", known.join(", "))));
            Trigger(Default::default())
        })
    }

    /// Adds and removes controllers while the operator runs. See [`Controllers`].
    pub fn controllers(&mut self) -> Controllers {
        self.plan.adds_controllers = true;
        Controllers(self.env.clone())
    }

    /// How many passes may run at once. The default is 16.
    pub fn concurrency(&mut self, workers: usize) {
        self.plan.workers = workers;
    }

    /// Starts at most this many passes in that time, evenly spaced, to spare what they call. Those held back stay queued, in order.
    /// The default is no limit.
    ///
    /// ```
    /// # fn example(c: &mut unwedge::Setup) {
    /// c.rate_limit(100, std::time::Duration::from_secs(60));
    /// # }
    /// ```
    pub fn rate_limit(&mut self, passes: u32, per: Duration) {
        match per.min(LONGEST_WAIT).checked_div(passes) {
            Some(interval) => self.plan.core.state.lock().schedule.rate_limit = Some(Budget::new(interval, 1)),
            None => self.mistakes.push(Error::internal("its rate limit must allow some passes")),
        }
    }

    /// Retries each key that fails at most this far apart, unless the error is permanent or the server asks for more. The
    /// default lets one key among many that fail alike go for 5 min, which spares the server. At least 1 s.
    ///
    /// ```
    /// # fn example(c: &mut unwedge::Setup) {
    /// c.retry_within(std::time::Duration::from_secs(10));
    /// # }
    /// ```
    pub fn retry_within(&mut self, longest: Duration) {
        if longest < Duration::from_secs(1) {
            self.mistakes.push(Error::internal("its retries must be allowed to be at least 1 s apart"));
        }
        self.plan.core.state.lock().schedule.retry_within(longest.min(LONGEST_WAIT));
    }

    /// How long a pass may take before it is cancelled, reported and retried. The default is 60 s.
    pub fn deadline(&mut self, deadline: Duration) {
        self.plan.deadline = deadline.min(LONGEST_WAIT);
    }

    /// The name that the operator is installed under, which `--name` sets. Start the names that you make with it.
    pub fn operator_name(&self) -> &str {
        &self.env.install.name
    }

    /// The namespace where the operator lives.
    pub fn operator_namespace(&self) -> &str {
        &self.env.install.namespace
    }

    fn feed(&mut self, spec: WatchSpec) -> Arc<Feed> {
        self.mistakes.extend(spec.validate().err());
        self.grant(spec.rule(&["list", "watch"]));
        let namespaces = self.env.install.namespaces(&spec.scope);
        if let Some(selector) = spec.changing.as_ref().and_then(|set| set.selector()) {
            self.mistakes.extend(selector.validate().err());
            self.grant(selector.rule(&["list", "watch"]));
        }
        let feed = Feed::new(&self.env.caches, spec, namespaces);
        self.plan.routers.push(Router::new(feed.clone()));
        feed
    }

    pub(crate) fn grant(&mut self, rule: Rule) {
        let namespaces = self.env.install.namespaces(&rule.scope);
        if let Some(bad) = namespaces.iter().flatten().find(|namespace| !is_dns_label(namespace)) {
            self.mistakes.push(Error::internal(format!("{bad:?} is not the name of a namespace")));
        }
        let mut words = rule.verbs.iter().chain([&rule.resource.group, &rule.resource.plural, &rule.subresource]);
        if words.any(|word| word.contains('*')) {
            let error = Error::internal(format!("the rule for {} has a wildcard", rule.resource));
            self.mistakes.push(error.fix("name each verb and resource"));
        }
        self.plan.grants.extend(rule.grants(&namespaces));
    }

    fn finish(mut self) -> Result<Blueprint> {
        if self.asked.is_some() {
            let error =
                Error::internal("children, status, conditions and events belong to an object, and a Handler has none");
            self.mistakes.push(error.fix("implement Reconciler, or write through Setup::client"));
        }
        if self.plan.workers == 0 || self.plan.deadline.is_zero() {
            self.mistakes.push(Error::internal("its concurrency and its deadline must be above zero"));
        }
        match self.mistakes.into_iter().next() {
            Some(mistake) => Err(mistake.within(format!("controller {}", self.plan.core.name))),
            None => Ok(self.plan),
        }
    }
}
