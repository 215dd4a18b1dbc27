//! Long holes that no writer has in stock, for whichever needs one next.
//!
//! Left loose, such a hole would be of no use until the hand came round to it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::Block;
use crate::base::os::lock::Lock;

const CAPACITY: usize = 64;
/// Shorter holes are not worth the lock.
const SHORTEST: usize = 4 << 10;

pub(super) struct Pool {
    holes: Lock<[Option<Block>; CAPACITY]>,
    /// The size of the longest, for looking without the lock.
    longest: AtomicUsize,
}

fn size_of_hole(place: &Option<Block>) -> usize {
    place.as_ref().map_or(0, Block::size)
}

impl Default for Pool {
    fn default() -> Self {
        Self { holes: Lock::new([const { None }; _]), longest: AtomicUsize::new(0) }
    }
}

impl Pool {
    fn change<T>(&self, change: impl FnOnce(&mut [Option<Block>]) -> T) -> T {
        let mut holes = self.holes.lock();
        let result = change(&mut *holes);
        self.longest.store(holes.iter().map(size_of_hole).max().unwrap_or(0), Relaxed);
        result
    }

    /// Keeps a listed hole if it is among the longest, and otherwise leaves it loose.
    #[inline]
    pub(super) fn put(&self, hole: Block) {
        if hole.size() < SHORTEST {
            return hole.loosen();
        }
        let left_out = self.change(|holes| match holes.iter_mut().min_by_key(|place| size_of_hole(place)) {
            Some(place) if size_of_hole(place) < hole.size() => place.replace(hole),
            _ => Some(hole),
        });
        left_out.into_iter().for_each(Block::loosen);
    }

    /// The shortest hole that has `size` bytes.
    pub(super) fn take(&self, size: usize) -> Option<Block> {
        if self.longest.load(Relaxed) < size {
            return None;
        }
        self.change(|holes| {
            let fitting = holes.iter_mut().filter(|place| size_of_hole(place) >= size);
            fitting.min_by_key(|place| size_of_hole(place))?.take()
        })
    }

    pub(super) fn loosen_if(&self, is_unwanted: impl Fn(&Block) -> bool) {
        self.change(|holes| {
            holes.iter_mut().filter_map(|place| place.take_if(|hole| is_unwanted(hole))).for_each(Block::loosen);
        });
    }
}
