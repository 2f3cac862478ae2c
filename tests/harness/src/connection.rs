//! A blocking connection that sends exactly what it is told to, and checks each reply's framing.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read, Write};
use std::marker::PhantomData;
use std::net::TcpStream;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use crate::{PATIENCE, text};

/// A connection to any Kafka broker. The shorthands for common requests are in a second `impl` block.
pub struct Connection {
    stream: TcpStream,
    tls: Option<rustls::ClientConnection>,
    client_id: String,
    last_correlation_id: i32,
    advertised: BTreeMap<i16, RangeInclusive<i16>>,
}

/// A request whose reply has not been read.
#[must_use]
pub struct Pending<R> {
    correlation_id: i32,
    version: i16,
    request: PhantomData<R>,
}

impl Connection {
    /// The client id in every request's header.
    pub const CLIENT_ID: &str = "harness";

    /// Connects, and asks for the broker's versions.
    #[track_caller]
    pub fn open(address: &str) -> Self {
        Self::try_open(address, None).expect("the broker closed the connection")
    }

    /// The same, with TLS if given. `None` if the broker hangs up, or either side refuses the other's certificate.
    #[track_caller]
    pub fn try_open(address: &str, tls: Option<rustls::ClientConnection>) -> Option<Self> {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        let (client_id, advertised) = (Self::CLIENT_ID.into(), BTreeMap::new());
        let mut connection = Self { stream, tls, client_id, last_correlation_id: 0, advertised };
        let pending = connection.send_at(0, &ApiVersionsRequest::default());
        let apis = connection.try_receive(pending)?.api_keys;
        connection.advertised =
            apis.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect();
        Some(connection)
    }

    /// For the requests from now on.
    pub fn with_client_id(self, id: &str) -> Self {
        Self { client_id: id.into(), ..self }
    }

    /// The versions that the broker advertises, by API key.
    pub fn advertised(&self) -> &BTreeMap<i16, RangeInclusive<i16>> {
        &self.advertised
    }

    /// The advertised versions of `R` that the harness can encode.
    #[track_caller]
    pub fn versions<R: Request>(&self) -> RangeInclusive<i16> {
        let Some(theirs) = self.advertised.get(&R::KEY) else { panic!("API {} is not advertised", R::KEY) };
        R::VERSIONS.min.max(*theirs.start())..=R::VERSIONS.max.min(*theirs.end())
    }

    #[track_caller]
    pub fn newest<R: Request>(&self) -> i16 {
        *self.versions::<R>().end()
    }

    /// One round trip, at the newest version.
    #[track_caller]
    pub fn call<R: Request>(&mut self, request: &R) -> R::Response {
        self.call_at(self.newest::<R>(), request)
    }

