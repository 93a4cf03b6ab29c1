//! Opens a port.

use std::{
    io::{self, ErrorKind},
    net::{Ipv4Addr, SocketAddr},
};
use tokio::net::TcpListener;

/// `[::]` is every address of both families, also on a machine that has no IPv6.
pub(crate) async fn bind(address: &str) -> io::Result<TcpListener> {
    match (TcpListener::bind(address).await, as_ipv4(address)) {
        (Err(error), Some(ipv4)) if error.kind() != ErrorKind::AddrInUse => TcpListener::bind(ipv4).await,
        (bound, _) => bound,
    }
}

fn as_ipv4(address: &str) -> Option<SocketAddr> {
    let address =
        address.parse::<SocketAddr>().ok().filter(|address| address.is_ipv6() && address.ip().is_unspecified())?;
    Some((Ipv4Addr::UNSPECIFIED, address.port()).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_wildcard_stands_for_ipv4_too() {
        assert_eq!(as_ipv4("[::]:8080").unwrap().to_string(), "0.0.0.0:8080");
        assert_eq!(["[::1]:8080", "0.0.0.0:8080", "localhost:8080"].map(as_ipv4), [None; 3]);
    }
}
