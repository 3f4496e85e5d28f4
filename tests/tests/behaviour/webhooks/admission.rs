use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use serde_json::json;
use unwedge::status::SubjectKind;
use unwedge_testkit::until;

use super::{offer, refusal};
use crate::rig::{Rig, operator, origin_of};

#[tokio::test]
async fn objects_are_defaulted_and_validated_and_a_bad_call_costs_only_itself() -> Result<()> {
    let rig = Rig::start(operator("webhooks/admission")).await?;
    defaults_touch_nothing_else(&rig).await?;
    denials_say_why(&rig).await?;
    failures_are_reported(&rig).await
}

async fn defaults_touch_nothing_else(rig: &Rig) -> Result<()> {
    rig.put("a", json!({"act": "stay"})).await?;
    assert_eq!(rig.live("a").await?.data["spec"], json!({"act": "stay", "size": 0, "text": "plain"}));

    let at_home = offer(rig, &format!("{}/a", rig.namespace()), json!({"spec": {"size": -1}})).await;
    assert_eq!(refusal(at_home)?.code, 422);

    // For Pods, the operator's own namespace is spared, so it also shows what the server makes of a Pod by itself.
    let containers =
        json!([{"name": "app", "image": "app", "args": ["-v"]}, {"name": "log", "image": "log", "workingDir": "/"}]);
    let pod: Pod = serde_json::from_value(
        json!({"metadata": {"name": "p"}, "spec": {"containers": containers, "hostname": "h"}}),
    )?;
    let plain = Api::namespaced(rig.client(), rig.namespace()).create(&Default::default(), &pod).await?;
    let mut changed = Api::default_namespaced(rig.client()).create(&Default::default(), &pod).await?;
    assert_eq!((json!(plain.labels()), json!(changed.labels())), (json!({}), json!({"example.com/sidecar": "added"})));
    let sidecar = changed.spec.get_or_insert_default().containers.remove(0);
    assert_eq!((&*sidecar.name, sidecar.args), ("sidecar", None));
    assert_eq!(changed.spec, plain.spec);
    Ok(())
}

async fn denials_say_why(rig: &Rig) -> Result<()> {
    let both = refusal(rig.put("a", json!({"size": -1, "text": "other"})).await)?;
    let fields: Vec<_> = both.details.iter().flat_map(|details| &details.causes).map(|cause| &*cause.field).collect();
    assert_eq!((both.code, &*both.reason, fields), (422, "Invalid", vec!["spec.size", "spec.text"]));
    assert!(both.message.contains("spec.size: must not be negative; spec.text: cannot be changed"), "{both:?}");

    let kept = refusal(rig.delete("a").await)?;
    assert!(kept.code == 409 && kept.reason == "Conflict" && kept.message.ends_with("a stays"), "{kept:?}");
    let told = refusal(offer(rig, "b", json!({"spec": {"act": "tell"}})).await)?;
    assert!(told.message.ends_with("user=admin may=true dry=true"), "{told:?}");
    let denials = rig.metric("unwedge_webhook_denials_total", &[("webhook", "/validate-script")]).await?;
    assert_eq!(denials, Some(4.0));

    let patch = ["patch", "widget/a", "--type=merge", r#"--patch={"spec":{"size":101}}"#];
    let warned = rig.plane().kubectl_command()?.args(patch).output().await?;
    assert_eq!(String::from_utf8(warned.stderr)?, "Warning: that is large\nWarning: and may be slow\n");
    assert!(warned.status.success() && rig.status().await?.healthy);
    Ok(())
}

async fn failures_are_reported(rig: &Rig) -> Result<()> {
    let act = async |act| offer(rig, "c", json!({"spec": {"act": act}})).await;
    let meanwhile = async {
        let in_flight = async || rig.metric("controller_runtime_webhook_requests_in_flight", &[]).await;
        until("the call to arrive", async || Ok(in_flight().await? >= Some(1.0))).await?;
        act("nothing").await
    };
    let (hung, other) = tokio::join!(act("hang"), meanwhile);
    assert!(refusal(hung)?.message.contains("failed calling webhook"));
    other?;

    for (script, says, line) in
        [("panic", "the handler is cursed", "is cursed"), ("fail", "the ledger is down", "is down")]
    {
        let failed = refusal(act(script).await)?;
        assert!(failed.message.contains("failed calling webhook") && failed.message.contains(says), "{failed:?}");
        let cause = rig
            .cause(|cause| cause.subject == SubjectKind::Webhook && cause.examples[0].message.contains(says))
            .await?;
        assert_eq!(cause.origin, Some(origin_of("webhooks/admission.rs", line)));
    }
    assert_eq!(rig.metric("controller_runtime_webhook_panics_total", &[]).await?, Some(1.0));
    assert!(rig.is_ready().await?);
    until("a good call to end the trouble", async || act("nothing").await.and(Ok(rig.status().await?.healthy))).await
}
