use anyhow::Result;
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, net::TcpStream};
use unwedge_testkit::{Endpoint, PATIENCE, Reply};

use super::offer;
use crate::rig::{Rig, operator};

const JSON: &str = "application/json";

fn review(object: &str) -> String {
    let request = format!(r#"{{"uid":"u","operation":"CREATE","object":{object}}}"#);
    format!(r#"{{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{request}}}"#)
}

#[tokio::test]
async fn bad_calls_are_refused_with_a_reason_and_idle_clients_lock_nobody_out() -> Result<()> {
    let rig = Rig::start(operator("webhooks/admission")).await?;
    let post = async |path, media_type, body: &str| rig.post(Endpoint::Webhooks, path, media_type, body).await;
    let cases = [
        ("/absent", JSON, "{}", 404, "apply the manifests"),
        ("/validate-script", "text/plain", "{}", 415, "application/json"),
        ("/validate-script", JSON, "", 400, "ends too early"),
        ("/validate-script", JSON, r#"{"kind":"AdmissionReview"}"#, 400, "no request"),
        ("/validate-script", JSON, r#"{"kind":"ConversionReview"}"#, 400, "kind of review"),
        ("/validate-script", JSON, &" ".repeat((7 << 20) + 1), 413, "7 MiB"),
    ];
    for (path, media_type, body, code, says) in cases {
        match post(path, media_type, body).await {
            Ok(reply) => assert!(reply.code == code && reply.body.contains(says), "{reply:?}"),
            // It hangs up without reading the rest, which a client that is still sending may see first.
            Err(error) => assert_eq!(code, 413, "{error:#}"),
        }
    }
    assert_eq!(rig.metric("controller_runtime_webhook_requests_total", &[("code", "413")]).await?, Some(1.0));
    assert_eq!(rig.get(Endpoint::Webhooks, "/validate-script").await?.code, 405);

    let deep = format!(
        r#"{{"metadata":{{"managedFields":[{{"fieldsV1":{}{}}}]}},"spec":{{}}}}"#,
        "[".repeat(100_000),
        "]".repeat(100_000)
    );
    for (object, says) in
        [(&*deep, "recursion limit"), (r#"{"metadata":{},"spec":{"size":"hunter2"}}"#, "spec.size: invalid type")]
    {
        let Reply { code, body } = post("/mutate-defaults", "Application/JSON; charset=utf-8", &review(object)).await?;
        assert!(code == 200 && body.contains(says) && !body.contains("hunter2"), "{body}");
        assert_eq!(serde_json::from_str::<Value>(&body)?["response"]["allowed"], false);
    }

    let (address, mut idle) = (rig.url(Endpoint::Webhooks, "")?.replace("https://", ""), Vec::new());
    for _ in 0..530 {
        idle.push(TcpStream::connect(&address).await?);
    }
    assert_eq!(tokio::time::timeout(PATIENCE, idle[0].read(&mut [0])).await??, 0, "the oldest makes room");
    rig.router()?.reconnect().await?;
    offer(&rig, "a", json!({"spec": {}})).await?;
    assert!(rig.status().await?.healthy, "a client's mistakes are no trouble of the operator's");
    Ok(())
}
