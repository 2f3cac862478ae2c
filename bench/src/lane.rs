//! One connection of the load: its socket, its TLS and login, its buffers and its role.

use std::io::{self, Read};
use std::net::TcpStream;

use shardlog_client::blocking::Connection;

use crate::error::{Error, Fault, Result};
use crate::fetch::Reader;
use crate::link::{Inbox, Outbox};
use crate::produce::Sender;

#[derive(Debug)]
pub enum Role {
    Send {
        sender: Sender,
        /// At a fixed rate, how many of its batches have come due.
        released: u64,
    },
    Read(Reader),
}

/// A connection, and what it is used for.
#[derive(Debug)]
pub struct Lane {
    address: String,
    /// Lends its socket and its TLS.
    pub connection: Connection,
    pub outbox: Outbox,
    pub inbox: Inbox,
    pub role: Role,
    pub polls_for_room: bool,
    has_sealed_output: bool,
    /// When the broker last gave a sign of life, or last owed none.
    pub heard_ns: u64,
}

impl Lane {
    pub fn new(address: &str, connection: Connection, outbox: Outbox, role: Role) -> Lane {
        let (address, inbox) = (address.to_owned(), Inbox::default());
        Lane {
            address,
            connection,
            outbox,
            inbox,
            role,
            polls_for_room: false,
            has_sealed_output: false,
            heard_ns: 0,
        }
    }

    /// A handle that keeps the connection open once the lane is gone.
    pub fn hold_open(&self) -> Result<TcpStream> {
        Ok(self.connection.socket().try_clone()?)
    }

    pub fn read(&mut self) -> Result<(), Fault> {
        let (socket, session) = self.connection.parts();
        match (session.tls(), &self.role) {
            (Some(tls), _) => self.inbox.fill_through(tls, socket),
            (None, Role::Read(reader)) => self.inbox.fill(socket.take(reader.read_bytes())),
            (None, Role::Send { .. }) => self.inbox.fill(socket),
        }
    }

    pub fn write(&mut self) -> io::Result<()> {
        let (socket, session) = self.connection.parts();
        let Some(tls) = session.tls() else { return self.outbox.flush(socket) };
        self.outbox.flush_through(tls, socket)?;
        self.has_sealed_output = !tls.sealed().is_empty();
        Ok(())
    }

    /// A login near its end stops the requests until all are answered. Then the thread waits for a new one.
    #[inline]
    pub fn is_logged_in(&mut self) -> Result<bool> {
        if !self.connection.session().must_renew_login() {
            return Ok(true);
        } else if self.is_waiting() {
            return Ok(false);
        }
        self.connection.socket().set_nonblocking(false)?;
        self.connection.renew_login_if_due()?;
        self.connection.socket().set_nonblocking(true)?;
        Ok(true)
    }

    pub fn has_output(&self) -> bool {
        !self.outbox.is_empty() || self.has_sealed_output
    }

    pub fn is_waiting(&self) -> bool {
        self.has_output()
            || match &self.role {
                Role::Send { sender, .. } => sender.awaits_reply(),
                Role::Read(reader) => reader.awaits_reply(),
            }
    }

    pub fn blame(&self, fault: impl Into<Fault>) -> Error {
        Error::Broker { address: self.address.clone(), fault: fault.into() }
    }
}
