//! Memory in huge pages, for large direct reads and writes.
//!
//! The kernel pins each page of such a buffer, and describes each to the disk. With pages of 4 KiB that is a
//! third of a write's cost. Where huge pages are off, this still spares fresh memory its faults.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use memmap2::{Advice, MmapMut, MmapRaw};

/// What memory is handed out in.
pub(super) const STEP_BYTES: usize = 128 << 10;
const STEPS: usize = u64::BITS as usize;

/// Hands out the first gap that is large enough. A region is unmapped once nothing in it is used, but for the
/// oldest. Gaps that are too small can make an arena about five times the most that was in use at once.
pub(super) struct Arena(Mutex<Regions>);

struct Regions {
    all: Vec<Weak<Region>>,
    kept: Option<Arc<Region>>,
}

struct Region {
    map: MmapRaw,
    /// A bit for each step. Only the holder of the arena's lock sets any.
    taken: AtomicU64,
}

/// Some steps in a row, which start on a page and hold whatever their last user left.
pub(super) struct Run {
    region: Arc<Region>,
    first: usize,
    steps: usize,
}

fn bits(first: usize, steps: usize) -> u64 {
    u64::MAX >> (STEPS - steps) << first
}

impl Arena {
    pub const fn new() -> Self {
        Self(Mutex::new(Regions { all: Vec::new(), kept: None }))
    }

    /// `None` if that is more than a region holds, or the kernel refuses another.
    pub fn take(&self, len: usize) -> Option<Run> {
        let steps = Some(len.div_ceil(STEP_BYTES)).filter(|steps| (1..=STEPS).contains(steps))?;
        let mut regions = self.0.lock().expect("nothing panics under this lock");
        if let Some(run) = regions.all.iter().find_map(|region| region.upgrade()?.take(steps)) {
            return Some(run);
        }
        let map = MmapMut::map_anon(STEPS * STEP_BYTES).ok()?;
        // Ordinary pages work too.
        _ = map.advise(Advice::HugePage);
        let region = Arc::new(Region { map: map.into(), taken: AtomicU64::new(0) });
        regions.all.retain(|region| region.strong_count() > 0);
        regions.all.push(Arc::downgrade(&region));
        regions.kept.get_or_insert_with(|| region.clone());
        region.take(steps)
    }
}

impl Region {
    fn take(self: Arc<Self>, steps: usize) -> Option<Run> {
        let taken = self.taken.load(Ordering::Acquire);
        let first = (0..=STEPS - steps).find(|&first| taken & bits(first, steps) == 0)?;
        self.taken.fetch_or(bits(first, steps), Ordering::Relaxed);
        Some(Run { region: self, first, steps })
    }
}

impl Run {
    fn memory(&self) -> *mut [u8] {
        let start = self.region.map.as_mut_ptr().wrapping_add(self.first * STEP_BYTES);
        std::ptr::slice_from_raw_parts_mut(start, self.steps * STEP_BYTES)
    }
}

impl Deref for Run {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the steps lie within the mapping, which `region` keeps, and whose bytes all have values. No other
        // run has them while their bits are set.
        unsafe { &*self.memory() }
    }
}

impl DerefMut for Run {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and this run is borrowed exclusively.
        unsafe { &mut *self.memory() }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.region.taken.fetch_and(!bits(self.first, self.steps), Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mapped(arena: &Arena) -> usize {
        arena.0.lock().unwrap().all.iter().filter(|region| region.strong_count() > 0).count()
    }

    #[test]
    fn runs_never_overlap_and_their_regions_go_with_them() {
        let arena = Arena::new();
        std::thread::scope(|scope| {
            for thread in 0..3 {
                let arena = &arena;
                scope.spawn(move || {
                    let (mut rng, mut held) = (fastrand::Rng::with_seed(thread), Vec::new());
                    for mark in (0..80).map(|number| number * 3 + thread as u8) {
                        let len = rng.usize(1..20 * STEP_BYTES);
                        let mut run = arena.take(len).unwrap();
                        assert_eq!(run.len(), len.next_multiple_of(STEP_BYTES));
                        run.fill(mark);
                        held.push((run, mark));
                        if held.len() > 6 {
                            let (run, mark) = held.swap_remove(rng.usize(..held.len()));
                            assert!(run.iter().step_by(4096).all(|&byte| byte == mark));
                        }
                    }
                });
            }
        });
        assert_eq!(mapped(&arena), 1);
    }

    #[test]
    fn a_gap_is_used_before_another_region_is_mapped() {
        let (arena, whole) = (Arena::new(), STEPS * STEP_BYTES);
        assert!(arena.take(0).is_none() && arena.take(whole + 1).is_none() && arena.take(whole).is_some());
        let mut quarters: Vec<_> = (0..8).map(|_| arena.take(whole / 4).unwrap()).collect();
        let freed = quarters.remove(5).as_ptr();
        assert_eq!((arena.take(whole / 4).unwrap().as_ptr(), mapped(&arena)), (freed, 2));
    }
}
