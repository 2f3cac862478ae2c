//! Listening sockets, on the control thread.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::config::Address;

const ACCEPT_RETRY: Duration = Duration::from_millis(50);
/// Loopback has no link to share. BBR would pace it all the same, with a timer for each packet, which doubles the
/// CPU time of a fetch. This one does not pace, and every kernel lets every user have it.
const LOOPBACK_CONGESTION_CONTROL: &str = "reno";
const CONGESTION_REMEDY: &str =
    "set socket.congestion.control to one in net.ipv4.tcp_allowed_congestion_control";

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}; {}", self.remedy())]
pub struct BindError {
    key: &'static str,
    address: Address,
    cause: io::Error,
}

impl BindError {
    fn remedy(&self) -> String {
        let key = self.key;
        match self.cause.kind() {
            io::ErrorKind::AddrInUse => {
                format!("stop the process that has the port, or choose another in {key}")
            }
            io::ErrorKind::PermissionDenied => format!("choose a port above 1023 in {key}"),
            io::ErrorKind::Unsupported => CONGESTION_REMEDY.to_owned(),
            _ => format!("give an address of this machine in {key}"),
        }
    }
}

/// Accepted sockets inherit the buffer sizes. `None` leaves one to the kernel's autotuning.
#[derive(Clone, Copy)]
pub struct SocketOptions<'a> {
    pub backlog: u32,
    pub send_buffer_bytes: Option<usize>,
    pub receive_buffer_bytes: Option<usize>,
    /// `None` is the host's choice, except on loopback.
    pub congestion_control: Option<&'a str>,
}

/// A bound socket. The kernel queues its connections until they are accepted.
pub struct Acceptor {
    listener: TcpListener,
    /// As configured, but with the port that was bound.
    pub address: Address,
}

impl Acceptor {
    /// `key` is the setting that gave the address.
    pub fn bind(key: &'static str, address: &Address, options: SocketOptions) -> Result<Acceptor, BindError> {
        let bound = listen_on(address, options).and_then(|listener| {
            Ok(Acceptor {
                address: Address { port: listener.local_addr()?.port(), ..address.clone() },
                listener,
            })
        });
        bound.map_err(|cause| BindError { key, address: address.clone(), cause })
    }

    pub fn is_on_loopback(&self) -> bool {
        self.listener.local_addr().is_ok_and(|address| address.ip().to_canonical().is_loopback())
    }

    /// The next connection. When descriptors or memory run out, it waits for some to be freed.
    pub async fn accept(&self) -> TcpStream {
        let mut warned = false;
        loop {
            match self.listener.accept().await {
                Ok((stream, _)) => return stream,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if !std::mem::replace(&mut warned, true) {
                        tracing::warn!(
                            "connections to {} have to wait: {error}; check `ulimit -n`",
                            self.address
                        );
                    }
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }
}

/// Tries it on a socket that is never bound.
pub fn check_congestion_control(name: &str) -> Result<(), String> {
    let tried =
        TcpSocket::new_v4().and_then(|socket| Ok(setsockopt(&socket, sockopt::TcpCongestion, &name.into())?));
    tried.map_err(|cause| format!("{name:?} cannot be used: {cause}; {CONGESTION_REMEDY}"))
}

fn listen_on(Address { host, port }: &Address, options: SocketOptions) -> io::Result<TcpListener> {
    let listen = |at: SocketAddr| {
        let socket = if at.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        if at.is_ipv6() {
            setsockopt(&socket, sockopt::Ipv6V6Only, &false)?;
        }
        options.send_buffer_bytes.map(|bytes| setsockopt(&socket, sockopt::SndBuf, &bytes)).transpose()?;
        options.receive_buffer_bytes.map(|bytes| setsockopt(&socket, sockopt::RcvBuf, &bytes)).transpose()?;
        match options.congestion_control {
            Some(name) => setsockopt(&socket, sockopt::TcpCongestion, &name.into())
                .map_err(|errno| io::Error::new(io::ErrorKind::Unsupported, format!("{name:?}: {errno}")))?,
            // A route may fix the choice.
            None if at.ip().is_loopback() => {
                _ = setsockopt(&socket, sockopt::TcpCongestion, &LOOPBACK_CONGESTION_CONTROL.into())
            }
            None => {}
        }
        socket.bind(at)?;
        socket.listen(options.backlog)
    };
    if host.is_empty() {
        // Both families on one socket, unless the machine has no IPv6.
        return match listen((Ipv6Addr::UNSPECIFIED, *port).into()) {
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                listen((Ipv4Addr::UNSPECIFIED, *port).into())
            }
            outcome => outcome,
        };
    }
    // Of a name's addresses Kafka takes an IPv4 one first.
    let resolved = (host.as_str(), *port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    listen(resolved.ok_or(io::ErrorKind::AddrNotAvailable)?)
}

#[cfg(test)]
mod tests {
    use nix::sys::socket::getsockopt;

    use super::*;

    #[tokio::test]
    async fn accepted_sockets_have_the_options_asked_for() {
        let options = SocketOptions {
            backlog: 1,
            send_buffer_bytes: Some(10_000),
            receive_buffer_bytes: Some(20_000),
            congestion_control: None,
        };
        let acceptor =
            Acceptor::bind("listeners", &Address { host: "localhost".into(), port: 0 }, options).unwrap();
        let _client = TcpStream::connect((Ipv4Addr::LOCALHOST, acceptor.address.port)).await.unwrap();
        let socket = acceptor.accept().await;
        // The kernel doubles them, for its bookkeeping.
        assert_eq!(
            (getsockopt(&socket, sockopt::SndBuf), getsockopt(&socket, sockopt::RcvBuf)),
            (Ok(20_000), Ok(40_000))
        );
        assert!(getsockopt(&socket, sockopt::TcpCongestion).unwrap().as_encoded_bytes().starts_with(b"reno"));

        let unknown = SocketOptions { congestion_control: Some("no-such"), ..options };
        let error = Acceptor::bind("listeners", &acceptor.address, unknown).err().unwrap().to_string();
        assert!(error.contains("no-such") && error.contains("socket.congestion.control"), "{error}");
    }
}
