//! What stands behind one handle: the shards that its [`Watch`](super::Watch) covers, read as one.

use std::sync::{Arc, Weak, atomic::Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};

use super::{
    Caches, Change, Entry, Indexer, Listener, Namespaces, Query, Shard, Topic, WatchSpec, registry::Watched,
    shard::Source, terms::Term,
};
use crate::{
    error::{Error, Result, Retry, reason},
    health::Flag,
    key::Key,
    status::SubjectKind,
};

/// Told of each topic before it is read.
pub(crate) type Subscribe<'a> = &'a mut dyn FnMut(Topic);

/// Which index answers a query.
#[derive(Clone, Copy)]
pub(crate) enum Lookup<'a> {
    Labels,
    Index(&'a Indexer, &'a str),
    /// What this operator has applied for the owner of this UID.
    Owner(&'a str),
}

pub(crate) struct Feed {
    pub id: u64,
    pub spec: WatchSpec,
    caches: Caches,
    /// Where it has rights. Sorted; `[None]` is everywhere.
    scope: Vec<Option<String>>,
    /// One for all namespaces, or one for each in order. None while a changing set is not known yet.
    members: RwLock<Option<Vec<Arc<Member>>>>,
    /// Held while members are added or fitted, so that each gets each fitting once.
    fittings: Mutex<Fittings>,
}

/// What each shard of the feed is given, also one that joins later.
#[derive(Default)]
struct Fittings {
    indexers: Vec<Weak<Indexer>>,
    listeners: Vec<Weak<dyn Listener>>,
    is_started: bool,
    /// Raised while a list of namespaces has not been given, which nothing else would show.
    unlisted: Option<Flag>,
}

struct Member {
    watched: Arc<Watched>,
    is_required: bool,
}

impl Drop for Member {
    fn drop(&mut self) {
        self.watched.shard.required_by.fetch_sub(usize::from(self.is_required), Relaxed);
    }
}

impl Feed {
    pub fn new(caches: &Caches, spec: WatchSpec, scope: Vec<Option<String>>) -> Arc<Self> {
        let (members, fittings) = Default::default();
        let feed = Arc::new(Self { id: crate::unique_id(), spec, caches: caches.clone(), scope, members, fittings });
        match &feed.spec.changing {
            Some(set) => set.govern(&feed, caches),
            None => *feed.members.write() = Some(feed.scope.iter().map(|it| feed.member(it.clone())).collect()),
        }
        feed
    }

    pub fn start(&self) {
        self.driver().into_iter().for_each(|driver| driver.start());
        let mut fittings = self.fittings.lock();
        fittings.is_started = true;
        if self.driver().is_none() && !self.knows_members() {
            let flag = self.caches.health().flag(SubjectKind::Watch, None, self.spec.resource.to_string().into());
            fittings.unlisted.insert(flag).raise(&self.members_unknown());
        }
        self.members.read().iter().flatten().for_each(|member| member.watched.start());
    }

    pub fn shards(&self) -> Vec<Arc<Shard>> {
        self.members.read().iter().flatten().map(|member| member.watched.shard.clone()).collect()
    }

    pub fn add_indexer(&self, indexer: &Arc<Indexer>) {
        let mut fittings = self.fittings.lock();
        fittings.indexers.push(Arc::downgrade(indexer));
        self.shards().iter().for_each(|shard| shard.add_indexer(indexer));
    }

    /// Adds a listener, and tells it of all that is there.
    pub fn listen(&self, listener: &Arc<impl Listener + 'static>) {
        let (mut fittings, listener) = (self.fittings.lock(), listener.clone() as Arc<dyn Listener>);
        fittings.listeners.retain(|listener| listener.strong_count() > 0);
        fittings.listeners.push(Arc::downgrade(&listener));
        self.shards().iter().for_each(|shard| shard.listen(&listener));
    }

