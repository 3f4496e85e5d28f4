//! From how a pass ended to the object's conditions. No I/O; time is passed in.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    controller::handles::Mark,
    error::{Error, Result, Retry, clipped},
    status::State,
};

const READY: &str = "Ready";
/// Present only while true. kstatus, and so Flux, tells "give it time" from "give up" by these.
const RECONCILING: &str = "Reconciling";
const STALLED: &str = "Stalled";

/// What a pass has shown about its object.
#[derive(Clone, Copy)]
pub(super) enum Verdict<'a> {
    Finished,
    Stuck(&'a Error),
    /// It was cut short by something that says nothing about the object.
    Inconclusive,
}

/// A pass is not finished while a dependent is false. Of several, the first declared gives the reason.
pub(super) fn check_dependents(dependents: &[&'static str], marks: &[Mark]) -> Result<()> {
    for dependent in dependents {
        return match marks.iter().rfind(|mark| mark.name == *dependent) {
            Some(Mark { failure: None, .. }) => continue,
            Some(Mark { failure: Some((reason, message)), origin, .. }) => {
                Err(Error::internal(message.clone()).reason(reason).at(origin.clone()).waiting())
            }
            None => {
                let error = Error::internal(format!("the pass ended without marking its condition {dependent}"));
                Err(error.fix("mark each dependent on every path that ends as done").retry(Retry::OnChange))
            }
        };
    }
    Ok(())
}

/// `ours` are the conditions that we wrote last; `live` those that the object has now.
pub(super) struct Before<'a> {
    pub ours: &'a Value,
    pub live: &'a Value,
}

/// In order of type.
pub(super) fn next(
    before: Before<'_>,
    dependents: &[&str],
    marks: &[Mark],
    verdict: Verdict<'_>,
    generation: &Value,
    now: &str,
) -> Value {
    let (ours, live) = (by_type(before.ours), by_type(before.live));
    let condition = |name: &str, status: &str, reason: &str, message: &str| {
        let unmoved =
            live.get(name).filter(|live| live["status"] == status).and_then(|live| live["lastTransitionTime"].as_str());
        let condition = json!({
            "type": name, "status": status, "reason": reason, "message": clipped(message.into()),
            "lastTransitionTime": unmoved.unwrap_or(now), "observedGeneration": generation,
        });
        (name.to_owned(), condition)
    };

    // An unfinished pass may not have got as far as a condition, which then stands, with its old generation.
    let mut next = if matches!(verdict, Verdict::Finished) { BTreeMap::new() } else { ours };
    for dependent in dependents {
        next.entry((*dependent).into()).or_insert_with(|| condition(dependent, "Unknown", "NotReached", "").1);
    }
    next.extend(marks.iter().map(|mark| match &mark.failure {
        None => condition(mark.name, "True", mark.name, ""),
        Some((reason, message)) => condition(mark.name, "False", reason, message),
    }));
    match verdict {
        Verdict::Finished => next.extend([condition(READY, "True", "Reconciled", "")]),
        Verdict::Stuck(error) => {
            let (reason, message) = (error.reason_word(), error.to_string());
            let progress = if error.0.state == State::Failed { STALLED } else { RECONCILING };
            next.retain(|name, _| name != STALLED && name != RECONCILING);
            next.extend([condition(READY, "False", reason, &message), condition(progress, "True", reason, &message)]);
        }
        Verdict::Inconclusive => {}
    }
    next.into_values().collect()
}

fn by_type(conditions: &Value) -> BTreeMap<String, Value> {
    conditions
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|it| Some((it["type"].as_str()?.into(), it.clone())))
        .collect()
}

/// Adds what the framework writes to one version of a CRD.
pub(crate) fn declare_conditions(version: &mut Value) {
    let text = json!({"type": "string"});
    let generation = json!({"type": "integer", "format": "int64"});
    let fields = json!({
        "type": text, "status": {"type": "string", "enum": ["True", "False", "Unknown"]}, "reason": text, "message": text,
        "lastTransitionTime": {"type": "string", "format": "date-time"}, "observedGeneration": generation,
    });
    let status = &mut version["schema"]["openAPIV3Schema"]["properties"]["status"];
    status["type"] = json!("object");
    status["properties"]["observedGeneration"] = generation;
    status["properties"]["conditions"] = json!({
        "type": "array", "items": {"type": "object", "required": ["type", "status"], "properties": fields},
        "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"],
    });
    // kstatus takes an object with no status for done. A default must be valid by itself, though.
    if status["required"].is_null() {
        status["default"] = json!({"observedGeneration": -1});
    }
    version["subresources"]["status"] = json!({});

    let mut columns = version["additionalPrinterColumns"].as_array().cloned().unwrap_or_default();
    let ready = |field| format!(r#".status.conditions[?(@.type=="Ready")].{field}"#);
    let age = ("Age", "date", ".metadata.creationTimestamp".to_owned());
    for (name, kind, path) in [("Ready", "string", ready("status")), ("Reason", "string", ready("reason")), age] {
        if !columns.iter().any(|column| column["name"].as_str().is_some_and(|taken| taken.eq_ignore_ascii_case(name))) {
            columns.push(json!({"name": name, "type": kind, "jsonPath": path}));
        }
    }
    version["additionalPrinterColumns"] = columns.into();
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::error::Origin;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn ready_follows_the_passes_and_times_move_only_on_a_transition(seed: u64) {
            let (mut rng, dependents, mut live) = (fastrand::Rng::with_seed(seed), ["A", "B"], json!([]));
            for step in 0..30 {
                let mark = |name| Mark { name, failure: (rng.u8(..3) == 0).then(|| ("No", rng.u8(..).to_string())), origin: Origin::caller() };
                let mut marks: Vec<_> = ["B", "Info", "A"].map(mark).into();
                marks.truncate(rng.usize(..=5));
                let ended = match rng.u8(..4) {
                    0 => Err(Error::new("broke")),
                    1 => Err(Error::new("hopeless").permanent()),
                    _ => check_dependents(&dependents, &marks),
                };
                let verdict = ended.as_ref().err().map_or(Verdict::Finished, Verdict::Stuck);
                let again = |live: &Value, now: &str| next(Before { ours: live, live }, &dependents, &marks, verdict, &json!(1), now);
                let after = again(&live, &step.to_string());
                prop_assert_eq!(&again(&after, "later"), &after);

                let (old, new) = (by_type(&live), by_type(&after));
                for (name, condition) in &new {
                    let is_transition = old.get(name).is_none_or(|old| old["status"] != condition["status"]);
                    prop_assert_eq!(condition["lastTransitionTime"].as_str() == Some(&step.to_string()), is_transition);
                }
                let is_true = |name: &str| new.get(name).is_some_and(|condition| condition["status"] == "True");
                prop_assert_eq!(is_true(READY), ended.is_ok());
                prop_assert!(!is_true(READY) || dependents.into_iter().all(is_true));
                prop_assert_eq!([READY, RECONCILING, STALLED].into_iter().filter(|name| is_true(name)).count(), 1);
                live = after;
            }
        }
    }
}
