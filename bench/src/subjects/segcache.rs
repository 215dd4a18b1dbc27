//! segcache, built without its metrics. Its hash table is fixed when it opens,
//! and lies outside its limit.

use std::thread;

use anyhow::{Result, bail, ensure};
use segcache::{Policy, SegcacheError, Value};

use super::{Cache, Goal, Setup, Subject, TTL, copy_out};
use crate::harness::MIB;

const MAX_KEY_LEN: usize = 255;
const MIN_SEGMENTS: usize = 64;
/// Room for two of the largest values that a suite draws.
const MIN_SEGMENT_LEN: usize = 128 << 10;
const ATTEMPTS: usize = 1_000_000;

pub struct Segcache(segcache::Segcache);

/// A fuller table drops many keys; a larger one wastes memory.
fn slots(entries: usize) -> usize {
    (entries * 3 / 2).next_power_of_two().max(1 << 15)
}

/// The memory that a cache opened for `entries` takes beyond its limit.
pub fn table_bytes(entries: usize) -> usize {
    slots(entries) * size_of::<u64>()
}

impl Segcache {
    pub fn open(subject: Subject, setup: Setup) -> Result<Self> {
        let Setup::Bytes { limit, entries, goal } = setup else {
            bail!("segcache cannot be bounded by a number of entries");
        };
        // An entry must fit in a segment, and a small cache needs enough of them to choose from.
        let usual = (limit / MIN_SEGMENTS).clamp(MIN_SEGMENT_LEN, MIB);
        let segment = (2 * (limit / entries).min(MIB)).max(usual).next_power_of_two();
        let cache = segcache::Segcache::builder()
            .heap_size((limit + segment / 2) / segment * segment)
            .segment_size(segment as i32)
            .hash_power(slots(entries).ilog2() as u8)
            .eviction(match (subject, goal) {
                (Subject::SegcacheS3fifo, _) => Policy::S3Fifo { admission_ratio: 0.1 },
                (Subject::Segcache, Goal::Speed) => Policy::Fifo,
                _ => Policy::Merge { max: 8, merge: 4, compact: 2 },
            })
            .build()?;
        Ok(Self(cache))
    }
}

impl Cache for Segcache {
    #[inline]
    fn set(&self, key: &[u8], value: &[u8]) -> Result<()> {
        // It would take a longer one, and panic later.
        ensure!(key.len() <= MAX_KEY_LEN, "takes keys of at most {MAX_KEY_LEN} bytes");
        for _ in 0..ATTEMPTS {
            match self.0.insert(key, value, None, TTL) {
                // Another thread is still evicting.
                Err(SegcacheError::NoFreeSegments) => thread::yield_now(),
                // Both of the key's buckets are full. The key later shows as a miss.
                Err(SegcacheError::HashTableInsertEx) => return Ok(()),
                result => return Ok(result?),
            }
        }
        bail!("no segment came free")
    }

    #[inline]
    fn get<'b>(&self, key: &[u8], buffer: &'b mut [u8]) -> Result<Option<&'b [u8]>> {
        let Some(item) = self.0.get(key) else {
            return Ok(None);
        };
        let Value::Bytes(value) = item.value() else {
            bail!("segcache turned bytes into a number");
        };
        Ok(Some(copy_out(value, buffer)))
    }

    fn contains(&self, key: &[u8]) -> Result<bool> {
        Ok(self.0.get_no_freq_incr(key).is_some())
    }
}
