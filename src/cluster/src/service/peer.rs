//! Letters to other brokers, in Envelope frames on the inter-broker listener.
//!
//! A frame's principal is the receiver's token. Its data, and the response's, is a version byte and JSON.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use shardlog_client::session::{Reply, Session, address_of};
use shardlog_security::ClientSecurity;
use shardlog_wire::ErrorCode;
use shardlog_wire::messages::{EnvelopeRequest, EnvelopeResponse};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;

use super::request::{Report, Request};
use crate::Endpoint;

const VERSION: u8 = 1;
pub(super) const MAX_LETTER_BYTES: usize = 16 << 20;
const CLIENT_ID: &str = "shardlog-broker";
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub(super) enum Letter {
    /// Answered with a `Reply`.
    Request(Arc<Request>),
    /// Answered with null, at once.
    Reports(Vec<Report>),
    /// The same. Shows that the process with this token is alive.
    Greeting,
}

pub(super) fn encode(body: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![VERSION];
    serde_json::to_writer(&mut bytes, body).expect("letters have only strings for keys");
    bytes
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ErrorCode> {
    match bytes.split_first() {
        Some((&VERSION, json)) => serde_json::from_slice(json).map_err(|_| ErrorCode::InvalidRequest),
        _ => Err(ErrorCode::UnsupportedVersion),
    }
}

/// One process of another broker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Peer {
    pub endpoint: Endpoint,
    pub token: String,
}

/// A connection that has been greeted, and is logged in if the listener has logins.
pub(super) struct Line {
    stream: TcpStream,
    session: Session,
    token: String,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
    /// The letter was not acted on.
    #[error("it answered {0}")]
    Refused(ErrorCode),
    /// Nor here: the TLS handshake or the login failed. That has been logged.
    #[error(transparent)]
    Barred(shardlog_client::Error),
    /// It may have been.
    #[error(transparent)]
    Lost(#[from] io::Error),
}

impl From<shardlog_client::Error> for CallError {
    fn from(error: shardlog_client::Error) -> Self {
        if error.is_authentication() { Self::Barred(error) } else { Self::Lost(io::Error::other(error)) }
    }
}

impl Peer {
    pub async fn connect(&self) -> io::Result<TcpStream> {
        let connecting = TcpStream::connect((self.endpoint.host.as_str(), self.endpoint.port));
        let stream = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await??;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    /// Waits without limit for the other's part.
    pub async fn log_in(&self, stream: TcpStream, security: &ClientSecurity) -> Result<Line, CallError> {
        let greeting = async {
            let (address, security) =
                (address_of(&self.endpoint.host, self.endpoint.port.into()), security.clone());
            let may_block = security.protocol().has_sasl();
            let begin = move || Session::secured(CLIENT_ID, &address, &security);
            let session =
                if may_block { spawn_blocking(begin).await.map_err(io::Error::other)? } else { begin() };
            let mut line = Line { stream, session: session?, token: self.token.clone() };
            while !line.session.is_ready() {
                line.exchange().await?;
                line.session.next_reply()?;
            }
            Ok(line)
        };
        greeting.await.inspect_err(|error| {
            if let CallError::Barred(error) = error {
                warn_of_barring(error);
            }
        })
    }

    pub async fn open(&self, security: &ClientSecurity) -> Result<Line, CallError> {
        self.log_in(self.connect().await?, security).await
    }
}

/// Logs that another broker refuses this one, or the reverse, at most once in a while for the whole process.
pub fn warn_of_barring(error: &shardlog_client::Error) {
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last = LAST.lock().expect("a panic stops the process");
    if last.is_none_or(|last| last.elapsed() > WARNING_INTERVAL) {
        *last = Some(Instant::now());
        drop(last);
        tracing::warn!("between brokers, {error}");
    }
}

impl Line {
    /// Whether its login still lasts. If not, open another.
    pub fn is_fresh(&self) -> bool {
        !self.session.must_renew_login()
    }

    /// Sends an encoded [`Letter`], and waits without limit. If that fails or is cancelled, drop the line.
    pub async fn call<T: DeserializeOwned>(&mut self, letter: &[u8]) -> Result<T, CallError> {
        let envelope = EnvelopeRequest::default()
            .with_request_principal(Some(self.token.clone().into()))
            .with_request_data(letter.to_vec().into());
        self.session.send(&envelope, 0)?;
        let response: EnvelopeResponse = self.receive().await?.decode()?;
        match ErrorCode::try_from_code(response.error_code) {
            Some(code) => Err(CallError::Refused(code)),
            None => Ok(decode(&response.response_data.unwrap_or_default()).map_err(io::Error::other)?),
        }
    }

    /// Waits for the end of a line on which nothing is asked.
    pub async fn until_closed(mut self) {
        _ = self.receive().await;
    }

    async fn receive(&mut self) -> Result<Reply, CallError> {
        loop {
            self.exchange().await?;
            if let Some(reply) = self.session.next_reply()? {
                return Ok(reply);
            }
        }
    }

    /// Writes all that is queued, and reads once.
    async fn exchange(&mut self) -> io::Result<()> {
        while self.session.unwritten() > 0 {
            self.stream.writable().await?;
            match self.session.write_with(|slices| self.stream.try_write_vectored(slices)) {
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ => {}
            }
        }
        match self.stream.read_buf(self.session.input()).await? {
            0 => Err(io::Error::other("it closed the connection")),
            _ => Ok(()),
        }
    }
}
