//! Takes connections, so that slow or many clients cannot lock out the others.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use futures::{
    FutureExt, StreamExt,
    future::{AbortHandle, abortable},
    stream::FuturesUnordered,
};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};

use crate::{error::Result, health::catch_async};

/// After running out of file descriptors.
const PAUSE: Duration = Duration::from_millis(10);

/// One connection's claim to stay: since when it has been idle, or none while it is being answered.
pub(crate) struct Seat(Mutex<Option<Instant>>);

impl Seat {
    /// Keeps the connection from being dropped for a newer one, until the result is.
    pub fn occupy(&self) -> impl Drop + Send + '_ {
        struct Occupied<'a>(&'a Seat);
        impl Drop for Occupied<'_> {
            fn drop(&mut self) {
                *self.0.0.lock() = Some(Instant::now());
            }
        }
        *self.0.lock() = None;
        Occupied(self)
    }
}

/// Past `limit` connections, the one that has been idle longest makes room. If none is idle, the new one is refused.
///
/// What a client does wrong is the client's problem, so `answer` has no error.
pub(crate) async fn accept<F: Future>(
    listener: &TcpListener,
    limit: usize,
    answer: impl Fn(TcpStream, Arc<Seat>) -> F,
) -> Result<()> {
    let mut connections = FuturesUnordered::new();
    let mut seats = HashMap::<u64, (Arc<Seat>, AbortHandle)>::default();
    loop {
        let accepted = tokio::select! {
            biased;
            Some(ended) = connections.next() => {
                seats.remove(&ended);
                continue;
            }
            accepted = listener.accept() => accepted,
        };
        if accepted.is_err() || seats.len() >= limit {
            let idle = seats.iter().filter_map(|(id, (seat, _))| Some(((*seat.0.lock())?, *id)));
            idle.min().and_then(|(_, id)| seats.remove(&id)).iter().for_each(|(_, handle)| handle.abort());
        }
        match accepted {
            Ok((stream, _)) if seats.len() < limit && stream.set_nodelay(true).is_ok() => {
                let (id, seat) = (crate::unique_id(), Arc::new(Seat(Mutex::new(Some(Instant::now())))));
                let (connection, handle) = abortable(catch_async(answer(stream, seat.clone()).map(|_| Ok(()))));
                connections.push(connection.map(move |_| id));
                seats.insert(id, (seat, handle));
            }
            Ok(_) => {}
            Err(error) if connections.is_empty() => return Err(error.into()),
            Err(_) => tokio::time::sleep(PAUSE).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    const BUSY: u8 = 1;
    const IDLE: u8 = 0;

    async fn echo(mut stream: TcpStream, seat: Arc<Seat>) -> std::io::Result<()> {
        let mut claims = Vec::new();
        loop {
            let said = stream.read_u8().await?;
            claims.extend((said == BUSY).then(|| seat.occupy()));
            stream.write_u8(said).await?;
        }
    }

    #[tokio::test]
    async fn an_idle_connection_makes_room_and_a_busy_one_does_not() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let connect = async || TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let hears = async |stream: &mut TcpStream, say| stream.write_u8(say).await.and(stream.read_u8().await).is_ok();
        let clients = async {
            let (mut busy, mut idle) = (connect().await, connect().await);
            assert!(hears(&mut busy, BUSY).await && hears(&mut idle, IDLE).await);
            let mut newer = connect().await;
            assert!(hears(&mut newer, BUSY).await && !hears(&mut idle, IDLE).await);
            assert!(!hears(&mut connect().await, IDLE).await);
            assert!(hears(&mut busy, BUSY).await && hears(&mut newer, BUSY).await);
        };
        tokio::select! {
            ended = accept(&listener, 2, echo) => panic!("{ended:?}"),
            done = tokio::time::timeout(Duration::from_secs(60), clients) => done.unwrap(),
        }
    }
}
