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
    places: Lock<Places>,
    /// The size of the longest, for looking without the lock.
    longest: AtomicUsize,
}

struct Places {
    holes: [Option<Block>; CAPACITY],
    /// 0 for an empty place. Searching `holes` compiles to reads of a `None`'s bytes, which a host's Valgrind reports.
    sizes: [usize; CAPACITY],
}

impl Places {
    /// The place of the shortest hole that has `size` bytes. An empty place has 0.
    fn shortest_from(&self, size: usize) -> Option<usize> {
        (0..CAPACITY).filter(|&place| self.sizes[place] >= size).min_by_key(|&place| self.sizes[place])
    }

    fn put(&mut self, place: usize, hole: Block) -> Option<Block> {
        self.sizes[place] = hole.size();
        self.holes[place].replace(hole)
    }

    fn take(&mut self, place: usize) -> Option<Block> {
        self.sizes[place] = 0;
        self.holes[place].take()
    }
}

impl Default for Pool {
    fn default() -> Self {
        Self { places: Lock::new(Places { holes: [const { None }; _], sizes: [0; _] }), longest: AtomicUsize::new(0) }
    }
}

impl Pool {
    fn change<T>(&self, change: impl FnOnce(&mut Places) -> T) -> T {
        let mut places = self.places.lock();
        let result = change(&mut places);
        self.longest.store(places.sizes.iter().copied().max().unwrap_or(0), Relaxed);
        result
    }

    /// Keeps a listed hole if it is among the longest, and otherwise leaves it loose.
    #[inline]
    pub(super) fn put(&self, hole: Block) {
        if hole.size() < SHORTEST {
            return hole.loosen();
        }
        let left_out = self.change(|places| match places.shortest_from(0) {
            Some(place) if places.sizes[place] < hole.size() => places.put(place, hole),
            _ => Some(hole),
        });
        left_out.into_iter().for_each(Block::loosen);
    }

    /// The shortest hole that has `size` bytes.
    pub(super) fn take(&self, size: usize) -> Option<Block> {
        if self.longest.load(Relaxed) < size {
            return None;
        }
        self.change(|places| places.take(places.shortest_from(size)?))
    }

    pub(super) fn loosen_if(&self, is_unwanted: impl Fn(&Block) -> bool) {
        self.change(|places| {
            for place in 0..CAPACITY {
                if places.sizes[place] > 0 && places.holes[place].as_ref().is_some_and(&is_unwanted) {
                    places.take(place).into_iter().for_each(Block::loosen);
                }
            }
        });
    }
}
