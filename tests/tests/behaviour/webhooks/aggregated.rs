use anyhow::Result;
use kube::config::Kubeconfig;
use serde_json::{Value, json};
use unwedge_testkit::{Endpoint, until};

use super::refusal;
use crate::rig::{Rig, operator};

const SELVES: &str = "/apis/mirror.unwedge.dev/v1/selves";

#[tokio::test]
async fn an_aggregated_api_answers_the_front_proxy_and_nobody_else() -> Result<()> {
    let rig = Rig::start(operator("webhooks/aggregated")).await?;
    let plane = rig.plane();
    let ask = async || plane.kubectl(["get", "--raw", SELVES, "--as=ada", "--as-group=system:masters"]).await;
    until("the API to be proxied", async || ask().await.map(|_| true)).await?;
    let user: Value = serde_json::from_str(&ask().await?)?;
    assert_eq!(
        (&user["username"], &user["groups"]),
        (&json!("ada"), &json!(["system:masters", "system:authenticated"]))
    );
    assert_eq!(plane.kubectl(["get", "--raw", "/apis/mirror.unwedge.dev/v1/pieces"]).await?, "one two");

    // Straight to the replica: with no certificate, and with the admin's, which the cluster's other CA signed.
    assert_eq!(rig.get(Endpoint::Webhooks, SELVES).await?.code, 401);
    let mut config =
        kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(plane.kubeconfig())?, &Default::default()).await?;
    (config.cluster_url, config.accept_invalid_certs, config.proxy_url) =
        (rig.url(Endpoint::Webhooks, "")?.parse()?, true, None);
    let request = unwedge::webhook::http::Request::get(SELVES).header("X-Remote-User", "ada").body(Vec::new())?;
    assert_eq!(refusal(kube::Client::try_from(config)?.request_text(request).await)?.code, 401);
    Ok(())
}
