//! The convergence checks find planted bugs, and nothing else.

use anyhow::{Context, Result};
use serde_json::json;
use unwedge_testkit::{
    ControlPlane,
    converge::{Check, Convergence, Report, Scenario},
};

use crate::rig::operator;

fn widget(act: &str, text: &str) -> String {
    let spec = json!({"act": act, "text": text});
    json!({"apiVersion": "test.unwedge.dev/v1", "kind": "Widget", "metadata": {"name": "w"}, "spec": spec}).to_string()
}

fn planted(plane: &ControlPlane, name: &str, scenario: &Scenario) -> Convergence {
    Convergence::new(operator(&format!("planted/{name}")).plane(plane), scenario.clone())
}

/// The first difference must be this one.
#[track_caller]
fn assert_caught(report: &Report, check: Check, fault: &str, step: &str, details: &[&str]) {
    let Some((run, difference)) = report.differences().next() else { panic!("{report}") };
    assert_eq!((run.check, &*run.fault, &*difference.step), (check, fault, step), "{report}");
    assert!(!report.passed() && details.iter().all(|text| difference.details.contains(text)), "{report}");
}

#[tokio::test]
async fn each_planted_bug_is_caught_by_its_check_and_its_twin_passes() -> Result<()> {
    let plane = ControlPlane::start().await?;
    let with_source = |name: &str| {
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}).to_string() + &widget("on", name)
    };
    let cases = [
        (
            "pair",
            Scenario::new().apply("create", &widget("on", "a"))?,
            Check::Kill,
            r#"killed after the create of configmaps default/first in "create""#,
            "create",
            ["--- configmaps default/second, in the clean run", "-  text: a"],
        ),
        (
            "copier",
            Scenario::new().apply("create", &with_source("a"))?.apply("move", &with_source("b"))?,
            Check::Lag,
            "with the watch of secrets delayed",
            "move",
            [
                "surplus create of configmaps default/first",
                "surplus delete of configmaps default/first: 1 in this run, 0",
            ],
        ),
        (
            "switch",
            Scenario::new()
                .apply("on", &widget("on", "a"))?
                .apply("off", &widget("off", "a"))?
                .apply("on again", &widget("on", "b"))?,
            Check::Skip,
            r#"blind during "off" and "on again""#,
            "on again",
            ["-  text: b", "+  text: a"],
        ),
    ];
    for (name, scenario, check, fault, step, details) in cases {
        assert_caught(&planted(&plane, name, &scenario).run().await?, check, fault, step, &details);
        let twin = planted(&plane, &format!("{name}-mended"), &scenario).run().await?;
        assert!(twin.passed(), "{twin}");
    }
    Ok(())
}

#[tokio::test]
async fn an_ignored_field_or_a_passing_state_is_no_difference_but_endless_writing_is() -> Result<()> {
    let (plane, scenario) = (ControlPlane::start().await?, Scenario::new().apply("create", &widget("on", "a"))?);
    let report = planted(&plane, "dice", &scenario).run().await?;
    assert_caught(&report, Check::Clean, "with no fault", "create", &["ignore it: ConfigMap:/data/text"]);

    let advice = report.differences().find_map(|(_, difference)| difference.details.rsplit(' ').next());
    let ignoring = async |name| {
        let field = advice.context("there is no advice")?.parse()?;
        planted(&plane, name, &scenario).ignore(field).only(&[Check::Kill]).run().await
    };
    let report = ignoring("dice").await?;
    assert!(report.passed(), "{report}");
    let report = planted(&plane, "ripening", &scenario).only(&[Check::Kill]).run().await?;
    assert!(report.passed(), "{report}");
    let details = ["writing does not stop", "update of configmaps default/first"];
    assert_caught(&ignoring("clock").await?, Check::Clean, "with no fault", "create", &details);
    let kill = r#"killed after the create of configmaps default/first in "create""#;
    assert_caught(&ignoring("restless").await?, Check::Kill, kill, "create", &details);
    Ok(())
}
