//! The two hostile tenants. They are a process of their own, so that they can run at idle priority.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use switchyard_conformance::{Inlet, Message};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep};

pub(crate) const NEIGHBOURS: &str = "hostile-neighbours";
const SECOND: Duration = Duration::from_secs(1);
/// Each aims at the quota and never makes up for a late request, hence one more than ten.
const SENDERS: usize = 11;
/// A third of the connections each stay silent, drip a head and drip a body.
const OPENINGS: [&str; 3] = [
    "",
    "POST /slow/default HTTP/1.1\r\nHost: slow\r\nX-Slow: ",
    "POST /slow/default HTTP/1.1\r\nHost: slow\r\nContent-Length: 10000\r\n\r\n",
];

#[derive(Parser)]
struct Neighbours {
    /// The ingress's, on loopback.
    port: u16,
    #[arg(value_parser = clap::value_parser!(u32).range(1..1_000_000_000))]
    quota: u32,
    held: u32,
}

/// Runs until the server is gone.
pub(crate) async fn run_neighbours() -> Result<()> {
    let Neighbours { port, quota, held } = Neighbours::parse_from(std::env::args_os().skip(1));
    let ingress = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let mut tasks = JoinSet::new();
    for (number, opening) in (0..held).zip(OPENINGS.into_iter().cycle()) {
        // Spread over a second, as the bytes of separate clients would be.
        tasks.spawn(hold(ingress, opening, SECOND * number / held));
    }
    sleep(SECOND).await;
    for _ in 0..SENDERS {
        tasks.spawn(send(ingress, quota));
    }
    println!("sending");
    tasks.join_next().await.unwrap_or(Ok(Ok(())))?
}

async fn send(ingress: SocketAddr, per_second: u32) -> Result<()> {
    let inlet = Inlet::new(format!("http://{ingress}/loud/default"));
    let event = Message::event("1").without("partitionkey").with_body("application/json", "{}");
    let mut turns = interval(SECOND / per_second);
    turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        turns.tick().await;
        // The server may close a connection that it refuses. Only its end stops the sender.
        if inlet.post(event.clone()).await.is_err() {
            TcpStream::connect(ingress).await?;
        }
    }
}

/// Holds a connection, and replaces it once the server has answered or closed it.
async fn hold(ingress: SocketAddr, opening: &str, delay: Duration) -> Result<()> {
    sleep(delay).await;
    let drip = if opening.is_empty() { "" } else { "x" };
    loop {
        let (mut stream, mut next) = (TcpStream::connect(ingress).await?, opening);
        loop {
            let written = stream.write_all(std::mem::replace(&mut next, drip).as_bytes()).await;
            sleep(SECOND).await;
            let is_silent =
                stream.try_read(&mut [0]).is_err_and(|it| it.kind() == ErrorKind::WouldBlock);
            if written.is_err() || !is_silent {
                break;
            }
        }
    }
}
