use proptest::{option, prelude::*};

use super::{Aim, NAMES, UNMANAGED, World, aims, index, seeded, worlds};
use crate::{
    api::{HierarchySpec, Mode, keys},
    forest::{Forest, Labels, Nodes},
    objects::{Spread, Type},
    rules::{Question, Refusal, anchor, hierarchy, object},
};

fn modes() -> impl Strategy<Value = Mode> {
    prop_oneof![4 => Just(Mode::Propagate), 2 => Just(Mode::AllowPropagate), 1 => Just(Mode::Remove)]
}

/// Who must be asked about a move, case by case.
fn questions(world: &World, at: usize, to: Option<usize>) -> Vec<Question> {
    let administers = |at: usize, role| Question::Administers(NAMES[at].into(), role);
    let root = |at: usize| world.above(at).last().copied().unwrap_or(at);
    let proposed = to.map(|to| administers(to, "proposed parent"));
    let leaving = match world.parent(at) {
        None | Some(UNMANAGED) => None,
        Some(from) if !world.is_in(from) => Some(Question::IsAbsent(NAMES[from].into())),
        Some(from) if world.own_halt(at).is_some() => Some(administers(from, "current root ancestor")),
        Some(from) => match to.filter(|to| root(*to) == root(from)) {
            Some(to) => {
                let shared = world.depths(to).into_iter().filter(|(it, _)| world.depths(from).contains_key(it));
                return vec![administers(shared.min_by_key(|it| it.1).unwrap().0, "most recent common ancestor")];
            }
            None => Some(administers(root(from), "current root ancestor")),
        },
    };
    leaving.into_iter().chain(proposed).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn halts_labels_and_children_are_the_models(world in worlds()) {
        for (at, name) in NAMES.into_iter().enumerate() {
            let lineage = world.lineage(name).unwrap();
            prop_assert_eq!(lineage.is_some(), world.is_in(at));
            let Some(lineage) = lineage else { continue };
            prop_assert_eq!(lineage.halt().map(|halt| halt.reason), world.halt(at));

            let depths = world.depths(at).into_iter().map(|(it, depth)| (keys::tree_label(NAMES[it]), depth.to_string()));
            let colour = world.colour(at).map(|colour| ("colour".into(), colour.to_string()));
            let labels: Labels = depths.chain(colour).chain([(keys::INCLUDED.into(), "true".into())]).collect();
            prop_assert_eq!(lineage.labels(&world.policy), labels);

            let cascades = world.above(at).into_iter().chain([at]).any(|it| world.places[it].cascades);
            prop_assert_eq!(lineage.allows_cascading_deletion(), cascades);
            let children = world.names_where(|it| world.is_in(it) && world.parent(it) == Some(at)).unwrap();
            prop_assert_eq!(Vec::from_iter(world.children(name).unwrap()), children.clone());
            let below = world.names_where(|it| world.is_in(it) && it != at && world.above(it).contains(&at)).unwrap();
            prop_assert_eq!(Vec::from_iter(world.descendants(name).unwrap()), below);
            if let Some(parent) = world.places[at].annotation.filter(|parent| world.is_in(*parent)) {
                prop_assert_eq!(anchor::delete(&world, NAMES[parent], name).is_ok(), children.is_empty() || cascades);
            }
        }
    }

    #[test]
    fn the_highest_source_that_reaches_wins(world in worlds(), mode in modes()) {
        let spread = Spread { policy: &world.policy, r#type: &Type::enforced()[0], mode };
        for at in world.members() {
            let winners = spread.winners(&world.lineage(NAMES[at]).unwrap().unwrap(), |it| world.objects_in(it)).unwrap();
            prop_assert_eq!(winners.values().next().map(|it| index(&it.metadata.namespace)), world.winner(mode, at));
        }
        let clashes = spread.clashes(&world, &NAMES.map(String::from).into(), |it| world.objects_in(it)).unwrap();
        prop_assert_eq!(clashes.len(), world.overwritten(mode).len());
    }

    #[test]
    fn a_source_is_admitted_unless_it_would_overwrite(mut world in worlds(), mode in modes(), at in 0..UNMANAGED, aim in aims()) {
        world.places.iter_mut().for_each(|place| place.exists = true);
        world.places[at].object = Some(aim);
        let is_victim = |it: &usize| {
            *it != at && world.above(*it).contains(&at) && world.reaches(aim, mode, *it)
                && world.places[*it].object.is_some_and(|own| own != Aim::Inherited)
        };
        let spread = Spread { policy: &world.policy, r#type: &Type::enforced()[0], mode };
        let source = world.objects_in(NAMES[at]).unwrap().remove(0);
        let verdict = object::check_clashes(&world, spread, NAMES[at], &source, |it| Ok(world.objects_in(it)?.pop()));
        prop_assert_eq!(verdict.is_err(), world.members().iter().any(is_victim));
    }

    #[test]
    fn a_move_closes_no_cycle_loses_nothing_and_asks_the_right_admins(
        world in worlds(), mode in modes(), at in 0..UNMANAGED, to in option::weighted(0.8, 0..NAMES.len()),
    ) {
        let (place, mut after) = (&world.places[at], world.clone());
        after.places[at].asked_parent = to;
        let verdict = hierarchy::write(&world, NAMES[at], &world.spec(at), &after.spec(at));
        let code = match &verdict {
            Err(Refusal::Denied(code, _)) => *code,
            Err(other) => panic!("{other:?}"),
            Ok(_) => 200,
        };
        let is_unchanged = to == world.parent(at) || to == place.asked_parent;
        let expected = match to {
            Some(UNMANAGED) => 403,
            _ if !place.exists => 503,
            _ if world.halt(at) == Some("AncestorHaltActivities") || (place.is_external && to.is_some()) => 403,
            _ if is_unchanged => 200,
            _ if place.annotation.is_some() => 409,
            Some(to) if !world.is_in(to) => 403,
            _ if after.own_halt(at).is_some() => 409,
            _ => 200,
        };
        prop_assert_eq!(code, expected);
        let Ok(moved) = verdict else { return Ok(()) };
        prop_assert_eq!(moved.is_none(), is_unchanged);
        let Some(moved) = moved else { return Ok(()) };
        prop_assert_eq!(&moved.questions, &questions(&world, at, to));

        let spread = Spread { policy: &world.policy, r#type: &Type::enforced()[0], mode };
        let clashes = spread.clashes(&moved.forest_after(&world), &moved.subtree, |it| world.objects_in(it)).unwrap();
        let lost = after.overwritten(mode).into_iter().filter(|it| *it == at || after.above(*it).contains(&at));
        prop_assert_eq!(clashes.len(), lost.count());
    }

    #[test]
    fn the_annotation_asks_what_the_same_move_would(world in worlds(), at in 0..UNMANAGED, to in 0..UNMANAGED) {
        let place = &world.places[at];
        prop_assume!(place.exists && !place.is_external && world.is_in(to));
        let mut after = world.clone();
        after.places[at].annotation = Some(to);
        let [from, onto] = [&world, &after].map(|it| it.node(NAMES[at]).unwrap().unwrap());
        let expected = match world.parent(at) == Some(to) {
            true => Some(None),
            false if world.halt(at) == Some("AncestorHaltActivities") || after.own_halt(at).is_some() => None,
            false => Some(Some(questions(&world, at, Some(to)))),
        };
        prop_assert_eq!(hierarchy::by_annotation(&world, from, onto).ok().map(|it| it.map(|it| it.questions)), expected);
    }

    #[test]
    fn deleting_a_configuration_is_a_move_to_the_root(world in worlds(), at in 0..UNMANAGED) {
        let outcome = |verdict: Result<Option<hierarchy::Move>, _>| verdict.ok().map(|it| it.map(|it| it.questions));
        let (place, old) = (&world.places[at], world.spec(at));
        let keeps_its_place = place.exists && place.annotation.is_some() && !place.is_external;
        if keeps_its_place && place.asked_parent.is_some() {
            let moved = hierarchy::delete(&world, NAMES[at], &old).unwrap().unwrap();
            let has_ancestors = world.lineage(NAMES[at]).unwrap().unwrap().names().count() > 1;
            prop_assert!(moved.subtree.is_empty());
            prop_assert!(!has_ancestors || matches!(moved.questions[..], [Question::Administers(..)]), "nobody is asked");
            return Ok(());
        }
        let expected = match place.asked_parent.is_none() {
            true => Some(None),
            false => outcome(hierarchy::write(&world, NAMES[at], &old, &HierarchySpec::default())),
        };
        prop_assert_eq!(outcome(hierarchy::delete(&world, NAMES[at], &old)), expected);
    }
}
