//! A loopback relay that makes the API server seem far away. It passes TLS through, so handshakes take their round trips too.

use anyhow::Result;
use std::{net::SocketAddr, thread, time::Duration};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::{mpsc, oneshot},
    time::{Instant, sleep, sleep_until},
};

/// It stops when dropped.
pub(crate) struct Relay {
    pub(crate) address: SocketAddr,
    _stop: oneshot::Sender<()>,
}

impl Relay {
    /// On a thread of its own, so that the driver's other work adds no delay.
    pub(crate) fn start(server: SocketAddr, round_trip: Duration) -> Result<Self> {
        let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        let (address, (stop, stopped)) = (listener.local_addr()?, oneshot::channel());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.spawn(accept(listener, server, round_trip));
        thread::spawn(move || runtime.block_on(stopped));
        Ok(Self { address, _stop: stop })
    }
}

async fn accept(listener: std::net::TcpListener, server: SocketAddr, round_trip: Duration) -> Result<()> {
    let listener = TcpListener::from_std(listener)?;
    loop {
        tokio::spawn(relay(listener.accept().await?.0, server, round_trip));
    }
}

async fn relay(client: TcpStream, server: SocketAddr, round_trip: Duration) -> Result<()> {
    // TCP's own handshake.
    sleep(round_trip).await;
    let server = TcpStream::connect(server).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) = (client.into_split(), server.into_split());
    tokio::try_join!(pass_on(from_client, to_server, round_trip / 2), pass_on(from_server, to_client, round_trip / 2))?;
    Ok(())
}

/// Reads ahead, so that the delays of successive chunks do not add up.
async fn pass_on(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) -> Result<()> {
    let (sender, mut chunks) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 64 << 10];
        while let length @ 1.. = from.read(&mut buffer).await? {
            sender.send((Instant::now() + delay, buffer[..length].to_vec()))?;
        }
        anyhow::Ok(())
    };
    let write = async move {
        while let Some((due, chunk)) = chunks.recv().await {
            sleep_until(due).await;
            to.write_all(&chunk).await?;
        }
        anyhow::Ok(())
    };
    tokio::try_join!(read, write).map(drop)
}
