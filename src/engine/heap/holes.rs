//! One writer's stock of holes, listed by size.
//!
//! A write takes the smallest hole that fits, as in TLSF: there is a list for each class of sizes,
//! and a bitmap finds the first that is not empty. What is left of a long hole becomes the *run*,
//! which later writes fill from its start, so their memory can be loaded ahead of them.
//!
//! The stock is small, so that its holes are still in the processor's cache when they are filled,
//! and so that most free bytes lie loose, where cursors can join them with their neighbours.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::block::{Block, Form, GRAIN};
use crate::base::os::cpu;

/// Holes below this size have a class for each size.
const EXACT: usize = 1 << 10;
/// From there on there are this many classes to each doubling.
const STEPS: usize = 32;
/// Holes of 256 KiB and more share the last class.
const CLASSES: usize = EXACT / GRAIN + 8 * STEPS;
/// A shorter hole takes no entry with a key, so it is left loose.
const SHORTEST: usize = 24;
/// A hole that exceeds a block by no more than its size divided by this fits it closely.
const CLOSE_FIT: usize = 16;
/// A class with this many holes can spare one to be split.
const PLENTY: u16 = 2;
const TYPICAL_BLOCKS_PER_RUN: usize = 16;
const LONGEST_RUN_SIZE: usize = 64 << 10;
/// Beyond this the processor's own prefetcher has caught on.
const PREFETCHED_BYTES: usize = 1 << 10;

/// The class that a hole of `size` is listed in.
#[inline(always)]
fn class_of(size: usize) -> usize {
    if size < EXACT {
        return size / GRAIN;
    }
    let doubling = size.ilog2();
    let step = (size >> (doubling - STEPS.ilog2())) % STEPS;
    (EXACT / GRAIN + (doubling - EXACT.ilog2()) as usize * STEPS + step).min(CLASSES - 1)
}

/// The first class whose holes all have `size` bytes.
#[inline(always)]
fn class_for(size: usize) -> usize {
    class_of(size - 1) + 1
}

#[derive(Clone, Copy)]
enum Source {
    List(usize),
    Run,
}

/// Running estimates of the sizes that are asked for.
struct Sizes {
    /// The median of those that find no hole of their own size.
    typical: usize,
    /// Hardly any is below this, so holes that are much shorter are not listed.
    small: usize,
}

impl Sizes {
    /// Each estimate takes a small step towards the size, so that it settles where its steps balance.
    #[inline(always)]
    fn note(&mut self, size: usize) {
        let step = self.typical / 64 + 1;
        self.typical = if size > self.typical { self.typical + step } else { self.typical - step }.max(SHORTEST);
        self.small = (self.small + 1).min(size);
    }
}

/// Whether a block may have a hole that a later one would fit better.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Thrift {
    Thrifty,
    TakesAny,
}

#[inline(always)]
fn first_set(bitmap: &[u64; CLASSES / 64], class: usize) -> Option<usize> {
    let mut unwanted = (1_u64 << (class % 64)) - 1;
    (class / 64..CLASSES / 64).find_map(|word| {
        let bits = bitmap[word] & !std::mem::take(&mut unwanted);
        (bits != 0).then(|| word * 64 + bits.trailing_zeros() as usize)
    })
}

type Link = Option<NonNull<u8>>;

/// # Invariants
///
/// - Each list owns its holes, which are listed and of its class. A hole's second eight bytes link to the next.
/// - A class's bit in `occupied` is set if and only if its list has a hole.
pub(super) struct Holes {
    run: Option<Block>,
    /// In the lists, without the run.
    bytes: usize,
    count: usize,
    sizes: Sizes,
    occupied: [u64; CLASSES / 64],
    /// The same for the classes that have [`PLENTY`].
    plentiful: [u64; CLASSES / 64],
    counts: [u16; CLASSES],
    heads: [Link; CLASSES],
}

// SAFETY: the lists own their holes, which are `Send`.
unsafe impl Send for Holes {}

