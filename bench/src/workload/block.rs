//! Keys and values, made from 32-bit ids at almost no cost.
//!
//! A key is a fixed prefix and eight letters that spell its id. Keys are made a
//! block at a time, ahead of their use: a key written just before the cache
//! hashes it would stall the processor on the unfinished store, and that stall
//! would be measured as the cache's.
//!
//! A value is a window into one run of random bytes, at an offset that its id
//! decides. Writing one builds nothing, and any read can be checked.

use std::ops::Range;

use anyhow::{Result, ensure};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// The most requests in a block.
pub const BLOCK_LEN: usize = 256;

const KEY_PREFIX: &[u8] = b"user:session:";
const ID_LETTERS: usize = 8;
/// Few enough offsets that short values stay in the first-level cache.
const OFFSET_BITS: u32 = 12;

/// The lengths of an entry's parts. Values spread evenly over their range.
#[derive(Clone, Copy, PartialEq)]
pub struct Shape {
    /// At least 8.
    pub key_len: usize,
    pub min_value_len: usize,
    pub max_value_len: usize,
}

impl Shape {
    /// 20-byte keys and 64-byte values.
    pub const USUAL: Self = Self::fixed(20, 64);

    pub const fn fixed(key_len: usize, value_len: usize) -> Self {
        Self::spread(key_len, value_len, value_len)
    }

    pub const fn spread(key_len: usize, min_value_len: usize, max_value_len: usize) -> Self {
        Self { key_len, min_value_len, max_value_len }
    }

    #[inline]
    pub fn value_len(self, id: u32) -> usize {
        let lengths = self.max_value_len - self.min_value_len + 1;
        self.min_value_len + ((scatter(id) as usize * lengths) >> u32::BITS)
    }

    /// The bytes of key and value in an average entry.
    pub const fn mean_payload(self) -> usize {
        self.key_len + (self.min_value_len + self.max_value_len) / 2
    }
}

#[inline]
pub(super) fn scatter(id: u32) -> u32 {
    id.wrapping_mul(0x9e37_79b1)
}

/// The value of every id, at every length up to a maximum.
pub struct Values(Box<[u8]>);

impl Values {
    pub fn new(max_len: usize) -> Self {
        let mut bytes = vec![0; max_len + (1 << OFFSET_BITS)];
        SmallRng::seed_from_u64(0).fill_bytes(&mut bytes);
        Self(bytes.into())
    }

    #[inline]
    pub fn get(&self, id: u32, len: usize) -> &[u8] {
        &self.0[(scatter(id) >> (u32::BITS - OFFSET_BITS)) as usize..][..len]
    }
}

/// Up to [`BLOCK_LEN`] requests, ready to send.
pub struct Block {
    shape: Shape,
    ids: Vec<u32>,
    keys: Box<[u8]>,
    values: Values,
}

/// One key, and the value that belongs to it.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub id: u32,
    pub key: &'a [u8],
    pub value: &'a [u8],
}

impl Block {
    pub fn new(shape: Shape) -> Self {
        let key: Vec<u8> = KEY_PREFIX.iter().cycle().take(shape.key_len).copied().collect();
        Self {
            shape,
            ids: Vec::with_capacity(BLOCK_LEN),
            keys: key.repeat(BLOCK_LEN).into(),
            values: Values::new(shape.max_value_len),
        }
    }

    /// Replaces the requests with the next of `ids`. Returns whether there were any.
    #[inline]
    pub fn load(&mut self, ids: impl Iterator<Item = u32>) -> bool {
        self.ids.clear();
        self.ids.extend(ids.take(BLOCK_LEN));
        let key_len = self.shape.key_len;
        for (key, &id) in self.keys.chunks_exact_mut(key_len).zip(&self.ids) {
            key[key_len - ID_LETTERS..].copy_from_slice(&spell(id));
        }
        !self.ids.is_empty()
    }

