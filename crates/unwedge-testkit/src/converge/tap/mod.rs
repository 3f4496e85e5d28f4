//! An HTTP proxy between an operator and the real API server, which sees its writes and can hold its watches.
//!
//! The operator reaches it without TLS, on loopback, and its own token is passed on.

mod forward;
mod watches;

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use anyhow::Result;
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tokio::{net::TcpListener, time::Instant};
use tokio_util::task::AbortOnDropHandle;
pub(super) use watches::Hold;
use watches::Watch;

use super::{
    place::{Place, title},
    steady::Names,
};
use crate::ControlPlane;

pub(super) struct Tap {
    pub address: SocketAddr,
    traffic: Arc<Mutex<Traffic>>,
    _acceptor: AbortOnDropHandle<()>,
}

impl Tap {
    pub async fn start(plane: &ControlPlane) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, traffic) = (listener.local_addr()?, Arc::<Mutex<Traffic>>::default());
        let forwarder =
            forward::Forwarder { http: plane.http().clone(), server: plane.address(), traffic: traffic.clone() };
        Ok(Self { address, traffic, _acceptor: AbortOnDropHandle::new(tokio::spawn(forwarder.accept(listener))) })
    }

    pub fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.traffic.lock()
    }
}

/// What has passed in one run, and what is to be done to the rest.
#[derive(Default)]
pub(super) struct Traffic {
    pub writes: Vec<Write>,
    pub names: Names,
    /// The types that the operator or the scenario wrote, each with the path that lists it.
    pub types: BTreeMap<String, String>,
    /// The types that it watched, each with the number of its events.
    pub watched: BTreeMap<String, usize>,
    /// Requests that the server has yet to answer.
    pub in_flight: usize,
    pub last_change: Option<Instant>,
    /// The operator is cut off once it has made this write that many more times.
    pub fuse: Option<(Deed, usize)>,
    /// Nothing passes, either way, until it has been killed.
    pub is_cut_off: bool,
    /// Whether the fuse has blown, or an event was held.
    pub is_injected: bool,
    hold: Option<Hold>,
    watches: Vec<Watch>,
    /// For each type and namespace, the resourceVersion of the last write.
    newest: HashMap<(String, Option<String>), u64>,
}

/// A write that the server accepted.
#[derive(Clone, Debug)]
pub(super) struct Write {
    pub deed: Deed,
    pub uid: String,
}

/// A write, as it would be in any run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Deed {
    pub effect: Effect,
    pub title: String,
    pub subresource: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Effect {
    Create,
    Update,
    Delete,
}

impl fmt::Display for Deed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.effect, &self.subresource) {
            (Effect::Create, _) => write!(f, "create of {}", self.title),
            (Effect::Delete, _) => write!(f, "delete of {}", self.title),
            (Effect::Update, None) => write!(f, "update of {}", self.title),
            (Effect::Update, Some(part)) => write!(f, "{part} update of {}", self.title),
        }
    }
}

impl Traffic {
    pub fn stir(&mut self) {
        self.last_change = Some(Instant::now());
    }

    /// Somebody has changed an object, and its watches will reach `version`.
    pub fn note_change(&mut self, place: &Place, version: Option<u64>) {
        self.stir();
        self.types.entry(place.type_name.clone()).or_insert_with(|| place.collection.clone());
        let newest = self.newest.entry((place.type_name.clone(), place.namespace.clone())).or_default();
        *newest = version.unwrap_or(0).max(*newest);
    }

    fn note_write(&mut self, place: Place, effect: Effect, answer: &Value) {
        let metadata = &answer["metadata"];
        if effect == Effect::Create {
            self.names.learn(metadata);
        }
        // Other subresources answer with objects of their own.
        let is_the_object = place.name.is_some() || effect == Effect::Create;
        let is_the_object = is_the_object && place.subresource.as_deref().is_none_or(|it| it == "status");
        self.note_change(&place, version(metadata).filter(|_| is_the_object));

        let name = metadata["name"].as_str().or(place.name.as_deref()).unwrap_or("*");
        let title = self.names.steady(&title(&place.type_name, place.namespace.as_deref(), name));
        let deed = Deed { effect, title, subresource: place.subresource };
        if let Some((_, left)) = self.fuse.as_mut().filter(|(fuse, _)| *fuse == deed) {
            *left -= 1;
            if *left == 0 {
                (self.fuse, self.is_cut_off, self.is_injected) = (None, true, true);
            }
        }
        let uid = metadata["uid"].as_str().or(answer["details"]["uid"].as_str()).unwrap_or_default().into();
        self.writes.push(Write { deed, uid });
    }

    /// The operator's process is gone.
    pub fn hang_up(&mut self) {
        self.watches.clear();
        self.is_cut_off = false;
        self.stir();
    }
}

pub(super) fn version(metadata: &Value) -> Option<u64> {
    metadata["resourceVersion"].as_str()?.parse().ok()
}
