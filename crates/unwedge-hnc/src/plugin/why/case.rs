//! Puts into words what the manager's own rules make of the objects that the user could see. No I/O.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    api::{Mode, keys},
    forest::{Lineage, Object},
    objects::Spread,
    plugin::kinds::Sight,
};

/// One name, in a namespace and in its ancestors.
pub struct Case<'a> {
    spread: Spread<'a>,
    lineage: &'a Lineage,
    here: &'a Sight<Object>,
    above: BTreeMap<&'a str, Sight<Object>>,
    /// The namespace of the best source in sight.
    winner: Option<String>,
}

impl<'a> Case<'a> {
    pub fn new(
        spread: Spread<'a>,
        lineage: &'a Lineage,
        here: &'a Sight<Object>,
        above: BTreeMap<&'a str, Sight<Object>>,
    ) -> unwedge::Result<Self> {
        let seen_in = |it: &str| Ok(Vec::from_iter(above.get(it).and_then(Sight::found).cloned().map(Arc::new)));
        let winner = spread.winners(lineage, seen_in)?.pop_first().map(|(_, it)| it.metadata.namespace.clone());
        Ok(Self { spread, lineage, here, above, winner })
    }

    pub fn origin(&self) -> Option<&str> {
        self.here.found()?.inherited_from()
    }

    fn is_hidden(&self, ancestor: &str) -> bool {
        matches!(self.above.get(ancestor), Some(Sight::Hidden))
    }

    pub fn finding(&self, ancestor: &str) -> String {
        match self.above.get(ancestor) {
            Some(Sight::Found(_)) if self.winner.as_deref() == Some(ancestor) => "has the source".into(),
            Some(Sight::Found(source)) => match self.spread.reach(source) {
                Err(_) if source.inherited_from().is_some() => "has a copy".into(),
                Err(stay) => format!("has one that stays there: {stay}"),
                Ok(reach) if reach.matches(&self.lineage.labels(self.spread.policy)) => {
                    "has one, but the highest wins".into()
                }
                Ok(_) => {
                    let set = |key| source.annotation(key).map(|value| format!("{key}={value:?}"));
                    let selectors = Vec::from_iter([keys::SELECT, keys::TREE_SELECT].into_iter().filter_map(set));
                    format!(
                        "has one whose selector leaves {} out: {}",
                        self.lineage.node().name(),
                        selectors.join(", ")
                    )
                }
            },
            Some(Sight::Hidden) if self.origin() == Some(ancestor) => {
                "has the source, by the copy's label; you may not read it".into()
            }
            Some(Sight::Hidden) => format!("you may not read {} there", self.spread.r#type),
            Some(Sight::Absent) | None => "has none".into(),
        }
    }

    /// How the namespace differs from what the rules ask for.
    pub fn fault(&self) -> Option<String> {
        Some(match (self.here, self.origin(), self.winner.as_deref()) {
            (_, Some(from), _) if self.spread.mode == Mode::Ignore => {
                format!("is a copy from {from} that is no longer kept")
            }
            (_, Some(from), _) if self.is_hidden(from) || self.above.is_empty() => return None,
            (_, Some(from), None) => format!("is a copy from {from} that should go, since no source reaches it"),
            (_, Some(from), Some(winner)) if from != winner => {
                format!("is a copy from {from} that should give way to one from {winner}")
            }
            (Sight::Found(_), None, Some(winner)) => {
                format!("is the namespace's own, but one from {winner} should replace it")
            }
            (Sight::Absent, _, Some(winner)) => format!("is missing, though it should be copied from {winner}"),
            _ => return None,
        })
    }

    pub fn verdict(&self) -> String {
        let hidden = Vec::from_iter(self.lineage.names().filter(|it| self.is_hidden(it))).join(", ");
        self.fault().unwrap_or_else(|| match (self.here, self.origin(), &self.winner) {
            (_, Some(from), _) => format!("is a copy from {from}; edit it there"),
            (Sight::Found(_), ..) => "is the namespace's own".into(),
            (Sight::Hidden, _, Some(winner)) => format!("is hidden from you; it should be a copy from {winner}"),
            (Sight::Hidden, ..) => "is hidden from you".into(),
            _ if !self.spread.mode.propagates() => {
                format!("is not there, since {} are not propagated", self.spread.r#type)
            }
            _ if !hidden.is_empty() => format!("is not there; an admin of {hidden} can see more"),
            _ => "is not there, since no ancestor sends one".into(),
        })
    }

    /// For an object of the namespace's own, where it goes.
    pub fn onward(&self) -> Option<String> {
        Some(match self.spread.reach(self.here.found().filter(|_| self.origin().is_none())?) {
            Ok(reach) if reach.narrows() => "It is copied to the descendants that its selector matches".into(),
            Ok(_) => "It is copied to all descendants".into(),
            Err(stay) => format!("It is copied nowhere: {stay}"),
        })
    }
}
