use std::{io::ErrorKind, time::Duration};

use anyhow::Result;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    time::{Instant, timeout},
};
use unwedge_testkit::{Direction, Proxy, until};

struct Wire {
    proxy: Proxy,
    listener: TcpListener,
}

impl Wire {
    async fn new() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        Ok(Self { proxy: Proxy::start(listener.local_addr()?)?, listener })
    }

    /// The client's end and the server's.
    async fn connect(&self) -> Result<(TcpStream, TcpStream)> {
        let mut client = TcpStream::connect(self.proxy.address()).await?;
        let (mut server, _) = self.listener.accept().await?;
        client.write_all(b"hi").await?;
        assert_eq!(read(&mut server, 2).await?, b"hi");
        Ok((client, server))
    }
}

async fn read(stream: &mut TcpStream, length: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}

async fn is_silent(stream: &mut TcpStream) -> bool {
    timeout(Duration::from_millis(200), stream.read_u8()).await.is_err()
}

#[tokio::test]
async fn refusing_closes_connections_and_the_port_until_restored() -> Result<()> {
    let wire = Wire::new().await?;
    let (mut client, _server) = wire.connect().await?;
    wire.proxy.refuse().await;
    assert!(client.read_u8().await.is_err());
    assert_eq!(TcpStream::connect(wire.proxy.address()).await.unwrap_err().kind(), ErrorKind::ConnectionRefused);
    wire.proxy.restore()?;
    wire.connect().await?;
    assert_eq!(wire.proxy.accepted(), 2);
    Ok(())
}

#[tokio::test]
async fn a_black_hole_hides_bytes_and_closing_until_thawed() -> Result<()> {
    let wire = Wire::new().await?;
    let (mut client, mut server) = wire.connect().await?;
    wire.proxy.black_hole_existing();
    server.write_all(b"bye").await?;
    drop(server);
    wire.connect().await?;
    assert!(is_silent(&mut client).await);
    wire.proxy.thaw();
    let mut rest = Vec::new();
    client.read_to_end(&mut rest).await?;
    assert_eq!(rest, b"bye");
    Ok(())
}

#[tokio::test]
async fn a_connection_made_into_a_black_hole_stays_there() -> Result<()> {
    let wire = Wire::new().await?;
    wire.proxy.black_hole_all();
    let mut lost = TcpStream::connect(wire.proxy.address()).await?;
    lost.write_all(b"no").await?;
    until("the connection to be taken", async || Ok(wire.proxy.frozen() == 1)).await?;
    wire.proxy.restore()?;
    wire.connect().await?;
    assert!(is_silent(&mut lost).await);
    Ok(())
}

#[tokio::test]
async fn a_freeze_comes_at_the_exact_byte_of_one_connection_and_only_once() -> Result<()> {
    let wire = Wire::new().await?;
    let (mut other_client, mut other_server) = wire.connect().await?;
    wire.proxy.freeze_after(Direction::ToClient, 4);
    other_server.write_all(b"xyz").await?;
    assert_eq!(read(&mut other_client, 3).await?, b"xyz");
    let (mut client, mut server) = wire.connect().await?;
    server.write_all(b"abcdefgh").await?;
    assert_eq!(read(&mut client, 4).await?, b"abcd");
    assert!(is_silent(&mut client).await);
    let (mut client, mut server) = wire.connect().await?;
    server.write_all(b"abcdefgh").await?;
    assert_eq!(read(&mut client, 8).await?, b"abcdefgh");
    other_server.write_all(b"xyz").await?;
    assert_eq!(read(&mut other_client, 3).await?, b"xyz");
    Ok(())
}

#[tokio::test]
async fn traffic_can_be_delayed_and_slowed() -> Result<()> {
    let wire = Wire::new().await?;
    let (mut client, mut server) = wire.connect().await?;
    wire.proxy.delay(Direction::ToServer, Duration::from_millis(200));
    wire.proxy.slow(Direction::ToServer, 10_000);
    let start = Instant::now();
    client.write_all(&[7; 3000]).await?;
    assert_eq!(read(&mut server, 3000).await?, [7; 3000]);
    assert!(start.elapsed() >= Duration::from_millis(500));
    Ok(())
}
