//! How big a cache would have to be to hold every key of a trace.
//!
//! Keeps only the keys whose hash has so many leading zeros, and asks for one
//! more whenever the sample fills (Gibbons's distinct sampling). The figures
//! are exact up to `MAX_SAMPLE` keys, and the count is within 1% beyond.

use std::hash::BuildHasher;

use anyhow::Result;
use foldhash::{HashMap, quality::FixedState};

use super::source::Source;
use super::store::entry_bytes;
use super::trace::{Basis, Op};

const MAX_SAMPLE: usize = 400_000;

#[derive(serde::Serialize)]
pub struct Footprint {
    pub keys: u64,
    /// With each key at its largest, and the cache's overhead for each.
    pub bytes: u64,
    pub exact: bool,
    /// The share of keys whose own size never showed.
    pub guessed_share: f64,
    /// Whether most keys have a size that rests on something, so that a figure in bytes has a meaning.
    #[serde(skip)]
    pub has_sizes: bool,
    #[serde(skip)]
    pub key_bytes: u64,
}

impl Footprint {
    pub fn measure(source: &mut Source) -> Result<Self> {
        let mut sample = Sample::default();
        source.read("Measuring".into(), true, &mut |batch| {
            for (key, request) in batch.iter() {
                if matches!(request.op, Op::Read | Op::Write { .. }) {
                    sample.add(key, request.basis, request.size);
                }
            }
            Ok(())
        })?;
        Ok(sample.footprint())
    }
}

#[derive(Default)]
struct Sample {
    /// By hash, the key's length, and the largest of the sizes that have the strongest basis.
    entries: HashMap<u64, (usize, (Basis, u64))>,
    leading_zeros: u32,
}

impl Sample {
    fn add(&mut self, key: &[u8], basis: Basis, size: u64) {
        let hash = FixedState::default().hash_one(key);
        if hash.leading_zeros() < self.leading_zeros {
            return;
        }
        let (_, largest) = self.entries.entry(hash).or_insert((key.len(), (basis, size)));
        *largest = (basis, size).max(*largest);
        if self.entries.len() > MAX_SAMPLE {
            self.leading_zeros += 1;
            self.entries.retain(|hash, _| hash.leading_zeros() >= self.leading_zeros);
        }
    }

    fn footprint(&self) -> Footprint {
        let total = |measure: fn(usize, u64) -> u64| {
            let sum: u64 = self.entries.values().map(|&(key_len, (_, size))| measure(key_len, size)).sum();
            sum.saturating_mul(1 << self.leading_zeros)
        };
        let share = |counts: fn(Basis) -> bool| {
            let keys = self.entries.values().filter(|&&(_, (basis, _))| counts(basis)).count();
            keys as f64 / self.entries.len().max(1) as f64
        };
        Footprint {
            keys: total(|_, _| 1),
            bytes: total(|key_len, size| entry_bytes(key_len, size).unwrap_or(0)),
            exact: self.leading_zeros == 0,
            guessed_share: share(Basis::is_guess),
            has_sizes: share(|basis| basis == Basis::Default) < 0.5,
            key_bytes: total(|key_len, _| key_len as u64),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_keys_are_counted_closely_in_a_bounded_sample() {
        let mut sample = Sample::default();
        for key in (0..2_000_000_u32).chain(0..500_000) {
            sample.add(&key.to_le_bytes(), Basis::Trace, 100);
        }
        let footprint = sample.footprint();
        assert!(sample.entries.len() <= MAX_SAMPLE && !footprint.exact);
        assert!(footprint.keys.abs_diff(2_000_000) < 20_000, "{}", footprint.keys);
        assert_eq!(footprint.bytes, footprint.keys * entry_bytes(4, 100).unwrap());
    }
}
