//! Many connections on one thread, each with at most one small request in flight.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use shardlog_client::blocking::Connection;
use shardlog_client::session::{Reply, Session};
use shardlog_wire::{Decodable, Request};

use crate::admin::TIMEOUT;
use crate::server::Server;

pub struct Links {
    /// The sockets block, but never do: a request fits in an empty buffer, and only ready ones are read.
    links: Vec<(TcpStream, Session)>,
    epoll: Epoll,
    in_flight: usize,
}

impl Links {
    pub fn open(server: &Server, count: usize) -> Result<Links> {
        let (mut links, epoll) = (Vec::new(), Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?);
        for index in 0..count {
            let link = Connection::open(&server.address, "shardlog-perf", TIMEOUT)?.into_parts();
            epoll.add(&link.0, EpollEvent::new(EpollFlags::EPOLLIN, index as u64))?;
            links.push(link);
        }
        Ok(Links { links, epoll, in_flight: 0 })
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn send<R: Request>(&mut self, index: usize, request: &R, version: i16) -> Result<()> {
        let (socket, session) = &mut self.links[index];
        session.send(request, version)?;
        while session.unwritten() > 0 {
            session.write_with(|slices| socket.write_vectored(slices))?;
        }
        self.in_flight += 1;
        Ok(())
    }

    /// The replies that have come, each with its connection. Waits up to `limit` for the first bytes.
    pub fn receive(&mut self, limit: Duration) -> Result<Vec<(usize, Reply)>> {
        let mut events = [EpollEvent::empty(); 256];
        // Rounded up, so as not to spin through the last millisecond.
        let limit = EpollTimeout::try_from(limit.as_micros().div_ceil(1000))?;
        let ready = match self.epoll.wait(&mut events, limit) {
            Err(Errno::EINTR) => 0,
            outcome => outcome?,
        };
        let mut replies = Vec::with_capacity(ready);
        for index in events[..ready].iter().map(|event| event.data() as usize) {
            let (socket, session) = &mut self.links[index];
            ensure!(session.read_from(socket)? > 0, "the broker closed a connection");
            replies.extend(session.next_reply()?.map(|reply| (index, reply)));
        }
        self.in_flight -= replies.len();
        Ok(replies)
    }
}

/// At half the cost of [`Reply::decode`], which guards against brokers that lie.
pub fn decode<T: Decodable>(mut reply: Reply) -> Result<T> {
    T::decode(&mut reply.message, reply.version)
}
