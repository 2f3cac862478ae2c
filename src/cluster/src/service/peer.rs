//! Letters to other brokers, in Envelope frames on the inter-broker listener.
//!
//! A frame's principal is the receiver's token. Its data, and the response's, is a version byte and JSON.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use shardlog_wire::frame::RequestHead;
use shardlog_wire::messages::{EnvelopeRequest, EnvelopeResponse};
use shardlog_wire::{ApiKey, ErrorCode, guard};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::request::{Report, Request};
use crate::Endpoint;

const VERSION: u8 = 1;
pub(super) const MAX_LETTER_BYTES: usize = 16 << 20;
const MAX_REPLY_BYTES: u32 = 256 << 20;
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

pub(super) struct Line {
    pub stream: TcpStream,
    token: String,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
    /// The letter was not acted on.
    #[error("it answered {0}")]
    Refused(ErrorCode),
    /// It may have been.
    #[error(transparent)]
    Lost(#[from] io::Error),
}

impl Peer {
    pub async fn connect(&self) -> io::Result<Line> {
        let connecting = TcpStream::connect((self.endpoint.host.as_str(), self.endpoint.port));
        let stream = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await??;
        stream.set_nodelay(true)?;
        Ok(Line { stream, token: self.token.clone() })
    }
}

impl Line {
    /// Sends an encoded [`Letter`], and waits without limit. If that fails or is cancelled, drop the line.
    pub async fn call<T: DeserializeOwned>(&mut self, letter: &[u8]) -> Result<T, CallError> {
        let head = RequestHead {
            api: ApiKey::Envelope,
            version: 0,
            correlation_id: 0,
            client_id: b"shardlog-broker",
        };
        let envelope = EnvelopeRequest::default()
            .with_request_principal(Some(self.token.clone().into()))
            .with_request_data(letter.to_vec().into());
        let mut frame = Vec::new();
        head.put_request(&mut frame, &envelope).map_err(io::Error::other)?;
        self.stream.write_all(&frame).await?;

        frame.clear();
        let len = self.stream.read_u32().await?;
        if len > MAX_REPLY_BYTES
            || (&mut self.stream).take(len.into()).read_to_end(&mut frame).await? < len as usize
        {
            return Err(io::Error::other("its reply was too long, or cut short").into());
        }
        let message = head.response_head().message_of(&frame).map_err(io::Error::other)?;
        let response: EnvelopeResponse =
            guard::decode_response(message.to_vec().into(), 0).map_err(io::Error::other)?;
        match ErrorCode::try_from_code(response.error_code) {
            Some(code) => Err(CallError::Refused(code)),
            None => Ok(decode(&response.response_data.unwrap_or_default()).map_err(io::Error::other)?),
        }
    }
}
