//! A day of samples in bounded memory: the older they are, the fewer are kept.
//!
//! Counters are kept as totals, so a rate between any two samples is exact however many have been
//! dropped between them. A gauge's brief peak may go with them.

use std::ops::Range;

use crate::Result;
use crate::engine::{Buffer, Engine};
use crate::fallible::Arc;

struct Tier {
    step_ms: u64,
    samples: usize,
}

/// Five minutes, the hour before them, and the day before that.
const TIERS: [Tier; 3] = [
    Tier { step_ms: 1000, samples: 300 },
    Tier { step_ms: 20_000, samples: 180 },
    Tier { step_ms: 600_000, samples: 144 },
];

/// A cache that pays for its history gives it one part in so many of `maxmemory`, at most.
const SHARE: usize = 16;
const WORD: usize = size_of::<u64>();

pub(super) struct History {
    /// A row for each sample: a Unix time in milliseconds, then the value of each figure.
    rows: Buffer,
    row_len: usize,
    rings: [Ring; TIERS.len()],
}

/// The rows of one tier.
#[derive(Clone, Copy)]
struct Ring {
    first_row: usize,
    capacity: usize,
    /// Samples ever added.
    added: usize,
}

impl Ring {
    /// The rows in use, oldest first.
    fn rows(self) -> impl DoubleEndedIterator<Item = usize> {
        (self.added.saturating_sub(self.capacity)..self.added).map(move |sample| self.row(sample))
    }

    fn row(self, sample: usize) -> usize {
        self.first_row + sample % self.capacity
    }
}

impl History {
    /// Room for samples of so many `figures`. If `payer` cannot spare all of that, each tier is shorter.
    pub(super) fn new(figures: usize, payer: Option<&Arc<Engine>>) -> Result<Self> {
        let (row_len, wanted) = ((1 + figures) * WORD, TIERS.iter().map(|tier| tier.samples).sum::<usize>());
        let granted = payer.map_or(wanted, |engine| wanted.min(engine.limit() / SHARE / row_len));
        let mut rows = 0;
        let rings = TIERS.map(|tier| {
            let ring = Ring { first_row: rows, capacity: (tier.samples * granted / wanted).max(1), added: 0 };
            rows += ring.capacity;
            ring
        });
        Ok(Self { rows: Buffer::with_capacity(payer, rows * row_len)?.filled(), row_len, rings })
    }

    pub(super) fn push(&mut self, unix_ms: u64, values: impl Iterator<Item = u64>) {
        let Some(bytes) = self.place(0, unix_ms).map(|row| self.bytes(row)) else { return };
        for (word, value) in self.rows[bytes].as_chunks_mut().0.iter_mut().zip([unix_ms].into_iter().chain(values)) {
            *word = value.to_ne_bytes();
        }
    }

    /// The row for a sample, unless `tier` has one of the same step. A full tier offers its oldest to the next.
    fn place(&mut self, tier: usize, unix_ms: u64) -> Option<usize> {
        let (ring, step_ms) = (*self.rings.get(tier)?, TIERS[tier].step_ms);
        if ring.rows().next_back().is_some_and(|newest| self.time(newest) / step_ms >= unix_ms / step_ms) {
            return None;
        }
        let row = ring.row(ring.added);
        if ring.added >= ring.capacity
            && let Some(older) = self.place(tier + 1, self.time(row))
        {
            let (from, to) = (self.bytes(row), self.bytes(older));
            self.rows.copy_within(from, to.start);
        }
        self.rings[tier].added += 1;
        Some(row)
    }

    /// The samples later than `unix_ms`, oldest first.
    pub(super) fn after(&self, unix_ms: u64) -> Vec<Vec<u64>> {
        let rows = self.rings.iter().rev().flat_map(|ring| ring.rows());
        rows.filter(|&row| self.time(row) > unix_ms).map(|row| self.words(row).collect()).collect()
    }

    fn time(&self, row: usize) -> u64 {
        self.words(row).next().unwrap_or_default()
    }

    fn words(&self, row: usize) -> impl Iterator<Item = u64> {
        self.rows[self.bytes(row)].as_chunks().0.iter().copied().map(u64::from_ne_bytes)
    }

    fn bytes(&self, row: usize) -> Range<usize> {
        row * self.row_len..(row + 1) * self.row_len
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_days_of_samples_leave_one_day_in_bounded_room() {
        const END: u64 = 3 * 86_400;
        let mut history = History::new(1, None).unwrap();
        (1..=END).for_each(|second| history.push(second * 1000, [second].into_iter()));

        let seconds: Vec<u64> = history.after(0).iter().map(|sample| sample[1]).collect();
        assert_eq!(seconds.len(), 624);
        assert!(seconds[0] <= END - 86_400);
        assert!(seconds.windows(2).all(|pair| (1..=600).contains(&(pair[1] - pair[0]))));
        assert!(seconds.ends_with(&Vec::from_iter(END - 299..=END)));
        assert_eq!(history.after((END - 2) * 1000).len(), 2);
    }
}
