//! Bounds how many files are open, or mapped, across all logs.
//!
//! A shard reads a [`Slot`] without a lock. Only filling one takes the [`Cache`]'s, and that
//! follows a blocking open, so never happens on a shard; nor, therefore, does an eviction's close.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use arc_swap::ArcSwapOption;

/// How many slots an eviction looks at.
const CANDIDATES: usize = 8;

/// A place for a value that the cache may take away.
pub(crate) struct Slot<T> {
    value: ArcSwapOption<T>,
    used: AtomicBool,
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self { value: ArcSwapOption::empty(), used: AtomicBool::new(false) }
    }
}

impl<T> Slot<T> {
    #[inline]
    pub fn get(&self) -> Option<Arc<T>> {
        self.used.store(true, Ordering::Relaxed);
        self.value.load_full()
    }

    pub fn take(&self) -> Option<Arc<T>> {
        self.value.swap(None)
    }
}

/// Evicts, of a few slots at a random place, one that has not been used since it was last looked at.
///
/// Producers write to their partitions in turn. With one more of those than fit, evicting the oldest would miss each time.
pub(crate) struct Cache<T> {
    capacity: usize,
    filled: Mutex<Vec<Weak<Slot<T>>>>,
}

impl<T> Cache<T> {
    pub fn new(capacity: usize) -> Self {
        Self { capacity: capacity.max(1), filled: Mutex::default() }
    }

    pub fn fill(&self, slot: &Arc<Slot<T>>, value: T) -> Arc<T> {
        let value = Arc::new(value);
        if slot.value.swap(Some(value.clone())).is_none() {
            // Closing the evicted value can be slow, so it waits until the lock is free.
            drop(self.admit(slot));
        }
        value
    }

    fn admit(&self, slot: &Arc<Slot<T>>) -> Option<Arc<T>> {
        let mut filled = self.filled.lock().expect("nothing panics under this lock");
        // Slots whose segments are gone would pile up to the limit, which may be a million. They go before it grows.
        if filled.len() == filled.capacity() {
            filled.retain(|slot| slot.strong_count() > 0);
            let live = filled.len();
            filled.shrink_to(2 * live);
            filled.reserve(live);
        }
        let len = filled.len();
        let mut evicted = None;
        if len >= self.capacity {
            let first = fastrand::usize(..len);
            let is_idle =
                |&at: &usize| filled[at].upgrade().is_none_or(|it| !it.used.swap(false, Ordering::Relaxed));
            let idle = (first..first + CANDIDATES.min(len)).map(|at| at % len).find(is_idle);
            evicted = filled.swap_remove(idle.unwrap_or(first)).upgrade().and_then(|it| it.take());
        }
        filled.push(Arc::downgrade(slot));
        evicted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_in_use_outlasts_those_that_are_not() {
        let cache = Cache::new(3);
        let slots: Vec<Arc<Slot<usize>>> = (0..10).map(|_| Arc::default()).collect();
        for (number, slot) in slots.iter().enumerate() {
            cache.fill(slot, number);
            assert!(slots[0].get().is_some());
        }
        assert_eq!(slots.iter().filter_map(|slot| slot.get()).count(), 3);
    }

    #[test]
    fn going_round_a_few_more_slots_than_fit_seldom_misses() {
        fastrand::seed(1);
        let cache = Cache::new(1000);
        let slots: Vec<Arc<Slot<()>>> = (0..1010).map(|_| Arc::default()).collect();
        let round = || {
            let missing = slots.iter().filter(|slot| slot.get().is_none());
            missing.inspect(|slot| _ = cache.fill(slot, ())).count()
        };
        assert_eq!(round(), 1010);
        let misses: usize = (0..10).map(|_| round()).sum();
        assert!(misses < 1010, "{misses} in 10,100");
    }

    #[test]
    fn slots_that_are_gone_are_forgotten_long_before_the_limit() {
        let (cache, kept) = (Cache::new(1_000_000), Arc::default());
        cache.fill(&kept, 0);
        (1..10_000).for_each(|number| _ = cache.fill(&Arc::default(), number));
        assert!(cache.filled.lock().unwrap().capacity() < 16);
        assert_eq!(kept.get().as_deref(), Some(&0));
    }
}
