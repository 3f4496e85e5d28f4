//! What the controllers of one operator share.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicBool},
};

use parking_lot::Mutex;

use super::core::Core;
use crate::{
    cache::Caches,
    client::{Client, Credentials, Scope},
    health::Health,
    leader::Ownership,
};

/// The names that one install of an operator goes by.
#[derive(Clone, Debug)]
pub(crate) struct Install {
    pub name: String,
    pub namespace: String,
    /// Empty for all.
    pub watch_namespaces: Vec<String>,
    pub buckets: u16,
}

impl Install {
    /// The flags that give this install.
    pub fn flags(&self) -> Vec<String> {
        let mut flags = vec![format!("--name={}", self.name), format!("--namespace={}", self.namespace)];
        if !self.watch_namespaces.is_empty() {
            flags.push(format!("--watch-namespaces={}", self.watch_namespaces.join(",")));
        }
        flags.extend((self.buckets > 1).then(|| format!("--buckets={}", self.buckets)));
        flags
    }

    /// The namespaces of a scope, sorted; `[None]` is the whole cluster.
    pub fn namespaces(&self, scope: &Scope) -> Vec<Option<String>> {
        let mut names = match scope {
            Scope::Watched if !self.watch_namespaces.is_empty() => self.watch_namespaces.clone(),
            Scope::Watched | Scope::Cluster => return vec![None],
            Scope::Own => vec![self.namespace.clone()],
            Scope::Namespaces(names) => names.clone(),
        };
        names.sort();
        names.dedup();
        names.into_iter().map(Some).collect()
    }

    /// Each controller applies as a manager of its own, so that two do not undo each other's fields.
    pub fn field_manager(&self, controller: &str) -> String {
        format!("{}/{controller}", self.name)
    }
}

pub(crate) struct Env {
    pub install: Install,
    pub health: Arc<Health>,
    pub client: Client,
    pub caches: Caches,
    pub ownership: Arc<Ownership>,
    /// The settings are bad, and there are no earlier ones to go by.
    pub lacks_settings: Arc<AtomicBool>,
    pub(super) controllers: Mutex<BTreeMap<Arc<str>, Arc<Core>>>,
}

impl Env {
    /// Does no I/O.
    pub fn new(install: Install, credentials: Credentials) -> Arc<Self> {
        let health = Arc::<Health>::default();
        let client = Client::new(Arc::new(credentials), &install.name, health.clone());
        let caches = Caches::new(client.clone(), health.clone(), &install.field_manager(""));
        let ownership = Arc::new(Ownership::new(install.buckets));
        Arc::new(Self {
            install,
            health,
            client,
            caches,
            ownership,
            lacks_settings: Arc::default(),
            controllers: Mutex::default(),
        })
    }

    /// The controllers that keep all their keys in the first bucket, though there are several.
    pub fn kept_together(&self) -> Vec<Arc<str>> {
        let together =
            self.controllers().into_iter().filter(|core| self.install.buckets > 1 && core.is_kept_together());
        together.map(|core| core.name.clone()).collect()
    }

    /// In order of name.
    pub fn controllers(&self) -> Vec<Arc<Core>> {
        self.controllers.lock().values().cloned().collect()
    }
}
