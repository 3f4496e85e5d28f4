use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use unwedge::status::SubjectKind;
use unwedge_testkit::{ObjectId, until};

use super::{certificates, shake_hands, stored};
use crate::rig::{Rig, gadgets, operator};

const SECRET: &str = "widgets-api-tls";
const HOST: &str = "widgets-api.widgets.svc";
/// Where each of `targets` keeps its bundle.
const BUNDLES: [&str; 4] = [
    "/webhooks/0/clientConfig/caBundle",
    "/webhooks/0/clientConfig/caBundle",
    "/spec/conversion/webhook/clientConfig/caBundle",
    "/spec/caBundle",
];

/// None of them is ever called: the webhooks have no rules, the CRD no objects, and the Service does not exist.
fn targets() -> Result<[Value; 4]> {
    let service = |name| json!({"name": name, "namespace": "widgets"});
    let hook = |name, config: Value| json!({"name": name, "clientConfig": config, "sideEffects": "None", "admissionReviewVersions": ["v1"]});
    let object = |group, kind, name, (key, value): (&str, Value)| json!({"apiVersion": format!("{group}.k8s.io/v1"), "kind": kind, "metadata": {"name": name}, key: value});
    let hooks = (
        "webhooks",
        json!([
            hook("ours.example.com", json!({"service": service("widgets-api")})),
            hook("theirs.example.com", json!({"service": service("other")})),
            hook("our-url.example.com", json!({"url": format!("https://{}:8443/check", HOST.to_uppercase())})),
            hook("their-url.example.com", json!({"url": format!("https://{HOST}.invalid/{HOST}")})),
        ]),
    );
    let mut crd: Value = serde_json::from_str(&gadgets(&["v1", "v2"]))?;
    let webhook = json!({"clientConfig": {"service": service("widgets-api")}, "conversionReviewVersions": ["v1"]});
    crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    let api = json!({
        "group": "extra.test.unwedge.dev", "version": "v1", "service": service("widgets-api"),
        "groupPriorityMinimum": 100, "versionPriority": 1,
    });
    Ok([
        object("admissionregistration", "ValidatingWebhookConfiguration", "checks", hooks.clone()),
        object("admissionregistration", "MutatingWebhookConfiguration", "edits", hooks),
        crd,
        object("apiregistration", "APIService", "v1.extra.test.unwedge.dev", ("spec", api)),
    ])
}

async fn apply_targets(rig: &Rig) -> Result<Vec<ObjectId>> {
    let mut ids = Vec::new();
    for target in targets()? {
        ids.extend(rig.plane().apply(&target.to_string()).await?);
    }
    Ok(ids)
}

async fn live(rig: &Rig, id: &ObjectId) -> Result<Value> {
    Ok(id.api(rig.client()).get(&id.name).await?.data)
}

async fn all_hold_the_bundle(rig: &Rig, ids: &[ObjectId]) -> Result<()> {
    until("all targets to hold the bundle", async || {
        let bundle = STANDARD.encode(stored(rig, SECRET).await?.get("ca.crt").context("no bundle")?);
        for (id, place) in ids.iter().zip(BUNDLES) {
            ensure!(live(rig, id).await?.pointer(place) == Some(&json!(bundle)), "{} lacks it", id.name);
        }
        Ok(true)
    })
    .await
}

#[tokio::test]
async fn each_kind_of_target_gets_the_bundle_keeps_it_and_is_never_made_again() -> Result<()> {
    let rig = Rig::start(operator("certs/published")).await?;
    rig.cause(|cause| cause.reason == "TargetMissing" && cause.count == 4).await?;
    let ids = apply_targets(&rig).await?;
    all_hold_the_bundle(&rig, &ids).await?;
    rig.calm().await?;
    let checks = live(&rig, &ids[0]).await?;
    let bundles = [0, 1, 2, 3].map(|at| checks["webhooks"][at]["clientConfig"].get("caBundle"));
    assert_eq!(bundles, [bundles[0], None, bundles[0], None], "only those that call us, by Service or by URL");

    let writes = rig.writes().await?;
    apply_targets(&rig).await?;
    all_hold_the_bundle(&rig, &ids).await?;
    assert_eq!(rig.writes().await?, writes, "applying them again wiped nothing");

    let stranger = rcgen::generate_simple_self_signed(["stranger".to_owned()])?.cert.pem();
    for damage in [Value::Null, json!(STANDARD.encode(stranger))] {
        let started = std::time::Instant::now();
        for (id, place) in ids.iter().zip(BUNDLES) {
            let mut object = live(&rig, id).await?;
            *object.pointer_mut(place).context("no bundle")? = damage.clone();
            id.api(rig.client()).patch(&id.name, &PatchParams::default(), &Patch::Merge(object)).await?;
        }
        all_hold_the_bundle(&rig, &ids).await?;
        eprintln!("four bundles were mended in {:?}", started.elapsed());
    }

    // A CRD that another install has taken over is left to that one.
    let theirs = json!({"caBundle": null, "service": {"namespace": "elsewhere"}});
    let theirs = Patch::Merge(json!({"spec": {"conversion": {"webhook": {"clientConfig": theirs}}}}));
    ids[2].api(rig.client()).patch(&ids[2].name, &PatchParams::default(), &theirs).await?;
    rig.cause(|cause| cause.reason == "NotOurs").await?;
    assert_eq!(live(&rig, &ids[2]).await?.pointer(BUNDLES[2]), None);

    ids[0].api(rig.client()).delete("checks", &Default::default()).await?;
    let missing = rig.cause(|cause| cause.reason == "TargetMissing").await?;
    assert_eq!(missing.subject, SubjectKind::Certificate);
    assert_eq!(missing.examples[0].name, "validatingwebhookconfiguration/checks");
    assert!(live(&rig, &ids[0]).await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_renewal_trusts_both_then_switches_then_drops_and_waits_for_no_missing_target() -> Result<()> {
    let mut rig = Rig::install(operator("certs/published").env("LIFETIME", "20")).await?;
    let id = rig.plane().apply(&targets()?[0].to_string()).await?;
    rig.run().await?;
    all_hold_the_bundle(&rig, &id).await?;
    let published = async || -> Result<String> {
        let object = live(&rig, &id[0]).await?;
        Ok(String::from_utf8(STANDARD.decode(object.pointer(BUNDLES[0]).and_then(Value::as_str).context("none")?)?)?)
    };
    let first = published().await?;
    until("publishing to finish", async || Ok(shake_hands(&rig, HOST, &first).await?.1["published"] == true)).await?;

    let mut leaves = Vec::new();
    loop {
        let bundle = published().await?;
        leaves.push(shake_hands(&rig, HOST, &bundle).await?.0);
        if !certificates(&bundle).contains(&certificates(&first)[0]) {
            break;
        }
        ensure!(leaves.len() < 1200, "the first CA is never dropped");
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    assert!(leaves.first() != leaves.last());
    assert!(!rig.lines("switched to the next certificate").is_empty());
    assert_eq!(rig.lines("put a valid certificate into the Secret").len(), 1, "none expired while it was served");
    Ok(())
}
