//! Growing and shrinking, a bucket at a time.

use super::shape::{Shape, parent_of};
use super::{Chain, Index};
use crate::base::os::atomic::Ordering::Release;
use crate::base::os::lock::{Guard, retry};

/// The right to change the number of buckets.
pub(crate) struct Resizer<'i> {
    index: &'i Index,
    _alone: Guard<'i, ()>,
}

impl Index {
    /// `None` while another thread resizes.
    pub(crate) fn resizer(&self) -> Option<Resizer<'_>> {
        Some(Resizer { index: self, _alone: self.resizing.try_lock()? })
    }

    pub(crate) fn wait_for_resizer(&self) -> Resizer<'_> {
        retry(|| self.resizer())
    }

    /// Puts some more of the buckets into a huge page. False if that is not to be done now.
    pub(crate) fn gather_huge_page(&self) -> bool {
        self.resizer().is_some_and(|_resizer| self.buckets.gather_huge_page())
    }

    /// Lets overflow lines that a burst or a larger table needed empty, and gives back those that have.
    pub(crate) fn trim_overflow(&self) {
        self.overflow.trim(self.bucket_count());
    }
}

impl<'i> Resizer<'i> {
    /// Starts loading the entries that the next `splits` will rehash.
    pub(crate) fn prefetch_splits(&self, splits: usize) {
        let next = self.index.bucket_count();
        (next..next + splits).for_each(|child| self.index.prefetch_keys(parent_of(child)));
    }

    /// Starts loading the entries that the next `merges` will rehash.
    pub(crate) fn prefetch_merges(&self, merges: usize) {
        (0..self.index.bucket_count()).rev().take(merges).for_each(|child| self.index.prefetch_keys(child));
    }

    /// Adds a bucket, unless the limit leaves no room. `moved` learns from and to which
    /// bucket entries went, while both are locked.
    pub(crate) fn split(&mut self, moved: impl FnOnce(usize, usize)) -> bool {
        let child = self.index.bucket_count();
        if child == Index::MAX_BUCKETS || !self.index.buckets.grow(child + 1) {
            return false;
        }
        let new_bit = 1 << child.ilog2();
        self.transfer(parent_of(child), child, child + 1, |hash| hash & new_bit != 0, moved)
    }

    /// Takes the last bucket away.
    pub(crate) fn merge(&mut self, moved: impl FnOnce(usize, usize)) -> bool {
        let child = self.index.bucket_count() - 1;
        child > 0 && self.transfer(child, parent_of(child), child, |_| true, moved)
    }

    fn lock(&self, bucket: usize) -> Chain<'i> {
        retry(|| Chain::try_lock(self.index, bucket))
    }

    fn transfer(
        &mut self,
        from: usize,
        to: usize,
        buckets: usize,
        moves: impl Fn(u64) -> bool,
        moved: impl FnOnce(usize, usize),
    ) -> bool {
        // Nobody else waits for one bucket while holding another, so the order is free.
        let (mut source, mut target) = (self.lock(from), self.lock(to));
        source.transfer(&mut target, moves, || {
            self.index.shape.store(Shape::of(buckets).bits(), Release);
            self.index.announce_move();
            moved(from, to);
        })
    }

    /// Gives back the pages that merges have left unused.
    pub(crate) fn release_pages(&mut self) {
        let (buckets, count) = (&self.index.buckets, self.index.bucket_count());
        let surplus = &buckets[buckets.surplus(count)];
        if surplus.is_empty() {
            return;
        }
        // A writer with an old shape may hold one of these locks, and must not have it zeroed
        // under it. So take them all, and let the zeroing be what unlocks them.
        for line in surplus {
            retry(|| line.try_lock().then_some(()));
        }
        if !buckets.shrink(count) {
            surplus.iter().for_each(|line| line.unlock());
        }
        self.index.trim_overflow();
    }
}
