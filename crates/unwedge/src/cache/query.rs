use kube::core::{Expression, Selector};

use super::Entry;
use crate::error::{Error, Result};

/// Which cached objects to list. It is answered from headers and indexes, and decodes nothing.
///
/// ```
/// use unwedge::Query;
///
/// let frontends = Query::same_namespace().label("tier", "frontend");
/// let drained = Query::everywhere().selector(kube::core::Expression::Exists("drain".into()));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Query {
    place: Place,
    conditions: Vec<Expression>,
}

#[derive(Clone, Debug)]
enum Place {
    Same,
    Namespace(String),
    Everywhere,
}

impl Query {
    /// In the namespace of the pass's own key.
    pub fn same_namespace() -> Self {
        Self { place: Place::Same, conditions: Vec::new() }
    }

    /// In this namespace.
    pub fn in_namespace(namespace: impl Into<String>) -> Self {
        Self { place: Place::Namespace(namespace.into()), conditions: Vec::new() }
    }

    /// In all that the handle watches. The pass waits while any of that is unknown.
    pub fn everywhere() -> Self {
        Self { place: Place::Everywhere, conditions: Vec::new() }
    }

    /// Only with this label. The first such query for a label's key builds an index on it.
    pub fn label(self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.selector(Expression::Equal(key.into(), value.into()))
    }

    /// Only what this selector matches.
    pub fn selector(mut self, selector: impl Into<Selector>) -> Self {
        self.conditions.extend(selector.into());
        self
    }

    pub(super) fn namespace<'a>(&'a self, home: Option<&'a str>) -> Result<Option<&'a str>> {
        match (&self.place, home) {
            (Place::Everywhere, _) => Ok(None),
            (Place::Namespace(namespace), _) => Ok(Some(namespace)),
            (Place::Same, Some(home)) => Ok(Some(home)),
            (Place::Same, None) => {
                let error = Error::internal("Query::same_namespace was used in a pass whose key has no namespace");
                Err(error.fix("use Query::in_namespace or Query::everywhere").permanent())
            }
        }
    }

    pub(super) fn equality(&self) -> Option<(&str, &str)> {
        self.conditions.iter().find_map(|condition| match condition {
            Expression::Equal(key, value) => Some((&**key, &**value)),
            _ => None,
        })
    }

    pub(super) fn conditions(&self) -> usize {
        self.conditions.len()
    }

    pub(super) fn matches(&self, entry: &Entry) -> bool {
        matches(&self.conditions, |key| entry.label(key))
    }
}

/// kube's own matcher needs the labels as a map, which an entry does not keep.
pub(super) fn matches<'a>(conditions: &[Expression], label: impl Fn(&str) -> Option<&'a str>) -> bool {
    conditions.iter().all(|condition| match condition {
        Expression::Equal(key, value) => label(key) == Some(value),
        Expression::NotEqual(key, value) => label(key) != Some(value),
        Expression::In(key, values) => label(key).is_some_and(|value| values.contains(value)),
        Expression::NotIn(key, values) => label(key).is_none_or(|value| !values.contains(value)),
        Expression::Exists(key) => label(key).is_some(),
        Expression::DoesNotExist(key) => label(key).is_none(),
    })
}
