//! The limits on connections: in all, for each listener, and from each address.

use std::collections::hash_map::Entry;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use shardlog_shards::{Budget, Permit};

use crate::config::Config;
use crate::locked;

/// The steps of logins that one address may have with the threads that compute them.
const LOGIN_TURNS: usize = 4;
/// Of the descriptors for connections, a listener that is kept for brokers has one in so many to itself.
const KEPT_FOR_BROKERS: usize = 8;

#[derive(Clone)]
pub(crate) struct Gate {
    counts: Arc<Mutex<Counts>>,
    descriptors: Budget,
    total: usize,
}

#[derive(Default)]
struct Counts {
    by_listener: HashMap<usize, usize>,
    /// With each address's turns.
    by_address: HashMap<IpAddr, (usize, Budget)>,
}

/// Counts a connection until it is dropped.
pub(crate) struct Pass {
    pub login_turns: Budget,
    gate: Gate,
    listener: usize,
    address: IpAddr,
    _descriptor: Permit,
}

impl Gate {
    /// `descriptors` is shared with the connections that the broker makes, and has `total`.
    pub fn new(descriptors: Budget, total: usize) -> Self {
        Self { counts: Arc::default(), descriptors, total }
    }

    /// The error names the limit that has been reached. `config` is that in force.
    pub fn admit(&self, config: &Config, listener: usize, address: IpAddr) -> Result<Pass, &'static str> {
        const OPEN_FILES: &str = "the limit on open files";
        let (address, mut counts) = (address.to_canonical(), locked(&self.counts));
        // Clients must not be able to keep the other brokers out.
        if !config.is_kept_for_brokers(listener) {
            let of_clients = counts.by_listener.iter().filter(|(it, _)| !config.is_kept_for_brokers(**it));
            let clients: usize = of_clients.map(|(_, count)| count).sum();
            if clients >= config.max_connections {
                return Err("max.connections");
            } else if config.listeners.len() > 1 && clients >= self.total - self.total / KEPT_FOR_BROKERS {
                return Err(OPEN_FILES);
            }
        }
        if *counts.by_listener.get(&listener).unwrap_or(&0) >= config.security.doors[listener].max_connections
        {
            return Err("the listener's max.connections");
        }
        let most = config.max_connections_of.get(&address).unwrap_or(&config.max_connections_per_ip);
        if counts.by_address.get(&address).map_or(0, |(count, _)| *count) >= *most {
            return Err("max.connections.per.ip");
        }
        let _descriptor = self.descriptors.try_take(1).ok_or(OPEN_FILES)?;
        *counts.by_listener.entry(listener).or_default() += 1;
        let (count, turns) =
            counts.by_address.entry(address).or_insert_with(|| (0, Budget::new(LOGIN_TURNS)));
        *count += 1;
        let login_turns = if config.is_kept_for_brokers(listener) { Budget::new(1) } else { turns.clone() };
        Ok(Pass { login_turns, gate: self.clone(), listener, address, _descriptor })
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let mut counts = locked(&self.gate.counts);
        counts.by_listener.entry(self.listener).and_modify(|count| *count -= 1);
        if let Entry::Occupied(mut entry) = counts.by_address.entry(self.address) {
            entry.get_mut().0 -= 1;
            if entry.get().0 == 0 {
                entry.remove();
            }
        }
    }
}