    #[track_caller]
    pub fn call_at<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let pending = self.send_at(version, request);
        self.receive(pending)
    }

    /// Sends at the newest version, without waiting for the reply.
    #[track_caller]
    pub fn send<R: Request>(&mut self, request: &R) -> Pending<R> {
        self.send_at(self.newest::<R>(), request)
    }

    #[track_caller]
    pub fn send_at<R: Request>(&mut self, version: i16, request: &R) -> Pending<R> {
        let (frame, pending) = self.frame(version, request);
        self.send_bytes(&frame);
        pending
    }

    /// Encodes a request, length and all, for [`send_bytes`](Self::send_bytes).
    #[track_caller]
    pub fn frame<R: Request>(&mut self, version: i16, request: &R) -> (Vec<u8>, Pending<R>) {
        self.last_correlation_id += 1;
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.last_correlation_id)
            .with_client_id(Some(text(&self.client_id)));
        let mut frame = vec![0; 4];
        header.encode(&mut frame, R::header_version(version)).unwrap();
        request.encode(&mut frame, version).unwrap();
        let length = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&length.to_be_bytes());
        keep_as_seed(&frame[4..]);
        (frame, Pending { correlation_id: self.last_correlation_id, version, request: PhantomData })
    }

    /// Writes raw bytes. If the broker has hung up, the next read tells.
    #[track_caller]
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        let written = match &mut self.tls {
            Some(tls) => rustls::Stream::new(tls, &mut self.stream).write_all(bytes),
            None => self.stream.write_all(bytes),
        };
        if let Err(error) = written {
            assert!(is_hang_up(error.kind()), "cannot write to the broker: {error}");
        }
    }

    /// Reads the next reply, which must be the one to `pending`.
    #[track_caller]
    pub fn receive<R: Request>(&mut self, pending: Pending<R>) -> R::Response {
        self.try_receive(pending).expect("the broker closed the connection")
    }

    /// Like [`receive`](Self::receive), but `None` if the broker hung up.
    #[track_caller]
    pub fn try_receive<R: Request>(&mut self, pending: Pending<R>) -> Option<R::Response> {
        let mut frame = self.receive_frame()?;
        let header =
            ResponseHeader::decode(&mut frame, R::Response::header_version(pending.version)).unwrap();
        assert_eq!(header.correlation_id, pending.correlation_id, "a reply is out of order");
        let response = R::Response::decode(&mut frame, pending.version).unwrap();
        assert!(
            frame.is_empty(),
            "{} bytes follow the reply to API {} v{}",
            frame.len(),
            R::KEY,
            pending.version
        );
        Some(response)
    }

    /// The next reply without its length, or `None` if the broker hung up.
    #[track_caller]
    pub fn receive_frame(&mut self) -> Option<Bytes> {
        let length = u32::from_be_bytes(self.read(4)?.try_into().unwrap());
        self.read(length as usize).map(Bytes::from)
    }

    #[track_caller]
    fn read(&mut self, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        let read = match &mut self.tls {
            Some(tls) => rustls::Stream::new(tls, &mut self.stream).read_exact(&mut bytes),
            None => self.stream.read_exact(&mut bytes),
        };
        match read {
            Ok(()) => Some(bytes),
            Err(error) if is_hang_up(error.kind()) => None,
            Err(error) => panic!("no reply from the broker: {error}"),
        }
    }

    /// Waits until the broker has begun its next reply, and reads none of it.
    #[track_caller]
    pub fn wait_for_first_byte(&mut self) {
        assert_eq!(self.stream.peek(&mut [0]).unwrap(), 1, "the broker closed the connection");
    }

    /// Requires that the broker hangs up without another reply.
    #[track_caller]
    pub fn assert_closed(&mut self) {
        assert_eq!(self.read(1), None, "the broker answered instead of closing the connection");
    }

    /// Whether the broker has answered or hung up.
    pub fn has_reply(&mut self) -> bool {
        self.stream.set_nonblocking(true).unwrap();
        let peeked = self.stream.peek(&mut [0]).map_err(|error| error.kind());
        self.stream.set_nonblocking(false).unwrap();
        peeked != Err(ErrorKind::WouldBlock)
    }

    /// Requires that the broker neither answers nor hangs up for a moment.
    #[track_caller]
    pub fn assert_waiting(&mut self) {
        std::thread::sleep(Duration::from_millis(150));
        assert!(!self.has_reply(), "the broker did not wait");
    }
}

fn is_hang_up(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
        // How rustls reports an alert.
        || kind == ErrorKind::InvalidData
}

/// Keeps a frame of each API, version and size in `SHARDLOG_TEST_FRAMES`, for the fuzzer to start from.
fn keep_as_seed(frame: &[u8]) {
    if let Some(dir) = std::env::var_os("SHARDLOG_TEST_FRAMES").filter(|_| frame.len() < 1000) {
        let name = format!("{}-{}-{}", frame[1], frame[3], frame.len());
        std::fs::write(std::path::Path::new(&dir).join(name), frame).unwrap();
    }
}
