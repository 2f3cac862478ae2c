//! The memory that all of a broker's coordinators may use together.
//!
//! Only growth asks for room. What a log already holds is always loaded, and a group that stays the same size
//! keeps working when the budget is spent.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// A handle to the shared count. It is touched only when a group changes size.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    limit: usize,
    used: AtomicUsize,
    warned: AtomicBool,
}

impl Budget {
    pub fn new(limit_bytes: usize) -> Self {
        Self(Arc::new(Shared {
            limit: limit_bytes,
            used: AtomicUsize::new(0),
            warned: AtomicBool::new(false),
        }))
    }

    /// An estimate, which counts the allocator's and the maps' overhead.
    pub fn used_bytes(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    /// Shards may race here, which overshoots the limit by at most one request each.
    pub(crate) fn has_room(&self, bytes: usize) -> bool {
        let Shared { limit, used, warned } = &*self.0;
        let fits = bytes == 0 || used.load(Relaxed).saturating_add(bytes) <= *limit;
        if !fits && !warned.swap(true, Relaxed) {
            tracing::warn!(
                "groups, offsets and transactional ids fill their {limit} bytes of memory, so new ones are refused; \
                 delete unused groups or raise group.coordinator.max.bytes"
            );
        }
        fits
    }

    pub(crate) fn charge(&self, bytes: usize) -> Charge {
        let mut charge = Charge { budget: self.clone(), bytes: 0 };
        charge.set(bytes);
        charge
    }
}

/// Bytes counted against the budget until this is dropped.
#[derive(Debug)]
pub(crate) struct Charge {
    budget: Budget,
    bytes: usize,
}

impl Charge {
    pub(crate) fn set(&mut self, bytes: usize) {
        let Shared { limit, used, warned } = &*self.budget.0;
        if bytes > self.bytes {
            used.fetch_add(bytes - self.bytes, Relaxed);
        } else if bytes < self.bytes && used.fetch_sub(self.bytes - bytes, Relaxed) < limit / 2 {
            warned.store(false, Relaxed);
        }
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
