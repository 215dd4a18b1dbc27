//! How poor an entry has to be for the search for a victim to stop at it.
//!
//! Each sample costs a cache miss. Under many workloads a large share of the
//! entries is about equally poor, and a long search finds nothing better than
//! the first of them. So now and then one search is thorough, and the others
//! settle for a little more than those have found.

/// One search in this many is thorough.
const THOROUGH_PERIOD: u8 = 16;
/// Added to a score, which is the bits of a squared rank, this raises the rank by about a fifth.
const TOLERANCE: u64 = 1 << 22;

#[derive(Default)]
pub(in crate::evict) struct Bar {
    /// The score of a worthless entry of the last victim's size.
    worthless: u64,
    /// A running mean of what thorough searches have found.
    typical: u64,
    searches: u8,
}

impl Bar {
    #[inline(always)]
    fn is_thorough(&self) -> bool {
        self.searches.is_multiple_of(THOROUGH_PERIOD)
    }

    /// The highest score that most searches stop at.
    #[inline(always)]
    pub(in crate::evict) fn usual(&self) -> u64 {
        self.worthless.max(self.typical + TOLERANCE)
    }

    /// Begins a search, and returns the highest score that it stops at.
    #[inline(always)]
    pub(in crate::evict) fn begin_search(&mut self) -> u64 {
        self.searches = self.searches.wrapping_add(1);
        if self.is_thorough() { self.worthless } else { self.usual() }
    }

    #[inline(always)]
    pub(in crate::evict) fn end_search(&mut self, score: u64) {
        if self.is_thorough() {
            // An entry that had to go though it was in use says nothing about the others.
            self.typical = if score > u32::MAX.into() { 0 } else { (self.typical * 3 + score) / 4 };
        }
    }

    #[inline(always)]
    pub(super) fn set_worthless(&mut self, score: u64) {
        self.worthless = score;
    }
}
