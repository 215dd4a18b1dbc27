//! Comparing a line's twelve tags at once.

#![allow(unsafe_code)]

#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

pub(super) const SLOTS: usize = 12;

/// The tag of a free slot.
pub(super) const FREE: u8 = 0;
/// The tag of a slot whose partner's wide reference takes the whole word.
pub(super) const FILLER: u8 = 1;

#[inline]
pub(super) fn tag_of(hash: u64) -> u8 {
    ((hash >> 56) as u8).max(FILLER + 1)
}

/// A set of slots, which iterates from the lowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Slots(u32);

impl Slots {
    const ALL: u32 = (1 << SLOTS) - 1;

    #[inline]
    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The even slots whose partner is in the set too.
    pub(super) fn whole_pairs(self) -> Self {
        Self(self.0 & self.0 >> 1 & 0x555)
    }
}

impl Iterator for Slots {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let lowest = std::num::NonZero::new(self.0)?.trailing_zeros();
        self.0 &= self.0 - 1;
        // SAFETY: every set is made within `ALL`.
        unsafe { std::hint::assert_unchecked((lowest as usize) < SLOTS) };
        Some(lowest as usize)
    }
}

/// A copy of a line's tags: four to a word, from the low byte up.
#[derive(Clone, Copy)]
pub(super) struct Tags(pub(super) [u32; SLOTS / 4]);

impl Tags {
    #[inline]
    pub(super) fn get(self, slot: usize) -> u8 {
        (self.0[slot / 4] >> (slot % 4 * 8)) as u8
    }

    /// The slots that hold an entry.
    #[inline(always)]
    pub(super) fn occupied(self) -> Slots {
        Slots(!(self.matching(FREE).0 | self.matching(FILLER).0) & Slots::ALL)
    }

    #[cfg(any(test, not(any(target_arch = "x86_64", all(target_arch = "aarch64", target_feature = "neon")))))]
    #[inline]
    fn matching_portably(self, tag: u8) -> Slots {
        const ONES: u64 = u64::MAX / 255;
        let equal_bytes = |tags: u64| {
            let difference = tags ^ (ONES * u64::from(tag));
            let low_bits = ONES * 0x7f;
            let top_bit_if_zero = !(((difference & low_bits) + low_bits) | difference | low_bits);
            // The product gathers the eight top bits in its top byte.
            ((top_bit_if_zero >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u32
        };
        let [first, second, third] = self.0;
        Slots((equal_bytes(u64::from(second) << 32 | u64::from(first)) | equal_bytes(third.into()) << 8) & Slots::ALL)
    }
}

#[cfg(not(any(target_arch = "x86_64", all(target_arch = "aarch64", target_feature = "neon"))))]
impl Tags {
    #[inline]
    pub(super) fn matching(self, tag: u8) -> Slots {
        self.matching_portably(tag)
    }

    #[inline]
    pub(super) fn matching_hash(self, hash: u64) -> Slots {
        self.matching_portably(tag_of(hash))
    }
}

#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
impl Tags {
    /// NEON cannot gather a bit from each lane, as SSE2 can. So each equal lane keeps its slot's bit,
    /// and the lanes are added up.
    #[inline(always)]
    pub(super) fn matching(self, tag: u8) -> Slots {
        /// Within the low byte of the set for the first eight slots, and the high byte for the rest.
        const FIRST_BITS: u64 = 0x8040_2010_0804_0201;
        const LAST_BITS: u64 = 0x0804_0201;
        let [first, second, third] = self.0.map(u64::from);
        // SAFETY: the target has NEON.
        unsafe {
            // A slot from each half in turn, so that each 16-bit lane adds to both bytes of the set.
            let half = |bytes| vcombine_u8(vcreate_u8(bytes), vcreate_u8(0));
            let lanes = |first_eight, rest| vzip1q_u8(half(first_eight), half(rest));
            let equal = vceqq_u8(lanes(second << 32 | first, third), vdupq_n_u8(tag));
            Slots(vaddvq_u16(vreinterpretq_u16_u8(vandq_u8(equal, lanes(FIRST_BITS, LAST_BITS)))).into())
        }
    }

    #[inline(always)]
    pub(super) fn matching_hash(self, hash: u64) -> Slots {
        self.matching(tag_of(hash))
    }
}

#[cfg(target_arch = "x86_64")]
impl Tags {
    #[inline(always)]
    pub(super) fn matching(self, tag: u8) -> Slots {
        // SAFETY: SSE2 is part of x86-64.
        equal_lanes(self.vector(), unsafe { _mm_set1_epi8(tag as i8) })
    }

    #[inline(always)]
    pub(super) fn matching_hash(self, hash: u64) -> Slots {
        matching_hash_in(self.vector(), hash)
    }

    #[inline(always)]
    fn vector(self) -> __m128i {
        // SAFETY: SSE2 is part of x86-64.
        unsafe { _mm_set_epi32(0, self.0[2] as i32, self.0[1] as i32, self.0[0] as i32) }
    }
}

/// The slots with [`tag_of`] the hash. This way takes no integer register, and
/// it is those that limit how many lookups the processor can have waiting for memory.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) fn matching_hash_in(tags: __m128i, hash: u64) -> Slots {
    // SAFETY: SSE2 is part of x86-64.
    equal_lanes(tags, unsafe {
        let hash = _mm_cvtsi64_si128(hash as i64);
        let top_byte = _mm_shuffle_epi32::<0xff>(_mm_shufflehi_epi16::<0xff>(_mm_unpacklo_epi8(hash, hash)));
        _mm_max_epu8(top_byte, _mm_set1_epi8(FILLER as i8 + 1))
    })
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn equal_lanes(a: __m128i, b: __m128i) -> Slots {
    // SAFETY: SSE2 is part of x86-64.
    Slots(unsafe { _mm_movemask_epi8(_mm_cmpeq_epi8(a, b)) } as u32 & Slots::ALL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vector_and_portable_compares_agree_with_a_plain_loop() {
        // Neighbouring values are where carries between bytes would show.
        const VALUES: [u8; 8] = [0, 1, 2, 0x7e, 0x7f, 0x80, 0x81, 0xff];
        for seed in 0..20_000_u64 {
            let bits = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let bytes: [u8; SLOTS] = std::array::from_fn(|slot| VALUES[(bits >> (20 + slot * 3)) as usize % 8]);
            let tags = Tags(std::array::from_fn(|word| u32::from_le_bytes(bytes.as_chunks().0[word])));
            for tag in VALUES {
                assert!(tags.matching(tag).eq((0..SLOTS).filter(|&slot| bytes[slot] == tag)));
                assert_eq!(tags.matching(tag), tags.matching_portably(tag));
                let hash = u64::from(tag) << 56 | bits >> 8;
                assert_eq!(tags.matching_hash(hash), tags.matching(tag_of(hash)));
            }
        }
    }
}
