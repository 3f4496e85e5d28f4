//! Loopback ports that nobody else is given.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use tokio::net::TcpSocket;

/// A port for a server that cannot report the one it got, or that must come back on the same.
///
/// Linux never hands out a port that a socket is bound to, yet lets a server listen there if both sockets set
/// `SO_REUSEADDR`, as Go and tokio do. So there is no race for it, and with no server it refuses connections.
pub(crate) struct Port {
    pub address: SocketAddr,
    _holder: Option<TcpSocket>,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let holder = TcpSocket::new_v4()?;
        holder.set_reuseaddr(true)?;
        holder.bind((Ipv4Addr::LOCALHOST, 0).into()).context("cannot get a port on 127.0.0.1")?;
        Ok(Self { address: holder.local_addr()?, _holder: cfg!(target_os = "linux").then_some(holder) })
    }
}
