//! The size of the table, and the arithmetic of linear hashing.
//!
//! With `n` buckets a hash belongs to the one that its low `level` bits name,
//! where `level` is the least with `2^level >= n`. If that bucket does not
//! exist yet, the hash is still in the one it will be split from.

/// `buckets 32 | 2^level - 1`, so that one load gives both.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Shape(u64);

impl Shape {
    pub(super) const SMALLEST: Self = Self::of(1);

    #[inline]
    pub(super) fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    pub(super) fn bits(self) -> u64 {
        self.0
    }

    #[inline]
    pub(super) fn buckets(self) -> usize {
        (self.0 >> 32) as usize
    }

    #[inline]
    fn level(self) -> u32 {
        (self.0 as u32).count_ones()
    }

    pub(super) const fn of(buckets: usize) -> Self {
        Self((buckets << 32 | (buckets.next_power_of_two() - 1)) as u64)
    }

    #[inline]
    pub(super) fn bucket_of(self, hash: u64) -> usize {
        let mask = self.0 as u32 as usize;
        let bucket = hash as usize & mask;
        // As likely one way as the other, so a branch would be mispredicted.
        std::hint::select_unpredictable(bucket < self.buckets(), bucket, bucket & mask >> 1)
    }

    /// How many low bits all hashes in `bucket` share.
    pub(super) fn depth_of(self, bucket: usize) -> u32 {
        let half = (1 << self.level()) / 2;
        let is_split = bucket >= half || bucket + half < self.buckets();
        self.level() - u32::from(!is_split)
    }
}

/// The bucket that `bucket`, which is not the first, is split from and merged into.
pub(super) fn parent_of(bucket: usize) -> usize {
    bucket - (1 << bucket.ilog2())
}

/// The stretch of positions that one bucket covers, from the one that was asked for.
///
/// A key's position is its hash with the bits reversed. In that order every bucket is one
/// stretch, however the table is split or merged, so a walk meets each key exactly once.
pub(crate) struct Span {
    from: u64,
    /// Whether the bucket also holds keys before `from`, because it has been merged since.
    is_partial: bool,
    /// The position after the bucket, or 0 after the last.
    pub(crate) next: u64,
}

impl Span {
    pub(super) fn around(from: u64, depth: u32) -> Self {
        let within = u64::MAX >> depth;
        Self { from, is_partial: from & within != 0, next: (from | within).wrapping_add(1) }
    }

    pub(crate) fn contains(&self, hash: impl FnOnce() -> u64) -> bool {
        !self.is_partial || hash().reverse_bits() >= self.from
    }
}
