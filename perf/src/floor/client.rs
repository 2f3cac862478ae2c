//! A floor's stand-in for the load generator.

use std::hint::black_box;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::epoll::{EpollEvent, EpollTimeout};
use nix::sys::prctl::set_timerslack;
use shardlog_bench::Pacing;
use shardlog_wire::batch::checksum;

use super::{Job, Shape, watch};

const DRAIN_BYTES: usize = 256 << 10;

/// Returns how many requests were answered and, at a fixed rate, their latencies.
pub fn load(shape: &Shape, mut sockets: Vec<TcpStream>) -> Result<(u64, Vec<Duration>)> {
    let Some((rate, pacing)) = shape.rate else { return Ok((closed_loop(shape, &mut sockets)?, Vec::new())) };
    let latencies = fixed_rate(shape, rate, pacing, &mut sockets[0])?;
    Ok((latencies.len() as u64, latencies))
}

/// Reads until the other end closes.
pub fn drain(mut socket: TcpStream) {
    let mut buffer = vec![0; DRAIN_BYTES];
    while socket.read(&mut buffer).is_ok_and(|count| count > 0) {}
}

fn closed_loop(shape: &Shape, sockets: &mut [TcpStream]) -> Result<u64> {
    let requests = vec![b'x'; shape.request_bytes * shape.in_flight];
    // It holds whole replies and checks fetched ones, as the load does. A reader's pace decides whose core transmits, and
    // that is nearly half of a fetch's cost.
    let mut buffers = vec![vec![1; shape.reply_bytes * shape.in_flight]; sockets.len()];
    let checks = matches!(shape.job, Job::Send { cold: false });
    let (epoll, mut events, began) = (watch(sockets)?, [EpollEvent::empty(); 128], Instant::now());
    let send = |socket: &mut TcpStream, room: usize, sent: &mut u64| {
        let left = if began.elapsed() < shape.duration { shape.requests - *sent } else { 0 };
        let count = left.min(room as u64);
        *sent += count;
        socket.write_all(&requests[..count as usize * shape.request_bytes])
    };
    let (mut sent, mut answered, mut partials) = (0, 0, vec![0; sockets.len()]);
    sockets.iter_mut().try_for_each(|socket| send(socket, shape.in_flight, &mut sent))?;
    while answered < sent {
        let ready = epoll.wait(&mut events, EpollTimeout::NONE)?;
        for index in events[..ready].iter().map(|event| event.data() as usize) {
            let room = &mut buffers[index][partials[index]..];
            let count = (&sockets[index]).take(shape.read_bytes as u64).read(room)?;
            ensure!(count > 0, "the floor's server has ended");
            let received = partials[index] + count;
            if checks && received >= shape.reply_bytes {
                black_box(checksum(&buffers[index][..received]));
            }
            partials[index] = received % shape.reply_bytes;
            answered += (received / shape.reply_bytes) as u64;
            send(&mut sockets[index], received / shape.reply_bytes, &mut sent)?;
        }
    }
    Ok(answered)
}

/// As in the generator, a latency counts from when the request was meant to be sent.
fn fixed_rate(shape: &Shape, rate: f64, pacing: Pacing, socket: &mut TcpStream) -> Result<Vec<Duration>> {
    set_timerslack(1)?;
    socket.set_nonblocking(pacing == Pacing::Spin)?;
    let requests = vec![b'x'; shape.request_bytes * shape.in_flight];
    let mut replies = vec![0; shape.reply_bytes * shape.in_flight];
    let count = shape.requests.min((shape.duration.as_secs_f64() * rate).ceil() as u64) as usize;
    let (mut latencies, began) = (Vec::with_capacity(count), Instant::now());
    let due = |number: usize| began + Duration::from_secs_f64(number as f64 / rate);
    while latencies.len() < count {
        let first = latencies.len();
        while let Some(left) = due(first).checked_duration_since(Instant::now()) {
            if pacing == Pacing::Sleep {
                thread::sleep(left);
            }
        }
        let now = Instant::now();
        let overdue = (first..count).take(shape.in_flight).take_while(|&number| due(number) <= now).count();
        socket.write_all(&requests[..overdue * shape.request_bytes])?;
        let (replies, mut received) = (&mut replies[..overdue * shape.reply_bytes], 0);
        while received < replies.len() {
            match socket.read(&mut replies[received..]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Ok(0) => anyhow::bail!("the floor's server has ended"),
                count => received += count?,
            }
        }
        latencies.extend((first..first + overdue).map(|number| due(number).elapsed()));
    }
    Ok(latencies)
}
