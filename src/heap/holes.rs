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
use crate::os::cpu;

/// Holes below this size have a class for each size.
const EXACT: usize = 1 << 10;
/// From there on there are this many classes to each doubling.
const STEPS: usize = 32;
/// Holes of 256 KiB and more share the last class.
const CLASSES: usize = EXACT / GRAIN + 8 * STEPS;
/// A shorter hole takes no entry with a key, so it is left loose.
const SHORTEST: usize = 24;
/// A split should leave a hole that is of some use.
const USEFUL_REST: usize = 96;
/// A hole with this much left after a split may become the run.
const SHORTEST_RUN: usize = 2 << 10;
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
    occupied: [u64; CLASSES / 64],
    heads: [Link; CLASSES],
}

// SAFETY: the lists own their holes, which are `Send`.
unsafe impl Send for Holes {}

impl Default for Holes {
    fn default() -> Self {
        Self { run: None, bytes: 0, count: 0, occupied: [0; _], heads: [None; _] }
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
        if hole.size() < SHORTEST {
            return hole.loosen();
        }
        let class = class_of(hole.size());
        let next = self.heads[class].replace(hole.start());
        // SAFETY: we own the hole, which has room for a link after its form.
        unsafe { hole.start().add(GRAIN).cast::<Link>().write(next) };
        self.occupied[class / 64] |= 1 << (class % 64);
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
        self.occupied[class / 64] &= !(u64::from(next.is_none()) << (class % 64));
        self.bytes -= hole.size();
        self.count -= 1;
        Some(hole)
    }

    /// A block of `size`, which is less than the last class's.
    #[inline(always)]
    pub(super) fn take(&mut self, size: usize) -> Option<Block> {
        if size < EXACT
            && let Some(hole) = self.pop(size / GRAIN)
        {
            // Sizes tend to repeat, and the next write's lock will wait for its copy.
            if let Some(next) = self.heads[size / GRAIN] {
                cpu::prefetch_lines_to_write(next.addr().get(), size);
            }
            return Some(hole);
        }
        self.take_by_splitting(size)
    }

    #[inline(never)]
    fn take_by_splitting(&mut self, size: usize) -> Option<Block> {
        let best = self.best_fit(size);
        let is_close = best.is_some_and(|class| class <= class_for(size + size / super::knob(0, 16)));
        if !is_close && (best.is_none() || super::knob(1, 0) == 1) && let Some(run) = self.run.take_if(|run| run.size() >= size) {
            let (block, rest) = run.split(size);
            let ahead = size.min(PREFETCHED_BYTES);
            cpu::prefetch_lines_to_write(block.address() + size + PREFETCHED_BYTES - ahead, ahead);
            self.run = rest;
            return Some(block);
        }
        let class = if is_close { best } else { self.first_from(class_for(size + super::knob(2, USEFUL_REST))).or(best) };
        let (block, rest) = self.pop(class?)?.split(size);
        let run = self.run.as_ref().map_or(0, Block::size);
        match rest {
            Some(rest) if rest.size() >= SHORTEST_RUN.max(run) => self.run.replace(rest),
            rest => rest,
        }
        .map(|rest| self.put(rest));
        Some(block)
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
        let mut unwanted = (1_u64 << (class % 64)) - 1;
        (class / 64..CLASSES / 64).find_map(|word| {
            let bits = self.occupied[word] & !std::mem::take(&mut unwanted);
            (bits != 0).then(|| word * 64 + bits.trailing_zeros() as usize)
        })
    }

    /// Whether [`take`](Self::take) would find a block.
    #[inline]
    pub(super) fn has(&self, size: usize) -> bool {
        self.run.as_ref().is_some_and(|run| run.size() >= size) || self.best_fit(size).is_some()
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
            self.occupied[class / 64] &= !(1 << (class % 64));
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
