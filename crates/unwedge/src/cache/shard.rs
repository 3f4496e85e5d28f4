//! The cache of one watch: one type, in one namespace or all. It knows whether it can be trusted.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use kube::core::{Expression, Selector};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::{
    Author, Change, Entry, Indexer, Topic,
    age::Age,
    field_selector,
    ingest::{Packer, RawObject},
    query,
    store::Store,
};
use crate::{
    client::{ApiType, Fault, Resource},
    error::{Error, Result, Retry, reason},
    json::scan::Cursor,
    key::Key,
    status::{WatchState, WatchStatus},
};

/// Readers with equal sources share a shard.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Source {
    pub resource: Resource,
    pub namespace: Option<String>,
    /// None for a run-time type, which follows the server's preferred version.
    pub api_type: Option<ApiType>,
    pub labels: Vec<Expression>,
    pub fields: String,
    pub is_metadata_only: bool,
}

impl Source {
    pub fn label_selector(&self) -> String {
        Selector::from_iter(self.labels.iter().cloned()).to_string()
    }
}

pub(crate) trait Listener: Send + Sync {
    /// Called in order, after the store has changed. `is_backlog` marks what a list found.
    fn changed(&self, changes: &[Change], is_backlog: bool);
    /// The shard has come into sync, has broken, or is broken for another reason.
    fn settled(&self, shard: &Shard);
    /// These shards have joined or left the feed.
    fn regrouped(&self, moved: &[Arc<Shard>]);
}

pub(super) struct Contents {
    pub store: Store,
    /// Why it cannot be read.
    trouble: Option<Trouble>,
    pub packer: Option<Arc<Packer>>,
}

enum Trouble {
    Syncing,
    Broken(Fault),
}

/// A copy of what probes ask for, so that they never wait behind a big update.
#[derive(Clone, Copy)]
struct Glance {
    state: WatchState,
    reason: Option<&'static str>,
    objects: usize,
    has_synced: bool,
}

pub(crate) struct Shard {
    pub id: u64,
    pub source: Source,
    pub age: Age,
    /// How many readers make readiness depend on it.
    pub(super) required_by: AtomicUsize,
    contents: RwLock<Contents>,
    glance: Mutex<Glance>,
    /// Held from a change of the store until its listeners have heard of it.
    listeners: Mutex<Vec<Weak<dyn Listener>>>,
}

impl Shard {
    pub(super) fn new(source: Source) -> Self {
        Self {
            id: crate::unique_id(),
            source,
            age: Age::default(),
            required_by: AtomicUsize::new(0),
            contents: RwLock::new(Contents { store: Store::default(), trouble: Some(Trouble::Syncing), packer: None }),
            glance: Mutex::new(Glance { state: WatchState::Syncing, reason: None, objects: 0, has_synced: false }),
            listeners: Mutex::default(),
        }
    }

    pub fn state(&self) -> WatchState {
        self.glance.lock().state
    }

    pub fn is_required(&self) -> bool {
        self.required_by.load(Relaxed) > 0
    }

    /// Whether a fault of this reason only means that the cluster lacks an optional type.
    pub(super) fn may_lack(&self, reason: &str) -> bool {
        reason == reason::TYPE_MISSING && !self.is_required()
    }