impl Default for Holes {
    fn default() -> Self {
        Self {
            run: None,
            bytes: 0,
            count: 0,
            sizes: Sizes { typical: 128, small: SHORTEST },
            occupied: [0; _],
            plentiful: [0; _],
            counts: [0; _],
            heads: [None; _],
        }
    }
}

impl Holes {
    #[inline(always)]
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline(always)]
    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// Adds a listed hole, in which no cursor can be reading a key.
    #[inline(always)]
    pub(super) fn put(&mut self, hole: Block) {
        // SAFETY: we own the block.
        debug_assert!(!unsafe { Form::at(hole.start()) }.is_entry(), "a cursor may be reading this block's key");
        if hole.size() < SHORTEST.max(self.sizes.small * 3 / 4) {
            return hole.loosen();
        }
        let class = class_of(hole.size());
        let next = self.heads[class].replace(hole.start());
        // SAFETY: we own the hole, which has room for a link after its form.
        unsafe { hole.start().add(GRAIN).cast::<Link>().write(next) };
        self.counts[class] = self.counts[class].wrapping_add(1);
        self.occupied[class / 64] |= 1 << (class % 64);
        self.plentiful[class / 64] |= u64::from(self.counts[class] >= PLENTY) << (class % 64);
        self.bytes += hole.size();
        self.count += 1;
    }

    #[inline(always)]
    fn pop(&mut self, class: usize) -> Option<Block> {
        let start = self.heads[class]?;
        // SAFETY: by the invariants the hole is ours, and has its size in its form and a link after that.
        let (hole, next) =
            unsafe { (Block::from_raw(start, Form::at(start).len()), start.add(GRAIN).cast::<Link>().read()) };
        self.heads[class] = next;
        self.counts[class] = self.counts[class].wrapping_sub(1);
        self.occupied[class / 64] &= !(u64::from(next.is_none()) << (class % 64));
        self.plentiful[class / 64] &= !(u64::from(next.is_none() | (self.counts[class] < PLENTY)) << (class % 64));
        self.bytes -= hole.size();
        self.count -= 1;
        Some(hole)
    }

    /// A block of `size`, which is less than the last class's.
    #[inline(always)]
    pub(super) fn take(&mut self, size: usize, thrift: Thrift) -> Option<Block> {
        self.sizes.small = self.sizes.small.min(size);
        if size < EXACT
            && let Some(hole) = self.pop(size / GRAIN)
        {
            // Sizes tend to repeat, and the next write's lock will wait for its copy.
            if let Some(next) = self.heads[size / GRAIN] {
                cpu::prefetch_lines_to_write(next.addr().get(), size);
            }
            return Some(hole);
        }
        self.take_by_splitting(size, thrift)
    }

    #[inline(never)]
    fn take_by_splitting(&mut self, size: usize, thrift: Thrift) -> Option<Block> {
        self.sizes.note(size);
        let class = match self.choose(size, thrift)? {
            Source::List(class) => class,
            Source::Run => {
                let (block, rest) = self.run.take()?.split(size);
                let ahead = size.min(PREFETCHED_BYTES);
                cpu::prefetch_lines_to_write(block.address() + size + PREFETCHED_BYTES - ahead, ahead);
                self.run = rest;
                return Some(block);
            }
        };
        let (block, rest) = self.pop(class)?.split(size);
        let run = self.run.as_ref().map_or(0, Block::size);
        let to_list = match rest {
            Some(rest) if rest.size() >= (self.run_size() / 2).max(run) => self.run.replace(rest),
            rest => rest,
        };
        if let Some(hole) = to_list {
            self.put(hole);
        }
        Some(block)
    }

    /// What is left of a hole has to be next to nothing, or enough for a usual entry. Anything
    /// between would lie unused, and such slivers soon add up to all of the heap's free bytes.
    ///
    /// Entries that go have the sizes of those that come, so a hole is best kept for a block of its own size.
    /// Were the rarer long holes split for short blocks, long blocks would find none.
    #[inline(always)]
    fn choose(&self, size: usize, thrift: Thrift) -> Option<Source> {
        let best = self.best_fit(size);
        if best.is_some_and(|class| class <= class_of(size + size / CLOSE_FIT)) {
            return best.map(Source::List);
        }
        let (roomy, long) = (class_for(self.roomy(size)), class_for(self.roomy(size).max(self.run_size())));
        let run = self.run.as_ref().filter(|run| run.size() >= size).map(|_| Source::Run);
        let plentiful = first_set(&self.plentiful, roomy).filter(|&class| class < long);
        plentiful.map(Source::List).or(run).or_else(|| {
            let any = (thrift == Thrift::TakesAny).then(|| self.first_from(roomy).or(best));
            any.unwrap_or_else(|| self.first_from(long)).map(Source::List)
        })
    }

    /// A hole of this size is too long to keep for a block of its own size.
    #[inline(always)]
    pub(super) fn run_size(&self) -> usize {
        (TYPICAL_BLOCKS_PER_RUN * self.sizes.typical).min(LONGEST_RUN_SIZE)
    }

    /// A hole of this size is sure to take a block of `size`.
    #[inline(always)]
    pub(super) fn roomy(&self, size: usize) -> usize {
        size + self.sizes.small.max(self.sizes.typical * 3 / 4)
    }

    /// The first class whose first hole has `size` bytes.
    #[inline(always)]
    fn best_fit(&self, size: usize) -> Option<usize> {
        let own = class_of(size);
        // SAFETY: by the invariants, a hole of ours starts there.
        let fits = self.heads[own].is_some_and(|start| unsafe { Form::at(start) }.len() >= size);
        if fits { Some(own) } else { self.first_from(own + 1) }
    }

    #[inline(always)]
    fn first_from(&self, class: usize) -> Option<usize> {
        first_set(&self.occupied, class)
    }

    /// Whether [`take`](Self::take) would find a block.
    #[inline]
    pub(super) fn has(&self, size: usize, thrift: Thrift) -> bool {
        self.choose(size, thrift).is_some()
    }

    /// Passes to `discard` every hole that `keeps` does not want.
    pub(super) fn retain(&mut self, mut keeps: impl FnMut(&Block) -> bool, mut discard: impl FnMut(Block)) {
        self.run.take_if(|run| !keeps(run)).map(&mut discard);
        self.retain_listed(keeps, discard);
    }

    /// [`retain`](Self::retain), which leaves the run alone.
    pub(super) fn retain_listed(&mut self, mut keeps: impl FnMut(&Block) -> bool, mut discard: impl FnMut(Block)) {
        let mut next = self.first_from(0);
        while let Some(class) = next {
            let mut link = self.heads[class].take();
            self.counts[class] = 0;
            self.occupied[class / 64] &= !(1 << (class % 64));
            self.plentiful[class / 64] &= !(1 << (class % 64));
            while let Some(start) = link {
                // SAFETY: as in `pop`. The list has been taken out, so this is the hole's only owner.
                let hole = unsafe {
                    link = start.add(GRAIN).cast::<Link>().read();
                    Block::from_raw(start, Form::at(start).len())
                };
                (self.bytes, self.count) = (self.bytes - hole.size(), self.count - 1);
                if keeps(&hole) { self.put(hole) } else { discard(hole) }
            }
            next = self.first_from(class + 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_hole_of_the_class_for_a_size_has_that_size() {
        let sizes = || (SHORTEST..128 << 10).step_by(GRAIN);
        let mut smallest = [usize::MAX; CLASSES];
        sizes().rev().for_each(|size| smallest[class_of(size)] = size);
        for size in sizes() {
            assert!(smallest[class_for(size)] >= size, "{size}");
            assert!(smallest[class_of(size)] > size - size / STEPS - GRAIN, "{size}");
        }
    }
}
