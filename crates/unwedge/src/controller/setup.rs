use std::{any::TypeId, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use kube::core::object::HasStatus;
use serde::de::DeserializeOwned;

use super::{
    Children, Controller, Controllers, Env, Index, Reader, StatusWriter, Trigger,
    blueprint::{Blueprint, Chore},
    core::Core,
    env::is_dns_label,
    router::Router,
};
use crate::{
    cache::{Cached, Feed, Indexer, Watch, WatchSpec},
    client::Rule,
    error::{Error, Result},
    key::Key,
};

/// Hands out one controller's handles. What is asked for here gives its watches, its RBAC and its `check`.
///
/// Nothing here does I/O, and the set-up function also runs for `manifests` and `check`.
pub struct Setup {
    env: Arc<Env>,
    plan: Blueprint,
    status_of: Option<TypeId>,
    mistakes: Vec<Error>,
}

impl Setup {
    pub(super) fn run<K, C: Controller<K>>(
        env: &Arc<Env>,
        core: Arc<Core>,
        build: impl FnOnce(&mut Self) -> C,
    ) -> Result<Blueprint> {
        let mut setup = Self { env: env.clone(), plan: Blueprint::new(core), status_of: None, mistakes: Vec::new() };
        setup.plan.handler = Some(build(&mut setup).erase(&mut setup).0);
        setup.finish()
    }

    /// A cached view of some objects. Grants `list` and `watch`.
    pub fn reads<T>(&mut self, watch: Watch<T>) -> Reader<T> {
        Reader::new(self.feed(watch.spec))
    }

    /// The objects that a reconciler makes and keeps as they should be. Grants `list`, `watch`, `create` and `patch`.
    pub fn owns<T>(&mut self, watch: Watch<T>) -> Children<T> {
        if watch.spec.is_metadata_only {
            self.mistakes.push(Error::internal("children cannot be metadata alone").fix("own the whole type"));
        }
        self.grant(watch.spec.rule(&["create", "patch"]));
        Children::new(self.reads(watch), self.env.client.clone())
    }

    /// Writes the status of a reconciler's own objects. Grants `patch` on their `status`.
    pub fn status<T: HasStatus + 'static>(&mut self) -> StatusWriter<T> {
        self.status_of = Some(TypeId::of::<T>());
        StatusWriter::new(self.env.client.clone())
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
    /// let client: kube::Client = c.client([unwedge::Rule::on::<Pod>(&["delete"])]);
    /// # }
    /// ```
    pub fn client(&mut self, rules: impl IntoIterator<Item = Rule>) -> kube::Client {
        rules.into_iter().for_each(|rule| self.grant(rule));
        self.env.client.to_kube(&self.env.install.namespace)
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

    /// Keeps a background task running for as long as the controller does. If it fails, panics or ends, that is
    /// reported, and `start` is called again.
    ///
    /// ```
    /// # fn example(c: &mut unwedge::Setup) {
    /// let trigger = c.trigger("report");
    /// c.task("hourly", move || {
    ///     let trigger = trigger.clone();
    ///     async move {
    ///         loop {
    ///             trigger.enqueue("summary");
    ///             tokio::time::sleep(std::time::Duration::from_secs(3600)).await;
    ///         }
    ///     }
    /// });
    /// # }
    /// ```
    pub fn task<F>(&mut self, name: &str, start: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.plan.chores.push(Chore { name: name.into(), every: None, start: boxed(start) });
    }

    /// Runs a check of your own at this interval, with the deadline of a pass. While it fails, that is a problem like
    /// a broken watch: it is in the log and the metrics, and `/statusz` answers 503. The probes are not affected.
    ///
    /// ```
    /// # fn example(c: &mut unwedge::Setup) {
    /// c.check("database", std::time::Duration::from_secs(30), || async {
    ///     tokio::net::TcpStream::connect("localhost:5432").await?;
    ///     Ok(())
    /// });
    /// # }
    /// ```
    pub fn check<F>(&mut self, name: &str, every: Duration, check: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.plan.chores.push(Chore { name: name.into(), every: Some(every), start: boxed(check) });
    }

    /// How many passes may run at once. The default is 16.
    pub fn concurrency(&mut self, workers: usize) {
        self.plan.workers = workers;
    }

    /// How long a pass may take before it is cancelled, reported and retried. The default is 60 s.
    pub fn deadline(&mut self, deadline: Duration) {
        self.plan.deadline = deadline;
    }

    /// The name that the operator is installed under, which `--name` sets. Start the names that you make with it.
    pub fn operator_name(&self) -> &str {
        &self.env.install.name
    }

    /// The namespace where the operator lives.
    pub fn operator_namespace(&self) -> &str {
        &self.env.install.namespace
    }

    /// Declares a reconciler's own objects.
    pub(super) fn reconciles(&mut self, object: TypeId, spec: WatchSpec) -> Arc<Feed> {
        if self.status_of.take_if(|status_of| *status_of == object).is_some() {
            self.grant(spec.rule(&["patch"]).subresource("status"));
        }
        let feed = self.feed(spec);
        self.plan.router(&feed).follows = true;
        feed
    }

    fn feed(&mut self, spec: WatchSpec) -> Arc<Feed> {
        self.mistakes.extend(spec.validate().err());
        self.grant(spec.rule(&["list", "watch"]));
        let namespaces = self.env.install.namespaces(&spec.scope);
        let feed = Arc::new(Feed::new(&self.env.caches, spec, &namespaces));
        self.plan.routers.push(Router::new(feed.clone()));
        feed
    }

    fn grant(&mut self, rule: Rule) {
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
        if self.status_of.is_some() {
            let error = Error::internal("Setup::status was asked for a type that is not the reconciler's Object");
            self.mistakes.push(error.fix("write the status of other objects through Setup::client"));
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

fn boxed<F>(
    start: impl Fn() -> F + Send + Sync + 'static,
) -> Arc<dyn Fn() -> BoxFuture<'static, Result<()>> + Send + Sync>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    Arc::new(move || start().boxed())
}
