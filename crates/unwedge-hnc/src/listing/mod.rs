//! What a request to `resources.hnc.x-k8s.io` asks for, and the order of its answer. No I/O.

use std::{cmp::Ordering, collections::BTreeMap};

use crate::forest::syntax;

pub const GROUP: &str = "resources.hnc.x-k8s.io";
pub const PATH: &str = "/apis/resources.hnc.x-k8s.io/v1alpha2";
pub const AS_TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";

/// What a type is called in this API.
pub fn resource_name(group: &str, plural: &str) -> String {
    if group.is_empty() { plural.into() } else { format!("{group}.{plural}") }
}

#[derive(Debug, PartialEq)]
pub enum Place<'a> {
    Discovery,
    Cluster { resource: &'a str },
    Subtree { top: &'a str, resource: &'a str },
}

impl<'a> Place<'a> {
    pub fn of(path: &'a str) -> Option<Self> {
        match *Vec::from_iter(path.strip_prefix(PATH)?.trim_end_matches('/').split('/')) {
            [""] => Some(Self::Discovery),
            ["", resource] => Some(Self::Cluster { resource }),
            ["", "namespaces", top, resource] if syntax::is_namespace_name(top) => {
                Some(Self::Subtree { top, resource })
            }
            _ => None,
        }
    }
}

/// A request's parameters.
#[derive(Clone, Debug)]
pub struct Parameters(BTreeMap<String, String>);

impl Parameters {
    /// The API server has authorized its own reading of the query. So one that could be read in two ways is refused.
    pub fn parse(query: &str) -> Result<Self, String> {
        let is_escape = |rest: &str| rest.get(..2).is_some_and(|it| it.bytes().all(|byte| byte.is_ascii_hexdigit()));
        if query.contains(';') || !query.split('%').skip(1).all(is_escape) {
            return Err("the query has a ';' or a stray '%'; write them as %3B and %25".into());
        }
        let mut all = BTreeMap::new();
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            if all.insert(name.to_string(), value.into_owned()).is_some() {
                return Err(format!("the parameter {name:?} is given twice; give it once"));
            }
        }
        Ok(Self(all))
    }

    /// None if it is empty, too.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| &**value).filter(|value| !value.is_empty())
    }

    /// As the API server reads a switch.
    pub fn is_on(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    /// Those of these names that are given.
    pub fn pick(&self, names: &[&'static str]) -> Vec<(&'static str, String)> {
        names.iter().filter_map(|name| Some((*name, self.get(name)?.to_owned()))).collect()
    }
}

/// The order of namespaces in a list of the whole cluster, which is that of etcd's keys, `NAMESPACE/NAME`.
pub fn stored_order(left: &str, right: &str) -> Ordering {
    left.bytes().chain([b'/']).cmp(right.bytes().chain([b'/']))
}

/// Whether such a list has a namespace later than the alphabet does, as it has `team` after `team-a`. `next` is the
/// one after it in the alphabet.
pub fn comes_late(namespace: &str, next: Option<&str>) -> bool {
    next.is_some_and(|next| stored_order(namespace, next).is_gt())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_what_can_be_read_in_one_way_is_taken() {
        let place = |rest: &str| Place::of(&format!("{PATH}{rest}")).map(|place| format!("{place:?}"));
        assert_eq!(
            place("/namespaces/a/apps.deployments").unwrap(),
            r#"Subtree { top: "a", resource: "apps.deployments" }"#
        );
        for rest in ["x", "/namespaces/a", "/namespaces/a/pods/b", "/namespaces/a,b/pods", "/watch/namespaces/a/pods"] {
            assert_eq!(place(rest), None, "{rest}");
        }
        for query in ["watch=1;", "watch=%zz", "fieldSelector=a&fieldSelector=b"] {
            assert!(Parameters::parse(query).is_err(), "{query}");
        }
        let is_watch = |query| Parameters::parse(query).unwrap().is_on("watch");
        assert_eq!(
            ["watch", "watch=no", "watch=False", "watch=0", ""].map(is_watch),
            [true, true, false, false, false]
        );
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn those_that_do_not_come_late_are_stored_in_order(names in prop::collection::btree_set("a[-0a]{0,4}", 0..12)) {
            let names = Vec::from_iter(names.iter().map(String::as_str));
            let on_time = (0..names.len()).filter(|at| !comes_late(names[*at], names.get(at + 1).copied()));
            prop_assert!(on_time.map(|at| names[at]).is_sorted_by(|left, right| stored_order(left, right).is_lt()));
        }
    }
}