    /// Loads all of `ids` in turn, and hands each blockful to `send`.
    pub fn stream(
        &mut self,
        ids: impl IntoIterator<Item = u32>,
        mut send: impl FnMut(&Self) -> Result<()>,
    ) -> Result<()> {
        let mut ids = ids.into_iter();
        while self.load(ids.by_ref()) {
            send(self)?;
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.ids.len()
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    #[inline]
    pub fn keys_in(&self, range: Range<usize>) -> impl Iterator<Item = &[u8]> {
        let key_len = self.shape.key_len;
        self.keys[range.start * key_len..range.end * key_len].chunks_exact(key_len)
    }

    /// The value of `id` when it has `len` bytes. No value is the start of a longer one, so a read can be checked
    /// without knowing which length was written last.
    #[inline]
    pub fn sized_value(&self, id: u32, len: usize) -> &[u8] {
        self.values.get(id.wrapping_add(len as u32), len)
    }

    /// Fails unless `read` is a [`Self::sized_value`] of `id`: judged by its first and last byte, or `wholly`.
    #[inline(always)]
    pub fn check_sized(&self, id: u32, read: &[u8], wholly: bool) -> Result<()> {
        let value = self.sized_value(id, read.len());
        let ends = |bytes: &[u8]| bytes.first().copied().zip(bytes.last().copied());
        let right = !read.is_empty() && ends(read) == ends(value) && (!wholly || read == value);
        ensure!(right, "a read of key number {id} gave the wrong bytes");
        Ok(())
    }

    #[inline]
    pub fn requests(&self) -> impl Iterator<Item = Request<'_>> {
        self.requests_in(0..self.len())
    }

    #[inline]
    pub fn requests_in(&self, range: Range<usize>) -> impl Iterator<Item = Request<'_>> {
        let shape = self.shape;
        self.keys_in(range.clone()).zip(&self.ids[range]).map(move |(key, &id)| Request {
            id,
            key,
            value: self.values.get(id, shape.value_len(id)),
        })
    }
}

/// One letter, `a` to `p`, for each four bits.
#[inline]
fn spell(id: u32) -> [u8; ID_LETTERS] {
    let nibbles = (u64::from(id) | u64::from(id) << 28) & 0x0f0f_0f0f_0f0f_0f0f;
    (nibbles + u64::from_le_bytes([b'a'; ID_LETTERS])).to_le_bytes()
}

impl Request<'_> {
    /// Fails unless `read` is this request's value.
    ///
    /// Comparing every byte of every read would cost as much as the copy being
    /// timed. The length and both ends are compared always, and the rest for one
    /// id in 64.
    #[inline(always)]
    pub fn check(&self, read: &[u8]) -> Result<()> {
        let right = match read.first_chunk::<8>() {
            Some(head) if self.id % 64 != 63 => {
                read.len() == self.value.len()
                    && Some(head) == self.value.first_chunk()
                    && read.last_chunk::<8>() == self.value.last_chunk()
            }
            _ => read == self.value,
        };
        ensure!(right, "a read of {} gave the wrong bytes", self.key.escape_ascii());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn keys_are_distinct_and_values_fill_their_range() {
        let (mut keys, mut lengths) = (HashSet::new(), HashSet::new());
        let ids = (0..5000).chain(u32::MAX - 4999..=u32::MAX);
        let collect = |block: &Block| {
            for request in block.requests() {
                keys.insert(request.key.to_vec());
                lengths.insert(request.value.len());
            }
            Ok(())
        };
        Block::new(Shape::spread(8, 8, 120)).stream(ids, collect).unwrap();
        assert_eq!(keys.len(), 10_000);
        assert_eq!(lengths, (8..=120).collect());
    }

    #[test]
    fn wrong_reads_of_any_length_are_caught() {
        let block = Block::new(Shape::spread(20, 1, 1000));
        let value = block.sized_value(7, 300);
        let mut torn = value.to_vec();
        torn[150] ^= 1;
        assert!(block.check_sized(7, value, true).is_ok());
        assert!(block.check_sized(7, &torn, true).is_err());
        assert!(block.check_sized(8, value, false).is_err());
        assert!(block.check_sized(7, &value[..299], false).is_err());
        assert!(block.check_sized(7, &[], false).is_err());
    }

    #[test]
    fn wrong_reads_are_caught() {
        let mut block = Block::new(Shape::USUAL);
        block.load(62..64);
        let [other, request] = block.requests().collect::<Vec<_>>()[..] else {
            panic!("two ids make two requests");
        };
        let mut torn = request.value.to_vec();
        torn[30] ^= 1;
        assert!(request.check(request.value).is_ok());
        assert!(request.check(&torn).is_err());
        assert!(other.check(request.value).is_err());
        assert!(other.check(&other.value[..63]).is_err());
    }
}
