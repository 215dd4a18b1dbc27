//! Supplies the size and TTL that a request does not state.
//!
//! A smaller cache misses where the traced one hit, and the application would
//! then have stored the value again, most likely as it last wrote it. A map of
//! every key would grow with the trace, so this is a table of fixed size in
//! which a newer key displaces an older one.

use std::hash::BuildHasher;
use std::hint::black_box;

use foldhash::quality::FixedState;

use super::super::batch::{Op, Request, Sizing};
use super::families::Families;
use super::{Basis, DEFAULT_SIZE, Snapshot};

const SLOTS: usize = 1 << 20;
/// Slots are loaded this many at a time, so that their cache misses overlap.
const GROUP: usize = 32;

/// The top of a key's hash, one more than its value's size (0 if the trace has not stated it), and the halves
/// of its TTL (0 for none). An array, because zeroed arrays come from the allocator with their pages untouched.
type Slot = [u32; 4];

pub fn hash_of(key: &[u8]) -> u64 {
    FixedState::default().hash_one(key)
}

pub struct Recall<'a> {
    slots: Vec<Slot>,
    /// Whether a request may leave out what an earlier one stated. If not, nothing is remembered.
    has_gaps: bool,
    value_size: Option<u64>,
    snapshot: Option<&'a Snapshot>,
    families: Families,
}

impl<'a> Recall<'a> {
    pub fn new(value_size: Option<u64>, snapshot: Option<&'a Snapshot>, has_gaps: bool) -> Self {
        let families = snapshot.map(|snapshot| snapshot.families.clone()).unwrap_or_default();
        Self { slots: vec![[0; 4]; SLOTS], has_gaps, value_size, snapshot, families }
    }

    /// Fills in what `requests` leave out, and remembers what they state.
    pub fn complete(&mut self, mut keys: &[u8], requests: &mut [Request]) {
        if !self.has_gaps {
            for request in requests {
                let key = request.take_key(&mut keys);
                if request.sizing == Sizing::Unknown {
                    (request.size, request.basis) = self.size_from_elsewhere(key);
                }
            }
            return;
        }
        for group in requests.chunks_mut(GROUP) {
            let mut hashed = [(&[][..], 0); GROUP];
            for (hashed, request) in hashed.iter_mut().zip(&*group) {
                let key = request.take_key(&mut keys);
                *hashed = (key, hash_of(key));
            }
            black_box(hashed.map(|(_, hash)| self.slots[hash as usize % SLOTS][0]));
            for (request, (key, hash)) in group.iter_mut().zip(hashed) {
                self.complete_one(key, hash, request);
            }
        }
    }

    fn complete_one(&mut self, key: &[u8], hash: u64, request: &mut Request) {
        let (place, tag) = (hash as usize % SLOTS, (hash >> 32) as u32 | 1);
        let [_, size, ttl_high, ttl_low] = Some(self.slots[place]).filter(|slot| slot[0] == tag).unwrap_or_default();
        let last_size = u64::from(size).checked_sub(1);
        let last_ttl_ms = Some(u64::from(ttl_high) << 32 | u64::from(ttl_low)).filter(|&ms| ms > 0);

        match request.sizing {
            Sizing::Stated => {}
            Sizing::Appended => request.size += last_size.or_else(|| self.snapshot?.size(hash)).unwrap_or(0),
            Sizing::Unknown => {
                (request.size, request.basis) =
                    last_size.map_or_else(|| self.size_from_elsewhere(key), |size| (size, Basis::Trace));
            }
        }
        let ttl_ms = match request.op {
            Op::Read => {
                request.ttl_ms = request.ttl_ms.or(last_ttl_ms);
                if request.sizing == Sizing::Unknown {
                    return;
                }
                last_ttl_ms
            }
            Op::Write { keep_ttl, .. } => request.ttl_ms.or(last_ttl_ms.filter(|_| keep_ttl)),
            Op::Expire(_) if request.ttl_ms != Some(0) => request.ttl_ms,
            Op::Expire(_) | Op::Delete | Op::Flush => return,
        };
        // An append may show only the end of a value, so it speaks for no other key.
        if request.sizing == Sizing::Stated && last_size.is_none() {
            self.families.learn(key, request.size);
        }
        let size = match request.basis {
            Basis::Trace => u32::try_from(request.size).unwrap_or(u32::MAX).saturating_add(1),
            _ => 0,
        };
        let ttl_ms = ttl_ms.unwrap_or(0);
        self.slots[place] = [tag, size, (ttl_ms >> 32) as u32, ttl_ms as u32];
    }

    /// The size of a key for which the trace has stated none.
    #[inline]
    fn size_from_elsewhere(&self, key: &[u8]) -> (u64, Basis) {
        let real = self.snapshot.and_then(|snapshot| snapshot.size(hash_of(key)));
        real.map(|size| (size, Basis::Snapshot))
            .or_else(|| Some((self.value_size?, Basis::Option)))
            .or_else(|| Some((self.families.mean(key)?, Basis::LikeKeys)))
            .unwrap_or((DEFAULT_SIZE, Basis::Default))
    }
}
