//! Where the size of a value comes from when a request does not state it.
//!
//! MONITOR shows no replies, so the size of a value that is only read is unknown.
//! The advice depends on it more than on anything else, so each size is taken from
//! the best source there is, and the report says how many were guesses.

mod families;
mod recall;
mod snapshot;

use serde::Serialize;

pub(super) use recall::Recall;
pub use snapshot::Snapshot;

use crate::units;

/// The size of a value about which nothing is known.
const DEFAULT_SIZE: u64 = 100;

/// What a size rests on, from the weakest to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basis {
    Default,
    /// The mean of keys that differ from this one only in their ids.
    LikeKeys,
    /// `--value-size`.
    Option,
    Snapshot,
    /// This request, or an earlier one for the same key.
    Trace,
}

impl Basis {
    /// Whether the size is not that of this very key.
    pub fn is_guess(self) -> bool {
        self < Self::Snapshot
    }
}

/// The number of reads whose size rests on each [`Basis`].
#[derive(Default, Serialize)]
pub struct Tally {
    default: u64,
    like_keys: u64,
    option: u64,
    snapshot: u64,
    trace: u64,
}

impl Tally {
    pub(super) fn count(&mut self, basis: Basis) {
        *match basis {
            Basis::Default => &mut self.default,
            Basis::LikeKeys => &mut self.like_keys,
            Basis::Option => &mut self.option,
            Basis::Snapshot => &mut self.snapshot,
            Basis::Trace => &mut self.trace,
        } += 1;
    }

    pub(super) fn guesses(&self) -> u64 {
        self.default + self.like_keys + self.option
    }

    pub fn used_snapshot(&self) -> bool {
        self.snapshot > 0
    }

    /// Says how many of `reads` had their sizes guessed, and how, if any had.
    pub(super) fn note(&self, reads: u64, value_size: Option<u64>) -> Option<String> {
        let ways = [
            (self.option, format!("{} from --value-size", units::bytes(value_size.unwrap_or_default()))),
            (self.like_keys, "the mean of like keys".to_owned()),
            (self.default, format!("{}, which --value-size changes", units::bytes(DEFAULT_SIZE))),
        ];
        let ways = ways.iter().filter(|(count, _)| *count > 0);
        let ways: Vec<_> = ways.map(|(count, way)| format!("{} at {way}", units::count(*count))).collect();
        let share = units::percent(self.guesses() as f64 / reads as f64);
        (!ways.is_empty()).then(|| format!("sizes were guessed for {share} of reads: {}", ways.join("; ")))
    }
}
