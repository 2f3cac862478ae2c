//! Bounds how many files are open, or mapped, across all logs.
//!
//! A shard reads a [`Slot`] without a lock. Only filling one takes the [`Cache`]'s, and that
//! follows a blocking open, so never happens on a shard; nor, therefore, does an eviction's close.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use arc_swap::ArcSwapOption;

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

/// Evicts by the clock algorithm: a slot used since the hand last passed gets another round.
pub(crate) struct Cache<T> {
    capacity: usize,
    filled: Mutex<VecDeque<Weak<Slot<T>>>>,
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
        let (mut evicted, mut reprieves) = (None, filled.len());
        while filled.len() >= self.capacity {
            let Some(oldest) = filled.pop_front().and_then(|oldest| oldest.upgrade()) else { continue };
            if reprieves > 0 && oldest.used.swap(false, Ordering::Relaxed) {
                reprieves -= 1;
                filled.push_back(Arc::downgrade(&oldest));
            } else {
                evicted = oldest.take();
            }
        }
        filled.push_back(Arc::downgrade(slot));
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
        assert_eq!(
            slots.iter().filter_map(|slot| slot.get()).map(|value| *value).collect::<Vec<_>>(),
            [0, 8, 9]
        );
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
