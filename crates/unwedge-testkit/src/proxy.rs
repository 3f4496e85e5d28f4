//! A TCP proxy that misbehaves on request.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpSocket, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use crate::host::Port;

const CHUNK_BYTES: usize = 16 * 1024;
const CHUNKS_IN_FLIGHT: usize = 256;

/// Which way bytes travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Requests.
    ToServer,
    /// Answers and watch events.
    ToClient,
}

/// Stands between a client and a server on loopback, and passes bytes on unread until it is told otherwise.
///
/// A *frozen* connection stays open, but nothing crosses it either way, not even its closing.
pub struct Proxy {
    port: Port,
    upstream: SocketAddr,
    state: Arc<Mutex<State>>,
    acceptor: Mutex<Option<AbortOnDropHandle<()>>>,
}

#[derive(Default)]
struct State {
    connections: Vec<Connection>,
    accepted: usize,
    faults: Faults,
}

#[derive(Default)]
struct Faults {
    freeze_new: bool,
    /// The budget of new connections, until any one has spent its own.
    race: Option<(Direction, usize)>,
    to_server: Lane,
    to_client: Lane,
}

#[derive(Clone, Copy, Default)]
struct Lane {
    delay: Duration,
    bytes_per_second: Option<u32>,
}

/// How many more bytes one connection carries in one direction before it freezes.
type Budget = Arc<Mutex<Option<(Direction, usize)>>>;

struct Connection {
    frozen: watch::Sender<bool>,
    budget: Budget,
    task: AbortOnDropHandle<()>,
}

