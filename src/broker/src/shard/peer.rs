//! A shard's connection to another broker.

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use shardlog_client::session::{Reply, Session, address_of};
use shardlog_cluster::{Endpoint, warn_of_barring};
use shardlog_security::Protocol;
use shardlog_shards::{Outbound, Permit, Signal, Socket, task};
use shardlog_wire::messages::{ApiVersionsRequest, FetchRequest, FetchResponse};
use shardlog_wire::{ApiKey, BrokerId, ErrorCode, Request};

use crate::plane::Resources;
use crate::shard::Shard;

/// The first that names the follower's broker epoch, and the last that this code knows.
const FETCH_VERSIONS: (i16, i16) = (15, 17);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How much is received before the shard's other work gets a turn.
const TURN_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Broken {
    #[error("it is not registered")]
    Absent,
    #[error("it has no listener named {0}; give every broker the one in inter.broker.listener.name")]
    NoListener(String),
    #[error("{0}:{1} cannot be reached: {2}; check its advertised.listeners")]
    Unreachable(String, u16, io::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Protocol(#[from] shardlog_client::Error),
    #[error("it answers {0:?}")]
    Refused(ErrorCode),
    #[error("it did not answer in time")]
    Silent,
}

pub(crate) struct Peer {
    socket: Socket,
    session: Session,
    /// With TLS or a login.
    resources: Option<Arc<Resources>>,
    out: Outbound,
    fetch_version: i16,
    timeout: Duration,
    /// Clients that have taken all the rest must not keep a follower from connecting.
    _descriptor: Option<Permit>,
}

trait Step: FnOnce(&mut Session) -> shardlog_client::Result<()> + Send + 'static {}

impl<F: FnOnce(&mut Session) -> shardlog_client::Result<()> + Send + 'static> Step for F {}

impl Peer {
    /// `purpose` goes into its client id.
    pub async fn connect(shard: &Shard, broker: BrokerId, purpose: &str) -> Result<Self, Broken> {
        let config = &shard.resources.config;
        let (image, listener) = (shard.view().image.clone(), &config.inter_broker_listener);
        let endpoint = image.brokers.get(&broker).ok_or(Broken::Absent)?.endpoints.get(listener);
        let endpoint = endpoint.cloned().ok_or_else(|| Broken::NoListener(listener.clone()))?;
        drop(image);
        let socket = open(shard, endpoint.clone()).await;
        let address = address_of(&endpoint.host, endpoint.port.into());
        let client_id = format!("broker-{}-{purpose}-{}", config.node_id, shard.id());
        let mut peer = Self {
            socket: socket.map_err(|error| Broken::Unreachable(endpoint.host, endpoint.port, error))?,
            session: Session::new(&client_id),
            resources: (config.inter_broker.protocol() != Protocol::Plaintext)
                .then(|| shard.resources.clone()),
            out: Outbound::default(),
            fetch_version: 0,
            timeout: config.replication.socket_timeout,
            _descriptor: shard.resources.connections.try_take(1),
        };
        let security = config.inter_broker.clone();
        peer.greet(move |session| Session::secured(&client_id, &address, &security).map(|it| *session = it))
            .await?;
        peer.fetch_version = peer.session.versions().highest::<FetchRequest>(FETCH_VERSIONS.1)?;
        if peer.fetch_version < FETCH_VERSIONS.0 {
            return Err(Broken::Refused(ErrorCode::UnsupportedVersion));
        }
        Ok(peer)
    }

    /// Has `begin` queue a greeting or a login, and sees it through.
    async fn greet(&mut self, begin: impl Step) -> Result<(), Broken> {
        let greeting = async {
            self.step(begin).await?;
            while !self.session.is_ready() {
                self.flush().await?;
                std::future::poll_fn(|cx| self.poll_receive(cx)).await?;
                // The reply to an interruption may still come first.
                self.step(|session| {
                    while session.next_reply()?.is_some() {}
                    Ok(())
                })
                .await?;
            }
            Ok(())
        };
        let outcome = task::until(Instant::now() + CONNECT_TIMEOUT, greeting).await.ok_or(Broken::Silent)?;
        if let Err(Broken::Protocol(error)) = &outcome
            && error.is_authentication()
        {
            warn_of_barring(error);
        }
        outcome
    }

    /// A handshake or a login computes for milliseconds, and may wait for a token, so that happens off the shard.
    async fn step(&mut self, step: impl Step) -> shardlog_client::Result<()> {
        let Some(resources) = &self.resources else { return step(&mut self.session) };
        let mut session = std::mem::replace(&mut self.session, Session::new(""));
        let outcome;
        (outcome, self.session) = resources.name_pool.run(move || (step(&mut session), session)).await;
        outcome
    }

    async fn send<R: Request>(&mut self, request: &R, version: i16) -> Result<(), Broken> {
        if self.session.must_renew_login() {
            self.greet(Session::renew_login).await?;
        }
        Ok(self.session.send(request, version).map(drop)?)
    }

    /// After an error the connection is of no further use.
    pub async fn call<R: Request>(
        &mut self,
        request: &R,
        version: i16,
        timeout: Duration,
    ) -> Result<R::Response, Broken> {
        self.send(request, version).await?;
        let reply = async {
            self.flush().await?;
            loop {
                std::future::poll_fn(|cx| self.poll_receive(cx)).await?;
                if let Some(reply) = self.session.next_reply()? {
                    return Ok::<_, Broken>(reply.decode()?);
                }
            }
        };
        task::until(Instant::now() + timeout, reply).await.ok_or(Broken::Silent)?
    }

    /// If `interrupt` is raised meanwhile, the leader is asked to answer at once.
    pub async fn fetch(
        &mut self,
        request: &FetchRequest,
        interrupt: &Signal,
    ) -> Result<FetchResponse, Broken> {
        self.send(request, self.fetch_version).await?;
        let deadline = Instant::now() + self.timeout + Duration::from_millis(request.max_wait_ms as u64);
        let reply = task::until(deadline, self.fetch_reply(interrupt)).await.ok_or(Broken::Silent)??;
        Ok(reply.decode()?)
    }

    async fn fetch_reply(&mut self, interrupt: &Signal) -> Result<Reply, Broken> {
        self.flush().await?;
        let (mut may_interrupt, mut this_turn) = (true, 0);
        loop {
            let received = std::future::poll_fn(|cx| match self.poll_receive(cx) {
                Poll::Pending if may_interrupt => interrupt.poll(cx).map(|()| None),
                received => received.map(Some),
            });
            let Some(count) = received.await.transpose()? else {
                // Any further request ends a follower's wait.
                may_interrupt = false;
                self.session.send(&ApiVersionsRequest::default(), 0)?;
                self.flush().await?;
                continue;
            };
            while let Some(reply) = self.session.next_reply()? {
                if reply.api == ApiKey::Fetch {
                    return Ok(reply);
                }
            }
            this_turn += count;
            if this_turn >= TURN_BYTES {
                this_turn = 0;
                task::next_turn().await;
            }
        }
    }

    async fn flush(&mut self) -> io::Result<()> {
        while self.session.unwritten() > 0 {
            self.session.write_with(|slices| io::Write::write_vectored(&mut self.out.bytes, slices))?;
        }
        self.socket.send(&mut self.out, || ()).await
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        match self.session.read_from(&mut Polled(&mut self.socket, cx)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
            Ok(0) => Poll::Ready(Err(io::Error::other("it closed the connection"))),
            outcome => Poll::Ready(outcome),
        }
    }
}

struct Polled<'a, 'b>(&'a mut Socket, &'a mut Context<'b>);

impl Read for Polled<'_, '_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        match self.0.poll_read(self.1, into) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
        }
    }
}

async fn open(shard: &Shard, Endpoint { host, port }: Endpoint) -> io::Result<Socket> {
    let addresses: Vec<_> = match host.parse::<IpAddr>() {
        Ok(ip) => vec![SocketAddr::new(ip, port)],
        Err(_) => {
            let resolve = move || (host, port).to_socket_addrs().map(Iterator::collect);
            shard.resources.name_pool.run(resolve).await?
        }
    };
    let mut outcome = Err(io::Error::other("its name has no address"));
    for address in addresses {
        outcome = Socket::connect(address, CONNECT_TIMEOUT).await;
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}
