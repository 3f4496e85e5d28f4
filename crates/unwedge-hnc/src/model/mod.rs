//! Small random clusters, legal or not, and the plainest way to work out what should hold in them.

mod properties;

use std::{collections::BTreeMap, sync::Arc};

use clap::{Args, FromArgMatches};
use proptest::{
    option,
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::json;
use unwedge::Result;

use crate::{
    api::{AnchorSpec, HierarchySpec, KeyValue, Mode, keys},
    forest::{Forest, Node, Nodes, Object, Policy},
};

/// The last is unmanaged.
const NAMES: [&str; 7] = ["a", "b", "c", "d", "e", "f", "out"];
const UNMANAGED: usize = 6;
const OBJECT: &str = "x";

/// Tries the same cases on every run, unless `PROPTEST_RNG_SEED` says otherwise.
pub fn seeded() -> Config {
    let config = Config::with_cases(1000);
    let rng_seed = if config.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { config.rng_seed };
    Config { rng_seed, failure_persistence: None, ..config }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Aim {
    Unsaid,
    All,
    None,
    Subtree(usize),
    Outside(usize),
    Colour(u8),
    Malformed,
    /// It is a copy.
    Inherited,
}

#[derive(Clone, Debug)]
struct Place {
    exists: bool,
    asked_parent: Option<usize>,
    annotation: Option<usize>,
    has_anchor: bool,
    is_external: bool,
    cascades: bool,
    /// A managed label.
    colour: Option<u8>,
    object: Option<Aim>,
}

#[derive(Clone, Debug)]
struct World {
    places: Vec<Place>,
    policy: Policy,
}

fn aims() -> impl Strategy<Value = Aim> {
    prop_oneof![
        3 => Just(Aim::Unsaid),
        2 => prop::sample::select(vec![Aim::All, Aim::None, Aim::Malformed, Aim::Inherited]),
        2 => (0..UNMANAGED).prop_map(Aim::Subtree),
        2 => (0..UNMANAGED).prop_map(Aim::Outside),
        1 => (0..2u8).prop_map(Aim::Colour),
    ]
}

fn worlds() -> impl Strategy<Value = World> {
    let place = |at: usize| {
        // Mostly an earlier one, or nearly all would be in cycles.
        let parent = || prop_oneof![6 => 0..at.max(1), 1 => 0..NAMES.len()];
        let links = (option::weighted(if at == 0 { 0.1 } else { 0.8 }, parent()), option::weighted(0.15, parent()));
        let flags = [0.93, 0.7, 0.07, 0.2].map(prop::bool::weighted);
        (links, flags, option::of(0..2u8), option::weighted(0.4, aims())).prop_map(
            |((asked_parent, annotation), [exists, has_anchor, is_external, cascades], colour, object)| Place {
                exists,
                asked_parent,
                annotation,
                has_anchor,
                is_external,
                cascades,
                colour,
                object,
            },
        )
    };
    let flags = ["", "--excluded-namespace=out", "--managed-namespace-label=colour"];
    let policy =
        Policy::from_arg_matches(&Policy::augment_args(clap::Command::new("")).get_matches_from(flags)).unwrap();
    Vec::from_iter((0..NAMES.len()).map(place)).prop_map(move |places| World { places, policy: policy.clone() })
}

fn index(name: &str) -> usize {
    NAMES.iter().position(|known| *known == name).unwrap()
}

/// The model.
impl World {
    fn is_in(&self, at: usize) -> bool {
        at != UNMANAGED && self.places[at].exists
    }

    fn members(&self) -> Vec<usize> {
        (0..NAMES.len()).filter(|at| self.is_in(*at)).collect()
    }

    fn parent(&self, at: usize) -> Option<usize> {
        let place = &self.places[at];
        if place.is_external { None } else { place.annotation.or(place.asked_parent) }
    }

    /// As many steps up as there are namespaces, so it goes round a cycle.
    fn above(&self, at: usize) -> Vec<usize> {
        let up = |at: &usize| self.parent(*at).filter(|parent| self.is_in(*parent));
        std::iter::successors(up(&at), up).take(NAMES.len()).collect()
    }

    fn own_halt(&self, at: usize) -> Option<&'static str> {
        match self.parent(at)? {
            UNMANAGED => Some("IllegalParent"),
            parent if !self.is_in(parent) => Some("ParentMissing"),
            _ => self.above(at).contains(&at).then_some("InCycle"),
        }
    }

    fn halt(&self, at: usize) -> Option<&'static str> {
        let is_below_one = self.above(at).into_iter().any(|ancestor| self.own_halt(ancestor).is_some());
        self.own_halt(at).or(is_below_one.then_some("AncestorHaltActivities"))
    }

    fn heeded_parent(&self, at: usize) -> Option<usize> {
        self.parent(at).filter(|_| self.own_halt(at).is_none())
    }

    fn depths(&self, at: usize) -> BTreeMap<usize, usize> {
        let inherited = self.heeded_parent(at).into_iter().flat_map(|parent| self.depths(parent));
        inherited.map(|(ancestor, depth)| (ancestor, depth + 1)).chain([(at, 0)]).collect()
    }

    fn colour(&self, at: usize) -> Option<u8> {
        self.heeded_parent(at).and_then(|parent| self.colour(parent)).or(self.places[at].colour)
    }

    fn reaches(&self, aim: Aim, mode: Mode, to: usize) -> bool {
        mode.propagates()
            && match aim {
                Aim::Unsaid => mode == Mode::Propagate,
                Aim::All => true,
                Aim::None | Aim::Malformed | Aim::Inherited => false,
                Aim::Subtree(top) => self.depths(to).contains_key(&top),
                Aim::Outside(top) => !self.depths(to).contains_key(&top),
                Aim::Colour(colour) => self.colour(to) == Some(colour),
            }
    }

    fn winner(&self, mode: Mode, to: usize) -> Option<usize> {
        let reaching =
            |from: usize| from != to && self.places[from].object.is_some_and(|it| self.reaches(it, mode, to));
        self.depths(to).into_iter().filter(|(from, _)| reaching(*from)).max_by_key(|(_, depth)| *depth).map(|it| it.0)
    }

    /// The namespaces whose own object would be lost.
    fn overwritten(&self, mode: Mode) -> Vec<usize> {
        let has_own = |at: usize| self.places[at].object.is_some_and(|aim| aim != Aim::Inherited);
        self.members().into_iter().filter(|at| has_own(*at) && self.winner(mode, *at).is_some()).collect()
    }
}

