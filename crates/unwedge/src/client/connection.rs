//! Connections to the server: through a proxy if need be, HTTP/2 with pings where it is spoken.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use futures::FutureExt;
use http::{Request, Response, Uri, header};
use hyper::{
    body::Incoming,
    rt::{Read, ReadBufCursor, Write},
};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{
                Connected, Connection, HttpConnector,
                proxy::{SocksV5, Tunnel},
            },
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use kube::{
    Config,
    client::{Body, ConfigExt},
};
use parking_lot::Mutex;
use tokio::{io::BufReader, net::TcpStream};
use tower::{ServiceExt, service_fn, util::BoxCloneSyncService};

use crate::error::BoxError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PING_EVERY: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(8);
/// The server allows 100 streams a connection, and the 101st would wait in silence for a watch to end.
const STREAMS_PER_CONNECTION: usize = 80;
const STREAM_WINDOW: u32 = 512 << 10;
/// rustls asks for 4 KiB at a time, which would take three system calls for one Pod.
const READ_BYTES: usize = 64 << 10;

type Socket = MaybeHttpsStream<TokioIo<TcpStream>>;
type Dialer<T> = BoxCloneSyncService<Uri, T, BoxError>;
type Secured = MaybeHttpsStream<Stream>;
type Pool = legacy::Client<Dialer<Secured>, Body>;

pub(super) struct Connections {
    dialer: Dialer<Secured>,
    /// Each holds one HTTP/2 connection. Its reference count is the number of requests on it.
    pools: Mutex<Vec<Arc<Pool>>>,
    /// HTTP/1.1 alone, for exec, attach and port-forward.
    upgrades: Pool,
}

/// Keeps a request's place on its connection. It travels in the response's extensions.
#[derive(Clone)]
pub(super) struct Seat(#[expect(dead_code, reason = "held for its count")] Arc<Pool>);

impl Connections {
    pub fn new(config: &Config) -> Result<Self, BoxError> {
        let (tls, socket) = (config.rustls_client_config()?, socket_dialer(config)?.map_response(Stream::new));
        let dialer = |http2: bool| -> Result<_, BoxError> {
            let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
            if let Some(name) = &config.tls_server_name {
                builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?));
            }
            let builder = builder.enable_http1();
            let https = match http2 {
                true => builder.enable_http2().wrap_connector(socket.clone()),
                false => builder.wrap_connector(socket.clone()),
            };
            Ok(Dialer::new(service_fn(move |uri| {
                let connecting = tokio::time::timeout(CONNECT_TIMEOUT, https.clone().oneshot(uri));
                connecting.map(|connected| {
                    let timed_out = |_| format!("no connection within {CONNECT_TIMEOUT:?}");
                    connected.map_err(timed_out)?
                })
            })))
        };
        Ok(Self { dialer: dialer(true)?, pools: Mutex::default(), upgrades: pool(dialer(false)?) })
    }

    pub async fn send(&self, request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        if request.headers().contains_key(header::UPGRADE) {
            return Ok(self.upgrades.request(request).await?);
        }
        let pool = self.pool_with_room();
        let mut response = pool.request(request).await?;
        response.extensions_mut().insert(Seat(pool));
        Ok(response)
    }

    fn pool_with_room(&self) -> Arc<Pool> {
        let mut pools = self.pools.lock();
        pools.iter().find(|pool| Arc::strong_count(pool) <= STREAMS_PER_CONNECTION).cloned().unwrap_or_else(|| {
            let added = Arc::new(pool(self.dialer.clone()));
            pools.push(added.clone());
            added
        })
    }
}

fn pool(dialer: Dialer<Secured>) -> Pool {
    legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_idle_timeout(None)
        .http2_keep_alive_interval(PING_EVERY)
        .http2_keep_alive_timeout(PING_TIMEOUT)
        .http2_keep_alive_while_idle(true)
        // What has arrived and is not yet read stays in memory, so a list must not run far ahead of its reader.
        .http2_initial_stream_window_size(STREAM_WINDOW)
        // Answers that nobody reads, as when they are passed on to a slow client, must not starve the others.
        .http2_initial_connection_window_size(STREAM_WINDOW * STREAMS_PER_CONNECTION as u32)
        // Most objects then arrive in one piece.
        .http2_max_frame_size(128 << 10)
        .build(dialer)
}

fn socket_dialer(config: &Config) -> Result<Dialer<Socket>, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // HTTP/1.1 has no pings.
    tcp.set_keepalive(Some(PING_EVERY));
    tcp.set_keepalive_interval(Some(PING_TIMEOUT / 4));
    tcp.set_keepalive_retries(Some(4));

    let Some(url) = &config.proxy_url else {
        return Ok(Dialer::new(tcp.map_response(Socket::Http).map_err(BoxError::from)));
    };
    let proxy = Matcher::builder().all(url.to_string()).build_lossy().intercept(&config.cluster_url);
    let proxy = proxy.ok_or("the proxy URL must start with http://, https:// or socks5://")?;
    if proxy.uri().scheme_str().is_some_and(|scheme| scheme.starts_with("socks5")) {
        let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        return Ok(Dialer::new(socks.map_response(Socket::Http).map_err(BoxError::from)));
    }
    let mut tunnel = Tunnel::new(proxy.uri().clone(), config.rustls_https_connector_with_connector(tcp)?);
    if let Some(auth) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(auth.clone());
    }
    Ok(Dialer::new(tunnel.map_err(BoxError::from)))
}

/// When a connection was last heard from. hyper reports a ping that went unanswered like any reset, and only this
/// tells an outage of many seconds from a routine reconnect.
#[derive(Clone)]
pub(crate) struct Pulse(Arc<Mutex<[Instant; 2]>>);

impl Pulse {
    fn new() -> Self {
        Self(Arc::new(Mutex::new([Instant::now(); 2])))
    }

    fn beat(&self) {
        let mut beats = self.0.lock();
        *beats = [beats[1], Instant::now()];
    }

    /// The last beat may be the end of the connection itself, so the gap before it counts too.
    pub fn had_stopped(&self) -> bool {
        let [before, last] = *self.0.lock();
        last.elapsed().max(last - before) > PING_EVERY * 2
    }

    pub fn last_heard(&self) -> Instant {
        let [before, last] = *self.0.lock();
        if last - before > PING_EVERY * 2 { before } else { last }
    }
}

/// What TLS runs over.
struct Stream {
    inner: TokioIo<BufReader<TokioIo<Socket>>>,
    pulse: Pulse,
}

impl Stream {
    fn new(socket: Socket) -> Self {
        Self { inner: TokioIo::new(BufReader::with_capacity(READ_BYTES, TokioIo::new(socket))), pulse: Pulse::new() }
    }
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new().extra(self.pulse.clone())
    }
}

impl Read for Stream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        let result = ready!(Pin::new(&mut self.inner).poll_read(cx, buf));
        self.pulse.beat();
        Poll::Ready(result)
    }
}

impl Write for Stream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.inner.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}
