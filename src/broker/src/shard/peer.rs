//! A shard's connection to another broker.

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use shardlog_client::session::{Reply, Session};
use shardlog_cluster::Endpoint;
use shardlog_shards::{Outbound, Permit, Signal, Socket, task};
use shardlog_wire::messages::{ApiVersionsRequest, FetchRequest, FetchResponse};
use shardlog_wire::{ApiKey, BrokerId, ErrorCode, Request};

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
    out: Outbound,
    fetch_version: i16,
    timeout: Duration,
    /// Clients that have taken all the rest must not keep a follower from connecting.
    _descriptor: Option<Permit>,
}

impl Peer {
    /// `purpose` goes into its client id.
    pub async fn connect(shard: &Shard, broker: BrokerId, purpose: &str) -> Result<Self, Broken> {
        let config = &shard.resources.config;
        let (image, listener) = (shard.view().image.clone(), &config.inter_broker_listener);
        let endpoint = image.brokers.get(&broker).ok_or(Broken::Absent)?.endpoints.get(listener);
        let endpoint = endpoint.cloned().ok_or_else(|| Broken::NoListener(listener.clone()))?;
        drop(image);
        let socket = open(shard, endpoint.clone()).await;
        let mut peer = Self {
            socket: socket.map_err(|error| Broken::Unreachable(endpoint.host, endpoint.port, error))?,
            session: Session::new(&format!("broker-{}-{purpose}-{}", config.node_id, shard.id())),
            out: Outbound::default(),
            fetch_version: 0,
            timeout: config.replication.socket_timeout,
            _descriptor: shard.resources.connections.try_take(1),
        };
        task::until(Instant::now() + CONNECT_TIMEOUT, peer.greet()).await.ok_or(Broken::Silent)??;
        peer.fetch_version = peer.session.versions().highest::<FetchRequest>(FETCH_VERSIONS.1)?;
        if peer.fetch_version < FETCH_VERSIONS.0 {
            return Err(Broken::Refused(ErrorCode::UnsupportedVersion));
        }
        Ok(peer)
    }

    async fn greet(&mut self) -> Result<(), Broken> {
        while !self.session.is_ready() {
            self.flush().await?;
            std::future::poll_fn(|cx| self.poll_receive(cx)).await?;
            self.session.next_reply()?;
        }
        Ok(())
    }

    /// After an error the connection is of no further use.
    pub async fn call<R: Request>(
        &mut self,
        request: &R,
        version: i16,
        timeout: Duration,
    ) -> Result<R::Response, Broken> {
        self.session.send(request, version)?;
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
        self.session.send(request, self.fetch_version)?;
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
