//! Keys and their hashes.

use rapidhash::v3::{RapidSecrets, rapidhash_v3_inline, rapidhash_v3_nano_inline, rapidhash_v3_seeded};

/// rapidhash under a secret of this cache's own.
pub(crate) struct Hasher {
    secrets: RapidSecrets,
    /// A seed for each length of the keys that are hashed by their ends.
    seeds: [u64; 33],
    /// The bits of each hash to keep, so that tests can make keys collide.
    #[cfg(test)]
    pub(super) mask: u64,
}

impl Hasher {
    pub(crate) fn new(seed: u64) -> Self {
        let secrets = RapidSecrets::seed(seed);
        Self {
            secrets,
            seeds: std::array::from_fn(|len| rapidhash_v3_seeded(&len.to_le_bytes(), &secrets)),
            #[cfg(test)]
            mask: u64::MAX,
        }
    }

    #[inline(always)]
    pub(super) fn key<'k>(&self, bytes: &'k [u8]) -> Key<'k> {
        let hash = match bytes.len() {
            16..=32 => self.hash_ends::<16>(bytes),
            8..16 => self.hash_ends::<8>(bytes),
            _ => self.hash_any(bytes),
        };
        #[cfg(test)]
        let hash = hash & self.mask;
        Key { bytes, hash }
    }

    /// A key's two ends and its length are all of it. Their size being fixed, the hash is three multiplications.
    #[inline(always)]
    fn hash_ends<const N: usize>(&self, bytes: &[u8]) -> u64 {
        let secrets = RapidSecrets { seed: self.seeds[bytes.len()], ..self.secrets };
        rapidhash_v3_nano_inline::<true, false>(ends::<N>(bytes).as_flattened(), &secrets)
    }

    #[inline(never)]
    fn hash_any(&self, bytes: &[u8]) -> u64 {
        rapidhash_v3_inline::<true, false, false>(bytes, &self.secrets)
    }
}

/// The first and last `N` bytes, which may overlap.
#[inline(always)]
fn ends<const N: usize>(bytes: &[u8]) -> [[u8; N]; 2] {
    [*bytes.first_chunk().unwrap_or(&[0; N]), *bytes.last_chunk().unwrap_or(&[0; N])]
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
        let ours = self.bytes;
        ours.len() == other.len()
            && match ours.len() {
                16..=32 => {
                    let ([a, b], [c, d], wide) = (ends(ours), ends(other), u128::from_ne_bytes);
                    (wide(a) ^ wide(c)) | (wide(b) ^ wide(d)) == 0
                }
                8..16 => ends::<8>(ours) == ends(other),
                _ => ours == other,
            }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_byte_and_the_length_count() {
        let (hasher, mut hashes) = (Hasher::new(1), HashSet::new());
        for len in 0..=70 {
            let plain = vec![b'x'; len];
            assert!(hashes.insert(hasher.key(&plain).hash) && hasher.key(&plain).is(&plain));
            for changed in 0..len {
                let mut other = plain.clone();
                other[changed] = b'y';
                assert!(hashes.insert(hasher.key(&other).hash) && !hasher.key(&other).is(&plain), "{changed} of {len}");
            }
        }
    }
}
