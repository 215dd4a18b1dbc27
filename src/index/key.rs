//! Keys and their hashes.

use rapidhash::v3::{RapidSecrets, rapidhash_v3_nano_inline};

/// rapidhash under a secret of this cache's own.
pub(crate) struct Hasher {
    secrets: RapidSecrets,
    /// The bits of each hash to keep, so that tests can make keys collide.
    #[cfg(test)]
    pub(super) mask: u64,
}

impl Hasher {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            secrets: RapidSecrets::seed(seed),
            #[cfg(test)]
            mask: u64::MAX,
        }
    }

    #[inline(always)]
    pub(super) fn key<'k>(&self, bytes: &'k [u8]) -> Key<'k> {
        let hash = rapidhash_v3_nano_inline::<true, false>(bytes, &self.secrets);
        #[cfg(test)]
        let hash = hash & self.mask;
        Key { bytes, hash }
    }
}

/// The hash's low bits choose the bucket, and its top byte is the tag.
#[derive(Clone, Copy, Default)]
pub(crate) struct Key<'k> {
    pub(crate) bytes: &'k [u8],
    pub(crate) hash: u64,
}

impl Key<'_> {
    /// `==`, without the call to `memcmp` for the lengths that most keys have.
    #[inline(always)]
    pub(crate) fn is(self, other: &[u8]) -> bool {
        fn same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
            (a.first_chunk::<N>() == b.first_chunk()) & (a.last_chunk::<N>() == b.last_chunk())
        }
        self.bytes.len() == other.len()
            && match other.len() {
                16..=32 => same_ends::<16>(self.bytes, other),
                8..16 => same_ends::<8>(self.bytes, other),
                _ => self.bytes == other,
            }
    }
}
