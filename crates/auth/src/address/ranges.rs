//! What kind of address an address is, however it is written.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use super::Reason;

/// The metadata services outside the link-local ranges: Alibaba's, Amazon's and Google's.
const METADATA: [IpAddr; 4] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

/// Where the kernel takes a connection to `ip`.
pub(super) fn reached(ip: IpAddr) -> IpAddr {
    match ip.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        other => other,
    }
}

/// Where a NAT64 gateway or a tunnel would take it from there.
pub(super) fn translated(ip: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = ip else { return ip };
    match v6.segments() {
        _ if v6.is_loopback() => ip,
        [0x64, 0xff9b, 0 | 1, _, 0, 0, high, low]
        | [0, 0, 0, 0, 0 | 0xffff, 0, high, low]
        | [0x2002, high, low, ..] => Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into(),
        _ => ip,
    }
}

pub(super) fn check_usable(ip: IpAddr) -> Result<(), Reason> {
    match ip {
        IpAddr::V4(v4) if v4.is_link_local() => Err(Reason::LinkLocal),
        IpAddr::V6(v6) if v6.is_unicast_link_local() => Err(Reason::LinkLocal),
        IpAddr::V4(v4) if v4.is_broadcast() || v4.octets()[0] == 0 => Err(Reason::NotUnicast),
        _ if ip.is_multicast() => Err(Reason::NotUnicast),
        _ if METADATA.contains(&ip) => Err(Reason::Metadata),
        _ => Ok(()),
    }
}

/// Only an address of this machine can be bound. Any other failure leaves it open, so counts as yes.
pub(super) fn is_of_this_machine(ip: IpAddr) -> bool {
    !UdpSocket::bind((ip, 0)).is_err_and(|it| it.kind() == std::io::ErrorKind::AddrNotAvailable)
}
