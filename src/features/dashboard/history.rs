//! A day of samples in bounded memory: the older they are, the fewer are kept.
//!
//! Old samples are merged, not dropped, and each column says what is to be left of it: see [`Keep`].

use std::ops::Range;

use crate::Result;
use crate::base::fallible::Arc;
use crate::engine::{Buffer, Engine};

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

/// Which of two samples' values a column keeps when they are merged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keep {
    /// For totals, so that the mean rate between any two samples stays exact.
    Later,
    Higher,
    /// That of the sample which is higher in this other column. Parts that add up then still do.
    WithHigher(usize),
}

pub(super) struct History {
    /// A row for each sample: a Unix time in milliseconds, then the value of each figure.
    rows: Buffer,
    row_len: usize,
    columns: Vec<Keep>,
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
    /// Room for samples of these `columns`. If `payer` cannot spare all of that, each tier is shorter.
    pub(super) fn new(columns: Vec<Keep>, payer: Option<&Arc<Engine>>) -> Result<Self> {
        let (row_len, wanted) = ((1 + columns.len()) * WORD, TIERS.iter().map(|tier| tier.samples).sum::<usize>());
        let granted = payer.map_or(wanted, |engine| wanted.min(engine.limit() / SHARE / row_len));
        let mut rows = 0;
        let rings = TIERS.map(|tier| {
            let ring = Ring { first_row: rows, capacity: (tier.samples * granted / wanted).max(1), added: 0 };
            rows += ring.capacity;
            ring
        });
        Ok(Self { rows: Buffer::with_capacity(payer, rows * row_len)?.filled(), row_len, columns, rings })
    }

    /// False if there is a sample of this second already.
    pub(super) fn is_due(&self, unix_ms: u64) -> bool {
        self.row_of_step(0, unix_ms).is_none()
    }

    pub(super) fn push(&mut self, unix_ms: u64, values: &[u64]) {
        self.add(0, unix_ms, values);
    }

    /// Merges a sample with the tier's newest if they are of one step. A full tier passes its oldest to the next.
    fn add(&mut self, tier: usize, unix_ms: u64, values: &[u64]) {
        if let Some(row) = self.row_of_step(tier, unix_ms) {
            return self.write(row, unix_ms, &self.merged(&self.values(row), values));
        }
        let ring = self.rings[tier];
        let row = ring.row(ring.added);
        if ring.added >= ring.capacity && tier + 1 < TIERS.len() {
            self.add(tier + 1, self.time(row), &self.values(row));
        }
        self.write(row, unix_ms, values);
        self.rings[tier].added += 1;
    }

    fn row_of_step(&self, tier: usize, unix_ms: u64) -> Option<usize> {
        let step_ms = TIERS[tier].step_ms;
        self.rings[tier].rows().next_back().filter(|&newest| self.time(newest) / step_ms >= unix_ms / step_ms)
    }

    fn merged(&self, earlier: &[u64], later: &[u64]) -> Vec<u64> {
        let value = |(column, keep): (usize, &Keep)| match *keep {
            Keep::Higher => earlier[column].max(later[column]),
            Keep::WithHigher(other) if earlier[other] > later[other] => earlier[column],
            Keep::Later | Keep::WithHigher(_) => later[column],
        };
        self.columns.iter().enumerate().map(value).collect()
    }

    fn write(&mut self, row: usize, unix_ms: u64, values: &[u64]) {
        let bytes = self.bytes(row);
        for (word, value) in self.rows[bytes].as_chunks_mut().0.iter_mut().zip([&unix_ms].into_iter().chain(values)) {
            *word = value.to_ne_bytes();
        }
    }

    /// The samples later than `unix_ms`, oldest first.
    pub(super) fn after(&self, unix_ms: u64) -> Vec<Vec<u64>> {
        let rows = self.rings.iter().rev().flat_map(|ring| ring.rows());
        rows.filter(|&row| self.time(row) > unix_ms).map(|row| self.words(row).collect()).collect()
    }

    fn time(&self, row: usize) -> u64 {
        self.words(row).next().unwrap_or_default()
    }

    fn values(&self, row: usize) -> Vec<u64> {
        self.words(row).skip(1).collect()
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
        let mut history = History::new(vec![Keep::Later], None).unwrap();
        (1..=END).for_each(|second| history.push(second * 1000, &[second]));

        let seconds: Vec<u64> = history.after(0).iter().map(|sample| sample[1]).collect();
        assert_eq!(seconds.len(), 624);
        assert!(seconds[0] <= END - 86_400);
        assert!(seconds.windows(2).all(|pair| (1..=600).contains(&(pair[1] - pair[0]))));
        assert!(seconds.ends_with(&Vec::from_iter(END - 299..=END)));
        assert_eq!(history.after((END - 2) * 1000).len(), 2);
    }

    #[test]
    fn one_second_s_peak_outlasts_both_thinnings_with_the_parts_that_made_it() {
        const PEAK: u64 = 1234;
        let mut history = History::new(vec![Keep::Higher, Keep::WithHigher(0)], None).unwrap();
        for second in 1..=80_000 {
            history.push(second * 1000, &[if second == PEAK { 99 } else { 1 }, second]);
            if second > PEAK && second % 97 == 0 {
                let peaks: Vec<_> = history.after(0).into_iter().filter(|row| row[1] == 99).collect();
                assert!(matches!(&peaks[..], [row] if row[2] == PEAK && row[0] / 1000 - PEAK < 600), "{peaks:?}");
            }
        }
    }
}
