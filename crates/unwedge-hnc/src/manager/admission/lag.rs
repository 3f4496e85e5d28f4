//! A user's next request can come before the watches have told of their last.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use unwedge::Result;

use super::Call;
use crate::{
    forest::{Forest, Node, Nodes, Policy},
    manager::view::{Indexes, Seen},
    rules::{Verdict, hierarchy},
};

const CATCH_UP: Duration = Duration::from_secs(2);
const LOOK_AGAIN: Duration = Duration::from_millis(10);
/// Bounds the requests that one refusal costs.
const CONFIRMED_CHILDREN: usize = 16;

/// The cached forest, with some namespaces as the server has them.
pub struct Confirmed<'a> {
    cached: Seen<'a, &'a Indexes>,
    live: BTreeMap<String, Option<Node>>,
}

impl<'a> Call<'a> {
    /// One `kubectl apply` may create namespaces and link them, faster than the watch tells of them.
    pub(super) async fn catch_up_with(&self, namespace: &str) -> Verdict {
        let is_seen = || self.guard.shared.view.namespaces.find(self.cx, namespace).map(|found| found.is_some());
        if is_seen()? || self.guard.server.namespace(namespace).await?.is_none() {
            return Ok(());
        }
        let begun = Instant::now();
        while !is_seen()? {
            if begun.elapsed() > CATCH_UP {
                return Err(hierarchy::not_seen_yet(namespace));
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        }
        Ok(())
    }

    /// With one Namespace object from the server.
    pub(super) async fn with_live_namespace(&self, name: &str) -> Result<Confirmed<'a>> {
        let namespace = self.guard.server.namespace(name).await?;
        let spec = self.forest().node(name)?.map(|node| node.spec).unwrap_or_default();
        let node = namespace.map(|namespace| Node::new(Arc::new(namespace), spec, None));
        Ok(Confirmed { cached: self.forest(), live: [(name.into(), node)].into() })
    }

    /// With all from the server that can stand in the way of deleting a namespace: its ancestry and its children.
    pub(super) async fn with_live_family(&self, name: &str) -> Result<Confirmed<'a>> {
        let (cached, server) = (self.forest(), &self.guard.server);
        let mut live = BTreeMap::from([(name.to_owned(), None)]);
        if let Some(lineage) = server.lineage(name).await? {
            live.extend(lineage.sound().iter().map(|node| (node.name().to_owned(), Some(node.clone()))));
        }
        for child in cached.children(name)?.into_iter().take(CONFIRMED_CHILDREN) {
            let node = server.node(&child).await?;
            let settles_it = node.as_ref().is_some_and(|node| node.namespace.subnamespace_of() == Some(name));
            live.insert(child, node);
            if settles_it {
                break;
            }
        }
        Ok(Confirmed { cached, live })
    }
}

impl Nodes for Confirmed<'_> {
    fn policy(&self) -> &Policy {
        self.cached.policy()
    }

    fn node(&self, name: &str) -> Result<Option<Node>> {
        self.live.get(name).cloned().map_or_else(|| self.cached.node(name), Ok)
    }
}

impl Forest for Confirmed<'_> {
    fn annotated(&self, parent: &str) -> Result<Vec<String>> {
        let still_is = |node: &Node| node.namespace.subnamespace_of() == Some(parent);
        let mut names = self.cached.annotated(parent)?;
        names.retain(|name| self.live.get(name).is_none_or(|node| node.as_ref().is_some_and(still_is)));
        Ok(names)
    }

    fn claimants(&self, parent: &str) -> Result<Vec<String>> {
        self.cached.claimants(parent)
    }

    fn external_below(&self, name: &str) -> Result<Vec<String>> {
        self.cached.external_below(name)
    }
}
