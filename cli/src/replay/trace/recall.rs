//! Supplies the size and TTL that a read does not state.
//!
//! A smaller cache misses where the traced one hit, and the application would
//! then have stored the value again, most likely as it last wrote it. A map of
//! every key would grow with the trace, so this is a table of fixed size in
//! which a newer key displaces an older one.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::Op;

const SLOTS: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct Value {
    pub size: u64,
    pub ttl_ms: Option<u64>,
}

/// A key's hash, its value's size, and its TTL or 0. An array, because
/// zeroed arrays come from the allocator without their pages being touched.
type Slot = [u64; 3];

pub struct Recall {
    /// Empty until the first write: most traces have none.
    slots: Vec<Slot>,
    default_size: u64,
    written_bytes: u64,
    writes: u64,
}

impl Recall {
    pub fn new(default_size: u64) -> Self {
        Self { slots: Vec::new(), default_size, written_bytes: 0, writes: 0 }
    }

    /// What was last written to `key`, if that is still known.
    pub fn written(&self, key: &[u8]) -> Option<Value> {
        if self.slots.is_empty() {
            return None;
        }
        let hash = FixedState::default().hash_one(key);
        let [owner, size, ttl_ms] = self.slots[hash as usize % SLOTS];
        (owner == hash).then_some(Value { size, ttl_ms: (ttl_ms > 0).then_some(ttl_ms) })
    }

    /// Fills in what a request leaves out, and remembers what it writes.
    #[inline]
    pub fn complete(&mut self, key: &[u8], op: Op, size: Option<u64>, ttl_ms: Option<u64>) -> Value {
        let last = self.written(key);
        let inherits_ttl = matches!(op, Op::Read | Op::Write { keep_ttl: true, .. });
        let value = Value {
            size: size.or(last.map(|last| last.size)).unwrap_or_else(|| self.usual_size()),
            ttl_ms: ttl_ms.or(last.and_then(|last| last.ttl_ms).filter(|_| inherits_ttl)),
        };
        match op {
            Op::Write { .. } => {
                self.written_bytes = self.written_bytes.saturating_add(value.size);
                self.writes += 1;
                self.remember(key, value);
                // A key that this write creates has no older TTL to keep.
                return Value { ttl_ms, ..value };
            }
            Op::Expire(_) if ttl_ms != Some(0) => self.remember(key, value),
            _ => {}
        }
        value
    }

    fn usual_size(&self) -> u64 {
        self.written_bytes.checked_div(self.writes).unwrap_or(self.default_size)
    }

    fn remember(&mut self, key: &[u8], value: Value) {
        if self.slots.is_empty() {
            self.slots = vec![[0; 3]; SLOTS];
        }
        let hash = FixedState::default().hash_one(key);
        self.slots[hash as usize % SLOTS] = [hash, value.size, value.ttl_ms.unwrap_or(0)];
    }
}
