//! One client's connection: a task on the shard that serves it.
//!
//! Produce requests overlap, and are answered in order. Any other request waits for those before it,
//! and the next for it. A connection that cannot send stops reading.

mod input;
mod login;
mod pipeline;
mod seat;
mod transport;

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_lite::future;
use input::Input;
use login::Login;
use pipeline::Pipeline;
use seat::Seat;
use shardlog_cluster::access::Operation;
use shardlog_shards::{Outbound, Permit, ShardId, clock, task};
use shardlog_wire::frame::{PREFIX_BYTES, RequestHead};
use shardlog_wire::{ApiKey, ErrorCode, Malformed};
use transport::{Tls, Transport};

use crate::api::{self, Context, fetch};
use crate::config::one_line;
use crate::plane::Resources;
use crate::security::{Allowance, Identity, On, Pass};
use crate::shard::{Link, Refusals, Shard, weight};

/// How much a connection reads and sends before the shard's others get a turn.
const TURN_BYTES: usize = 256 << 10;
/// What any request but Produce counts for towards that.
const REQUEST_COST: usize = 8 << 10;

/// A reply with more bytes in memory than this counts against a budget, and gets this long to leave.
const LARGE_REPLY: (usize, Duration) = (2 << 20, Duration::from_secs(30));

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Closed {
    #[error("the peer closed it")]
    ByPeer,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it was idle, or too slow")]
    Expired,
    #[error("{0}")]
    Malformed(#[from] Malformed),
    #[error("there is no memory for a reply of {0} bytes, as other clients are not reading theirs")]
    NoMemory(usize),
    /// The only way to tell such a producer to refresh its metadata.
    #[error("a batch sent with acks=0 failed with {0}")]
    Unacknowledged(ErrorCode),
    #[error("the TLS handshake failed: {0}")]
    Handshake(String),
    #[error("the login failed: {0}")]
    Login(String),
    #[error("its login has expired, and the client did not renew it")]
    LoginExpired,
}

/// What goes with a connection when it changes shard.
pub(crate) struct Session {
    peer: SocketAddr,
    listener: usize,
    input: Input,
    fetches: fetch::Sessions,
    seat: Seat,
    /// For partitions that this broker had yet to learn of, by a hash of their labels and indexes.
    refusals: Refusals<u64>,
    /// Whether it has passed its listener's handshake and login.
    is_known: bool,
    identity: Identity,
    login: Option<Login>,
    /// Here while it is between shards.
    tls: Option<Box<Tls>>,
    pass: Pass,
}

impl Session {
    pub fn new(peer: SocketAddr, listener: usize, pass: Pass, resources: &Resources) -> Self {
        Self {
            peer,
            listener,
            input: Input::new(resources.config.socket_request_max_bytes),
            fetches: fetch::Sessions::default(),
            seat: Seat::new(resources.connections_on.len()),
            refusals: Refusals::default(),
            is_known: false,
            identity: Identity::anonymous(peer.ip()),
            login: None,
            tls: None,
            pass,
        }
    }
}

/// Serves a connection that has been counted to this shard, until it ends or moves on.
pub(crate) fn serve(shard: &Rc<Shard>, stream: TcpStream, session: Session) {
    let shard = shard.clone();
    task::spawn(async move {
        let (link, peer) = (shard.open_link(), session.peer);
        session.seat.show(&link);
        let outcome = run(&shard, &link, stream, session).await;
        let counts = &shard.resources.connections_on;
        counts[shard.id().index()].fetch_sub(1, Ordering::Relaxed);
        match outcome {
            Ok((to, stream, session)) => {
                counts[to.index()].fetch_add(1, Ordering::Relaxed);
                shard.counters.borrow_mut().connections_moved += 1;
                shard.peers.post(to, move |shard| serve(shard, stream, session));
            }
            Err(why @ (Closed::ByPeer | Closed::Io(_) | Closed::Expired)) => {
                tracing::debug!("the connection from {peer} ended: {why}")
            }
            Err(why) => {
                let is_refused = matches!(why, Closed::Handshake(_) | Closed::Login(_));
                shard.counters.borrow_mut().failed_logins += u64::from(is_refused);
                tracing::warn!("closed the connection from {peer}: {}", one_line(&why));
            }
        }
        shard.close_link(&link).await;
    });
}

async fn run(
    shard: &Rc<Shard>,
    link: &Link,
    stream: TcpStream,
    mut session: Session,
) -> Result<(ShardId, TcpStream, Session), Closed> {
    let allowance = Rc::<Allowance>::default();
    let mut connection = Connection {
        transport: Transport::attach(stream, session.tls.take())?,
        cx: Context::new(shard.clone(), session.listener, session.identity.clone(), allowance.clone()),
        pipeline: Pipeline::default(),
        out: Outbound::default(),
        this_turn: 0,
        session,
        shard,
        link,
    };
    let expired = async {
        link.expired.wait().await;
        Err(Closed::Expired)
    };
    let served = async {
        if !connection.session.is_known {
            Box::pin(connection.identify()).await?;
            connection.session.is_known = true;
        }
        let outcome = connection.serve().await;
        // What came before a bad frame, or before the peer stopped sending, still gets its answer.
        if let Ok(_) | Err(Closed::ByPeer | Closed::Malformed(_) | Closed::LoginExpired) = outcome {
            connection.drain().await?;
        }
        outcome
    };
    let to = allowance.time(future::or(served, expired)).await?;
    let (stream, tls) = connection.transport.detach()?;
    Ok((to, stream, Session { tls, ..connection.session }))
}

struct Connection<'a> {
    shard: &'a Rc<Shard>,
    link: &'a Link,
    transport: Transport,
    session: Session,
    cx: Context,
    pipeline: Pipeline,
    out: Outbound,
    /// Bytes since this task last had to wait for its socket.
    this_turn: usize,
}

