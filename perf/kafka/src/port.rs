//! Loopback ports that parallel tests cannot take from one another.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::{fmt, iter};

use anyhow::{Context, Result};

/// A free TCP port on 127.0.0.1. No other `Port`, in any process, has it until this one is dropped.
/// It is displayed as `127.0.0.1:port`.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// The UDP port of the same number serves as a machine-wide lock.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Port> {
        // Below the ephemeral range, so that no client's socket lands on it while its server is down.
        iter::repeat_with(|| fastrand::u16(12_000..32_000))
            .take(1_000)
            .find_map(Port::try_reserve)
            .context("no free port on 127.0.0.1")
    }

    fn try_reserve(number: u16) -> Option<Port> {
        let lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        Some(Port { number, _lock: lock })
    }

    pub fn number(&self) -> u16 {
        self.number
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "127.0.0.1:{}", self.number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_port_is_not_handed_out_again() {
        let port = Port::reserve().unwrap();
        assert!(Port::try_reserve(port.number()).is_none());
    }
}
