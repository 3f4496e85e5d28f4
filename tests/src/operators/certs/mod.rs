//! Operators for the tests of certificates and bindings.

mod binding;

use std::{path::PathBuf, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use unwedge::{
    Context, Handler, Operator, Outcome, Result,
    certs::{BundleTarget, Certificate, ServingCertificate, rustls},
    webhook::{self, Hook, Mutator, Request, Verdict},
};

pub fn add(op: &mut Operator, variant: &str) {
    match variant {
        "bindings" => binding::add(op),
        "rotating" => {
            op.mutator(
                Hook::new("stamp", [webhook::Target::of::<ConfigMap>()]).only_if("object.metadata.name == 'ledger'"),
                |_| Stamp,
            );
            op.webhook_certificate(|_, certificate| certificate.lifetime(Duration::from_secs(24)));
        }
        _ => add_own_server(op, variant),
    }
}

struct Stamp;

impl Mutator for Stamp {
    type Object = ConfigMap;

    async fn mutate(&self, map: &mut ConfigMap, _: &Request<'_, ConfigMap>, _: &Context) -> Result<Verdict> {
        let data = map.data.get_or_insert_default();
        data.insert("seen".into(), data.get("text").cloned().unwrap_or_default());
        Ok(Verdict::allow())
    }
}

fn add_own_server(op: &mut Operator, variant: &str) {
    let mut certificate = Certificate::new("api");
    if let Ok(seconds) = std::env::var("LIFETIME") {
        certificate = certificate.lifetime(Duration::from_secs(seconds.parse().expect("LIFETIME is in seconds")));
    }
    let targets = [
        BundleTarget::ValidatingWebhooks("checks".into()),
        BundleTarget::MutatingWebhooks("edits".into()),
        BundleTarget::Conversion("gadgets.test.unwedge.dev".into()),
        BundleTarget::ApiService("v1.extra.test.unwedge.dev".into()),
    ];
    let switches = PathBuf::from(std::env::var("SWITCHES").unwrap_or_default());
    let host = if switches.join("upgraded").exists() { "gateway.example.com" } else { "127.0.0.1" };
    let serving = op.certificate(match variant {
        "alone" => certificate.service("gateway").secret("gateway.keys").ca_name("Gateway CA").host(host),
        "published" => targets.into_iter().fold(certificate, Certificate::publish_to),
        "mounted" => certificate.publish_to(targets[0].clone()).mounted(switches),
        "bad-service" => certificate.service("Gateway"),
        "bad-host" => certificate.host("https://example.com"),
        _ => panic!("there is no variant {variant}"),
    });
    op.controller("idle", move |c| {
        let serving = serving.clone();
        c.on_every_replica();
        c.task("handshakes", move || shake_hands(serving.clone()));
        Idle
    });
}

struct Idle;

impl Handler for Idle {
    async fn handle(&self, _: &Context) -> Result<Outcome> {
        Ok(Outcome::Done)
    }
}

/// A TLS server that says what its handle says, and hangs up.
async fn shake_hands(serving: ServingCertificate) -> Result<()> {
    use tokio::io::AsyncWriteExt;

    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(serving.clone()));
    let (tls, listener) = (TlsAcceptor::from(Arc::new(config)), TcpListener::bind("127.0.0.1:0").await?);
    tracing::info!(port = listener.local_addr()?.port(), "shaking hands");
    loop {
        let Ok(mut stream) = tls.accept(listener.accept().await?.0).await else { continue };
        let said = serde_json::json!({
            "valid": serving.is_valid(),
            "published": serving.is_published(),
            "bundle": serving.bundle(),
        });
        stream.write_all(said.to_string().as_bytes()).await.ok();
        stream.shutdown().await.ok();
    }
}
