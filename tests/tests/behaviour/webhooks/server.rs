use std::{
    io::{BufRead, BufReader, Write},
    sync::Arc,
};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, net::TcpStream};
use unwedge::certs::rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, pem::PemObject},
};
use unwedge_testkit::{Endpoint, PATIENCE, Reply};

use super::offer;
use crate::rig::{Rig, operator};

const JSON: &str = "application/json";

#[tokio::test]
async fn bad_calls_are_refused_with_a_reason_and_idle_clients_lock_nobody_out() -> Result<()> {
    let rig = Rig::start(operator("webhooks/admission")).await?;
    let mut silent = TcpStream::connect(address(&rig)?).await?;
    what_is_no_review_is_refused(&rig).await?;
    limits_hold(&rig).await?;
    assert_eq!(tokio::time::timeout(PATIENCE, silent.read(&mut [0])).await??, 0, "a handshake has a deadline");

    let mut idle = Vec::new();
    for _ in 0..530 {
        idle.push(TcpStream::connect(address(&rig)?).await?);
    }
    assert_eq!(tokio::time::timeout(PATIENCE, idle[0].read(&mut [0])).await??, 0, "the oldest makes room");
    rig.router()?.reconnect().await?;
    offer(&rig, "a", json!({"spec": {}})).await?;
    assert!(rig.status().await?.healthy, "a client's mistakes are no trouble of the operator's");

    let hanging = review(r#"{"metadata":{},"spec":{"act":"hang"}}"#);
    let cut_off = rig.post(Endpoint::Webhooks, "/validate-script?timeout=3s", JSON, hanging).await?;
    assert!(cut_off.code == 500 && cut_off.body.contains("TimedOut"), "{cut_off:?}");
    Ok(())
}

async fn what_is_no_review_is_refused(rig: &Rig) -> Result<()> {
    let cases = [
        ("/absent", JSON, "{}", 404, "apply the manifests"),
        ("/validate-script", "text/plain", "{}", 415, "application/json"),
        ("/validate-script", JSON, "", 400, "ends too early"),
        ("/validate-script", JSON, r#"{"kind":"AdmissionReview"}"#, 400, "no request"),
        ("/validate-script", JSON, r#"{"kind":"ConversionReview"}"#, 400, "kind of review"),
    ];
    for (path, media_type, body, code, says) in cases {
        let reply = rig.post(Endpoint::Webhooks, path, media_type, body).await?;
        assert!(reply.code == code && reply.body.contains(says), "{reply:?}");
    }
    assert_eq!(rig.get(Endpoint::Webhooks, "/validate-script").await?.code, 405);

    let nest = "[".repeat(100_000) + &"]".repeat(100_000);
    let deep = format!(r#"{{"metadata":{{"managedFields":[{{"fieldsV1":{nest}}}]}},"spec":{{}}}}"#);
    let unfit = r#"{"metadata":{},"spec":{"size":"hunter2"}}"#;
    for (object, says) in [(&*deep, "recursion limit"), (unfit, "spec.size: invalid type")] {
        let Reply { code, body, .. } =
            rig.post(Endpoint::Webhooks, "/mutate-defaults", "Application/JSON; charset=utf-8", review(object)).await?;
        assert!(code == 200 && body.contains(says) && !body.contains("hunter2"), "{body}");
        assert_eq!(serde_json::from_str::<Value>(&body)?["response"]["allowed"], false);
    }
    Ok(())
}

/// Each of these stops in the middle, so that the server has read all that was sent when it hangs up.
async fn limits_hold(rig: &Rig) -> Result<()> {
    let head =
        |seconds| format!("POST /validate-script?timeout={seconds}s HTTP/1.1\r\nHost: a\r\nContent-Type: {JSON}\r\n");
    let over = (7 << 20) + 1;
    let cases = [
        (format!("{}Content-Length: {over}\r\n\r\n", head(30)), "413"),
        (format!("{}Transfer-Encoding: chunked\r\n\r\n{over:x}\r\n{}", head(30), " ".repeat(over)), "413"),
        (format!("{}Content-Length: 9\r\n\r\n{{", head(1)), "408"),
        (format!("{}Long: {}", head(30), "a".repeat((64 << 10) - head(30).len() - "Long: ".len())), "431"),
    ];
    for (sent, code) in cases {
        assert_eq!(status_after(rig, sent).await?.split(' ').nth(1), Some(code));
    }
    assert_eq!(rig.metric("controller_runtime_webhook_requests_total", &[("code", "413")]).await?, Some(2.0));
    Ok(())
}

/// Sends these very bytes, and returns the first line of the answer.
pub(super) async fn status_after(rig: &Rig, sent: String) -> Result<String> {
    let secret = Api::<Secret>::namespaced(rig.client(), rig.namespace()).get("widgets-webhook-tls").await?;
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(&secret.data.context("the Secret is empty")?["ca.crt"].0)?)?;
    let config =
        ClientConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions()?;
    let config = Arc::new(config.with_root_certificates(roots).with_no_client_auth());
    let socket = std::net::TcpStream::connect(address(rig)?)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    let mut stream =
        StreamOwned::new(ClientConnection::new(config, "widgets-webhook.widgets.svc".try_into()?)?, socket);
    let exchange = move || {
        stream.write_all(sent.as_bytes())?;
        Ok(BufReader::new(stream).lines().next().context("there is no answer")??)
    };
    tokio::task::spawn_blocking(exchange).await?
}

fn address(rig: &Rig) -> Result<String> {
    Ok(rig.url(Endpoint::Webhooks, "")?.replace("https://", ""))
}

fn review(object: &str) -> String {
    let request = format!(r#"{{"uid":"u","operation":"CREATE","object":{object}}}"#);
    format!(r#"{{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{request}}}"#)
}