    /// Makes these, sorted, the namespaces of a changing feed.
    pub(super) fn regroup(&self, names: &[String]) {
        let mut fittings = self.fittings.lock();
        fittings.unlisted.take().iter_mut().for_each(Flag::clear);
        let listeners: Vec<_> = fittings.listeners.iter().filter_map(Weak::upgrade).collect();
        let is_in_scope =
            |name: &&String| self.scope == [None] || self.scope.binary_search(&Some((*name).clone())).is_ok();
        let (mut members, mut joined) = (Vec::new(), Vec::new());
        for name in names.iter().filter(is_in_scope) {
            members.push(
                self.find(Some(name)).unwrap_or_else(|| joined.push_mut(self.member(Some(name.clone()))).clone()),
            );
        }
        for indexer in fittings.indexers.iter().filter_map(Weak::upgrade) {
            joined.iter().for_each(|member| member.watched.shard.add_indexer(&indexer));
        }
        let before = self.members.write().replace(members);
        for Member { watched, .. } in joined.iter().map(|member| &**member) {
            listeners.iter().for_each(|listener| watched.shard.listen(listener));
            if fittings.is_started {
                watched.start();
            }
        }
        let left =
            before.iter().flatten().filter(|member| !self.covers(member.watched.shard.source.namespace.as_deref()));
        // Another feed may keep the shard going.
        let left = left.inspect(|member| member.watched.shard.ignore(&fittings.listeners));
        let moved: Vec<_> = left.chain(&joined).map(|member| member.watched.shard.clone()).collect();
        if before.is_none() || !moved.is_empty() {
            listeners.iter().for_each(|listener| listener.regrouped(&moved));
        }
    }

    pub fn knows_members(&self) -> bool {
        self.members.read().is_some()
    }

    /// Wakes what has read across all its namespaces.
    pub(super) fn announce(&self) {
        let listeners: Vec<_> = self.fittings.lock().listeners.iter().filter_map(Weak::upgrade).collect();
        listeners.iter().for_each(|listener| listener.regrouped(&[]));
    }

    pub fn covers(&self, namespace: Option<&str>) -> bool {
        self.find(namespace).is_some()
    }

    /// The shard that covers a namespace. Of one that is not watched nothing is known, which is not "empty".
    pub fn shard(&self, namespace: Option<&str>) -> Result<Arc<Shard>> {
        self.find(namespace).map(|member| member.watched.shard.clone()).ok_or_else(|| {
            let Some(namespace) = namespace else { return self.needs_namespace() };
            let error = Error::internal(format!("{} are not watched in namespace {namespace}", self.spec.resource));
            match self.spec.changing {
                Some(_) => error.reason(reason::NOT_WATCHED).waiting().retry(Retry::OnChange),
                None => error.fix("add it to --watch-namespaces, or to the handle's Watch").permanent(),
            }
        })
    }

    /// A key with no namespace, of a namespaced type, is looked for in `home`.
    ///
    /// Subscribing happens under the shard's lock, so no change falls between it and the read.
    pub fn get(&self, key: &Key, home: Option<&str>, subscribe: Subscribe<'_>) -> Result<Option<Arc<Entry>>> {
        if self.spec.name.as_ref().is_some_and(|name| name != key.name()) {
            let message = format!("{} {key} is not the one that is watched", self.spec.resource);
            return Err(Error::internal(message).permanent());
        }
        let namespace = key.namespace().or(home);
        self.know_members(namespace, subscribe)?;
        let shard = self.shard(namespace)?;
        let contents = shard.read(subscribe)?;
        let namespace = match contents.is_namespaced() {
            true => Some(namespace.ok_or_else(|| self.needs_namespace())?),
            false => None,
        };
        let moved = (namespace != key.namespace()).then(|| Key::namespaced(namespace.unwrap_or_default(), key.name()));
        let key = moved.as_ref().unwrap_or(key);
        subscribe(Topic::object(self.id, key));
        Ok(contents.store.get(key).cloned())
    }

