//! What one type's controller tells the summary: how many objects there are, and whether it may write them.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use unwedge::{Cached, Context, Error, Key, Query, Reader, Result, Setup, Trigger};

use super::{plan::is_copy, standings::Standings};
use crate::{
    api::CONFIG,
    forest::{Object, Policy},
};

/// Each new count is a write, so there is none for each change.
pub const RECOUNT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Count {
    pub sources: usize,
    pub copies: usize,
}

pub struct Ledger {
    pub standings: Standings,
    summary: Trigger,
    /// The namespaces whose objects have changed since they were counted. None until all have been.
    changed: Mutex<Option<HashSet<String>>>,
    counted: Mutex<Counted>,
    /// By namespace, how the last pass was denied a right.
    denials: Mutex<BTreeMap<Key, String>>,
}

#[derive(Default)]
struct Counted {
    by_namespace: HashMap<String, Count>,
    total: Count,
    at: Option<Instant>,
}

impl Counted {
    fn enter(&mut self, namespace: &str, objects: &[Cached<Object>]) {
        let copies = objects.iter().filter(|object| is_copy(object)).count();
        let (old, new) = (
            self.by_namespace.remove(namespace).unwrap_or_default(),
            Count { sources: objects.len() - copies, copies },
        );
        self.total.sources = self.total.sources + new.sources - old.sources;
        self.total.copies = self.total.copies + new.copies - old.copies;
        self.by_namespace.extend((!objects.is_empty()).then(|| (namespace.into(), new)));
    }
}

impl Ledger {
    pub fn new(c: &mut Setup, objects: &Reader<Object>, policy: &Arc<Policy>, summary: &str) -> Arc<Self> {
        let (changed, counted, denials) = Default::default();
        let ledger =
            Arc::new(Self { standings: Standings::new(c), summary: c.trigger(summary), changed, counted, denials });
        let (noting, policy) = (ledger.clone(), policy.clone());
        c.wakes(objects, move |object| {
            object.key().namespace().filter(|it| policy.manages(it)).into_iter().for_each(|it| noting.note_change(it));
            Ok(Vec::new())
        });
        ledger
    }

    fn note_change(&self, namespace: &str) {
        let is_first = self.changed.lock().as_mut().is_some_and(|all| all.insert(namespace.into()) && all.len() == 1);
        if is_first {
            self.summary.enqueue(CONFIG);
        }
    }

    /// Whether the last count is out of date. Nothing wakes the summary again until it has asked for a new one.
    pub fn is_behind(&self) -> bool {
        self.changed.lock().as_ref().is_some_and(|changed| !changed.is_empty())
    }

    /// Of the objects in managed namespaces. After the first time, it visits only those where something has changed.
    pub fn count(&self, cx: &Context, objects: &Reader<Object>, policy: &Policy) -> Result<Count> {
        let mut counted = self.counted.lock();
        self.recount(cx, objects, policy, &mut counted).map(|()| counted.total).inspect_err(|_| {
            (*counted, *self.changed.lock()) = (Counted::default(), None);
        })
    }

    fn recount(&self, cx: &Context, objects: &Reader<Object>, policy: &Policy, counted: &mut Counted) -> Result<()> {
        // Of all reads, only this one is woken when the watch breaks.
        let is_served = objects.is_served(cx)?;
        if is_served && counted.at.is_some_and(|at| at.elapsed() < RECOUNT || !self.is_behind()) {
            return Ok(());
        }
        let changed = self.changed.lock().replace(HashSet::new()).filter(|_| is_served);
        if let Some(changed) = changed {
            for namespace in changed {
                counted.enter(&namespace, &objects.list(cx, Query::in_namespace(&namespace))?);
            }
        } else {
            let all = objects.list(cx, Query::everywhere())?;
            for beside in all.chunk_by(|left, right| left.key().namespace() == right.key().namespace()) {
                if let Some(namespace) = beside[0].key().namespace().filter(|it| policy.manages(it)) {
                    counted.enter(namespace, beside);
                }
            }
        }
        counted.at = Some(Instant::now());
        Ok(())
    }

    /// Takes the error of each pass. The server checks a watch only when it opens, so a write is the first to find
    /// that the rights are gone.
    pub fn note_ending(&self, namespace: &Key, error: Option<&Error>) {
        let (before, denial) = (self.denial(), error.filter(|error| is_denial(error)));
        match denial {
            Some(denial) => self.denials.lock().insert(namespace.clone(), denial.to_string()),
            None => self.denials.lock().remove(namespace),
        };
        if self.denial() != before {
            self.summary.enqueue(CONFIG);
        }
    }

    pub fn denial(&self) -> Option<String> {
        self.denials.lock().values().next().cloned()
    }
}

/// Whether the manager lacks a right. A quota's or a webhook's 403 is about one object, and not about its type.
pub fn is_denial(error: &Error) -> bool {
    error.status_code() == Some(403) && error.to_string().contains("\" in API group \"")
}
