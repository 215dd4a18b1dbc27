//! Supplies the size and TTL that a request does not state.
//!
//! A smaller cache misses where the traced one hit, and the application would
//! then have stored the value again, most likely as it last wrote it. A map of
//! every key would grow with the trace, so this is a table of fixed size in
//! which a newer key displaces an older one.

use std::hash::BuildHasher;
use std::hint::black_box;

use foldhash::quality::FixedState;

use super::batch::{Op, Request, Sizing};

const SLOTS: usize = 1 << 20;
/// Slots are loaded this many at a time, so that their cache misses overlap.
const GROUP: usize = 32;

/// The top of a key's hash, its value's size, and the halves of its TTL (0 for none).
/// An array, because zeroed arrays come from the allocator with their pages untouched.
type Slot = [u32; 4];

pub struct Recall {
    slots: Vec<Slot>,
    default_size: u64,
    written_bytes: u64,
    writes: u64,
}

impl Recall {
    pub fn new(default_size: u64) -> Self {
        Self { slots: vec![[0; 4]; SLOTS], default_size, written_bytes: 0, writes: 0 }
    }

    /// Fills in what `requests` leave out, and remembers what they write.
    pub fn complete(&mut self, mut keys: &[u8], requests: &mut [Request]) {
        // Most traces are reads alone.
        if self.writes == 0 && requests.iter().all(|request| request.op == Op::Read) {
            for request in requests.iter_mut().filter(|request| request.sizing == Sizing::Unknown) {
                request.size = self.default_size;
            }
            return;
        }
        for group in requests.chunks_mut(GROUP) {
            let mut hashes = [0; GROUP];
            for (hash, request) in hashes.iter_mut().zip(&*group) {
                *hash = FixedState::default().hash_one(request.take_key(&mut keys));
            }
            black_box(hashes.map(|hash| self.slots[hash as usize % SLOTS][0]));
            for (request, hash) in group.iter_mut().zip(hashes) {
                self.complete_one(hash, request);
            }
        }
    }

    fn complete_one(&mut self, hash: u64, request: &mut Request) {
        let tag = (hash >> 32) as u32 | 1;
        let slot = &mut self.slots[hash as usize % SLOTS];
        let [owner, size, ttl_high, ttl_low] = *slot;
        let last_size = (owner == tag).then_some(u64::from(size));
        let last_ttl_ms = Some(u64::from(ttl_high) << 32 | u64::from(ttl_low)).filter(|&ms| owner == tag && ms > 0);

        request.size = match request.sizing {
            Sizing::Stated => request.size,
            Sizing::Appended => request.size + last_size.unwrap_or(0),
            Sizing::Unknown => {
                last_size.or_else(|| self.written_bytes.checked_div(self.writes)).unwrap_or(self.default_size)
            }
        };
        let ttl_ms = match request.op {
            Op::Read => {
                request.ttl_ms = request.ttl_ms.or(last_ttl_ms);
                return;
            }
            Op::Write { keep_ttl, .. } => {
                self.written_bytes = self.written_bytes.saturating_add(request.size);
                self.writes += 1;
                request.ttl_ms.or(last_ttl_ms.filter(|_| keep_ttl))
            }
            Op::Expire(_) if request.ttl_ms != Some(0) => request.ttl_ms,
            Op::Expire(_) | Op::Delete | Op::Flush => return,
        };
        let ttl_ms = ttl_ms.unwrap_or(0);
        *slot = [tag, request.size.try_into().unwrap_or(u32::MAX), (ttl_ms >> 32) as u32, ttl_ms as u32];
    }
}
