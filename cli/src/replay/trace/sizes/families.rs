//! The mean size of each family of keys: those that differ only in their ids.
//!
//! `user:17:profile` says something about `user:42:profile`, and nothing about
//! `user:17:visits`.

use std::hash::{BuildHasher, Hasher};

use foldhash::quality::FixedState;

/// A family needs this many keys of known size, so that one odd value cannot speak for it.
const MIN_KEYS: u64 = 20;
const SLOTS: usize = 1 << 16;
/// A word this long is an id if it could be hexadecimal, even without a digit.
const MIN_HEX_LETTERS: usize = 8;

/// A family's hash, its number of keys, and their total size.
type Slot = [u64; 3];

/// A table of fixed size. A family keeps its slot once it has [`MIN_KEYS`].
#[derive(Clone)]
pub struct Families {
    slots: Vec<Slot>,
    has_means: bool,
}

impl Default for Families {
    fn default() -> Self {
        Self { slots: vec![[0; 3]; SLOTS], has_means: false }
    }
}

impl Families {
    /// Counts the size of a key that has not been counted before.
    pub fn learn(&mut self, key: &[u8], size: u64) {
        let family = family_of(key);
        let slot = &mut self.slots[family as usize % SLOTS];
        let [owner, keys, bytes] = *slot;
        if owner == family {
            *slot = [family, keys + 1, bytes.saturating_add(size)];
            self.has_means |= keys + 1 >= MIN_KEYS;
        } else if keys < MIN_KEYS {
            *slot = [family, 1, size];
        }
    }

    pub fn mean(&self, key: &[u8]) -> Option<u64> {
        let family = self.has_means.then(|| family_of(key))?;
        let [owner, keys, bytes] = self.slots[family as usize % SLOTS];
        (owner == family && keys >= MIN_KEYS).then(|| bytes / keys)
    }
}

/// A hash of `key` without its ids. In a key with none, such as `user:alice`, the last word is taken for one.
fn family_of(key: &[u8]) -> u64 {
    let is_separator = |byte: &u8| byte.is_ascii() && !byte.is_ascii_alphanumeric();
    let mut hasher = FixedState::default().build_hasher();
    let mut has_id = false;
    let mut parts = key.split_inclusive(is_separator).enumerate().peekable();
    while let Some((place, part)) = parts.next() {
        let (word, separator) = part.split_at(part.len() - usize::from(part.last().is_some_and(is_separator)));
        let is_last_hope = !has_id && place > 0 && parts.peek().is_none();
        let name = name_before_id(word).or(is_last_hope.then_some(&[]));
        has_id |= name.is_some();
        hasher.write(name.unwrap_or(word));
        hasher.write_u16(u16::from_le_bytes([name.is_some().into(), separator.first().copied().unwrap_or(0)]));
    }
    hasher.finish()
}

/// If `word` is or ends in an id, what comes before that: `user` in `user17`, and nothing in `9f3c` or `xK7pQ`.
fn name_before_id(word: &[u8]) -> Option<&[u8]> {
    let is_hex = word.iter().all(u8::is_ascii_hexdigit);
    let Some(first_digit) = word.iter().position(u8::is_ascii_digit) else {
        return (is_hex && word.len() >= MIN_HEX_LETTERS).then_some(&[]);
    };
    let (name, id) = word.split_at(first_digit);
    Some(if !is_hex && id.iter().all(u8::is_ascii_digit) { name } else { &[] })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_alike_only_if_they_differ_in_their_ids() {
        let families = [
            &["user:1", "user:4711", "user:9f3c", "user:alice", "user:xK7pQ"][..],
            &["user:1:visits", "user:22:visits"],
            &["user:1:profile", "user:deadbeef:profile"],
            &["page:1"],
            &["user1", "user22"],
            &["counter1"],
            &["17", "a94a8fe5cc"],
            &["s:123e4567-e89b-12d3-a456-426614174000", "s:00000000-1111-2222-3333-abcdefabcdef"],
            &["visits"],
            &["motd"],
        ];
        let keys = || (0..).zip(families).flat_map(|(family, keys)| keys.iter().map(move |key| (family, key)));
        for ((family, key), (other_family, other)) in keys().flat_map(|one| keys().map(move |other| (one, other))) {
            let alike = family_of(key.as_bytes()) == family_of(other.as_bytes());
            assert_eq!(alike, family == other_family, "{key} and {other}");
        }
    }
}
