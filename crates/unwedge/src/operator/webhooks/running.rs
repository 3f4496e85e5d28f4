//! The webhooks of an operator that has some.

use std::{
    net::TcpListener,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use tokio_rustls::TlsAcceptor;

use super::{Needs, Service};
use crate::{
    certs::ServingCertificate,
    controller::Env,
    error::Result,
    health::{Task, supervise},
    operator::vitals::Check,
    status::SubjectKind,
    webhook::server::Server,
};

pub(super) struct Running {
    env: Arc<Env>,
    server: Arc<Server>,
    certificate: ServingCertificate,
    had_certificate: AtomicBool,
    clients: Option<Arc<dyn ClientCertVerifier>>,
    needs: Needs,
    /// How long a drain waits for another call. Unset if nothing listens.
    quiet: OnceLock<Duration>,
}

impl Running {
    pub fn new(
        env: Arc<Env>,
        server: Server,
        certificate: ServingCertificate,
        clients: Option<Arc<dyn ClientCertVerifier>>,
        needs: Needs,
    ) -> Self {
        let (had_certificate, quiet) = Default::default();
        Self { env, server: Arc::new(server), certificate, had_certificate, clients, needs, quiet }
    }
}

impl Service for Running {
    fn serve(&self, listener: TcpListener, quiet: Duration) -> Result<Task> {
        tracing::info!(endpoint = "webhooks", address = %listener.local_addr()?, "listening");
        self.quiet.get_or_init(|| quiet);
        let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(self.clients.clone().unwrap_or_else(WebPkiClientVerifier::no_client_auth))
            .with_cert_resolver(Arc::new(self.certificate.clone()));
        // The API server resumes no sessions.
        config.send_tls13_tickets = 0;
        let (listener, tls) =
            (Arc::new(tokio::net::TcpListener::from_std(listener)?), TlsAcceptor::from(Arc::new(config)));
        let (server, flag) =
            (self.server.clone(), self.env.health.flag(SubjectKind::Task, None, "webhook-server".into()));
        Ok(supervise(flag, move || {
            let (server, listener, tls) = (server.clone(), listener.clone(), tls.clone());
            async move { server.serve(&listener, &tls).await }
        }))
    }

    fn readiness(&self) -> Option<Vec<Check>> {
        self.quiet.get()?;
        self.had_certificate.fetch_or(self.certificate.is_valid(), Relaxed);
        let certificate = (!self.had_certificate.load(Relaxed)).then_some("NoCertificate");
        Some(vec![("certificate", certificate), ("webhooks", self.server.unreadiness())])
    }

    fn drain(&self) -> BoxFuture<'_, ()> {
        match self.quiet.get() {
            Some(&quiet) => self.server.drain(quiet).boxed(),
            None => std::future::ready(()).boxed(),
        }
    }

    fn needs(&self) -> &Needs {
        &self.needs
    }
}