    /// What matches `query` and `lookup`, in order of key.
    pub fn select(
        &self,
        query: &Query,
        lookup: Lookup<'_>,
        home: Option<&str>,
        subscribe: Subscribe<'_>,
    ) -> Result<Vec<Arc<Entry>>> {
        let namespace = query.namespace(home)?;
        self.know_members(namespace, subscribe)?;
        let label = query.equality().filter(|_| matches!(lookup, Lookup::Labels));
        let term = match lookup {
            Lookup::Labels => label.map_or(Term::ANY, |(key, value)| Term::label(key, value)),
            Lookup::Index(indexer, value) => indexer.term(value),
            Lookup::Owner(uid) => Term::owner(uid),
        };
        let mut found = Vec::new();
        for shard in if namespace.is_some() { vec![self.shard(namespace)?] } else { self.shards() } {
            label.into_iter().for_each(|(key, _)| shard.index_label(key));
            let contents = shard.read(subscribe)?;
            let namespace = namespace.filter(|_| contents.is_namespaced());
            subscribe(Topic::term(self.id, term, namespace));
            if let Lookup::Index(indexer, _) = lookup {
                subscribe(Topic::term(self.id, indexer.unknown(), namespace));
                contents.store.check_index(indexer, namespace)?;
            }
            found.append(&mut contents.store.select(term, namespace));
        }
        if query.conditions() > usize::from(label.is_some()) {
            found.retain(|entry| query.matches(entry));
        }
        Ok(found)
    }

    /// How far the watch that covers `home` has come.
    pub fn position(&self, home: Option<&str>, subscribe: Subscribe<'_>) -> Result<String> {
        self.know_members(home, subscribe)?;
        Ok(self.shard(home)?.read(subscribe)?.store.position().to_owned())
    }

    /// Whether the server has the type. Any other trouble leaves that unknown.
    pub fn is_served(&self, home: Option<&str>, subscribe: Subscribe<'_>) -> Result<bool> {
        self.know_members(None, subscribe)?;
        let shard = self.shard(home).or_else(|error| self.shards().into_iter().next().ok_or(error))?;
        subscribe(Topic::recovery(shard.id));
        match shard.read(subscribe) {
            Err(error) if error.reason_word() == reason::TYPE_MISSING => Ok(false),
            read => read.map(|_| true),
        }
    }

    /// All that a pass may have subscribed to, if it is to be woken by this change.
    pub fn topics<'a>(&'a self, change: &'a Change) -> impl Iterator<Item = Topic> + 'a {
        let namespaces = [None].into_iter().chain(change.key().namespace().map(Some));
        let terms = namespaces.flat_map(move |namespace| {
            [&Term::ANY].into_iter().chain(&change.terms).map(move |&term| Topic::term(self.id, term, namespace))
        });
        terms.chain([Topic::object(self.id, change.key())])
    }

    fn know_members(&self, namespace: Option<&str>, subscribe: Subscribe<'_>) -> Result<()> {
        if self.spec.changing.is_none() {
            return Ok(());
        }
        let members = self.members.read();
        subscribe(Topic::members(self.id, namespace.filter(|_| members.is_some())));
        members.as_ref().ok_or_else(|| self.members_unknown())?;
        drop(members);
        // While the watch of Namespaces is broken, "everywhere" may have grown.
        let mut drivers = self.driver().filter(|_| namespace.is_none()).into_iter().flat_map(|driver| driver.shards());
        drivers.try_for_each(|shard| shard.read(&mut |_| {}).map(drop))
    }

    fn members_unknown(&self) -> Error {
        let message = format!("the namespaces in which to watch {} are not known yet", self.spec.resource);
        Error::internal(message).reason(reason::NOT_SYNCED).waiting().retry(Retry::OnChange)
    }

    fn driver(&self) -> Option<&Arc<Self>> {
        self.spec.changing.as_ref().and_then(Namespaces::driver)
    }

    fn find(&self, namespace: Option<&str>) -> Option<Arc<Member>> {
        let covers = |member: &Arc<Member>| match &member.watched.shard.source.namespace {
            None => std::cmp::Ordering::Equal,
            Some(watched) => Some(&**watched).cmp(&namespace),
        };
        self.members.read().as_ref().and_then(|members| Some(members[members.binary_search_by(covers).ok()?].clone()))
    }

    fn member(&self, namespace: Option<String>) -> Arc<Member> {
        let (watched, is_required) =
            (self.caches.watch(Source { namespace, ..self.spec.source() }), !self.spec.is_optional);
        watched.shard.required_by.fetch_add(usize::from(is_required), Relaxed);
        Arc::new(Member { watched, is_required })
    }

    fn needs_namespace(&self) -> Error {
        let message =
            format!("{} are namespaced, and neither the name nor the pass's key has a namespace", self.spec.resource);
        Error::internal(message).fix("name it with Key::namespaced").permanent()
    }
}
