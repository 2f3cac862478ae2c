//! A [`Session`] over a tokio socket. A task owns both; a [`Connection`] hands it requests.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use shardlog_wire::{ApiKey, Malformed, Request, guard};
use tokio::io::{AsyncReadExt, Interest};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use crate::config::after;
use crate::error::{closed_by_peer, no_reply};
use crate::session::{Session, Versions, api_of};
use crate::{ClientConfig, Error, Result};

/// Requests leave in the order in which they are submitted. The socket closes with the last clone.
#[derive(Clone, Debug)]
pub(crate) struct Connection {
    address: Arc<str>,
    versions: Arc<Versions>,
    request_timeout: Duration,
    /// Bounded by its users, each of which limits what it has in flight.
    calls: mpsc::UnboundedSender<(Encoded, Waiter)>,
}

#[derive(Debug)]
pub(crate) struct Encoded {
    pub api: ApiKey,
    pub version: i16,
    pub parts: Vec<Bytes>,
    pub answered: bool,
}

#[derive(Debug)]
struct Waiter {
    patience: Duration,
    reply: oneshot::Sender<Result<Bytes>>,
}

/// A response's message; empty for a request that gets none, once that has been written. Dropping
/// this does not recall the request.
#[derive(Debug)]
pub(crate) struct Pending {
    reply: oneshot::Receiver<Result<Bytes>>,
    connection: Connection,
}

impl Future for Pending {
    type Output = Result<Bytes>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let reply = Pin::new(&mut self.reply).poll(context);
        reply.map(|reply| {
            reply.unwrap_or_else(|_| Err(Error::disconnected(&self.connection.address, closed_by_peer())))
        })
    }
}

impl Connection {
    pub async fn open(address: &str, config: &ClientConfig) -> Result<Self> {
        let link = timeout(config.connect_timeout, Socket::open(address, &config.client_id)).await;
        let link = link.unwrap_or_else(|_| Err(Error::unreachable(address, no_reply())))?;
        let (calls, inbox) = mpsc::unbounded_channel();
        let connection = Self {
            address: Arc::clone(&link.address),
            versions: Arc::new(link.session.versions().clone()),
            request_timeout: config.request_timeout,
            calls,
        };
        tokio::spawn(link.run(inbox));
        Ok(connection)
    }

    pub fn is_closed(&self) -> bool {
        self.calls.is_closed()
    }

    pub fn versions(&self) -> &Versions {
        &self.versions
    }

    /// Queues a request, which the broker may rightly hold for `parked` on top of the request timeout.
    pub fn submit(&self, request: Encoded, parked: Duration) -> Pending {
        let (reply, receiver) = oneshot::channel();
        // If the task has ended, dropping the waiter says so.
        _ = self
            .calls
            .send((request, Waiter { patience: self.request_timeout.saturating_add(parked), reply }));
        Pending { reply: receiver, connection: self.clone() }
    }

    /// One round trip, in the highest version up to `max_version`.
    pub async fn call<R: Request>(&self, request: &R, max_version: i16) -> Result<R::Response> {
        self.call_parked(request, max_version, Duration::ZERO).await
    }

    pub async fn call_parked<R: Request>(
        &self,
        request: &R,
        max_version: i16,
        parked: Duration,
    ) -> Result<R::Response> {
        let (api, version) = (api_of::<R>(), self.versions.highest::<R>(max_version)?);
        let mut message = Vec::new();
        let encoded = request.encode(&mut message, version);
        encoded
            .map_err(|error| Malformed::new(format!("cannot encode {api:?} version {version}: {error}")))?;
        let request = Encoded { api, version, parts: vec![message.into()], answered: true };
        Ok(guard::decode_response(self.submit(request, parked).await?, version)?)
    }
}

struct Socket {
    address: Arc<str>,
    stream: TcpStream,
    session: Session,
    written_bytes: usize,
    /// In the order of their requests. One that gets no reply has the count of written bytes it waits for.
    waiters: VecDeque<(Waiter, Option<usize>)>,
    /// When the first waiter became the first: brokers answer in turn, so its time starts then.
    turn_began: Instant,
}

impl Socket {
    async fn open(address: &str, client_id: &str) -> Result<Self> {
        let stream =
            TcpStream::connect(address).await.and_then(|stream| stream.set_nodelay(true).map(|()| stream));
        let mut socket = Self {
            address: address.into(),
            stream: stream.map_err(|cause| Error::unreachable(address, cause))?,
            session: Session::new(client_id),
            written_bytes: 0,
            waiters: VecDeque::new(),
            turn_began: Instant::now(),
        };
        while !socket.session.is_ready() {
            socket.transfer().await.map_err(|error| error.while_connecting(address))?;
        }
        Ok(socket)
    }

    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<(Encoded, Waiter)>) {
        let error = loop {
            let deadline = self.waiters.front().map(|(waiter, _)| after(self.turn_began, waiter.patience));
            tokio::select! {
                biased;
                call = inbox.recv() => match call {
                    Some((request, waiter)) => self.queue(&request, waiter),
                    None => return,
                },
                outcome = self.transfer() => if let Err(error) = outcome { break error },
                () = sleep_until_some(deadline) => break Error::disconnected(&self.address, no_reply()),
            }
        };
        // Closed first, so that whoever retries does not get this connection again.
        inbox.close();
        for (waiter, _) in self.waiters {
            _ = waiter.reply.send(Err(error.clone()));
        }
    }

    fn queue(&mut self, request: &Encoded, waiter: Waiter) {
        self.session.send_encoded(request.api, request.version, &request.parts, request.answered);
        if self.waiters.is_empty() {
            self.turn_began = Instant::now();
        }
        let end = self.written_bytes + self.session.unwritten();
        self.waiters.push_back((waiter, (!request.answered).then_some(end)));
    }

    /// Writes or reads once, and serves the waiters. Loses nothing if cancelled.
    async fn transfer(&mut self) -> Result<()> {
        self.write_or_read().await.map_err(|cause| Error::disconnected(&self.address, cause))?;
        loop {
            let message = match self.waiters.front() {
                Some((_, Some(end))) if *end <= self.written_bytes => Bytes::new(),
                _ => match self.session.next_reply()? {
                    Some(reply) => reply.message,
                    None => return Ok(()),
                },
            };
            if let Some((waiter, _)) = self.waiters.pop_front() {
                _ = waiter.reply.send(Ok(message));
            }
            self.turn_began = Instant::now();
        }
    }

    async fn write_or_read(&mut self) -> io::Result<()> {
        let (mut reader, writer) = self.stream.split();
        let has_output = self.session.unwritten() > 0;
        tokio::select! {
            biased;
            ready = writer.ready(Interest::WRITABLE), if has_output => {
                ready?;
                match self.session.write_with(|slices| writer.try_write_vectored(slices)) {
                    Ok(count) => self.written_bytes += count,
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    Err(error) => return Err(error),
                }
                Ok(())
            }
            count = reader.read_buf(self.session.input()) => if count? == 0 { Err(closed_by_peer()) } else { Ok(()) },
        }
    }
}

/// Sleeps for ever without a deadline.
pub(crate) async fn sleep_until_some(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
