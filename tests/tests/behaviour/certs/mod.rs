//! Certificates: issued, mended, renewed, published and mounted. And bindings, whose webhook has one.

mod bindings;
mod issuing;
mod publishing;
mod rotation;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use serde_json::Value;
use tokio::{io::AsyncReadExt, net::TcpStream};
use tokio_rustls::TlsConnector;
use unwedge::certs::rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, pem::PemObject},
};
use unwedge_testkit::TestOperator;

fn secrets(operator: &TestOperator) -> Api<Secret> {
    Api::namespaced(operator.client(), operator.namespace())
}

async fn stored(operator: &TestOperator, secret: &str) -> Result<BTreeMap<String, String>> {
    let data = secrets(operator).get(secret).await?.data.unwrap_or_default();
    data.into_iter().map(|(key, value)| Ok((key, String::from_utf8(value.0)?))).collect()
}

fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect()
}

/// Connects as a caller that trusts `bundle`. Returns the certificate, and what the operator's handle says.
async fn shake_hands(operator: &TestOperator, host: &str, bundle: &str) -> Result<(CertificateDer<'static>, Value)> {
    let port = operator.logs().iter().find_map(|line| line["port"].as_u64()).context("it does not listen yet")?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(bundle));
    let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let stream = TcpStream::connect(("127.0.0.1", port.try_into()?)).await?;
    let mut stream = TlsConnector::from(Arc::new(config)).connect(host.to_owned().try_into()?, stream).await?;
    let mut said = String::new();
    stream.read_to_string(&mut said).await?;
    let leaf = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).context("no certificate")?;
    Ok((leaf.clone().into_owned(), serde_json::from_str(&said)?))
}
