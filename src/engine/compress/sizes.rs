//! How much memory compression gets, as a function of the limit.

use super::codec::{Decoder, Encoder, Table, training_bytes};
use crate::base::os::system;

/// Below this the working memory would take more than compression saves.
pub(super) const SMALLEST_LIMIT: usize = 4 << 20;
/// A shorter value cannot shrink by more than its descriptor and zstd's framing add.
pub(super) const SHORTEST_VALUE: usize = 64;

/// In bytes, unless a field says otherwise.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    /// A power of two. Twice the size compresses about 3% better, and takes twice the working memory.
    pub(super) dictionary: usize,
    /// A longer value is left alone: compressing it would hold up one small write for milliseconds.
    pub(super) longest_value: usize,
    /// How many threads can compress at once, and how many can read a compressed value.
    pub(super) encoders: usize,
    pub(super) decoders: usize,
}

impl Sizes {
    /// A `limit` of 0 is none.
    pub(super) fn for_limit(limit: usize) -> Self {
        let limit = if limit == 0 { 64 << 20 } else { limit };
        Self {
            dictionary: 1 << (limit / 1024).clamp(16 << 10, 64 << 10).ilog2(),
            longest_value: (limit / 256).clamp(16 << 10, 256 << 10),
            encoders: (limit >> 25).clamp(1, system::processors()),
            decoders: (limit >> 22).clamp(1, 2 * system::processors()),
        }
    }

    /// The values that one dictionary is trained on.
    pub(super) fn samples(self) -> usize {
        8 * self.dictionary
    }

    /// The standing allowance for readers' copies.
    pub(super) fn copies(self) -> usize {
        2 * self.longest_value
    }

    /// A new dictionary's table takes the place of most of the samples, so one table is enough here.
    pub(super) fn working_bytes(self) -> usize {
        let Self { dictionary, longest_value, encoders, decoders } = self;
        let coders = encoders * Encoder::bytes(dictionary, longest_value) + decoders * Decoder::bytes();
        coders + Table::bytes(dictionary) + self.samples() + training_bytes(dictionary) + self.copies()
    }
}
