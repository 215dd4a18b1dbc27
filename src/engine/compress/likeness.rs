//! Telling whether two values are of one kind, by the share of short strings that they have in common.

/// Only the start of a value is looked at.
const PROBE: usize = 512;
const BITS: usize = 1 << 14;

/// The six-byte strings of one value, hashed.
pub(super) struct Fingerprint([u64; BITS / 64]);

fn strings(value: &[u8]) -> impl Iterator<Item = usize> {
    value[..value.len().min(PROBE)].windows(6).map(|string| rapidhash::v3::rapidhash_v3(string) as usize % BITS)
}

impl Fingerprint {
    pub(super) fn of(value: &[u8]) -> Self {
        let mut bits = [0; _];
        strings(value).for_each(|bit| bits[bit / 64] |= 1 << (bit % 64));
        Self(bits)
    }

    /// Whether at least a sixth of the value's strings are here. By chance, one in thirty is.
    pub(super) fn resembles(&self, value: &[u8]) -> bool {
        let is_here = |bit: usize| usize::from(self.0[bit / 64] >> (bit % 64) & 1 == 1);
        let (shared, all) = strings(value).fold((0, 0), |(shared, all), bit| (shared + is_here(bit), all + 1));
        6 * shared >= all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_with_the_same_fields_are_alike() {
        let user =
            Fingerprint::of(br#"{"username":"ada","email":"ada@example.com","last_login":"2026-03-04T10:00:03Z"}"#);
        assert!(user.resembles(br#"{"username":"grace","email":"g@example.org","last_login":"2025-11-30T23:59:59Z"}"#));
        assert!(!user.resembles(br#"<li class="product"><a href="/items/1131">Kettle, 1.7 litres</a> in stock</li>"#));
    }
}
