//! Holds clients to their quotas.
//!
//! All the connections under one quota share a [`Bucket`], whichever shards they are on. As in Kafka, a request is
//! served at once; its reply says how long the client is in debt, and its connection is not read for that long.

use std::cell::{Cell, RefCell};
use std::hash::BuildHasher;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use shardlog_cluster::access::{Measure, Quota, Rate};

use super::Identity;
use crate::locked;
use crate::plane::View;
use crate::shard::Shard;

/// Clients give a request up after about this long, and a quota may have been lifted by then.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Beyond this many, a debt is forgiven once its connections have ended.
const MAX_UNUSED_BUCKETS: usize = 100_000;

/// On a cache line of its own, as several shards write it.
#[repr(align(64))]
struct Bucket {
    /// When all that was used will have been paid for, as [`Buckets::nanos`] counts.
    paid_at: AtomicU64,
    rate: Rate,
}

/// The broker's buckets. Only a connection that meets a new client id, or new metadata, takes the lock.
pub(crate) struct Buckets {
    /// Time is counted from one window before this, so that none is negative.
    origin: Instant,
    window: Duration,
    /// Client ids are long, and of anybody's choosing. With the size at which to sweep next.
    by_hash: Mutex<(HashMap<u64, Arc<Bucket>>, usize)>,
    hasher: std::hash::RandomState,
}

impl Buckets {
    pub fn new(window: Duration) -> Self {
        Self { origin: Instant::now(), window, by_hash: Mutex::default(), hasher: Default::default() }
    }

    fn nanos(&self, now: Instant) -> u64 {
        (now.saturating_duration_since(self.origin) + self.window).as_nanos() as u64
    }

    /// A default quota gives each user or client id a bucket of its own. A new rate starts afresh.
    fn find(&self, quota: &Quota, measure: Measure, user: &str, client: &[u8]) -> Option<Arc<Bucket>> {
        let (rate, entity) = (*quota.rates.get(&measure)?, &quota.entity);
        let sharers = (entity.user.as_ref().map(|_| user), entity.client.as_ref().map(|_| client));
        let key = self.hasher.hash_one((measure, sharers, rate.to_bits()));
        let (buckets, sweep_at) = &mut *locked(&self.by_hash);
        if buckets.len() >= *sweep_at {
            let rested = self.nanos(Instant::now()) - self.window.as_nanos() as u64;
            let forgives = buckets.len() >= MAX_UNUSED_BUCKETS;
            buckets.retain(|_, it| {
                Arc::strong_count(it) > 1 || (!forgives && it.paid_at.load(Ordering::Relaxed) > rested)
            });
            *sweep_at = 64 + 2 * buckets.len();
        }
        Some(buckets.entry(key).or_insert_with(|| Arc::new(Bucket { paid_at: 0.into(), rate })).clone())
    }

    /// Returns the debt, as the time that it takes to pay. Up to a window's worth can be saved up.
    fn charge(&self, bucket: &Bucket, amount: f64, now: Instant) -> Duration {
        let (now, cost) = (self.nanos(now), (amount / bucket.rate * 1e9) as u64);
        let after = |paid_at: u64| paid_at.max(now - self.window.as_nanos() as u64).saturating_add(cost);
        let before = bucket.paid_at.update(Ordering::Relaxed, Ordering::Relaxed, after);
        Duration::from_nanos(after(before).saturating_sub(now)).min(LONGEST_PAUSE)
    }
}

/// One connection's account.
#[derive(Default)]
pub(crate) struct Allowance {
    /// The view's serial number and the client id for which the buckets were found, unless there are no quotas.
    found_for: RefCell<Option<(u64, Vec<u8>)>>,
    /// By measure.
    buckets: RefCell<[Option<Arc<Bucket>>; 3]>,
    limits: Cell<[bool; 3]>,
    /// The shard's time that no request has been charged with yet.
    spent: Cell<Duration>,
    resumes_at: Cell<Option<Instant>>,
}

impl Allowance {
    /// Comes before each request.
    #[inline]
    pub fn identify(&self, shard: &Shard, who: &Identity, client: &[u8]) {
        let view = shard.view();
        let is_current = match &*self.found_for.borrow() {
            Some((serial, id)) => (*serial, &id[..]) == (view.serial, client),
            None => view.image.quotas.is_empty(),
        };
        if !is_current {
            self.find_buckets(&shard.resources.buckets, &view, who.user(), client);
        }
    }

    #[cold]
    fn find_buckets(&self, all: &Buckets, view: &View, user: &str, client: &[u8]) {
        let quotas = view.image.quotas.covering(user, &String::from_utf8_lossy(client));
        let found = Measure::ALL.map(|it| quotas.iter().find_map(|quota| all.find(quota, it, user, client)));
        self.limits.set(found.each_ref().map(Option::is_some));
        self.buckets.replace(found);
        self.found_for.replace((!view.image.quotas.is_empty()).then(|| (view.serial, client.to_vec())));
    }

