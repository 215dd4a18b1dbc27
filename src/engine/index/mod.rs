//! The hash index: from a key to its entry in two cache misses.
//!
//! It is a linear hash table of cache-line buckets. It grows by splitting one
//! bucket and shrinks by merging two, in place, so no call ever rehashes more
//! than a handful of entries. A full bucket links to overflow lines.
//!
//! Writers lock a bucket, and get a [`Chain`]. Readers lock nothing: they
//! announce the entry they are about to read in a hazard slot, and a removed
//! entry is reused only when no slot names it. Three rules let a reader trust a miss:
//!
//! 1. A replacement takes the slot of the entry it replaces.
//! 2. Within a chain an entry moves only from an overflow line to the head, and
//!    is in its new slot before it leaves the old one. So a reader that has
//!    walked overflow lines looks at the head once more.
//! 3. Any other move is counted while the entry is in both places, and after the
//!    [`Shape`] leads to the new one. So a reader that finds the count changed starts again.

mod chain;
mod hazard;
mod key;
mod line;
mod lookup;
mod overflow;
mod pins;
mod reclaim;
mod resize;
mod shape;
mod spare;
mod tags;
#[cfg(all(test, feature = "loom"))]
mod tests;

pub(crate) use chain::Chain;
pub(crate) use hazard::{BATCH, Guard, Readers};
pub(crate) use key::{Hasher, Key};
use line::{Line, References};
use overflow::Overflow;
pub(crate) use pins::{Pin, Pins};
pub(crate) use reclaim::Retired;
use shape::Shape;
pub(crate) use shape::Span;
pub(crate) use spare::SpareGuard;

use crate::base::error::{Error, Result};
use crate::base::os::atomic::AtomicU64;
use crate::base::os::atomic::Ordering::{AcqRel, Acquire};
use crate::base::os::cpu::{self, Padded};
use crate::base::os::lock::{Lock, retry};
use crate::engine::heap::{Account, Heap, Table};

pub(crate) struct Index {
    shape: AtomicU64,
    moves: AtomicU64,
    /// About how long entries are, for prefetching.
    usual_size: std::sync::atomic::AtomicUsize,
    references: References,
    buckets: Table<Line>,
    hasher: Hasher,
    overflow: Overflow,
    resizing: Padded<Lock<()>>,
}

impl Index {
    /// The most buckets that an index can have.
    pub(crate) const MAX_BUCKETS: usize = 1 << 31;

    pub(crate) fn new(heap: &Heap, max_buckets: usize, hasher: Hasher) -> Result<Self> {
        let buckets = Table::reserve(max_buckets, heap.ledger(), Account::Index)?;
        if !buckets.grow(1) {
            return Err(Error::AllocationFailed("the index"));
        }
        Ok(Self {
            shape: AtomicU64::new(Shape::SMALLEST.bits()),
            moves: AtomicU64::new(0),
            usual_size: 0.into(),
            references: References::new(heap.space()),
            buckets,
            hasher,
            overflow: Overflow::reserve(max_buckets, heap.ledger())?,
            resizing: Padded::default(),
        })
    }

    /// Keeps only the bits of `hash_mask` in each hash, and makes entries more than
    /// `reach` bytes into the heap need a wide reference, as those beyond 32 GiB do.
    #[cfg(test)]
    pub(crate) fn rig(&mut self, hash_mask: u64, reach: usize) {
        self.hasher.mask = hash_mask;
        self.references.reach = self.references.reach.min(reach);
    }

    #[inline]
    pub(crate) fn key<'k>(&self, bytes: &'k [u8]) -> Key<'k> {
        self.hasher.key(bytes)
    }

    #[inline]
    fn shape(&self) -> Shape {
        Shape::from_bits(self.shape.load(Acquire))
    }

    /// Tells readers that an entry is in two places, and about to leave the first.
    fn announce_move(&self) {
        self.moves.fetch_add(1, AcqRel);
    }

    #[inline]
    pub(crate) fn bucket_count(&self) -> usize {
        self.shape().buckets()
    }

    /// Where `hash` belongs at the moment.
    #[inline]
    pub(crate) fn bucket_of(&self, hash: u64) -> usize {
        self.shape().bucket_of(hash)
    }

    #[inline]
    pub(crate) fn prefetch_bucket(&self, bucket: usize) {
        cpu::prefetch(self.buckets.address_of(bucket));
    }

    #[inline]
    pub(crate) fn prefetch_bucket_to_lock(&self, bucket: usize) {
        cpu::prefetch_to_write(self.buckets.address_of(bucket));
    }

    /// Starts loading the bucket's first overflow line, if it has one.
    #[inline]
    pub(crate) fn prefetch_overflow(&self, bucket: usize) {
        self.buckets.get(bucket).and_then(|head| self.overflow.after(head)).map(cpu::prefetch_item);
    }

    /// Starts loading the headers of the bucket's entries.
    #[inline(always)]
    pub(crate) fn prefetch_entries(&self, bucket: usize) {
        self.peek_addresses(bucket, cpu::prefetch);
    }

    /// Starts loading the headers and keys of the bucket's entries.
    #[inline]
    pub(crate) fn prefetch_keys(&self, bucket: usize) {
        self.peek_addresses(bucket, |address| {
            cpu::prefetch(address);
            crate::engine::entry::prefetch_key(address);
        });
    }

    /// Shows where the bucket's entries are, without locking it: a hint, never to be dereferenced.
    #[inline(always)]
    pub(crate) fn peek_addresses(&self, bucket: usize, mut see: impl FnMut(usize)) {
        let mut next = self.buckets.get(bucket);
        while let Some(line) = next {
            self.references.find_in(line, |_, start| {
                see(start.addr().get());
                None::<()>
            });
            next = self.overflow.after(line);
        }
    }

    /// Locks the bucket that `hash` belongs to.
    #[inline(always)]
    pub(crate) fn lock(&self, hash: u64) -> Chain<'_> {
        self.try_lock(hash).unwrap_or_else(|| {
            std::hint::cold_path();
            retry(
                #[inline(always)]
                || self.try_lock(hash),
            )
        })
    }

    #[inline(always)]
    pub(crate) fn try_lock(&self, hash: u64) -> Option<Chain<'_>> {
        let shape = self.shape();
        // A split or merge holds the lock, so if the answer stands now it stands until we unlock.
        Chain::try_lock(self, shape.bucket_of(hash)).filter(|_| self.shape() == shape)
    }

    /// Locks a bucket by its number, unless it has been merged away.
    #[inline(always)]
    pub(crate) fn lock_bucket(&self, bucket: usize) -> Option<Chain<'_>> {
        let exists = || bucket < self.bucket_count();
        retry(|| if exists() { Chain::try_lock(self, bucket).filter(|_| exists()).map(Some) } else { Some(None) })
    }

    /// Locks the bucket at a position in the order of [`Span`].
    pub(crate) fn lock_at(&self, position: u64) -> (Chain<'_>, Span) {
        let chain = self.lock(position.reverse_bits());
        let span = Span::around(position, chain.depth());
        (chain, span)
    }
}