impl Connection<'_> {
    /// Returns the shard that the connection should move to.
    async fn serve(&mut self) -> Result<ShardId, Closed> {
        loop {
            let mut now_ms = shardlog_wire::now_ms();
            while let Some(len) = self.session.input.whole_frame()? {
                let unread = self.session.input.unread();
                let (head, message) = RequestHead::parse(&unread[PREFIX_BYTES..len])?;
                self.link.meter.identify(
                    head.client_id,
                    &self.session.identity.principal,
                    &self.session.peer,
                );
                self.cx.allowance.identify(self.shard, &self.session.identity, head.client_id);
                if head.api == ApiKey::SaslHandshake && self.session.login.is_some() {
                    self.drain().await?;
                    Box::pin(self.renew_login()).await?;
                } else if self.session.login.is_some_and(|login| login.has_expired(now_ms)) {
                    return Err(Closed::LoginExpired);
                } else if let Some(until) = self.cx.allowance.take_pause() {
                    self.pause(until).await?;
                } else if head.api != ApiKey::Produce {
                    self.drain().await?;
                    self.answer(len).await?;
                } else if self.pipeline.has_room(self.link) && self.shard.admits_appends(self.link) {
                    let request = (head.response_head(), unread, message);
                    self.pipeline.submit(
                        &self.cx,
                        self.link,
                        request,
                        (&mut self.session.seat.affinity, &mut self.session.refusals),
                        now_ms,
                    )?;
                    self.session.input.consume(len);
                    continue;
                } else {
                    self.make_room().await?;
                }
                now_ms = shardlog_wire::now_ms();
            }
            // Before the next frame is read, since a large one takes memory that others need.
            if let Some(until) = self.cx.allowance.take_pause() {
                self.pause(until).await?;
            }
            let now = clock::recent().instant();
            if let Some(to) = self.session.seat.next(self.shard, self.link, now) {
                return Ok(to);
            }
            self.receive(self.idle_deadline(now)).await?;
        }
    }

    /// Waits for more bytes, sending replies as they become ready.
    async fn receive(&mut self, deadline: Option<Instant>) -> Result<(), Closed> {
        self.link.deadline.set(deadline);
        let (cx, is_known) = (&self.cx, self.session.is_known);
        let is_broker =
            || is_known && cx.serves_brokers() && cx.rights.may(Operation::ClusterAction, On::Cluster);
        if let Some((len, budget)) = self.session.input.prepare(self.shard, is_broker)? {
            // The wait for memory may be long, and must not hold up acknowledgements.
            self.drain().await?;
            self.session.input.wait_for_buffer(budget, len).await;
        }
        loop {
            self.flush().await?;
            self.take_turns().await;
            let Self { link, transport, session, this_turn, .. } = self;
            link.deadline.set(session.input.deadline().or(link.deadline.get()));
            let read = std::future::poll_fn(|cx| {
                if link.progress.poll(cx).is_ready() {
                    return Poll::Ready(None);
                }
                let read = session.input.poll_fill(cx, transport).map(Some);
                if read.is_pending() {
                    *this_turn = 0;
                }
                read
            });
            if let Some(count) = read.await.transpose()? {
                self.this_turn += count;
                self.link.charge(weight::transfer(count));
                self.link.meter.note_read(count);
                self.shard.counters.borrow_mut().received_bytes += count as u64;
                return Ok(());
            }
        }
    }

    async fn take_turns(&mut self) {
        if self.this_turn >= TURN_BYTES {
            self.this_turn = 0;
            task::next_turn().await;
        }
    }

    fn idle_deadline(&self, now: Instant) -> Option<Instant> {
        now.checked_add(self.shard.resources.config.connections_max_idle?)
    }

    /// Sends the replies that are ready.
    async fn flush(&mut self) -> Result<(), Closed> {
        let collected = self.pipeline.collect(&self.cx, self.link, &mut self.out.bytes);
        let len = self.out.len();
        if !self.out.is_empty() {
            let (link, idle) = (self.link, self.shard.resources.config.connections_max_idle);
            let extend =
                || link.deadline.set(idle.and_then(|idle| clock::recent().instant().checked_add(idle)));
            extend();
            let _memory = self.afford_reply()?;
            self.transport.send(&mut self.out, extend).await?;
            self.shard.counters.borrow_mut().sent_bytes += len as u64;
            self.this_turn += len;
            self.link.charge(weight::transfer(len));
        }
        self.shard.note_sent(self.link, len);
        collected
    }

    /// A client that does not read must not make the broker hold a large reply for long, nor many.
    fn afford_reply(&self) -> Result<Option<Permit>, Closed> {
        let len = self.out.bytes.len();
        if len <= LARGE_REPLY.0 {
            return Ok(None);
        }
        self.link.deadline.set(Some(Instant::now() + LARGE_REPLY.1));
        self.shard.resources.large_replies.try_take(len).map(Some).ok_or(Closed::NoMemory(len))
    }

    /// Answers every Produce request that is under way.
    async fn drain(&mut self) -> Result<(), Closed> {
        loop {
            self.flush().await?;
            if self.pipeline.is_empty() {
                return Ok(());
            }
            self.link.progress.wait().await;
        }
    }

    /// Waits a step for this connection's own appends, or else for the shard's or the disk's.
    async fn make_room(&mut self) -> Result<(), Closed> {
        self.flush().await?;
        if self.pipeline.has_room(self.link) && self.shard.admits_appends(self.link) {
            return Ok(());
        }
        self.link.deadline.set(None);
        if self.pipeline.is_empty() {
            task::sleep(Duration::from_millis(1)).await
        } else {
            self.link.progress.wait().await
        }
        Ok(())
    }

    /// Answers the next frame, which is not a Produce request.
    async fn answer(&mut self, len: usize) -> Result<(), Closed> {
        let Self { session, transport, cx, out, .. } = self;
        let (began, frame) = (clock::now(), session.input.take(len));
        let (head, message) = RequestHead::parse(&frame[PREFIX_BYTES..])?;
        cx.begin(&head);
        let (head, message) = (head.response_head(), frame.slice_ref(message));
        drop(frame);
        self.shard.counters.borrow_mut().requests += 1;
        self.link.charge(weight::OTHER_REQUEST);
        self.link.deadline.set(None);
        if head.api == ApiKey::Fetch {
            let hung_up = |task: &mut std::task::Context, at_any_byte| {
                session.input.poll_hangup(task, transport, at_any_byte)
            };
            Box::pin(fetch::handle(
                cx,
                (head, message),
                &mut session.fetches,
                &mut session.seat.affinity,
                hung_up,
                out,
            ))
            .await?;
        } else {
            Box::pin(api::dispatch(cx, head, message, &mut out.bytes)).await?;
        }
        self.link.meter.note_handled(head.api, began, &self.cx.handling);
        self.flush().await?;
        self.take_turns_after_request().await;
        Ok(())
    }

    async fn take_turns_after_request(&mut self) {
        self.this_turn += REQUEST_COST;
        self.take_turns().await;
    }

    /// Answers what is under way, and then waits out a quota's throttle time.
    async fn pause(&mut self, until: Instant) -> Result<(), Closed> {
        self.session.input.unshare();
        self.drain().await?;
        self.link.deadline.set(None);
        task::sleep_until(until).await;
        self.link.meter.note_pause();
        Ok(())
    }
}
