use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread::JoinHandle;

use futures_lite::future;
use nix::sys::socket::{Backlog, listen};

use super::*;
use crate::mailbox::tests::on_shard;

fn connected_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (listener.accept().unwrap().0, peer)
}

/// A connection whose peer starts to read late, and gives all that it got.
fn with_late_reader() -> (TcpStream, JoinHandle<Vec<u8>>) {
    let (stream, mut peer) = connected_pair();
    let reader = std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(200));
        let mut got = Vec::new();
        peer.read_to_end(&mut got).map(|_| got).unwrap()
    });
    (stream, reader)
}

/// As on a busy shard, it sends through the ring.
fn attach_busy(stream: TcpStream) -> Socket {
    let mut socket = Socket::attach(stream).unwrap();
    socket.give_way();
    assert!(socket.next_read.is_guess());
    socket
}

fn holding(bytes: &[u8]) -> Outbound {
    Outbound { bytes: bytes.to_vec(), ..Outbound::default() }
}

fn more_than_a_socket_holds() -> Vec<u8> {
    (0..20_000_000u32).map(|i| (i % 251) as u8).collect()
}

fn in_a_file(content: &[u8], from: usize) -> FileRange {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(content).unwrap();
    FileRange { file: file.into(), position: from as u64, len: content.len() - from, permit: None }
}

#[test]
fn bytes_and_ranges_arrive_in_order_through_a_full_buffer_and_a_move() {
    let (content, mut outbound) = (more_than_a_socket_holds(), holding(b"head"));
    outbound.push_range(in_a_file(&content, 7));
    outbound.bytes.extend_from_slice(b"tail");

    let (stream, reader) = with_late_reader();
    let moved = on_shard(|| async { Socket::attach(stream).unwrap().detach().unwrap() });
    on_shard(|| async move { Socket::attach(moved).unwrap().send(&mut outbound, || ()).await.unwrap() });
    assert!(reader.join().unwrap() == [b"head", &content[7..], b"tail"].concat());
}

#[test]
fn no_reply_leaves_its_socket_corked() {
    let (stream, reader) = with_late_reader();
    on_shard(|| async move {
        let (mut socket, mut outbound) = (Socket::attach(stream).unwrap(), Outbound::default());
        (0..2).for_each(|_| outbound.push_range(in_a_file(b"range", 0)));
        let held = socket.held.clone();
        let is_corked = || nix::sys::socket::getsockopt(&held.stream, sockopt::TcpCork).unwrap();
        socket.send(&mut outbound, || assert!(is_corked())).await.unwrap();
        assert!(!is_corked());
    });
    assert_eq!(reader.join().unwrap(), b"rangerange");
}

#[test]
fn sends_through_the_ring_arrive_whole_through_a_full_buffer() {
    let (stream, reader) = with_late_reader();
    on_shard(|| async {
        let mut socket = attach_busy(stream);
        for reply in more_than_a_socket_holds().chunks(SHARED_CALL_BYTES - 1) {
            socket.send(&mut holding(reply), || ()).await.unwrap();
        }
        socket.detach().unwrap();
    });
    assert!(reader.join().unwrap() == more_than_a_socket_holds());
}

#[test]
fn a_send_that_is_dropped_with_its_socket_reaches_its_own_peer_and_no_other() {
    let ((stream, reader), (other, other_reader)) = (with_late_reader(), with_late_reader());
    on_shard(|| async move {
        let mut socket = attach_busy(stream);
        assert!(future::poll_once(socket.send(&mut holding(b"reply"), || ())).await.is_none());
        drop(socket);
        // It would take the number of a descriptor that had been closed.
        let _successor = other.try_clone().unwrap();
        task::next_turn().await;
    });
    assert_eq!((reader.join().unwrap(), other_reader.join().unwrap()), (b"reply".to_vec(), Vec::new()));
}

#[test]
fn a_peer_that_neither_sends_nor_reads_is_waited_for_quietly_and_makes_no_progress() {
    let (content, mut outbound) = (more_than_a_socket_holds(), Outbound::default());
    outbound.push_range(in_a_file(&content, 0));
    let (stream, mut peer) = connected_pair();
    peer.shutdown(std::net::Shutdown::Write).unwrap();

    let (runs, steps, reader) = on_shard(|| async move {
        let (mut socket, steps) = (Socket::attach(stream).unwrap(), std::cell::Cell::new(0));
        let mut send = std::pin::pin!(socket.send(&mut outbound, || steps.set(steps.get() + 1)));
        assert!(task::until(Instant::now() + 100 * HALF_CLOSED_PAUSE, &mut send).await.is_none());
        let (runs, steps) = (crate::meter::runs(), steps.get());
        let reader = std::thread::spawn(move || io::copy(&mut peer, &mut io::sink()).unwrap());
        send.await.unwrap();
        (runs, steps, reader)
    });
    assert!(runs < 400 && steps < 20, "{runs} runs and {steps} steps");
    assert_eq!(reader.join().unwrap(), content.len() as u64);
}

#[test]
fn connecting_succeeds_is_refused_or_runs_out_of_time() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    // With room for one connection that nobody accepts, it ignores the second.
    listen(&listener, Backlog::new(0).unwrap()).unwrap();
    let address = listener.local_addr().unwrap();
    let outcomes = on_shard(move || async move {
        let connect = async |millis| {
            Socket::connect(address, Duration::from_millis(millis)).await.map_err(|error| error.kind())
        };
        let (first, second) = (connect(30_000).await, connect(50).await);
        nix::sys::socket::shutdown(listener.as_raw_fd(), nix::sys::socket::Shutdown::Both).unwrap();
        [first, second, connect(30_000).await].map(Result::err)
    });
    assert_eq!(outcomes, [None, Some(io::ErrorKind::TimedOut), Some(io::ErrorKind::ConnectionRefused)]);
}
