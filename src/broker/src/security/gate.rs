//! The limits on connections: in all, for each listener, and from each address.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use foldhash::HashMap;

use crate::config::Config;

#[derive(Clone, Default)]
pub(crate) struct Gate(Arc<Mutex<Counts>>);

#[derive(Default)]
struct Counts {
    by_listener: HashMap<usize, usize>,
    by_address: HashMap<IpAddr, usize>,
}

/// Counts a connection until it is dropped.
pub(crate) struct Pass {
    gate: Gate,
    listener: usize,
    address: IpAddr,
}

impl Gate {
    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().expect("a panic stops the process")
    }

    /// The error names the limit that has been reached. `config` is that in force.
    pub fn admit(&self, config: &Config, listener: usize, address: IpAddr) -> Result<Pass, &'static str> {
        let (address, mut counts) = (address.to_canonical(), self.counts());
        // Clients must not be able to keep the other brokers out.
        let is_exempt = |listener: usize| {
            config.listeners.len() > 1 && config.listeners[listener].name == config.inter_broker_listener
        };
        let counted = counts.by_listener.iter().filter(|(listener, _)| !is_exempt(**listener));
        if !is_exempt(listener) && counted.map(|(_, count)| count).sum::<usize>() >= config.max_connections {
            return Err("max.connections");
        }
        if *counts.by_listener.get(&listener).unwrap_or(&0) >= config.security.doors[listener].max_connections
        {
            return Err("the listener's max.connections");
        }
        let most = config.max_connections_of.get(&address).unwrap_or(&config.max_connections_per_ip);
        if counts.by_address.get(&address).unwrap_or(&0) >= most {
            return Err("max.connections.per.ip");
        }
        *counts.by_listener.entry(listener).or_default() += 1;
        *counts.by_address.entry(address).or_default() += 1;
        Ok(Pass { gate: self.clone(), listener, address })
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let mut counts = self.gate.counts();
        counts.by_listener.entry(self.listener).and_modify(|count| *count -= 1);
        if let Some(others @ 1..) = counts.by_address.remove(&self.address).map(|count| count - 1) {
            counts.by_address.insert(self.address, others);
        }
    }
}
