//! Where subscribers listen, and the address at which a Broker finds them.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use tokio::net::TcpSocket;

use super::ClosedPort;

tokio::task_local! {
    static REACH: Reach;
}

/// Each subscriber has a port of its own, which is the same on both addresses.
#[derive(Clone, Debug)]
pub struct Reach {
    pub listen: IpAddr,
    /// A name or an IP address, without brackets.
    pub host: String,
    /// With none, the system chooses.
    pub ports: Option<RangeInclusive<u16>>,
}

impl Reach {
    /// Applies to the subscribers that `work` starts in its own task.
    pub async fn scope<T>(self, work: impl Future<Output = T>) -> T {
        REACH.scope(self, work).await
    }

    pub(crate) fn current() -> Self {
        REACH.try_with(Self::clone).unwrap_or_else(|_| Self::loopback(1))
    }

    pub(super) fn loopback(host: u8) -> Self {
        let listen = IpAddr::from(Ipv4Addr::new(127, 0, 0, host));
        Self { listen, host: listen.to_string(), ports: None }
    }

    /// Binds a socket, which does not listen yet.
    pub(super) fn bind(&self) -> Result<ClosedPort> {
        let socket = if self.listen.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        let bind = |port| socket.bind((self.listen, port).into());
        match &self.ports {
            None => bind(0).with_context(|| format!("cannot listen on {}", self.listen))?,
            Some(ports) => {
                // A random order keeps one check's late retries away from the next check.
                let mut candidates: Vec<_> = ports.clone().collect();
                fastrand::shuffle(&mut candidates);
                let bound = candidates.into_iter().find(|port| bind(*port).is_ok());
                bound
                    .with_context(|| format!("no port of {ports:?} is free on {}", self.listen))?;
            }
        }
        let (host, port) = (&self.host, socket.local_addr()?.port());
        let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
        Ok(ClosedPort { url: format!("http://{host}:{port}/"), socket })
    }
}
