//! The last offset of each key, in a fixed amount of memory.

use std::hash::{BuildHasher, RandomState};

use shardlog_wire::Offset;
use siphasher::sip128::SipHasher13;

/// A key's hash, in four words, and its offset less the base, plus one. All zeros is free.
type Entry = [u32; 5];

/// Keys are known by a 128-bit hash under a secret, so that no client can make two collide.
pub(super) struct KeyMap {
    hasher: SipHasher13,
    base: Offset,
    entries: Vec<Entry>,
    room: usize,
}

impl KeyMap {
    /// For up to `keys` keys at offsets from `base` on, or as many as fit in `memory_bytes`.
    pub fn new(base: Offset, keys: usize, memory_bytes: usize) -> Self {
        let slots = keys.saturating_mul(2).min(memory_bytes / size_of::<Entry>()).max(16);
        let secret = RandomState::new();
        let hasher = SipHasher13::new_with_keys(secret.hash_one(0), secret.hash_one(1));
        // Probing gets slow in a table that is nearly full.
        Self { hasher, base, entries: vec![[0; 5]; slots], room: slots / 8 * 7 }
    }

    /// The key's hash, and its slot or else the free one where it belongs.
    fn find(&self, key: &[u8]) -> ([u32; 4], usize) {
        let hash = self.hasher.hash(key);
        let words = [hash.h1 as u32, (hash.h1 >> 32) as u32, hash.h2 as u32, (hash.h2 >> 32) as u32];
        let mut slot = ((u128::from(hash.h1) * self.entries.len() as u128) >> 64) as usize;
        while self.entries[slot][4] != 0 && self.entries[slot][..4] != words {
            slot = if slot + 1 == self.entries.len() { 0 } else { slot + 1 };
        }
        (words, slot)
    }

    /// Returns false, and changes nothing, if there is no room.
    pub fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        let ([a, b, c, d], slot) = self.find(key);
        let is_new = self.entries[slot][4] == 0;
        let (Ok(value), Some(room)) =
            (u32::try_from(offset - self.base + 1), self.room.checked_sub(is_new.into()))
        else {
            return false;
        };
        (self.entries[slot], self.room) = ([a, b, c, d, value], room);
        true
    }

    pub fn get(&self, key: &[u8]) -> Option<Offset> {
        let value = self.entries[self.find(key).1][4];
        Some(self.base + value.checked_sub(1)?.into())
    }
}