impl Proxy {
    /// Listens on a free port, and forwards to `upstream`. It needs a tokio runtime.
    pub fn start(upstream: SocketAddr) -> Result<Self> {
        let proxy = Self { port: Port::reserve()?, upstream, state: Arc::default(), acceptor: Mutex::default() };
        proxy.restore()?;
        Ok(proxy)
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    /// Closes every open connection. New ones pass.
    pub fn cut(&self) {
        self.state.lock().connections.clear();
    }

    /// Closes every open connection, and refuses new ones until [`restore`](Self::restore).
    pub async fn refuse(&self) {
        let acceptor = self.acceptor.lock().take();
        if let Some(acceptor) = acceptor {
            acceptor.abort();
            acceptor.await.ok();
        }
        self.cut();
    }

    /// Freezes every open connection, as a NAT that forgot them would. New ones pass.
    pub fn black_hole_existing(&self) {
        self.set_frozen(true);
    }

    /// Freezes every open connection, and new ones until [`restore`](Self::restore).
    pub fn black_hole_all(&self) {
        self.state.lock().faults.freeze_new = true;
        self.set_frozen(true);
    }

    /// Freezes the first connection, open or new, that carries more than this many further bytes in that direction.
    pub fn freeze_after(&self, direction: Direction, bytes: usize) {
        let mut state = self.state.lock();
        state.faults.race = Some((direction, bytes));
        state.set_budgets(Some((direction, bytes)));
    }

    /// The same for each connection that is open now, by itself. An operator renews its Leases on one connection
    /// while it writes on another, and this is sure to catch both.
    pub fn freeze_each_after(&self, direction: Direction, bytes: usize) {
        self.state.lock().set_budgets(Some((direction, bytes)));
    }

    /// Makes everything in that direction arrive this much later.
    pub fn delay(&self, direction: Direction, delay: Duration) {
        self.state.lock().faults.lane(direction).delay = delay;
    }

    /// Limits each connection's rate in that direction.
    pub fn slow(&self, direction: Direction, bytes_per_second: u32) {
        self.state.lock().faults.lane(direction).bytes_per_second = Some(bytes_per_second.max(1));
    }

    /// Lifts every fault. Frozen connections stay frozen, since a client must find those out by itself.
    pub fn restore(&self) -> Result<()> {
        self.state.lock().lift_faults();
        let mut acceptor = self.acceptor.lock();
        if acceptor.is_none() {
            let socket = TcpSocket::new_v4()?;
            socket.set_reuseaddr(true)?;
            socket.bind(self.address())?;
            let accepting = accept(socket.listen(1024)?, self.upstream, self.state.clone());
            *acceptor = Some(AbortOnDropHandle::new(tokio::spawn(accepting)));
        }
        Ok(())
    }

    /// Lets frozen connections carry on, with nothing lost.
    pub fn thaw(&self) {
        self.set_frozen(false);
    }

    /// How many connections are frozen.
    pub fn frozen(&self) -> usize {
        let is_frozen = |connection: &&Connection| *connection.frozen.borrow() && !connection.task.is_finished();
        self.state.lock().connections.iter().filter(is_frozen).count()
    }

    /// How many connections clients have made so far.
    pub fn accepted(&self) -> usize {
        self.state.lock().accepted
    }

    fn set_frozen(&self, frozen: bool) {
        for connection in &self.state.lock().connections {
            connection.frozen.send_replace(frozen);
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        // Their tasks hold the state that holds them.
        self.cut();
    }
}

impl State {
    fn set_budgets(&mut self, budget: Option<(Direction, usize)>) {
        self.connections.iter().for_each(|connection| *connection.budget.lock() = budget);
    }

    fn lift_faults(&mut self) {
        self.faults = Faults::default();
        self.set_budgets(None);
    }
}

impl Faults {
    fn lane(&mut self, direction: Direction) -> &mut Lane {
        match direction {
            Direction::ToServer => &mut self.to_server,
            Direction::ToClient => &mut self.to_client,
        }
    }
}

async fn accept(listener: TcpListener, upstream: SocketAddr, shared: Arc<Mutex<State>>) {
    loop {
        let Ok((client, _)) = listener.accept().await else {
            sleep(Duration::from_millis(10)).await;
            continue;
        };
        let mut state = shared.lock();
        let frozen = watch::Sender::new(state.faults.freeze_new);
        let budget = Arc::new(Mutex::new(state.faults.race));
        let link = Link { state: shared.clone(), frozen: frozen.clone(), budget: budget.clone() };
        // A connection that fails just closes, which tells both ends.
        let task = tokio::spawn(async move { link.relay(client, upstream).await.unwrap_or(()) });
        state.accepted += 1;
        state.connections.retain(|connection| !connection.task.is_finished());
        state.connections.push(Connection { frozen, budget, task: AbortOnDropHandle::new(task) });
    }
}

/// One connection's view of the proxy.
struct Link {
    state: Arc<Mutex<State>>,
    frozen: watch::Sender<bool>,
    budget: Budget,
}

impl Link {
    /// How many of these bytes may go now, and whether the connection freezes after them.
    fn admit(&self, direction: Direction, waiting: usize) -> (usize, bool) {
        let mut state = self.state.lock();
        // A slow line trickles, and does not fall silent between large chunks.
        let rate = state.faults.lane(direction).bytes_per_second;
        let bytes = waiting.min(rate.map_or(usize::MAX, |rate| rate.div_ceil(20) as usize));
        let budget = self.budget.lock().take_if(|(it, _)| *it == direction);
        let Some((_, left)) = budget else { return (bytes, false) };
        if left >= bytes {
            *self.budget.lock() = Some((direction, left - bytes));
        } else if state.faults.race.take().is_some() {
            state.set_budgets(None);
        }
        (bytes.min(left), left < bytes)
    }

    async fn relay(&self, mut client: TcpStream, upstream: SocketAddr) -> io::Result<()> {
        self.thawed().await;
        let mut server = TcpStream::connect(upstream).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        let requests = self.pump(Direction::ToServer, from_client, to_server);
        let ended = tokio::try_join!(requests, self.pump(Direction::ToClient, from_server, to_client));
        self.thawed().await;
        ended.map(drop)
    }

    async fn pump(&self, direction: Direction, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let lane = || *self.state.lock().faults.lane(direction);
        // Reading goes on while earlier chunks wait, so that delays do not add up.
        let (sender, mut in_flight) = mpsc::channel(CHUNKS_IN_FLIGHT);
        let read = async move {
            let mut buffer = vec![0; CHUNK_BYTES];
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                sender.send((Instant::now() + lane().delay, buffer[..length].to_vec())).await.ok();
            }
            Ok(())
        };
        let write = async {
            while let Some((due, chunk)) = in_flight.recv().await {
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                let mut rest = &chunk[..];
                while !rest.is_empty() {
                    self.thawed().await;
                    let (bytes, freezes) = self.admit(direction, rest.len());
                    if let Some(rate) = lane().bytes_per_second {
                        sleep(Duration::from_secs(bytes as u64) / rate).await;
                    }
                    to.write_all(&rest[..bytes]).await?;
                    rest = &rest[bytes..];
                    if freezes {
                        self.frozen.send_replace(true);
                    }
                }
            }
            self.thawed().await;
            to.shutdown().await
        };
        tokio::try_join!(read, write).map(drop)
    }

    async fn thawed(&self) {
        self.frozen.subscribe().wait_for(|frozen| !frozen).await.ok();
    }
}
