//! Counting entries by their size.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Two to each doubling, from 32 bytes to 1 GiB, and one below.
const CLASSES: usize = 53;

/// The classes end at 16, 32, 48, 64, 96 bytes and so on.
#[inline(always)]
fn class_of(size: usize) -> usize {
    let last = size - 1;
    let doubling = (last | 32).ilog2() as usize;
    (2 * doubling + (last >> (doubling - 1)) - 10).min(CLASSES - 1)
}

/// The entries of one class of sizes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SizeTally {
    pub(crate) entries: u64,
    /// Bytes of their keys and values.
    pub(crate) payload: u64,
    /// Resident bytes of their blocks.
    pub(crate) bytes: u64,
}

/// One lane's counts. They go up and down, and only their sums over all lanes mean anything.
pub(super) struct SizeCounts([[AtomicU64; 3]; CLASSES]);

impl Default for SizeCounts {
    fn default() -> Self {
        Self([const { [const { AtomicU64::new(0) }; 3] }; _])
    }
}

impl SizeCounts {
    /// Adds an entry whose block has `size`, or with a `sign` of -1 takes it away. Only the lane's holder may.
    #[inline(always)]
    pub(super) fn add(&self, size: usize, payload: usize, footprint: usize, sign: i64) {
        for (counter, amount) in self.0[class_of(size)].iter().zip([1, payload, footprint]) {
            counter.store(counter.load(Relaxed).wrapping_add_signed(sign * amount as i64), Relaxed);
        }
    }
}

/// The entries in the index, flushed ones included, from the smallest class.
pub(crate) struct BySize([SizeTally; CLASSES]);

impl BySize {
    /// Lanes are read one after another, so the sums may be slightly off; never below zero.
    pub(super) fn sum<'a>(lanes: impl Iterator<Item = &'a SizeCounts> + Clone) -> Self {
        Self(std::array::from_fn(|class| {
            let [entries, payload, bytes] = [0, 1, 2].map(|figure| {
                let sum = lanes.clone().fold(0_u64, |sum, lane| sum.wrapping_add(lane.0[class][figure].load(Relaxed)));
                sum.cast_signed().max(0).cast_unsigned()
            });
            SizeTally { entries, payload, bytes }
        }))
    }

    /// Each class with the size of its longest blocks.
    pub(crate) fn classes(&self) -> impl Iterator<Item = (u64, SizeTally)> + Clone {
        std::iter::once(16)
            .chain((0..CLASSES as u64).map(|class| (2 + class % 2) << (4 + class / 2)))
            .zip(self.0.iter().copied())
    }

    pub(crate) fn total(&self) -> SizeTally {
        self.0.iter().fold(SizeTally::default(), |sum, class| SizeTally {
            entries: sum.entries + class.entries,
            payload: sum.payload + class.payload,
            bytes: sum.bytes + class.bytes,
        })
    }

    pub(crate) fn block_bytes(&self) -> usize {
        self.total().bytes as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_in_the_first_class_that_is_long_enough() {
        let ends: Vec<_> = BySize([SizeTally::default(); _]).classes().map(|(end, _)| end as usize).collect();
        assert_eq!(ends[..6], [16, 32, 48, 64, 96, 128]);
        for size in (16..100_000).step_by(8).chain([512 << 20, (512 << 20) + (65 << 10)]) {
            assert_eq!(Some(class_of(size)), ends.iter().position(|&end| end >= size), "{size}");
        }
    }
}
