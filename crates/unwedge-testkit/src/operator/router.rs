//! Stands in for the Service in front of an operator's webhooks.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncWriteExt, copy, copy_bidirectional, sink},
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_util::task::AbortOnDropHandle;

use crate::until;

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Passes each new connection from the API server to the next replica whose `/readyz` answers 200, or closes it if there
/// is none. As with kube-proxy, a connection stays with its replica, whatever becomes of that.
#[derive(Clone)]
pub struct Router {
    address: SocketAddr,
    shared: Arc<Shared>,
    _acceptor: Arc<AbortOnDropHandle<()>>,
}

struct Shared {
    state: Mutex<State>,
    /// Each open connection holds a receiver.
    closing: Mutex<watch::Sender<()>>,
    http: reqwest::Client,
}

#[derive(Default)]
struct State {
    backends: Vec<Weak<Backend>>,
    turn: usize,
    lag: Duration,
}

/// One run of one replica.
pub(super) struct Backend {
    probes: SocketAddr,
    webhooks: SocketAddr,
    terminated: Mutex<Option<Instant>>,
}

impl Backend {
    pub fn note_termination(&self) {
        self.terminated.lock().get_or_insert_with(Instant::now);
    }
}

impl Router {
    pub(super) async fn start(http: reqwest::Client) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, shared) =
            (listener.local_addr()?, Arc::new(Shared { state: Mutex::default(), closing: Mutex::default(), http }));
        Ok(Self {
            address,
            _acceptor: AbortOnDropHandle::new(tokio::spawn(shared.clone().accept(listener))).into(),
            shared,
        })
    }

    /// Where the API server connects.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Goes on routing to a replica for this long after its SIGTERM, as a cluster does until its endpoints have caught
    /// up. Default: not at all.
    pub fn lag(&self, lag: Duration) {
        self.shared.state.lock().lag = lag;
    }

    /// Closes every open connection, so that the next call makes a new one, with a new handshake. It returns once the
    /// API server has let go of them. Call it between requests: one that is under way fails.
    pub async fn reconnect(&self) -> Result<()> {
        let closing = std::mem::take(&mut *self.shared.closing.lock());
        closing.send_replace(());
        until("the API server to close its connections", async || Ok(closing.is_closed())).await
    }

    /// It is routed to for as long as the result is kept.
    pub(super) fn add(&self, probes: SocketAddr, webhooks: SocketAddr) -> Arc<Backend> {
        let backend = Arc::new(Backend { probes, webhooks, terminated: Mutex::default() });
        self.shared.state.lock().backends.push(Arc::downgrade(&backend));
        backend
    }
}

impl Shared {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(_) = connections.next() => {}
                accepted = listener.accept() => connections.extend(accepted.map(|(caller, _)| self.relay(caller))),
            }
        }
    }

    async fn relay(&self, mut caller: TcpStream) -> io::Result<()> {
        let mut closing = self.closing.lock().subscribe();
        let mut replica = TcpStream::connect(self.choose().await.ok_or(io::ErrorKind::ConnectionRefused)?).await?;
        caller.set_nodelay(true)?;
        replica.set_nodelay(true)?;
        tokio::select! {
            ended = copy_bidirectional(&mut caller, &mut replica) => return ended.map(drop),
            _ = closing.changed() => {}
        }
        caller.shutdown().await?;
        copy(&mut caller, &mut sink()).await.map(drop)
    }

    async fn choose(&self) -> Option<SocketAddr> {
        let (backends, lag) = {
            let mut state = self.state.lock();
            state.backends.retain(|backend| backend.strong_count() > 0);
            state.turn += 1;
            let mut backends: Vec<_> = state.backends.iter().filter_map(Weak::upgrade).collect();
            let first = state.turn.checked_rem(backends.len())?;
            backends.rotate_left(first);
            (backends, state.lag)
        };
        for backend in backends {
            let is_ready = async || {
                let probe = self.http.get(format!("http://{}/readyz", backend.probes)).timeout(PROBE_TIMEOUT);
                probe.send().await.is_ok_and(|reply| reply.status() == 200)
            };
            let terminated = *backend.terminated.lock();
            if terminated.is_some_and(|at| at.elapsed() < lag) || is_ready().await {
                return Some(backend.webhooks);
            }
        }
        None
    }
}
