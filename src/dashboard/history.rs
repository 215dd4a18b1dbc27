//! A day of samples in bounded memory: the older they are, the fewer are kept.
//!
//! Counters are kept as totals, so a rate between any two samples is exact however many have been
//! dropped between them. A gauge's brief peak may go with them.

use std::collections::VecDeque;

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

/// A Unix time in milliseconds, then the value of each figure.
pub(super) type Sample = Box<[u64]>;

/// One queue for each tier, oldest first.
#[derive(Default)]
pub(super) struct History([VecDeque<Sample>; TIERS.len()]);

impl History {
    /// Adds the newest sample. A full tier offers its oldest to the next, which takes one for each step.
    pub(super) fn push(&mut self, sample: Sample) {
        let mut offered = Some(sample);
        for (tier, queue) in TIERS.iter().zip(&mut self.0) {
            let step_of = |sample: &Sample| sample[0] / tier.step_ms;
            let Some(sample) = offered.filter(|sample| queue.back().map(step_of) < Some(step_of(sample))) else {
                return;
            };
            offered = if queue.len() == tier.samples { queue.pop_front() } else { None };
            queue.push_back(sample);
        }
    }

    /// The samples later than `unix_ms`, oldest first.
    pub(super) fn after(&self, unix_ms: u64) -> Vec<&Sample> {
        self.0.iter().rev().flatten().filter(|sample| sample[0] > unix_ms).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_days_of_samples_leave_one_day_in_bounded_room() {
        const END: u64 = 3 * 86_400;
        let mut history = History::default();
        (1..=END).for_each(|second| history.push([second * 1000].into()));

        let seconds: Vec<u64> = history.after(0).iter().map(|sample| sample[0] / 1000).collect();
        assert_eq!(seconds.len(), 624);
        assert!(seconds[0] <= END - 86_400);
        assert!(seconds.windows(2).all(|pair| (1..=600).contains(&(pair[1] - pair[0]))));
        assert!(seconds.ends_with(&Vec::from_iter(END - 299..=END)));
        assert_eq!(history.after((END - 2) * 1000).len(), 2);
    }
}
