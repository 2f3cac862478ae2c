//! Has the CPU fetch memory while it does other work.

const LINE_BYTES: usize = 64;

/// Starts bringing the `T` at `place` into the cache. Any address will do, as nothing is read.
#[inline(always)]
pub fn prefetch<T>(place: *const T) {
    for at in (0..size_of::<T>()).step_by(LINE_BYTES) {
        prefetch_line(place.wrapping_byte_add(at).cast());
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn prefetch_line(address: *const i8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 CPU has the instruction, and it is a hint that never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address) }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch_line(_: *const i8) {}
