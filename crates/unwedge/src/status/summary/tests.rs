use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

/// As the first release wrote it. Every later release must read this.
const FORMAT_1: &str = r#"{"version":1,"operator":"shop","replica":"shop-7d9c-x2_0a1b2c3d",
    "started":"2027-01-02T09:00:00Z","written":"2027-01-02T09:05:00.25Z","ready":true,"live":true,"cut":false,
    "causes":[{"subject":"object","controller":"cart","state":"waiting","reason":"NoStock","origin":"src/cart.rs:7",
        "since":"2027-01-02T09:01:00Z","count":9,"names":["a/b"]}],
    "controllers":[{"name":"cart","resources":["carts.example.com"]}]}"#;

fn sample() -> Summary {
    serde_json::from_str(FORMAT_1).unwrap()
}

fn read(summary: &str, edit: impl FnOnce(&mut Value)) -> Option<Published> {
    let metadata =
        json!({"name": "shop-summary-0a1b2c3d", "labels": {LABEL: "shop"}, "annotations": {ANNOTATION: summary}});
    let mut lease = json!({"metadata": metadata, "spec": {"holderIdentity": "shop-7d9c-x2_0a1b2c3d"}});
    edit(&mut lease);
    Published::on(&serde_json::from_value(lease).unwrap())
}

#[test]
fn the_stored_format_does_not_drift() {
    assert_eq!(serde_json::to_value(sample()).unwrap(), serde_json::from_str::<Value>(FORMAT_1).unwrap());
}

#[test]
fn new_fields_and_words_are_read_and_a_new_format_is_named() {
    let grown = FORMAT_1.replace(r#""subject":"object""#, r#""subject":"certificate","colour":"red""#);
    assert!(!read(&grown, |_| {}).unwrap().summary.unwrap().causes[0].is_about_objects());
    let next = r#"{"version":2,"operator":"shop","replica":"shop-7d9c-x2_0a1b2c3d"}"#;
    assert!(read(next, |_| {}).unwrap().summary.unwrap_err().contains("format 2"));
}

#[test]
fn a_lease_is_a_summary_only_if_all_its_marks_agree() {
    assert_eq!(read(FORMAT_1, |_| {}).unwrap().summary, Ok(sample()));
    let marks = [
        "/metadata/name",
        "/metadata/labels/unwedge.dev~1summary-of",
        "/metadata/annotations/unwedge.dev~1summary",
        "/spec/holderIdentity",
    ];
    for mark in marks {
        assert!(read(FORMAT_1, |lease| *lease.pointer_mut(mark).unwrap() = json!("other")).is_none(), "{mark}");
    }
}

#[test]
fn times_are_no_news_but_counts_are() {
    let mut later = Summary { written: Timestamp::MAX, ..sample() };
    later.causes[0].since = Timestamp::MAX;
    assert!(later.says_the_same_as(&sample()));
    later.causes[0].count += 1;
    assert!(!later.says_the_same_as(&sample()));
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 48, ..crate::seeded() })]

    #[test]
    fn a_summary_always_fits_and_owns_up_to_any_cut(
        names in prop::collection::vec(prop::collection::vec(".{0,120}", 0..=NAMES_PER_CAUSE), 0..40),
        controllers in 0usize..80,
    ) {
        let mut whole = sample();
        whole.causes = names.into_iter().map(|names| CauseSummary { names, ..whole.causes[0].clone() }).collect();
        whole.controllers = vec![whole.controllers[0].clone(); controllers];
        let mut fitted = whole.clone();
        fitted.cut_to_fit().unwrap();
        prop_assert!(serde_json::to_vec(&fitted).unwrap().len() <= MAX_BYTES);
        prop_assert_eq!(fitted.cut, Summary { cut: false, ..fitted.clone() } != whole);
        prop_assert!(fitted.causes.len() >= whole.causes.len().min(20));
    }
}