    /// Until when the connection is not to be read.
    #[inline]
    pub fn take_pause(&self) -> Option<Instant> {
        self.resumes_at.take()
    }

    /// Runs a connection, and counts the time that it takes if a quota limits that.
    pub async fn time<T>(&self, connection: impl Future<Output = T>) -> T {
        let mut connection = pin!(connection);
        std::future::poll_fn(|cx| {
            let began = self.limits.get()[Measure::Time as usize].then(Instant::now);
            let polled = connection.as_mut().poll(cx);
            if let Some(began) = began {
                self.spent.update(|spent| spent + began.elapsed());
            }
            polled
        })
        .await
    }

    /// The most that a consumer's fetch should return, so that its pauses stay short.
    pub fn fetch_bytes(&self, all: &Buckets) -> usize {
        let bucket = &self.buckets.borrow()[Measure::Fetched as usize];
        bucket.as_ref().map_or(usize::MAX, |it| (it.rate * all.window.as_secs_f64()) as usize)
    }

    pub fn owes_for_fetches(&self, all: &Buckets) -> bool {
        self.charge(all, Measure::Fetched, 0.0, Instant::now()).as_millis() > 0
    }

    /// Records a request: its bytes if they count, the connection's time, and the weight of what it had the
    /// partitions' owners do. Returns the reply's throttle time.
    #[inline]
    pub fn settle(&self, shard: &Shard, bytes: Option<(Measure, usize)>, weight: u64) -> i32 {
        if self.limits.get() == [false; 3] { 0 } else { self.settle_limited(shard, bytes, weight) }
    }

    fn settle_limited(&self, shard: &Shard, bytes: Option<(Measure, usize)>, weight: u64) -> i32 {
        let (all, now) = (&shard.resources.buckets, Instant::now());
        let percent = (self.spent.take() + Duration::from_nanos(weight)).as_secs_f64() * 100.0;
        let for_bytes = bytes.map(|(measure, bytes)| self.charge(all, measure, bytes as f64, now));
        let pause = self.charge(all, Measure::Time, percent, now).max(for_bytes.unwrap_or_default());
        // Less than a millisecond cannot be told in a reply, and is carried over.
        let millis = pause.as_millis() as i32;
        if millis > 0 {
            self.resumes_at.set(Some(now + pause));
            shard.counters.borrow_mut().throttle_time += pause;
        }
        millis
    }

    /// For what brokers ask of each other, which no quota covers.
    #[inline]
    pub fn waive(&self) -> i32 {
        self.spent.take();
        0
    }

    fn charge(&self, all: &Buckets, measure: Measure, amount: f64, now: Instant) -> Duration {
        self.buckets.borrow()[measure as usize]
            .as_ref()
            .map_or(Duration::ZERO, |it| all.charge(it, amount, now))
    }
}

#[cfg(test)]
mod tests {
    use shardlog_cluster::access::{Entity, Whom};

    use super::*;

    fn bucket(all: &Buckets, entity: Entity, user: &str, client: &str) -> Arc<Bucket> {
        let quota = Quota { entity, rates: [(Measure::Produced, 1000.0)].into() };
        all.find(&quota, Measure::Produced, user, client.as_bytes()).unwrap()
    }

    fn each_user() -> Entity {
        Entity { user: Some(Whom::Default), client: None }
    }

    #[test]
    fn one_window_can_be_saved_up_and_a_debt_is_paid_at_the_rate() {
        let all = Buckets::new(Duration::from_secs(1));
        let bucket = bucket(&all, each_user(), "ann", "");
        let debt_ms =
            |bytes, at_s| all.charge(&bucket, bytes, all.origin + Duration::from_secs(at_s)).as_millis();
        assert_eq!([debt_ms(1000.0, 0), debt_ms(3000.0, 0), debt_ms(500.0, 2)], [0, 3000, 1500]);
        assert_eq!([debt_ms(1500.0, 100), debt_ms(f64::MAX, 100)], [500, LONGEST_PAUSE.as_millis()]);
    }

    #[test]
    fn a_default_for_users_is_shared_by_one_users_clients_alone() {
        let all = Buckets::new(Duration::from_secs(1));
        let [first, same, other] =
            [("ann", "a"), ("ann", "b"), ("bob", "a")].map(|(user, id)| bucket(&all, each_user(), user, id));
        assert!(Arc::ptr_eq(&first, &same) && !Arc::ptr_eq(&first, &other));
    }

    #[test]
    fn a_debt_outlasts_its_connections_and_rested_buckets_are_swept() {
        let all = Buckets::new(Duration::from_secs(1));
        all.charge(&bucket(&all, each_user(), "ann", ""), 1e6, all.origin);
        (0..1000).for_each(|user| drop(bucket(&all, each_user(), &user.to_string(), "")));
        assert!(all.by_hash.lock().unwrap().0.len() < 100);
        assert_eq!(all.charge(&bucket(&all, each_user(), "ann", ""), 0.0, all.origin), LONGEST_PAUSE);
    }
}
