//! Goes through the objects of some namespaces in order, holding only a few pages at a time.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};

use super::{
    Failure,
    source::{Cursor, Item, Source},
};
use crate::listing::{comes_late, stored_order};

pub const AT_ONCE: usize = 8;
/// A subtree of more namespaces than this, and of a tenth of the cluster's, is picked out of one list of all.
const FEW: usize = 16;
const SHARE: usize = 10;

pub struct Walk {
    source: Source,
    version: String,
    /// The last first. Each with whether it is listed by itself.
    namespaces: Vec<(String, bool)>,
    /// The first pages of those.
    singles: BoxStream<'static, Result<Cursor, Failure>>,
    single: Option<Cursor>,
    all: Option<Cursor>,
}

impl Walk {
    /// As they were at `version`, or as they are if that is empty.
    pub fn new(source: Source, members: BTreeSet<String>, version: String, in_cluster: usize) -> Self {
        let is_small = members.len() <= FEW || members.len() * SHARE < in_cluster;
        let nexts = members.iter().skip(1).map(|next| Some(&**next)).chain([None]);
        let marked = members.iter().zip(nexts).map(|(name, next)| (name.clone(), is_small || comes_late(name, next)));
        let mut namespaces = Vec::from_iter(marked);
        let singles = Vec::from_iter(namespaces.iter().filter(|it| it.1).map(|it| it.0.clone()));
        namespaces.reverse();
        let shared = (source.clone(), version.clone());
        let first_page = move |namespace| {
            let (source, version) = shared.clone();
            async move { source.list(Some(namespace), &version).await }
        };
        let singles = stream::iter(singles).map(first_page).buffered(AT_ONCE).boxed();
        Self { source, version, namespaces, singles, single: None, all: None }
    }

    /// Some objects of one namespace. None at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<Item>>, Failure> {
        while let Some((namespace, is_single)) = self.namespaces.last() {
            if *is_single && self.single.is_none() {
                self.single = self.singles.try_next().await?;
            } else if !is_single && self.all.is_none() {
                self.all = Some(self.source.list(None, &self.version).await?);
            }
            let Some(cursor) = (if *is_single { &mut self.single } else { &mut self.all }) else { break };
            let reached = cursor.items.partition_point(|item| stored_order(&item.id.namespace, namespace).is_le());
            let items = Vec::from_iter(cursor.items.drain(..reached).filter(|item| item.id.namespace == *namespace));
            if !items.is_empty() {
                return Ok(Some(items));
            }
            if !cursor.items.is_empty() || !self.source.turn(cursor).await? {
                self.namespaces.pop();
                self.single = None;
            }
        }
        Ok(None)
    }
}
