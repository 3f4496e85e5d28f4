use std::process::{Command, Output};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::rig::PROGRAM;

fn print(variant: &str, flags: &[&str]) -> Result<Output> {
    Ok(Command::new(PROGRAM).env("OPERATOR", format!("webhooks/{variant}")).arg("manifests").args(flags).output()?)
}

fn manifests(variant: &str, flags: &[&str]) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(&String::from_utf8(print(variant, flags)?.stdout)?)?)
}

fn find<'a>(objects: &'a [Value], kind: &str) -> Result<&'a Value> {
    objects.iter().find(|object| object["kind"] == kind).with_context(|| format!("there is no {kind}"))
}

#[test]
fn the_service_leads_to_the_pods_and_selectors_spare_the_operator() -> Result<()> {
    let objects = manifests("admission", &["--name=shop", "--namespace=home", "--watch-namespaces=a,home"])?;
    let (service, pod) = (find(&objects, "Service")?, &find(&objects, "Deployment")?["spec"]["template"]);
    assert_eq!(service["spec"]["selector"], pod["metadata"]["labels"]);
    assert_eq!(service["spec"]["ports"][0]["targetPort"], pod["spec"]["containers"][0]["ports"][2]["name"]);
    assert!(pod["spec"]["terminationGracePeriodSeconds"].as_u64() > Some(10 + 20));

    let hook = &find(&objects, "MutatingWebhookConfiguration")?["webhooks"][0];
    let address =
        json!({"namespace": "home", "name": service["metadata"]["name"], "port": 443, "path": "/mutate-defaults"});
    assert_eq!(
        (&hook["name"], &hook["clientConfig"]),
        (&json!("defaults.shop.unwedge.dev"), &json!({"service": address}))
    );
    let by_name =
        |operator, values| json!({"key": "kubernetes.io/metadata.name", "operator": operator, "values": values});
    let spared = [by_name("In", json!(["a", "home"])), by_name("NotIn", json!(["home"]))];
    assert_eq!(hook["namespaceSelector"]["matchExpressions"], json!(spared[..1]), "it is for its own CRD");
    let for_pods = &find(&objects, "MutatingWebhookConfiguration")?["webhooks"][1];
    assert_eq!(for_pods["namespaceSelector"]["matchExpressions"], json!(spared));

    let rules = objects.iter().flat_map(|object| object["rules"].as_array()).flatten();
    for rule in rules.filter(|rule| rule["apiGroups"][0] == "admissionregistration.k8s.io") {
        assert_eq!((&rule["resourceNames"], &rule["verbs"]), (&json!(["shop"]), &json!(["list", "patch", "watch"])));
    }
    Ok(())
}

#[test]
fn every_name_and_policy_can_be_chosen() -> Result<()> {
    let objects = manifests("renamed", &[])?;
    let names = ["Service", "Secret", "MutatingWebhookConfiguration"]
        .map(|kind| find(&objects, kind).ok().map(|it| &it["metadata"]["name"]));
    assert_eq!(json!(names), json!(["widgets-service", "widgets-cert", "fixed"]));
    let hook = &find(&objects, "MutatingWebhookConfiguration")?["webhooks"][0];
    let chosen = ["/name", "/clientConfig/service/path", "/timeoutSeconds", "/failurePolicy", "/namespaceSelector"];
    assert_eq!(
        json!(chosen.map(|path| hook.pointer(path))),
        json!(["widgets.example.com", "/own/path", 2, "Ignore", null])
    );
    Ok(())
}

#[test]
fn a_mistake_in_a_declaration_is_named_with_its_fix() -> Result<()> {
    let cases = [
        ("bad-name", "lower-case"),
        ("long-timeout", "from 1 to 30 s"),
        ("deletion", "use a validator"),
        ("short-tolerance", "at least 10 s"),
        ("same-path", "two webhooks are served at /x"),
        ("mixed", "a hook apart"),
        ("admission", "\"sidecar\" spares home, the only watched namespace"),
        ("after-nothing", "no controller \"absent\""),
        ("after-elected", "on_every_replica"),
    ];
    for (variant, says) in cases {
        let output = print(variant, &["--namespace=home", "--watch-namespaces=home"])?;
        let complaint = String::from_utf8(output.stderr)?;
        assert!(output.status.code() == Some(1) && complaint.contains(says), "{variant}: {complaint}");
    }
    Ok(())
}

#[test]
fn a_certificate_from_elsewhere_is_mounted_and_needs_no_rights() -> Result<()> {
    let objects = manifests("renamed", &["--webhook-cert-path=/certs", "--webhook-cert-key=key.pem"])?;
    let pod = &find(&objects, "Deployment")?["spec"]["template"]["spec"];
    let (container, args) = (&pod["containers"][0], pod["containers"][0]["args"].to_string());
    assert_eq!(pod["volumes"][0]["secret"]["secretName"], "widgets-cert");
    assert_eq!(container["volumeMounts"][0]["mountPath"], "/certs");
    assert!(args.contains(r#""--webhook-cert-path=/certs","--webhook-cert-key=key.pem""#), "{args}");
    assert!(find(&objects, "Secret").is_err() && !json!(objects).to_string().contains(r#""secrets""#));
    Ok(())
}