/// The same, as the objects of a cluster.
impl World {
    fn namespace(&self, at: usize) -> Option<Object> {
        let place = Some(&self.places[at]).filter(|place| place.exists)?;
        let annotations = json!({
            keys::SUBNAMESPACE_OF: place.annotation.map_or("", |parent| NAMES[parent]),
            keys::EXTERNAL_MANAGER: if place.is_external { "other" } else { "" },
        });
        // Left over from some earlier place in a tree.
        let stale = if place.is_external { json!({}) } else { json!({keys::tree_label("f"): "9", "colour": "1"}) };
        serde_json::from_value(json!({"metadata": {"name": NAMES[at], "annotations": annotations, "labels": stale}}))
            .ok()
    }

    fn spec(&self, at: usize) -> HierarchySpec {
        let place = &self.places[at];
        HierarchySpec {
            parent: place.asked_parent.map_or("", |parent| NAMES[parent]).into(),
            allow_cascading_deletion: place.cascades,
            labels: Vec::from_iter(place.colour.map(|it| KeyValue { key: "colour".into(), value: it.to_string() })),
            ..Default::default()
        }
    }

    fn objects_in(&self, namespace: &str) -> Result<Vec<Arc<Object>>> {
        let Some(aim) = self.places[index(namespace)].object else { return Ok(Vec::new()) };
        let mut metadata = match aim {
            Aim::Unsaid => json!({}),
            Aim::All => json!({"annotations": {keys::ALL: "true"}}),
            Aim::None => json!({"annotations": {keys::NONE: "true", keys::ALL: "true"}}),
            Aim::Subtree(top) => json!({"annotations": {keys::TREE_SELECT: NAMES[top]}}),
            Aim::Outside(top) => json!({"annotations": {keys::TREE_SELECT: format!("!{}", NAMES[top])}}),
            Aim::Colour(colour) => json!({"annotations": {keys::SELECT: format!("colour={colour}")}}),
            Aim::Malformed => json!({"annotations": {keys::TREE_SELECT: "a,"}}),
            Aim::Inherited => json!({"labels": {keys::INHERITED_FROM: "a"}}),
        };
        (metadata["name"], metadata["namespace"]) = (json!(OBJECT), json!(namespace));
        Ok(vec![serde_json::from_value(json!({"metadata": metadata}))?])
    }

    fn names_where(&self, holds: impl Fn(usize) -> bool) -> Result<Vec<String>> {
        Ok((0..NAMES.len()).filter(|at| holds(*at)).map(|at| NAMES[at].into()).collect())
    }
}

impl Nodes for World {
    fn policy(&self) -> &Policy {
        &self.policy
    }

    fn node(&self, name: &str) -> Result<Option<Node>> {
        let at = index(name);
        Ok(self.namespace(at).map(|namespace| {
            let (mut spec, has_anchor) =
                (self.spec(at), namespace.subnamespace_of().is_some() && self.places[at].has_anchor);
            let anchor =
                has_anchor.then(|| AnchorSpec { labels: std::mem::take(&mut spec.labels), ..Default::default() });
            Node::new(Arc::new(namespace), spec, anchor.as_ref())
        }))
    }
}

impl Forest for World {
    fn annotated(&self, parent: &str) -> Result<Vec<String>> {
        self.names_where(|at| self.namespace(at).is_some_and(|it| it.subnamespace_of() == Some(parent)))
    }

    fn claimants(&self, parent: &str) -> Result<Vec<String>> {
        self.names_where(|at| self.places[at].asked_parent == Some(index(parent)))
    }

    fn external_below(&self, _: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}
