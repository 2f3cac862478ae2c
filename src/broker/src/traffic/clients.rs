//! What each client has lately asked of a shard.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use serde::{Serialize, Serializer};

/// Figures cover the last whole window and the present one.
const WINDOW: Duration = Duration::from_secs(10);
/// When a window has twice as many clients, it keeps this many: the heaviest.
const KEPT: usize = 512;
const MAX_NAME_BYTES: usize = 256;

/// All connections with the same names, from one host.
#[derive(Debug, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Client {
    #[serde(serialize_with = "lossy")]
    pub client_id: Box<[u8]>,
    pub principal: Box<str>,
    pub host: IpAddr,
}

fn lossy<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&String::from_utf8_lossy(bytes))
}

#[inline]
fn cut<'a>(client_id: &'a [u8], principal: &'a str) -> (&'a [u8], &'a str) {
    let id_bytes = client_id.len().min(MAX_NAME_BYTES);
    (&client_id[..id_bytes], &principal[..principal.floor_char_boundary(MAX_NAME_BYTES)])
}

impl Client {
    pub fn new(client_id: &[u8], principal: &str, host: IpAddr) -> Client {
        let (client_id, principal) = cut(client_id, principal);
        Client { client_id: client_id.into(), principal: principal.into(), host: host.to_canonical() }
    }

    #[inline]
    pub fn is(&self, client_id: &[u8], principal: &str) -> bool {
        (&*self.client_id, &*self.principal) == cut(client_id, principal)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub requests: u64,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    /// The sum of their latencies.
    pub request_us: u64,
}

impl Usage {
    #[inline]
    pub fn plus(self, other: Usage) -> Usage {
        Usage {
            requests: self.requests + other.requests,
            received_bytes: self.received_bytes + other.received_bytes,
            sent_bytes: self.sent_bytes + other.sent_bytes,
            request_us: self.request_us + other.request_us,
        }
    }

    /// A request costs about as much CPU as 4 KiB do.
    fn weight(&self) -> u64 {
        self.requests * 4096 + self.received_bytes + self.sent_bytes
    }
}

#[derive(Clone)]
struct Window {
    began: Instant,
    usage: HashMap<Arc<Client>, Usage>,
}

impl Default for Window {
    fn default() -> Window {
        Window { began: Instant::now(), usage: HashMap::default() }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Clients {
    last: Window,
    present: Window,
}

#[derive(Debug, Serialize)]
pub(crate) struct ClientRates {
    #[serde(flatten)]
    client: Arc<Client>,
    requests_per_second: f64,
    received_bytes_per_second: f64,
    sent_bytes_per_second: f64,
    mean_latency_ms: f64,
}

impl Clients {
    pub fn add(&mut self, client: Arc<Client>, more: Usage) {
        let all = &mut self.present.usage;
        if all.len() >= 2 * KEPT {
            *all = heaviest(all.drain(), KEPT).into_iter().collect();
        }
        let usage = all.entry(client).or_default();
        *usage = usage.plus(more);
    }

    pub fn age(&mut self, now: Instant) {
        if now - self.present.began >= WINDOW {
            self.last =
                std::mem::replace(&mut self.present, Window { began: now, usage: HashMap::default() });
        }
    }

    /// The heaviest over all shards, heaviest first.
    pub fn rates(shards: Vec<Clients>, count: usize, now: Instant) -> Vec<ClientRates> {
        // Shards start together and age alike, so their windows all but coincide.
        let began = shards.iter().map(|it| it.last.began).min().unwrap_or(now);
        let seconds = (now - began).as_secs_f64().max(1.0);
        let mut all = HashMap::<_, Usage>::default();
        for (client, more) in
            shards.into_iter().flat_map(|it| it.last.usage.into_iter().chain(it.present.usage))
        {
            let usage = all.entry(client).or_default();
            *usage = usage.plus(more);
        }
        let rates = |(client, usage): (_, Usage)| ClientRates {
            client,
            requests_per_second: usage.requests as f64 / seconds,
            received_bytes_per_second: usage.received_bytes as f64 / seconds,
            sent_bytes_per_second: usage.sent_bytes as f64 / seconds,
            mean_latency_ms: usage.request_us as f64 / 1e3 / usage.requests.max(1) as f64,
        };
        heaviest(all.into_iter(), count).into_iter().map(rates).collect()
    }
}

fn heaviest(all: impl Iterator<Item = (Arc<Client>, Usage)>, count: usize) -> Vec<(Arc<Client>, Usage)> {
    let mut all = Vec::from_iter(all);
    all.sort_unstable_by_key(|(_, usage)| std::cmp::Reverse(usage.weight()));
    all.truncate(count);
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(clients: &mut Clients, name: &str, requests: u64) {
        let client = Client::new(name.as_bytes(), "User:a", [127, 0, 0, 1].into());
        clients.add(client.into(), Usage { requests, ..Usage::default() });
    }

    #[test]
    fn a_heavy_client_is_found_among_any_number_of_light_ones() {
        let mut clients = Clients::default();
        for light in 0..10_000 {
            add(&mut clients, &light.to_string(), 1);
            if light == 5_000 {
                add(&mut clients, "heavy", 100);
            }
            assert!(clients.present.usage.len() <= 2 * KEPT);
        }
        assert_eq!(&*Clients::rates(vec![clients], 1, Instant::now())[0].client.client_id, b"heavy");
    }

    #[test]
    fn a_client_is_forgotten_after_two_windows() {
        let (mut clients, start) = (Clients::default(), Instant::now());
        add(&mut clients, "once", 50);
        clients.age(start + WINDOW);
        let rates = Clients::rates(vec![clients.clone(), clients.clone()], 9, start + WINDOW);
        assert_eq!(Vec::from_iter(rates.iter().map(|it| it.requests_per_second.round())), [10.0]);
        clients.age(start + 2 * WINDOW);
        assert!(Clients::rates(vec![clients], 9, start + 2 * WINDOW).is_empty());
    }
}
