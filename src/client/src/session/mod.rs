//! One connection's protocol state, with no I/O: TLS, framing, version negotiation, the login, correlation
//! ids and pipelining. Whoever owns the socket drives a [`Session`] on any runtime, or none:
//!
//! 1. Write [`Session::output`] and report the count to [`Session::written`].
//! 2. Read into [`Session::input`], or call [`Session::read_from`].
//! 3. Take [`Session::next_reply`] until it returns `None`.
//!
//! A new session has its greeting queued, and takes requests once it [is ready](Session::is_ready).
//! Where logins expire, ask [`Session::must_renew_login`] before each request.
//! After an error from `next_reply` the connection must be closed.

mod buffers;
mod login;
mod produce;
mod throttle;
mod tls;
mod versions;

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, IoSlice, Read};

use bytes::{Bytes, BytesMut};
use shardlog_security::ClientSecurity;
use shardlog_wire::frame::{self, RequestHead, ResponseHead};
use shardlog_wire::messages::{ApiVersionsRequest, ApiVersionsResponse};
use shardlog_wire::{ApiKey, Decodable, ErrorCode, Malformed, Request, StrBytes, guard};

pub use crate::cluster::address_of;
use crate::{Error, Result};
use buffers::{Input, Output};
use login::Login;
pub use produce::{MAX_PRODUCE_VERSION, ProduceBody};
pub(crate) use throttle::throttle_of;
pub use tls::Tls;
pub use versions::Versions;

/// The most slices that one vectored write is worth.
pub const MAX_SLICES: usize = 64;

/// Pairs a [`Reply`] with its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CorrelationId(i32);

/// A response, not yet decoded.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply {
    pub id: CorrelationId,
    pub api: ApiKey,
    pub version: i16,
    /// What follows the header.
    pub message: Bytes,
}

impl Reply {
    /// Decodes the message. Records in it are slices of the frame, not copies.
    pub fn decode<T: Decodable>(self) -> Result<T> {
        Ok(guard::decode_response(self.message, self.version)?)
    }
}

/// The steps that precede a user's requests.
#[derive(Debug)]
enum Phase {
    Negotiating,
    LoggingIn,
    Ready,
}

/// See the [module](self).
pub struct Session {
    /// For errors. Empty without security.
    address: String,
    client_id: String,
    phase: Phase,
    versions: Versions,
    next_id: i32,
    awaited: VecDeque<ResponseHead>,
    input: Input,
    output: Output,
    tls: Option<Box<Tls>>,
    login: Option<Box<Login>>,
}

/// Without the buffers, through which a password may pass.
impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Session");
        fields.field("client_id", &self.client_id).field("phase", &self.phase);
        fields.field("awaited", &self.awaited).finish_non_exhaustive()
    }
}

impl Session {
    /// A session in plain text, with no login.
    pub fn new(client_id: &str) -> Self {
        let mut session = Self {
            address: String::new(),
            client_id: client_id[..client_id.floor_char_boundary(i16::MAX as usize)].to_owned(),
            phase: Phase::Negotiating,
            versions: Versions::default(),
            next_id: 0,
            awaited: VecDeque::new(),
            input: Input::default(),
            output: Output::default(),
            tls: None,
            login: None,
        };
        // The first version that names the software.
        session.greet(3);
        session
    }

