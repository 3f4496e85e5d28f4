use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use serde_json::json;
use unwedge_testkit::Endpoint;

use super::offer;
use crate::rig::{Rig, operator};

#[tokio::test]
async fn files_of_any_name_are_served_and_the_replica_is_unready_without_them() -> Result<()> {
    // A first install stands in for cert-manager: it leaves a certificate, and its CA in the configuration.
    let issuer = Rig::start(operator("webhooks/defaults")).await?;
    issuer.stop().await?;
    let secrets = Api::<Secret>::namespaced(issuer.client(), issuer.namespace());
    let issued = secrets.get("widgets-webhook-tls").await?.data.context("the Secret is empty")?;

    let folder = tempfile::tempdir()?;
    let path = format!("--webhook-cert-path={}", folder.path().display());
    let flags = [&*path, "--webhook-cert-name=chain.pem", "--webhook-cert-key=key.pem"];
    let builder = flags.into_iter().fold(operator("webhooks/defaults"), |builder, flag| builder.flag(flag));
    let mut rig = Rig::install(builder.plane(issuer.plane())).await?;
    rig.run().await?;
    rig.cause(|cause| cause.reason == "FileMissing" && cause.examples[0].message.contains("chain.pem")).await?;
    assert!(rig.get(Endpoint::Probes, "/readyz").await?.body.contains("[-]certificate failed: NoCertificate"));

    for (file, key) in [("chain.pem", "tls.crt"), ("key.pem", "tls.key")] {
        std::fs::write(folder.path().join(file), &issued[key].0)?;
    }
    rig.ready().await?;
    assert_eq!(offer(&rig, "a", json!({"spec": {}})).await?.data["spec"]["text"], "plain");
    Ok(())
}
