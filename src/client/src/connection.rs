//! A [`Session`] over a tokio socket. A task owns both; a [`Connection`] hands it requests.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use shardlog_security::{ClientSecurity, Protocol};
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
    calls: mpsc::UnboundedSender<Call>,
}

#[derive(Debug)]
enum Call {
    Request(Encoded, Waiter),
    /// The broker takes nothing before this time.
    Throttle(Instant),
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

impl Pending {
    pub fn connection(&self) -> &Connection {
        &self.connection
    }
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
        refresh(&config.security).await;
        let link = timeout(config.connect_timeout, Socket::open(address, config)).await;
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
        let waiter = Waiter { patience: self.request_timeout.saturating_add(parked), reply };
        _ = self.calls.send(Call::Request(request, waiter));
        Pending { reply: receiver, connection: self.clone() }
    }

    /// Holds further requests back. Only Produce needs this: the task sees the time in other replies.
    pub fn throttle(&self, time: Duration) {
        _ = self.calls.send(Call::Throttle(after(Instant::now(), time)));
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

/// Reads changed certificates and renews a token that is due, off the runtime.
async fn refresh(security: &ClientSecurity) {
    if security.protocol() != Protocol::Plaintext {
        let security = security.clone();
        // The old ones stay in use, and the handshake or login says so if they will not do.
        _ = tokio::task::spawn_blocking(move || security.refresh()).await;
    }
}

struct Socket {
    address: Arc<str>,
    stream: TcpStream,
    session: Session,
    security: ClientSecurity,
    request_timeout: Duration,
    /// Requests that wait for a throttle to end or a login to be renewed.
    held: VecDeque<(Encoded, Waiter)>,
    throttled_until: Option<Instant>,
    /// In the order of their requests. One that gets no reply has the count of written bytes it waits for.
    waiters: VecDeque<(Waiter, Option<usize>)>,
    /// When the first waiter became the first, or a throttle ended: brokers answer in turn, so its time starts then.
    turn_began: Instant,
    was_answered: bool,
}

impl Socket {
    async fn open(address: &str, config: &ClientConfig) -> Result<Self> {
        let stream =
            TcpStream::connect(address).await.and_then(|stream| stream.set_nodelay(true).map(|()| stream));
        let mut socket = Self {
            address: address.into(),
            stream: stream.map_err(|cause| Error::unreachable(address, cause))?,
            session: Session::secured(&config.client_id, address, &config.security)?,
            security: config.security.clone(),
            request_timeout: config.request_timeout,
            held: VecDeque::new(),
            throttled_until: None,
            waiters: VecDeque::new(),
            turn_began: Instant::now(),
            was_answered: false,
        };
        while !socket.session.is_ready() {
            if let Err(error) = socket.transfer().await {
                // A TLS alert, which tells the broker's log why.
                _ = socket.session.write_with(|slices| socket.stream.try_write_vectored(slices));
                return Err(error.while_connecting(address, config.security.protocol()));
            }
        }
        Ok(socket)
    }

    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Call>) {
        let Err(mut error) = self.serve(&mut inbox).await else { return };
        if !self.was_answered && !self.security.protocol().has_sasl() {
            error = error.before_any_reply();
        }
        // Closed first, so that whoever retries does not get this connection again.
        inbox.close();
        let sent = self.waiters.into_iter().map(|(waiter, _)| waiter);
        for waiter in sent.chain(self.held.into_iter().map(|(_, waiter)| waiter)) {
            _ = waiter.reply.send(Err(error.clone()));
        }
    }

    async fn serve(&mut self, inbox: &mut mpsc::UnboundedReceiver<Call>) -> Result<()> {
        loop {
            self.release().await?;
            let patience = self.waiters.front().map(|(waiter, _)| waiter.patience);
            let patience = patience.or((!self.session.is_ready()).then_some(self.request_timeout));
            let deadline = patience.map(|patience| after(self.turn_began, patience));
            let wake_at = self.throttled_until.or(deadline);
            tokio::select! {
                biased;
                call = inbox.recv() => match call {
                    Some(Call::Request(request, waiter)) => self.held.push_back((request, waiter)),
                    Some(Call::Throttle(until)) => self.throttle(until),
                    None => return Ok(()),
                },
                outcome = self.transfer() => outcome?,
                () = sleep_until_some(wake_at) => match self.throttled_until.take() {
                    Some(_) => self.turn_began = Instant::now(),
                    None => return Err(Error::disconnected(&self.address, no_reply())),
                },
            }
        }
    }

    fn throttle(&mut self, until: Instant) {
        self.throttled_until = self.throttled_until.max(Some(until));
    }

    /// Queues the requests that may leave.
    async fn release(&mut self) -> Result<()> {
        if self.held.is_empty() || self.throttled_until.is_some() || !self.session.is_ready() {
            return Ok(());
        }
        let must_renew = self.session.must_renew_login();
        if must_renew {
            refresh(&self.security).await;
        }
        if self.waiters.is_empty() {
            self.turn_began = Instant::now();
        }
        if must_renew {
            return self.session.renew_login();
        }
        for (request, waiter) in self.held.drain(..) {
            self.session.send_encoded(request.api, request.version, &request.parts, request.answered);
            self.waiters.push_back((waiter, (!request.answered).then(|| self.session.queued_total())));
        }
        Ok(())
    }

    /// Writes or reads once, and serves the waiters. Loses nothing if cancelled.
    async fn transfer(&mut self) -> Result<()> {
        self.write_or_read().await.map_err(|cause| Error::disconnected(&self.address, cause))?;
        loop {
            let (message, throttle) = match self.waiters.front() {
                Some((_, Some(end))) if *end <= self.session.written_total() => (Bytes::new(), None),
                _ => {
                    let Some(reply) = self.session.next_reply()? else { return Ok(()) };
                    let throttle = reply.throttle();
                    (reply.message, throttle)
                }
            };
            if let Some((waiter, _)) = self.waiters.pop_front() {
                _ = waiter.reply.send(Ok(message));
            }
            (self.turn_began, self.was_answered) = (Instant::now(), true);
            if let Some(time) = throttle {
                self.throttle(after(self.turn_began, time));
            }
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
                    Ok(_) => {}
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