    /// A session with the broker at `address` (`host:port`), whose certificate must name that host.
    ///
    /// It blocks only to get an OAuth token, if [`ClientSecurity::refresh`] has not kept one valid. Until the
    /// session is ready, [`next_reply`](Self::next_reply) may compute for some milliseconds.
    pub fn secured(client_id: &str, address: &str, security: &ClientSecurity) -> Result<Self> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let tls = security.tls(host).map_err(|cause| Error::handshake(address, cause))?;
        Ok(Self {
            address: address.to_owned(),
            tls: tls.map(|connection| Box::new(Tls::new(connection))),
            login: Login::prepare(security, address)?,
            ..Self::new(client_id)
        })
    }

    /// For those who frame their own requests, and keep the session only for its security.
    pub fn tls(&mut self) -> Option<&mut Tls> {
        self.tls.as_deref_mut()
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.phase, Phase::Ready)
    }

    /// What the broker supports: nothing until the session is ready.
    pub fn versions(&self) -> &Versions {
        &self.versions
    }

    /// How many requests await a reply.
    pub fn in_flight(&self) -> usize {
        self.awaited.len()
    }

    /// Queues a request that will be answered.
    pub fn send<R: Request>(&mut self, request: &R, version: i16) -> Result<CorrelationId> {
        let head = next_head(&mut self.next_id, &self.client_id, api_of::<R>(), version);
        head.put_request(self.output.tail(), request)?;
        self.awaited.push_back(head.response_head());
        let id = CorrelationId(head.correlation_id);
        self.seal();
        Ok(id)
    }

    /// Queues a message that is already encoded, as `parts` in a row. Large parts are not copied.
    /// Only a Produce with `acks=0` is not `answered`.
    pub fn send_encoded(
        &mut self,
        api: ApiKey,
        version: i16,
        parts: &[Bytes],
        answered: bool,
    ) -> CorrelationId {
        let head = next_head(&mut self.next_id, &self.client_id, api, version);
        let start = head.begin_request(self.output.tail());
        frame::end_frame(self.output.tail(), start, parts.iter().map(Bytes::len).sum());
        parts.iter().for_each(|part| self.output.push(part));
        if answered {
            self.awaited.push_back(head.response_head());
        }
        let id = CorrelationId(head.correlation_id);
        self.seal();
        id
    }

    /// How many bytes wait to be written.
    pub fn unwritten(&self) -> usize {
        match self.tls.as_ref().map(|tls| tls.sealed().len()) {
            // What is left cannot be encrypted before the handshake is over.
            Some(0) => 0,
            sealed => sealed.unwrap_or(0) + self.output.len(),
        }
    }

    /// How many bytes of requests have ever been queued.
    pub(crate) fn queued_total(&self) -> usize {
        self.output.taken + self.output.len()
    }

    /// How many of those are known to be written.
    pub(crate) fn written_total(&self) -> usize {
        self.output.taken - self.tls.as_ref().map_or(0, |tls| tls.plain_bytes)
    }

    /// Fills `slices` with what to write next, and returns those that it used.
    pub fn output<'a, 's>(&'a self, slices: &'s mut [IoSlice<'a>]) -> &'s [IoSlice<'a>] {
        match &self.tls {
            Some(tls) => buffers::fill(slices, [tls.sealed()].into_iter().filter(|it| !it.is_empty())),
            None => self.output.slices(slices),
        }
    }

    /// Drops the first `count` bytes of the output.
    pub fn written(&mut self, count: usize) {
        match &mut self.tls {
            Some(tls) => tls.written(count),
            None => self.output.advance(count),
        }
        self.seal();
    }

    /// With TLS, keeps some of the output encrypted, ready for [`output`](Self::output).
    fn seal(&mut self) {
        let Some(tls) = &mut self.tls else { return };
        while self.output.len() > 0 {
            match tls.seal(self.output.slices(&mut [IoSlice::new(&[]); MAX_SLICES])) {
                0 => return,
                count => self.output.advance(count),
            }
        }
    }

    /// Hands the output to one vectored `write`, and drops what that took.
    pub fn write_with(&mut self, write: impl FnOnce(&[IoSlice]) -> io::Result<usize>) -> io::Result<usize> {
        let count = write(self.output(&mut [IoSlice::new(&[]); MAX_SLICES]))?;
        self.written(count);
        Ok(count)
    }

    /// The buffer to append received bytes to. Without TLS it has room for the rest of the current frame.
    pub fn input(&mut self) -> &mut BytesMut {
        self.arrivals().appendable()
    }

    /// Makes one `read` into the input. Returns its count, which is 0 at the end of the stream.
    pub fn read_from(&mut self, source: &mut impl Read) -> io::Result<usize> {
        self.arrivals().read_from(source)
    }

    fn arrivals(&mut self) -> &mut Input {
        self.tls.as_mut().map_or(&mut self.input, |tls| &mut tls.received)
    }

    fn decrypt(&mut self) -> Result<()> {
        let Some(tls) = self.tls.as_mut().filter(|tls| !tls.received.received().is_empty()) else {
            return Ok(());
        };
        match tls.open(|piece| self.input.appendable().extend_from_slice(piece)) {
            Ok(()) => {
                self.seal();
                Ok(())
            }
            // In TLS 1.3 the broker judges our certificate after our part of the handshake has ended.
            Err(cause) if matches!(self.phase, Phase::Negotiating) => {
                Err(Error::handshake(&self.address, cause))
            }
            Err(cause) => Err(Error::disconnected(&self.address, cause)),
        }
    }

    /// The next reply, if all of it has arrived. Replies come in the order of their requests.
    /// Until the session is ready this consumes the greeting's replies, and may queue output.
    pub fn next_reply(&mut self) -> Result<Option<Reply>> {
        self.decrypt()?;
        while let Some(frame) = self.input.next_frame()? {
            let head = self.awaited.pop_front().ok_or_else(|| Malformed::new("a response has no request"))?;
            let header_len = frame.len() - head.message_of(&frame)?.len();
            let mut message = frame;
            bytes::Buf::advance(&mut message, header_len);
            let id = CorrelationId(head.correlation_id);
            let reply = Reply { id, api: head.api, version: head.version, message };
            match self.phase {
                Phase::Negotiating => self.negotiate(reply)?,
                Phase::LoggingIn if matches!(head.api, ApiKey::SaslHandshake | ApiKey::SaslAuthenticate) => {
                    self.continue_login(reply)?
                }
                Phase::LoggingIn | Phase::Ready => return Ok(Some(reply)),
            }
        }
        Ok(None)
    }

    fn greet(&mut self, version: i16) {
        let request = ApiVersionsRequest::default()
            .with_client_software_name(StrBytes::from_static_str("shardlog-client"))
            .with_client_software_version(StrBytes::from_static_str(env!("CARGO_PKG_VERSION")));
        self.send(&request, version).expect("every version of ApiVersions can be encoded");
    }

    fn negotiate(&mut self, reply: Reply) -> Result<()> {
        // A refusal is in version 0 whatever was asked, so only its code can be read blindly.
        match reply.message.first_chunk().map(|code| ErrorCode::try_from_code(i16::from_be_bytes(*code))) {
            Some(Some(ErrorCode::UnsupportedVersion)) if reply.version > 0 => self.greet(0),
            Some(Some(_)) => return Err(Error::Unsupported(ApiKey::ApiVersions)),
            _ => {
                self.versions = Versions::of(&reply.decode::<ApiVersionsResponse>()?);
                self.begin_login()?;
            }
        }
        Ok(())
    }
}

fn next_head<'a>(next_id: &mut i32, client_id: &'a str, api: ApiKey, version: i16) -> RequestHead<'a> {
    let correlation_id = *next_id;
    *next_id = next_id.checked_add(1).unwrap_or(0);
    RequestHead { api, version, correlation_id, client_id: client_id.as_bytes() }
}

pub(crate) fn api_of<R: Request>() -> ApiKey {
    ApiKey::try_from(R::KEY).expect("every request has a key")
}

#[cfg(test)]
mod tests;
