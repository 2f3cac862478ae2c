//! The floors: what the kernel alone takes to move a workload's bytes, with no protocol, checksum or index.
//!
//! A floor is a pair of threads for each of the broker's cores: a [`server`] on those cores and a
//! [`client`] on the load's. Pairs share no socket and no file, so nothing crosses between cores.

mod client;
mod server;

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::socket::{setsockopt, sockopt};
use nix::time::ClockId;
use shardlog_bench::Pacing;
use shardlog_shards::fs::has_large_folios;
use tempfile::TempDir;

use self::server::Log;
use crate::host::{self, join};

/// About the size of a request or a reply that carries no records.
pub const BARE_BYTES: usize = 56;

#[derive(Clone, Copy, Debug)]
pub enum Job {
    /// Appends each request to the next file, and copies it to each reader.
    Append { sync: bool, readers: usize },
    /// Answers with ranges of the files. If they are cold, it has the kernel read ahead.
    Send { cold: bool },
}

/// One round.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub job: Job,
    pub request_bytes: usize,
    pub reply_bytes: usize,
    pub connections: usize,
    pub in_flight: usize,
    /// Requests per second, on one connection. Those that are overdue go together. `None` is a closed loop.
    pub rate: Option<(f64, Pacing)>,
    /// It ends at this time or after this many requests.
    pub duration: Duration,
    pub requests: u64,
    /// The most that a closed loop's client reads at once.
    pub read_bytes: usize,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub requests: u64,
    pub seconds: f64,
    /// The servers'.
    pub cpu_seconds: f64,
    /// At a fixed rate, in order of size.
    pub latencies: Vec<Duration>,
}

/// Files that last from round to round, as a topic's do.
pub struct Floor {
    cpus: Vec<usize>,
    logs: Vec<Log>,
    pub dir: TempDir,
}

impl Floor {
    /// The servers will run on `cpus`.
    pub fn new(cpus: &[usize], files: usize) -> Result<Floor> {
        let dir = TempDir::with_prefix("floor-")?;
        let pads = has_large_folios(dir.path());
        let logs = (0..files).map(|index| Log::create(&dir.path().join(index.to_string()), pads));
        Ok(Floor { cpus: cpus.to_vec(), logs: logs.collect::<Result<_>>()?, dir })
    }

    pub fn run(&mut self, shape: Shape) -> Result<Outcome> {
        let pairs = self.cpus.len().min(shape.connections).min(self.logs.len());
        let hands = self.logs.len().div_ceil(pairs);
        let hands: Vec<_> = self.logs.chunks_mut(hands).collect();
        let (pairs, cpus) = (hands.len(), &self.cpus);
        let shape = &Shape { requests: shape.requests.div_ceil(pairs as u64), ..shape };
        let readers = if let Job::Append { readers, .. } = shape.job { readers } else { 0 };
        let sockets = (0..pairs).map(|_| Ok((connect(shape.connections / pairs)?, connect(readers)?)));
        let sockets = sockets.collect::<Result<Vec<_>>>()?;

        let (began, mut all) = (Instant::now(), Outcome::default());
        thread::scope(|scope| {
            let mut threads = Vec::new();
            for (logs, ((near, far), (drains, readers))) in hands.into_iter().zip(sockets) {
                let server = scope.spawn(move || {
                    host::run_on(cpus)?;
                    if shape.rate.is_some() {
                        host::try_realtime_priority(nix::unistd::gettid())?;
                    }
                    server::serve(shape, far, readers, logs)?;
                    anyhow::Ok(Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now()?))
                });
                drains.into_iter().for_each(|socket| _ = scope.spawn(|| client::drain(socket)));
                threads.push((server, scope.spawn(move || client::load(shape, near))));
            }
            for (server, client) in threads {
                all.cpu_seconds += join(server)?.as_secs_f64();
                let (requests, latencies) = join(client)?;
                all.requests += requests;
                all.latencies.extend(latencies);
            }
            anyhow::Ok(())
        })?;
        all.seconds = began.elapsed().as_secs_f64();
        all.latencies.sort();
        Ok(all)
    }
}

/// Both ends of `count` connections on loopback.
fn connect(count: usize) -> Result<(Vec<TcpStream>, Vec<TcpStream>)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    // As shardlog's listener on loopback has it.
    setsockopt(&listener, sockopt::TcpCongestion, &"reno".into())?;
    let pair = |_| {
        let (near, (far, _)) = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?);
        near.set_nodelay(true)?;
        far.set_nodelay(true)?;
        Ok((near, far))
    };
    (0..count).map(pair).collect()
}

/// Tells which of the sockets can be read, by index.
fn watch(sockets: &[TcpStream]) -> Result<Epoll> {
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    for (index, socket) in (0..).zip(sockets) {
        epoll.add(socket, EpollEvent::new(EpollFlags::EPOLLIN, index))?;
    }
    Ok(epoll)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_is_stored_and_every_request_answered() {
        let cpus = host::allowed_cpus().unwrap();
        let mut floor = Floor::new(&cpus[..cpus.len().min(2)], 4).unwrap();
        let stored = |floor: &Floor| -> u64 {
            let size = |index: usize| floor.dir.path().join(index.to_string()).metadata().unwrap().len();
            let lens = floor.logs.iter().map(|log| log.len as u64);
            assert!(lens.clone().enumerate().all(|(index, len)| (len..len + 65_536).contains(&size(index))));
            lens.sum()
        };
        let small = Shape {
            job: Job::Append { sync: false, readers: 0 },
            request_bytes: 200,
            reply_bytes: BARE_BYTES,
            connections: 6,
            in_flight: 5,
            rate: None,
            duration: Duration::MAX,
            requests: 40,
            read_bytes: usize::MAX,
        };
        for shape in [
            small,
            Shape { job: Job::Append { sync: true, readers: 2 }, request_bytes: 700_001, ..small },
            Shape { rate: Some((10_000.0, Pacing::Spin)), connections: 1, ..small },
            Shape { rate: Some((10_000.0, Pacing::Sleep)), connections: 1, ..small },
            Shape { job: Job::Send { cold: false }, reply_bytes: 3_000_001, in_flight: 1, ..small },
            Shape {
                job: Job::Send { cold: true },
                reply_bytes: 5000,
                in_flight: 1,
                read_bytes: 999,
                ..small
            },
        ] {
            let before = stored(&floor);
            let outcome = floor.run(shape).unwrap();
            let appended =
                if matches!(shape.job, Job::Send { .. }) { 0 } else { 40 * shape.request_bytes as u64 };
            assert_eq!((outcome.requests, stored(&floor) - before), (40, appended), "{shape:?}");
            assert_eq!(outcome.latencies.len(), shape.rate.map_or(0, |_| 40));
        }
    }
}
