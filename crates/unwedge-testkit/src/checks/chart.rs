//! Compares a Helm chart with the manifests.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::documents;

/// Fails, with the difference, unless what `helm template` has `rendered` is what `manifests` has `printed`.
///
/// It overlooks what a chart changes on purpose (the Namespace, the CRDs' `helm.sh/resource-policy` and the suffixes
/// of Roles), and the order of objects, arguments and selectors' values.
///
/// ```no_run
/// # async fn test(operator: unwedge_testkit::OperatorBuilder, plane: unwedge_testkit::ControlPlane) -> anyhow::Result<()> {
/// operator.manifests(&["--chart=target/chart"]).await?;
/// let rendered = plane.helm(["template", "target/chart", "--namespace=shop", "--set=audit.enabled=true"]).await?;
/// unwedge_testkit::checks::chart::same_manifests(&rendered, &operator.manifests(&["--namespace=shop", "--audit"]).await?)
/// # }
/// ```
pub fn same_manifests(rendered: &str, printed: &str) -> Result<()> {
    let (rendered, printed) = (essence(rendered)?, essence(printed)?);
    let difference =
        || similar::TextDiff::from_lines(&printed, &rendered).unified_diff().header("manifests", "chart").to_string();
    ensure!(rendered == printed, "the chart differs from the manifests:\n{}", difference());
    Ok(())
}

fn essence(yaml: &str) -> Result<String> {
    let mut texts = Vec::new();
    for mut object in documents::parse(yaml)? {
        let annotations = object.metadata.annotations.get_or_insert_default();
        annotations.remove("helm.sh/resource-policy");
        let mut object = serde_json::to_value(object)?;
        if object["kind"] == "Role" || object["kind"] == "RoleBinding" {
            for place in ["/metadata/name", "/roleRef/name"] {
                let Some(Value::String(name)) = object.pointer_mut(place) else { continue };
                *name = name.trim_end_matches("-home").trim_end_matches("-watched").into();
            }
        }
        sort_sets(&mut object);
        object.sort_all_objects();
        if object["kind"] != "Namespace" {
            let title = json!([object["kind"], object["metadata"]["namespace"], object["metadata"]["name"]]);
            texts.push(format!("{title}\n{object:#}\n"));
        }
    }
    texts.sort();
    Ok(texts.concat())
}

fn sort_sets(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(sort_sets),
        Value::Object(fields) => {
            for (key, field) in fields {
                match field {
                    Value::Array(items) if key == "args" || key == "values" => {
                        items.sort_by_key(Value::to_string);
                        items.dedup();
                    }
                    other => sort_sets(other),
                }
            }
        }
        _ => {}
    }
}
