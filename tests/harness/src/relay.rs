//! A stretch of network that a test can cut.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use shardlog_kafka::Port;

/// Passes the connections made to a loopback port of its own on to a server.
pub struct Relay {
    port: Port,
    gate: Arc<Gate>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Whole,
    Cut,
    Gone,
}

#[derive(Default)]
struct Gate {
    state: Mutex<State>,
    changed: Condvar,
}

impl Relay {
    pub fn to(server: &str) -> Self {
        let relay = Self { port: Port::reserve().unwrap(), gate: Arc::default() };
        let listener = TcpListener::bind(relay.address()).unwrap();
        let (gate, server) = (relay.gate.clone(), server.to_owned());
        thread::spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| gate.pass()) {
                let Ok(far) = TcpStream::connect(&server) else { continue };
                for (from, to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                    let gate = gate.clone();
                    thread::spawn(move || carry(from, to, &gate));
                }
            }
        });
        relay
    }

    /// `127.0.0.1:port`.
    pub fn address(&self) -> String {
        self.port.to_string()
    }

    /// From now on nothing crosses, not even a hang-up. As with a pulled cable, neither side is told.
    pub fn cut(&self) {
        self.gate.set(State::Cut);
    }

    /// Delivers what was held up, and all that follows.
    pub fn heal(&self) {
        self.gate.set(State::Whole);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.gate.set(State::Gone);
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(self.address());
    }
}

impl Gate {
    fn set(&self, state: State) {
        *self.state.lock().unwrap() = state;
        self.changed.notify_all();
    }

    /// Waits out a cut, and says whether there is still a relay.
    fn pass(&self) -> bool {
        let state = self.changed.wait_while(self.state.lock().unwrap(), |state| *state == State::Cut);
        *state.unwrap() == State::Whole
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, gate: &Gate) {
    let _ = to.set_nodelay(true);
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = from.read(&mut buffer).unwrap_or(0);
        if !gate.pass() || length == 0 || to.write_all(&buffer[..length]).is_err() {
            let _ = to.shutdown(Shutdown::Both);
            return;
        }
    }
}
