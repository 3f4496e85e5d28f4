//! What admission allows. No I/O: what only the server can tell is handed back as a [`Question`].

pub mod anchor;
pub mod config;
pub mod hierarchy;
pub mod namespace;
mod naming;
pub mod object;

use crate::{
    api::KeyValue,
    forest::{Policy, Sort},
};

/// A message names this many objects or namespaces, and counts the rest.
const MAX_LISTED: usize = 50;

pub type Verdict<T = ()> = Result<T, Refusal>;

#[derive(Debug)]
pub enum Refusal {
    /// With the status code.
    Denied(u16, String),
    /// The paths of the fields, and what is wrong with each.
    Invalid(Vec<(String, String)>),
    /// Something that the decision needs is not known.
    Unknown(unwedge::Error),
}

impl From<unwedge::Error> for Refusal {
    fn from(error: unwedge::Error) -> Self {
        Self::Unknown(error)
    }
}

/// The request is allowed if the server says yes to each of these.
#[derive(Debug, PartialEq)]
pub enum Question {
    /// Does the user administer this namespace, which has this role in the move?
    Administers(String, &'static str),
    /// Is this namespace really gone?
    IsAbsent(String),
}

fn bad_request<T>(message: String) -> Verdict<T> {
    Err(Refusal::Denied(400, message))
}

fn forbidden<T>(message: String) -> Verdict<T> {
    Err(Refusal::Denied(403, message))
}

fn conflict<T>(message: String) -> Verdict<T> {
    Err(Refusal::Denied(409, message))
}

fn valid_unless(faults: Vec<(String, String)>) -> Verdict {
    if faults.is_empty() { Ok(()) } else { Err(Refusal::Invalid(faults)) }
}

fn check_declared(policy: &Policy, labels: &[KeyValue], annotations: &[KeyValue]) -> Verdict {
    let faults = Sort::BOTH.into_iter().flat_map(|sort| {
        let faults = sort.pick(labels, annotations).iter().filter_map(move |entry| sort.fault(policy, entry));
        faults.map(move |fault| (format!("spec.{}", sort.field()), fault))
    });
    valid_unless(faults.collect())
}

pub fn listed(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    let mut items: Vec<_> = items.into_iter().collect();
    if let Some(rest @ 1..) = items.len().checked_sub(MAX_LISTED) {
        items.splice(MAX_LISTED.., [format!("and {rest} more")]);
    }
    items.join(separator)
}
