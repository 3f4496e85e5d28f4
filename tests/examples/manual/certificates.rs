use std::sync::Arc;

use unwedge::{
    Operator,
    certs::{
        Certificate,
        rustls::{ConfigBuilder, ServerConfig, server::WantsServerCert},
    },
};

fn serve(op: &mut Operator, builder: ConfigBuilder<ServerConfig, WantsServerCert>) {
    let serving = op.certificate(Certificate::new("api").service("gateway").ca_name("Gateway CA"));
    let tls = builder.with_cert_resolver(Arc::new(serving));
}
