//! Receive buffers.

use std::cell::RefCell;

use bytes::Bytes;

use crate::Permit;

/// Allocations come in powers of two between these sizes. Larger ones are not kept.
const SMALLEST: usize = 128 << 10;
const LARGEST: usize = 2 << 20;
const CLASSES: usize = (LARGEST / SMALLEST).ilog2() as usize + 1;
/// What a thread keeps of each size.
const SPARE_BYTES: usize = 8 << 20;

thread_local! {
    static SPARES: RefCell<[Spares; CLASSES]> = RefCell::default();
}

/// Those of one size.
#[derive(Default)]
struct Spares {
    /// Last in, first out: the buffer just freed is the one still in the CPU's cache, and unlike a
    /// fresh allocation it takes no page faults.
    stack: Vec<Vec<u8>>,
    /// How many at its bottom have lain there since it was last trimmed.
    idle: usize,
}

impl Spares {
    fn take(&mut self) -> Option<Vec<u8>> {
        let spare = self.stack.pop();
        self.idle = self.idle.min(self.stack.len());
        spare
    }

    fn trim(&mut self) {
        self.stack.drain(..self.idle.div_ceil(2));
        self.idle = self.stack.len();
    }
}

fn class_of(size: usize) -> usize {
    (size / SMALLEST).ilog2() as usize
}

/// Room to receive a fixed number of bytes.
#[derive(Debug)]
pub struct Buffer {
    memory: Vec<u8>,
    filled: usize,
    capacity: usize,
    _permit: Option<Permit>,
}

impl Buffer {
    /// `permit` is given back with the memory.
    pub fn new(capacity: usize, permit: Option<Permit>) -> Self {
        let size = if capacity > LARGEST { capacity } else { capacity.next_power_of_two().max(SMALLEST) };
        let spare = (size <= LARGEST).then(|| SPARES.with_borrow_mut(|spares| spares[class_of(size)].take()));
        Self {
            memory: spare.flatten().unwrap_or_else(|| vec![0; size]),
            filled: 0,
            capacity,
            _permit: permit,
        }
    }

    /// Frees half of the spares that this thread has not needed since the last call. A buffer becomes a spare of the
    /// thread that drops it, so without this a shard that takes the others' batches would fill up with them.
    pub fn trim_spares() {
        SPARES.with_borrow_mut(|spares| spares.iter_mut().for_each(Spares::trim));
    }

    #[inline]
    pub fn filled(&self) -> usize {
        self.filled
    }

    #[inline]
    pub fn unfilled(&mut self) -> &mut [u8] {
        &mut self.memory[self.filled..self.capacity]
    }

    /// Counts the first `count` unfilled bytes as filled.
    #[inline]
    pub fn advance(&mut self, count: usize) {
        self.filled += count;
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        self.unfilled()[..bytes.len()].copy_from_slice(bytes);
        self.advance(bytes.len());
    }

    /// The filled part. A few bytes are copied, so that they do not hold a whole buffer.
    pub fn freeze(self) -> Bytes {
        if self.filled < self.memory.len() / 8 {
            Bytes::copy_from_slice(self.as_ref())
        } else {
            Bytes::from_owner(self)
        }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.memory[..self.filled]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let size = self.memory.len();
        if size <= LARGEST {
            // Fails only while the thread exits, and then the memory is simply freed.
            let _ = SPARES.try_with(|spares| {
                let spares = &mut spares.borrow_mut()[class_of(size)].stack;
                if (spares.len() + 1) * size <= SPARE_BYTES {
                    spares.push(std::mem::take(&mut self.memory));
                }
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Budget;

    #[test]
    fn memory_and_budget_come_back_with_the_last_slice() {
        let budget = Budget::new(10);
        let mut buffer = Buffer::new(200_000, budget.try_take(10));
        let address = buffer.unfilled().as_ptr();
        buffer.push(&[1; 200_000]);
        let slice = buffer.freeze().slice(5..10);
        assert!(budget.try_take(1).is_none());

        drop(slice);
        assert!(budget.try_take(10).is_some());
        assert_eq!(Buffer::new(250_000, None).unfilled().as_ptr(), address);
    }

    #[test]
    fn spares_dwindle_to_those_that_are_in_use() {
        let use_at_once = |count| drop(Vec::from_iter((0..count).map(|_| Buffer::new(1, None))));
        use_at_once(10);
        let left = [(); 6].map(|()| {
            use_at_once(2);
            Buffer::trim_spares();
            SPARES.with_borrow(|spares| spares[0].stack.len())
        });
        assert_eq!(left, [10, 6, 4, 3, 2, 2]);
    }
}
