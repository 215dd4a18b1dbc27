//! The CRC-64 that ends a snapshot.
//!
//! A table gives about 2 GB a second, which would double the time of a save. So long inputs are
//! first *folded*: a carry-less multiplication moves 16 bytes of input 64 bytes forward without
//! changing the checksum, and they are XORed into the bytes there. The table then only has to do the
//! last 64 bytes. The crates that do this bring a megabyte of tables for other CRCs.

#![allow(unsafe_code)]

use crc::{CRC_64_REDIS, Crc, Table};

static TABLE: Crc<u64, Table<16>> = Crc::<u64, Table<16>>::new(&CRC_64_REDIS);

/// Four lanes of 16 bytes, so that the multiplications overlap.
type Block = [u8; 64];

/// What the first and the second 8 bytes of a lane are multiplied by to move them one block forward.
const FACTORS: [u64; 2] = [power_of_x(8 * size_of::<Block>() + 63), power_of_x(8 * size_of::<Block>() - 1)];

/// x to the power of `exponent`, modulo the CRC's polynomial, with the lowest term in the highest bit.
const fn power_of_x(mut exponent: usize) -> u64 {
    let mut power = 1 << 63;
    while exponent > 0 {
        power = (power >> 1) ^ ((power & 1) * CRC_64_REDIS.poly.reverse_bits());
        exponent -= 1;
    }
    power
}

/// The checksum of some bytes and then `bytes`, given the `checksum` of the former. That of no bytes is 0.
pub(super) fn extend(checksum: u64, bytes: &[u8]) -> u64 {
    match bytes.as_chunks() {
        ([first, blocks @ ..], rest) if !blocks.is_empty() && lanes::are_supported() => {
            let mut first: Block = *first;
            first.iter_mut().zip(checksum.to_le_bytes()).for_each(|(byte, earlier)| *byte ^= earlier);
            // SAFETY: the processor has the instruction.
            let folded = unsafe { lanes::fold(first, blocks) };
            by_table(by_table(0, &folded), rest)
        }
        _ => by_table(checksum, bytes),
    }
}

fn by_table(checksum: u64, bytes: &[u8]) -> u64 {
    let mut digest = TABLE.digest_with_initial(checksum.reverse_bits());
    digest.update(bytes);
    digest.finalize()
}

#[cfg(target_arch = "x86_64")]
mod lanes {
    use std::arch::x86_64::{__m128i, _mm_clmulepi64_si128, _mm_set_epi64x, _mm_xor_si128};
    use std::mem::transmute;

    use super::{Block, FACTORS};

    pub(super) fn are_supported() -> bool {
        is_x86_feature_detected!("pclmulqdq")
    }

    #[target_feature(enable = "pclmulqdq")]
    pub(super) fn fold(first: Block, blocks: &[Block]) -> Block {
        // SAFETY: both types are 64 plain bytes.
        let split = |block: Block| unsafe { transmute::<Block, [__m128i; 4]>(block) };
        let (mut lanes, factors) = (split(first), _mm_set_epi64x(FACTORS[1].cast_signed(), FACTORS[0].cast_signed()));
        for &block in blocks {
            for (lane, next) in lanes.iter_mut().zip(split(block)) {
                let (low, high) = (_mm_clmulepi64_si128(*lane, factors, 0), _mm_clmulepi64_si128(*lane, factors, 0x11));
                *lane = _mm_xor_si128(_mm_xor_si128(low, next), high);
            }
        }
        // SAFETY: as above.
        unsafe { transmute(lanes) }
    }
}

#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
mod lanes {
    use std::arch::aarch64::vmull_p64;
    use std::mem::transmute;

    use super::{Block, FACTORS};

    pub(super) fn are_supported() -> bool {
        std::arch::is_aarch64_feature_detected!("aes")
    }

    #[target_feature(enable = "neon,aes")]
    pub(super) fn fold(first: Block, blocks: &[Block]) -> Block {
        // SAFETY: both types are 64 plain bytes.
        let split = |block: Block| unsafe { transmute::<Block, [u128; 4]>(block) };
        let mut lanes = split(first);
        for &block in blocks {
            for (lane, next) in lanes.iter_mut().zip(split(block)) {
                *lane = vmull_p64(*lane as u64, FACTORS[0]) ^ vmull_p64((*lane >> 64) as u64, FACTORS[1]) ^ next;
            }
        }
        // SAFETY: as above.
        unsafe { transmute(lanes) }
    }
}

#[cfg(not(any(target_arch = "x86_64", all(target_arch = "aarch64", target_endian = "little"))))]
mod lanes {
    use super::Block;

    pub(super) fn are_supported() -> bool {
        false
    }

    pub(super) unsafe fn fold(_: Block, _: &[Block]) -> Block {
        unreachable!("other processors use the table")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_rediss_checksum_for_any_length_and_any_split() {
        assert_eq!(extend(0, b"123456789"), 0xe9c6_d914_c4b8_d9ca);
        let mut random = fastrand::Rng::with_seed(1);
        for len in (0..600).chain([4096, 100_003]) {
            let bytes: Vec<u8> = (0..len).map(|_| random.u8(..)).collect();
            let (head, tail) = bytes.split_at(random.usize(..=len));
            assert_eq!(extend(extend(0, head), tail), TABLE.checksum(&bytes), "{len} bytes");
        }
    }
}
