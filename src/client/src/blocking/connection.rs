//! A [`Session`] over a standard socket.

use std::io::{self, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use shardlog_security::ClientSecurity;
use shardlog_wire::{Malformed, Request};

use crate::error::{closed_by_peer, no_reply};
use crate::session::{Reply, Session};
use crate::{Error, Result};

/// One connection to one broker, for single requests. It knows nothing of leaders and never retries;
/// after an error, open another.
///
/// ```no_run
/// use shardlog_client::blocking::Connection;
/// use shardlog_wire::messages::MetadataRequest;
///
/// let mut connection = Connection::open("127.0.0.1:9092", "example", std::time::Duration::from_secs(5))?;
/// let metadata = connection.call(&MetadataRequest::default(), 12)?;
/// println!("{} brokers", metadata.brokers.len());
/// # Ok::<(), shardlog_client::Error>(())
/// ```
#[derive(Debug)]
pub struct Connection {
    address: String,
    stream: TcpStream,
    session: Session,
    security: ClientSecurity,
    was_answered: bool,
}

impl Connection {
    /// Connects to `host:port` and negotiates versions. `timeout` bounds that, and each later read or write.
    pub fn open(address: &str, client_id: &str, timeout: Duration) -> Result<Self> {
        Self::open_secured(address, client_id, timeout, &ClientSecurity::default())
    }

    /// The same, with a TLS handshake and a login if `security` has them.
    pub fn open_secured(
        address: &str,
        client_id: &str,
        timeout: Duration,
        security: &ClientSecurity,
    ) -> Result<Self> {
        // The old certificates and token stay in use, and the handshake or login says so if they will not do.
        _ = security.refresh();
        let session = Session::secured(client_id, address, security)?;
        let stream = connect(address, timeout).map_err(|cause| Error::unreachable(address, cause))?;
        let (address, security) = (address.to_owned(), security.clone());
        let mut connection = Self { address, stream, session, security, was_answered: false };
        if let Err(error) = connection.greet() {
            if error.is_authentication() {
                // A TLS alert, which tells the broker's log why.
                _ = connection.flush();
            }
            return Err(error.while_connecting(&connection.address, connection.security.protocol()));
        }
        Ok(connection)
    }

    fn greet(&mut self) -> Result<()> {
        while !self.session.is_ready() {
            self.exchange()?;
            if self.session.next_reply()?.is_some() {
                return Err(unreceived());
            }
        }
        Ok(())
    }

    /// Logs in again if the login is near its end, as [`call`](Self::call) does. No reply may be outstanding.
    pub fn renew_login_if_due(&mut self) -> Result<()> {
        if self.session.must_renew_login() {
            _ = self.security.refresh();
            self.session.renew_login()?;
        }
        self.greet()
    }

    /// Sends `request` in the highest version that both sides know, up to `max_version`, and waits for
    /// its response.
    pub fn call<R: Request>(&mut self, request: &R, max_version: i16) -> Result<R::Response> {
        self.renew_login_if_due()?;
        let version = self.session.versions().highest::<R>(max_version)?;
        let id = self.session.send(request, version)?;
        let needs_hint =
            !std::mem::replace(&mut self.was_answered, true) && !self.security.protocol().has_sasl();
        let reply =
            self.receive().map_err(|error| if needs_hint { error.before_any_reply() } else { error })?;
        if reply.id != id {
            return Err(unreceived());
        }
        reply.decode()
    }

    /// The session, to queue several requests before [`receive`](Self::receive).
    pub fn session(&mut self) -> &mut Session {
        &mut self.session
    }

    /// Writes all that the session has queued.
    pub fn flush(&mut self) -> Result<()> {
        while self.session.unwritten() > 0 {
            let outcome = self.session.write_with(|slices| self.stream.write_vectored(slices));
            self.check(outcome)?;
        }
        Ok(())
    }

    /// The next reply. Flushes first if it has to wait for one.
    pub fn receive(&mut self) -> Result<Reply> {
        loop {
            match self.session.next_reply()? {
                Some(reply) => return Ok(reply),
                None => self.exchange()?,
            }
        }
    }

    pub fn socket(&self) -> &TcpStream {
        &self.stream
    }

    /// The socket and its session, lent to a caller with an event loop of its own.
    pub fn parts(&mut self) -> (&TcpStream, &mut Session) {
        (&self.stream, &mut self.session)
    }

    /// The socket and its ready session, for a caller with an event loop of its own.
    pub fn into_parts(self) -> (TcpStream, Session) {
        (self.stream, self.session)
    }

    fn exchange(&mut self) -> Result<()> {
        self.flush()?;
        let outcome = self.session.read_from(&mut self.stream);
        self.check(outcome)
    }

    fn check(&self, outcome: io::Result<usize>) -> Result<()> {
        let cause = match outcome {
            Ok(0) => closed_by_peer(),
            Ok(_) => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => no_reply(),
            Err(error) => error,
        };
        Err(Error::disconnected(&self.address, cause))
    }
}

fn unreceived() -> Error {
    Malformed::new("an earlier request's reply was not received").into()
}

fn connect(address: &str, timeout: Duration) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other("the host has no address"));
    for address in address.to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, timeout));
    }
    let stream = outcome?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(timeout))?;
    stream.set_write_timeout(Some(timeout))?;
    Ok(stream)
}
