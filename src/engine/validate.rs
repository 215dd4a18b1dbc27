//! Checking that the engine's parts agree with one another.

use super::{Count, Engine, SizeTally};
use crate::engine::entry::{Entry, Head};
use crate::engine::heap::Occupied;

/// What is wrong.
pub(crate) type Flaw = &'static str;

fn require(is_true: bool, flaw: Flaw) -> Result<(), Flaw> {
    if is_true { Ok(()) } else { Err(flaw) }
}

/// What the index holds.
#[derive(Default)]
struct Census {
    all: SizeTally,
    flushed: u64,
    expires: u64,
    compressed: usize,
}

impl Engine {
    /// Stops the writers for as long as it takes to look at every entry.
    pub(crate) fn validate(&self) -> Result<(), Flaw> {
        self.check_process().map_err(|_| "the process has forked")?;
        self.with_writers_stopped(|| {
            let census = self.check_index()?;
            self.check_counts(&census)?;
            // A held value that is being let go is a hole a moment before its quota is given back.
            (0..100).map(|_| self.check_heap(&census)).find(Result::is_ok).unwrap_or_else(|| self.check_heap(&census))
        })
    }

    fn check_index(&self) -> Result<Census, Flaw> {
        let (mut census, mut verdict) = (Census::default(), Ok(()));
        for chain in (0..self.index.bucket_count()).filter_map(|bucket| self.index.lock_bucket(bucket)) {
            chain.for_each(|entry| {
                let is_flushed = self.tracker.is_flushed(*entry);
                census.all.entries += 1;
                census.all.payload += entry.payload() as u64;
                census.all.bytes += self.heap.footprint(entry.address(), entry.size()) as u64;
                census.compressed += usize::from(entry.frame().is_some());
                census.flushed += u64::from(is_flushed);
                census.expires += u64::from(!is_flushed && entry.deadline().is_set());
                verdict = verdict.and(self.check_entry(entry, chain.bucket()));
            });
        }
        verdict.map(|()| census)
    }

    fn check_entry(&self, entry: Entry<'_>, bucket: usize) -> Result<(), Flaw> {
        let value = self.original(entry).map_err(|_| "there is no memory to read a compressed value")?;
        let alignment = self.value_alignment.max(1 << (value.len() | 8).trailing_zeros());
        require(self.index.bucket_of(self.index.key(entry.key()).hash) == bucket, "an entry is in the wrong bucket")?;
        require(value.as_ptr().addr().is_multiple_of(alignment), "a value is misaligned")?;
        require(
            entry.stored_value().as_ptr_range().end.addr() <= entry.address() + entry.size(),
            "a value leaves its block",
        )?;
        let now = self.time.now();
        require(self.timers.covers(bucket, self.removal_time(entry, now), now), "a deadline is earlier than its timer")
    }

    fn check_counts(&self, census: &Census) -> Result<(), Flaw> {
        let keys = census.all.entries - census.flushed;
        require(self.lanes.by_size().total() == census.all, "the counts by size are not the index's")?;
        require(self.lanes.sum(Count::Keys) == keys, "the count of keys is not the index's")?;
        require(self.budget.keys.taken() as u64 == keys, "the quota of keys is not the index's")?;
        require(self.counts_compressed(census.compressed), "a compressed entry has not been counted")?;
        require(self.lanes.sum(Count::Expires) == census.expires, "the count of TTLs is not the index's")?;
        require(self.flushed.entries() as u64 == census.flushed, "the count of flushed entries is not the index's")
    }

    fn check_heap(&self, census: &Census) -> Result<(), Flaw> {
        let (mut bytes, mut indexed) = (0, 0);
        let see = |block: Occupied<'_>, footprint| {
            let key = self.index.key(Head::from(block).key());
            bytes += footprint;
            indexed +=
                u64::from(self.index.lock(key.hash).seek_key(key).is_some_and(|entry| entry.start() == block.start()));
        };
        #[allow(unsafe_code)]
        // SAFETY: every allocator and cursor is a lane's or the turn's, and `validate` holds all of those.
        unsafe { self.heap.validate(see) }?;
        require(
            indexed == census.all.entries,
            "an entry of the index is no block of the heap, or its key does not find it",
        )?;
        require(bytes == self.heap.allocated(), "the quota of bytes is not what the heap's entries take")?;
        let is_within_limit = self.heap.ledger().total() <= self.budget.limit() || self.budget.is_descending();
        require(is_within_limit, "more is resident than the limit allows")
    }
}
