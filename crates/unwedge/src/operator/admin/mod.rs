//! The HTTP endpoints for kubelets, Prometheus and people.

mod gauges;
mod page;
mod probes;
mod reviews;
mod routes;
mod server;

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
    sync::Arc,
};

use prometheus_client::registry::Registry;
use reviews::Reviews;
use routes::{Access, Routes};

use super::{
    args::{Address, PLAIN_PORT, RunArgs},
    vitals::Vitals,
};
use crate::{
    error::{Error, Result},
    health::{Task, supervise},
    status::SubjectKind,
};

pub(super) const PROBE_PORT: u16 = 8081;
pub(super) const METRICS_PORT: u16 = 8443;

pub(super) struct Listeners(Vec<(&'static str, Access, TcpListener)>);

impl Listeners {
    pub fn bind(args: &RunArgs, is_in_cluster: bool) -> Result<Self> {
        let usual = if is_in_cluster { Address::AllInterfaces(METRICS_PORT) } else { Address::loopback(PLAIN_PORT) };
        let metrics = args.metrics_bind_address.unwrap_or(usual);
        let access = Access::for_metrics(metrics.is_loopback(), args.metrics_secure);
        let local = args.local_bind_address.unwrap_or(metrics.local_beside());
        let wanted = [
            ("probes", "--health-probe-bind-address", args.health_probe_bind_address, Access::Probes),
            ("metrics", "--metrics-bind-address", metrics, access),
            (
                "local",
                "--local-bind-address",
                if access == Access::Open { Address::Nowhere } else { local },
                Access::Open,
            ),
        ];
        let mut listeners = Vec::new();
        for (name, flag, address, access) in wanted {
            listeners.extend(listen(address, flag)?.map(|listener| (name, access, listener)));
        }
        Ok(Self(listeners))
    }

    /// Starts serving on the current runtime.
    pub fn serve(self, vitals: &Arc<Vitals>, own_metrics: Registry) -> Result<Vec<Task>> {
        let reviews = Reviews::new(vitals.env.client.apart());
        let routes = Arc::new(Routes { vitals: vitals.clone(), reviews, own_metrics });
        let mut tasks = Vec::new();
        for (endpoint, access, listener) in self.0 {
            tracing::info!(endpoint, address = %listener.local_addr()?, "listening");
            let (listener, routes) = (Arc::new(tokio::net::TcpListener::from_std(listener)?), routes.clone());
            let tls = (access == Access::Reviewed).then(server::self_signed).transpose()?;
            let flag = vitals.env.health.flag(SubjectKind::Task, None, format!("{endpoint}-server").into());
            tasks.push(supervise(flag, move || server::serve(listener.clone(), tls.clone(), routes.clone(), access)));
        }
        Ok(tasks)
    }
}

/// None for nowhere. `flag` is what chose the address.
pub(super) fn listen(address: Address, flag: &str) -> Result<Option<TcpListener>> {
    let (bound, shown) = match address {
        Address::Nowhere => return Ok(None),
        Address::At(address) => (TcpListener::bind(address), address.to_string()),
        Address::AllInterfaces(port) => (bind_all(port), format!(":{port}")),
    };
    let listener = bound.map_err(|error| {
        Error::internal(error).within(format!("cannot listen on {shown}")).fix(format!("choose another {flag}"))
    })?;
    listener.set_nonblocking(true)?;
    Ok(Some(listener))
}

/// IPv6's wildcard takes IPv4 too, but a host may have no IPv6.
fn bind_all(port: u16) -> io::Result<TcpListener> {
    TcpListener::bind(&[SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)), (Ipv4Addr::UNSPECIFIED, port).into()][..])
}
