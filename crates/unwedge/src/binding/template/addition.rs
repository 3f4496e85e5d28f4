//! One thing that a binding has added to a pod template, and how to put it in and take it out.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::likeness::{has_more, holds_quantities, is_within};
use crate::json::is_blank;

/// The lists to whose items the server adds fields. Anywhere else, a further field is somebody's edit.
const FILLED_IN: [&str; 3] = ["containers", "initContainers", "ports"];

/// It is stored on workloads, so every version of the library must read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Addition {
    pub at: Vec<Step>,
    /// An empty object or list stands for itself alone. What goes into it has additions of its own.
    pub value: Value,
    /// For an item that is not to go last, its index.
    #[serde(skip)]
    pub place: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Step {
    Field(String),
    /// The item that has this name, or other key. If there is none, the item that is like the value.
    Item(Map<String, Value>),
}

impl PartialEq for Addition {
    fn eq(&self, other: &Self) -> bool {
        (&self.at, &self.value) == (&other.at, &other.value)
    }
}

impl Addition {
    /// Puts it in, unless its place is taken. Returns whether the server would store any difference.
    pub fn add(&self, template: &mut Value) -> bool {
        match self.parent(template) {
            Some((Value::Object(fields), Step::Field(key))) if fields.get(key).is_none_or(Value::is_null) => {
                fields.insert(key.clone(), self.value.clone());
            }
            Some((Value::Array(items), Step::Item(key))) if self.position(items, key).is_none() => {
                items.insert(self.place.map_or(items.len(), |place| place.min(items.len())), self.value.clone());
            }
            _ => return false,
        }
        !is_blank(&self.value)
    }

    /// Takes it out, unless somebody has made it their own by changing it. Returns whether it did.
    pub fn remove(&self, template: &mut Value) -> bool {
        match self.parent(template) {
            Some((Value::Object(fields), Step::Field(key))) if fields.get(key).is_some_and(|it| self.is(it)) => {
                fields.remove(key).is_some()
            }
            Some((Value::Array(items), Step::Item(key))) => {
                self.position(items, key).filter(|&at| self.is(&items[at])).map(|at| items.remove(at)).is_some()
            }
            _ => false,
        }
    }

    /// The index of the item, if it is one.
    pub fn index_in(&self, template: &mut Value) -> Option<usize> {
        match self.parent(template)? {
            (Value::Array(items), Step::Item(key)) => self.position(items, key),
            _ => None,
        }
    }

    fn is(&self, live: &Value) -> bool {
        let mut fields =
            self.at.iter().filter_map(|step| if let Step::Field(key) = step { Some(&**key) } else { None });
        let is_quantity = fields.clone().any(holds_quantities);
        let is_exact_item = matches!(self.at.last(), Some(Step::Item(_)))
            && !fields.next_back().is_some_and(|list| FILLED_IN.contains(&list));
        match is_blank(&self.value) {
            true => *live == self.value,
            false => is_within(&self.value, live, is_quantity) && !(is_exact_item && has_more(live, &self.value)),
        }
    }

    fn position(&self, items: &[Value], key: &Map<String, Value>) -> Option<usize> {
        items.iter().rposition(|item| if key.is_empty() { self.is(item) } else { has_key(item, key) })
    }

    fn parent<'a>(&self, template: &'a mut Value) -> Option<(&'a mut Value, &Step)> {
        let (last, way) = self.at.split_last()?;
        let parent = way.iter().try_fold(template, |value, step| match step {
            Step::Field(key) => value.get_mut(key),
            Step::Item(key) => value.as_array_mut()?.iter_mut().find(|item| has_key(item, key)),
        });
        Some((parent?, last))
    }
}

pub(super) fn has_key(item: &Value, key: &Map<String, Value>) -> bool {
    key.iter().all(|(field, value)| is_within(value, &item[field], false))
}