    /// The reason word, if it is not in sync.
    pub fn trouble(&self) -> Option<&'static str> {
        let glance = self.glance.lock();
        (glance.state != WatchState::Synced).then(|| glance.reason.unwrap_or(reason::NOT_SYNCED))
    }

    /// Why the first sync is refused, if it is.
    pub fn first_refusal(&self) -> Option<Error> {
        let Glance { state: WatchState::Broken, has_synced: false, .. } = *self.glance.lock() else { return None };
        match &self.contents.read().trouble {
            Some(Trouble::Broken(fault)) if fault.reason != reason::THROTTLED => Some(self.broken(fault)),
            _ => None,
        }
    }

    pub fn status(&self) -> WatchStatus {
        let (Source { resource, namespace, fields, .. }, glance) = (&self.source, *self.glance.lock());
        let labels = self.source.label_selector();
        let selectors: Vec<_> = [&*labels, fields].into_iter().filter(|selector| !selector.is_empty()).collect();
        WatchStatus {
            resource: resource.to_string(),
            namespace: namespace.clone(),
            selector: (!selectors.is_empty()).then(|| selectors.join(",")),
            state: if glance.reason.is_some_and(|reason| self.may_lack(reason)) {
                WatchState::Absent
            } else {
                glance.state
            },
            required: self.is_required(),
            objects: glance.objects,
        }
    }

    /// Adds a listener, and tells it of all that is there.
    pub(super) fn listen(&self, listener: &Arc<dyn Listener>) {
        let mut listeners = self.listeners.lock();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(listener));
        let added =
            |entry: &Arc<Entry>| Change { old: None, new: Some(entry.clone()), terms: Vec::new(), echo_of: None };
        let changes: Vec<_> = self.contents.read().store.all_watched().map(added).collect();
        listener.changed(&changes, true);
    }

    pub(super) fn ignore(&self, listeners: &[Weak<dyn Listener>]) {
        self.listeners.lock().retain(|listener| !listeners.iter().any(|other| other.ptr_eq(listener)));
    }

    /// The version of an object that all listeners have heard of, with `look`'s result from that same moment.
    /// None while an update is under way.
    pub fn delivered<T>(&self, key: &Key, look: impl FnOnce() -> T) -> Option<(Option<String>, T)> {
        let _between_updates = self.listeners.try_lock_for(std::time::Duration::from_millis(50))?;
        let version = self.contents.read().store.watched(key).map(|entry| entry.version().to_owned());
        Some((version, look()))
    }

    /// Unknown is not empty: unless the shard is in sync, the caller is subscribed to its recovery and told to wait.
    pub(super) fn read(&self, subscribe: &mut dyn FnMut(Topic)) -> Result<RwLockReadGuard<'_, Contents>> {
        let contents = self.contents.read();
        let error = match &contents.trouble {
            None => return Ok(contents),
            Some(Trouble::Broken(fault)) if fault.reason != reason::TYPE_MISSING && self.age.is_tolerated() => {
                return Ok(contents);
            }
            Some(Trouble::Broken(fault)) => self.broken(fault),
            Some(Trouble::Syncing) => self.unsynced(),
        };
        subscribe(Topic::recovery(self.id));
        Err(error.waiting().retry(Retry::OnChange))
    }

    fn broken(&self, fault: &Fault) -> Error {
        fault.clone().into_error().within(format!("{self} is broken"))
    }

    pub(super) fn peek<T>(&self, look: impl FnOnce(&Contents) -> T) -> T {
        look(&self.contents.read())
    }

    /// For changes that no listener needs to hear of.
    pub(super) fn edit(&self, edit: impl FnOnce(&mut Contents)) {
        edit(&mut self.contents.write());
    }

    /// Packs the server's answer to one of our writes.
    pub fn pack(&self, json: &[u8]) -> Result<Arc<Entry>> {
        let object = RawObject::read(&mut Cursor(json)).map_err(|error| Fault::malformed(&error).into_error())?;
        Ok(Arc::new(self.packer()?.pack(&object)))
    }

    pub fn api_type(&self) -> Result<ApiType> {
        Ok(self.packer()?.api_type().clone())
    }

    fn packer(&self) -> Result<Arc<Packer>> {
        self.peek(|contents| contents.packer.clone()).ok_or_else(|| self.unsynced())
    }

    fn unsynced(&self) -> Error {
        Error::internal(format!("{self} has not synced yet")).reason(reason::NOT_SYNCED)
    }

    /// Whether it would hold this object, selectors aside.
    pub fn is_for(&self, entry: &Entry) -> bool {
        self.source.namespace.as_deref().is_none_or(|namespace| entry.key.namespace() == Some(namespace))
            && self
                .peek(|contents| contents.packer.as_ref().is_some_and(|packer| packer.api_type() == entry.api_type()))
    }

    /// Lets reads see one of our writes before the watch does.
    pub fn note_write(&self, entry: &Arc<Entry>, writer: Option<Author>) {
        let store = &mut self.contents.write().store;
        // Only the server knows whether a new object passes a field selector.
        let has_fields = self.source.fields.is_empty()
            || self.source.fields == field_selector([("metadata.name", entry.key.name())])
            || store.watched(&entry.key).is_some();
        let is_selected = has_fields && query::matches(&self.source.labels, |key| entry.label(key));
        store.note_write(entry.clone(), is_selected, writer, Instant::now());
    }

    pub fn note_deletion(&self, entry: &Entry, writer: Option<Author>) {
        self.contents.write().store.note_deletion(entry, writer, Instant::now());
    }

    /// The newest version that is known, whatever the state of the watch. It is for writes that the server guards.
    pub fn latest(&self, key: &Key) -> Option<Arc<Entry>> {
        self.peek(|contents| contents.store.get(key).cloned())
    }

    pub fn keys(&self) -> Vec<Key> {
        self.peek(|contents| contents.store.all_watched().map(|entry| entry.key.clone()).collect())
    }

    pub fn entries(&self) -> Vec<Arc<Entry>> {
        self.peek(|contents| contents.store.all_watched().cloned().collect())
    }

    pub(super) fn add_indexer(&self, indexer: &Arc<Indexer>) {
        self.edit(|contents| contents.store.add_indexer(indexer));
    }

    pub(super) fn index_label(&self, key: &str) {
        if !self.peek(|contents| contents.store.is_label_indexed(key)) {
            self.edit(|contents| contents.store.index_label(key));
        }
    }

    pub(super) fn apply_event(&self, apply: impl FnOnce(&mut Store) -> Option<Change>) {
        self.update(false, |contents| apply(&mut contents.store).into_iter().collect());
    }

    /// Makes the shard readable, together with the update that makes it right.
    pub(super) fn mark_synced(&self, update: impl FnOnce(&mut Contents) -> Vec<Change>) {
        self.update(true, |contents| {
            contents.trouble = None;
            update(contents)
        });
    }

    pub(super) fn mark_broken(&self, fault: &Fault) {
        self.update(true, |contents| {
            contents.trouble = Some(Trouble::Broken(fault.clone()));
            match fault.reason {
                reason::TYPE_MISSING => contents.store.replace(Vec::new(), "", Instant::now()),
                _ => Vec::new(),
            }
        });
    }

    /// Nothing follows the server any more.
    pub(super) fn mark_unattended(&self) {
        self.contents.write().trouble = Some(Trouble::Syncing);
        self.glance.lock().state = WatchState::Syncing;
    }

    fn update(&self, is_backlog: bool, update: impl FnOnce(&mut Contents) -> Vec<Change>) {
        let listeners = self.listeners.lock();
        let mut contents = self.contents.write();
        let changes = update(&mut contents);
        let objects = contents.store.len();
        let (state, reason) = match &contents.trouble {
            None => (WatchState::Synced, None),
            Some(Trouble::Syncing) => (WatchState::Syncing, None),
            Some(Trouble::Broken(fault)) => (WatchState::Broken, Some(fault.reason)),
        };
        drop(contents);

        let listeners = || listeners.iter().filter_map(Weak::upgrade);
        if !changes.is_empty() {
            listeners().for_each(|listener| listener.changed(&changes, is_backlog));
        }
        // Only now, so that no controller starts, and no probe passes, before the keys are queued.
        let mut glance = self.glance.lock();
        let before = (glance.state, glance.reason);
        *glance = Glance { state, reason, objects, has_synced: glance.has_synced || state == WatchState::Synced };
        drop(glance);
        if (state, reason) != before {
            listeners().for_each(|listener| listener.settled(self));
        }
    }
}

impl std::fmt::Display for Shard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the watch of {}", self.source.resource)?;
        self.source.namespace.iter().try_for_each(|namespace| write!(f, " in namespace {namespace}"))
    }
}

impl Contents {
    pub fn is_namespaced(&self) -> bool {
        self.packer.as_ref().is_some_and(|packer| packer.api_type().namespaced)
    }
}
