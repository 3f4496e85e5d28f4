//! The floor: lists and watches as JSON, and drops the bytes unread.

use anyhow::{Context, Result, bail, ensure};
use http::Request;
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{Client, Resource, client::Body};
use unwedge_bench_common::{Report, Settings, Widget, Workload};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let path = match Settings::of_this_contender().workload {
        Workload::Pods => Pod::url_path(&(), None),
        Workload::Secrets => Secret::url_path(&(), None),
        Workload::Widgets => Widget::url_path(&(), None),
        other => bail!("the workload {other} has no floor; use pods, secrets or widgets"),
    };
    let client = Client::try_default().await?;
    let first: serde_json::Value = client.request(Request::get(format!("{path}?limit=1")).body(Vec::new())?).await?;
    let version = first["metadata"]["resourceVersion"].as_str().context("the list has no resourceVersion")?;
    drain(&client, format!("{path}?resourceVersion=0")).await?;
    Report::Synced.print();
    drain(&client, format!("{path}?watch=1&resourceVersion={version}")).await?;
    bail!("the server ended the watch")
}

async fn drain(client: &Client, uri: String) -> Result<()> {
    let response = client.send(Request::get(&uri).body(Body::empty())?).await?;
    ensure!(response.status().is_success(), "the server answered {uri} with {}", response.status());
    let mut body = response.into_body();
    while body.frame().await.transpose()?.is_some() {}
    Ok(())
}
