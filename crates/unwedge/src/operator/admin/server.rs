//! A small HTTP server that slow or many clients cannot hold up.

use std::{convert::Infallible, sync::Arc, time::Duration};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustls::{ServerConfig, crypto::aws_lc_rs, pki_types::PrivatePkcs8KeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use super::routes::{Access, Routes};
use crate::{error::Result, listener};

/// Past this many the oldest is dropped, so that idle ones cannot lock out a probe.
const MAX_CONNECTIONS: usize = 256;
/// One connection is one request.
const CONNECTION_DEADLINE: Duration = Duration::from_secs(15);
const MAX_HEADER_BYTES: usize = 64 << 10;

pub(super) async fn serve(
    listener: Arc<TcpListener>,
    tls: Option<TlsAcceptor>,
    routes: Arc<Routes>,
    access: Access,
) -> Result<()> {
    let answer = |stream, _| tokio::time::timeout(CONNECTION_DEADLINE, answer(stream, tls.as_ref(), &routes, access));
    listener::accept(&listener, MAX_CONNECTIONS, answer).await
}

async fn answer(stream: TcpStream, tls: Option<&TlsAcceptor>, routes: &Routes, access: Access) -> Option<()> {
    let stream = match tls {
        Some(tls) => Either::Left(tls.accept(stream).await.ok()?),
        None => Either::Right(stream),
    };
    let service = service_fn(|request: http::Request<_>| async move {
        Ok::<_, Infallible>(routes.answer(access, request.into_parts().0).await)
    });
    http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(stream), service)
        .await
        .ok()
}

pub(super) fn self_signed() -> Result<TlsAcceptor> {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![made.cert.der().clone()],
            PrivatePkcs8KeyDer::from(made.signing_key.serialize_der()).into(),
        )?;
    Ok(Arc::new(config).into())
}
