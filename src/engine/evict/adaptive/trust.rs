//! Which stored entries are protected.
//!
//! Whoever stores a key unasked means to read it, and often cannot get the value back. So a stored entry
//! outranks the filled ones, whatever its size, for as long as LRU would have kept it: up to the *horizon*.
//! That trust ends at the age after which its kind is known not to be read. A few *explorers* of each kind
//! stay until past the horizon regardless, or a kind that is evicted young could never show a late read.

use super::TICKS_PER_TURNOVER;
use super::field::Age;
use super::history::{History, faded};

const TURNOVER: f32 = TICKS_PER_TURNOVER as f32;
/// An entry is protected if it has this chance of being read before the horizon.
const LEAST_CHANCE: f32 = 1.0 / 32.0;
/// A class is trusted until this many of its entries have passed the horizon.
const ENTRIES_TO_JUDGE: f32 = 8.0;
/// Each age remembers only this many entries, so that a few reads outweigh any number of earlier writes.
const ENTRIES_REMEMBERED: f32 = 128.0;
/// A chance that has been seen fades by 1/e in this many turnovers. Reads may come in bursts, with none between.
const CHANCE_TURNOVERS: f32 = 2.0;
/// A kind's share of the inserts is averaged over so many ticks, and compared with that over a turnover.
const INFLOW_TICKS: f32 = 4.0;
/// A kind with this share of the inserts may be a bulk load, which has ended once a third of its share is gone.
const BULK_SHARE: f32 = 0.25;

/// What a class of stored entries has shown.
#[derive(Clone, Copy)]
pub(super) struct Trust {
    /// For each age, the best chance lately seen that an entry is still going to be read.
    chances: [f32; Age::COUNT],
}

impl Trust {
    pub(super) const NEW: Self = Self { chances: [0.0; _] };

    /// Takes in the class's history after `ticks` more, and returns how many of the youngest ages are protected.
    /// `horizon` is the first age that LRU would not reach.
    pub(super) fn update(&mut self, history: &mut History, ticks: f32, horizon: Age) -> usize {
        let (fade, mut chance) = ((-ticks / (CHANCE_TURNOVERS * TURNOVER)).exp(), 0.0);
        for age in (0..Age::COUNT).rev() {
            let entries = history.entries_at(Age(age));
            if age < horizon.0 {
                chance += (1.0 - chance) * history.hits[age] / (entries + 1.0);
            }
            self.chances[age] = faded(self.chances[age], fade).max(chance);
            let kept = (ENTRIES_REMEMBERED / entries).min(1.0);
            history.hits[age] *= kept;
            history.exposure[age] *= kept;
        }
        if history.entries_at(horizon) < ENTRIES_TO_JUDGE {
            return horizon.0;
        }
        self.chances[..horizon.0].iter().rposition(|&chance| chance >= LEAST_CHANCE).map_or(0, |age| age + 1)
    }
}

/// How fast one kind is being stored. What follows a bulk load may look just like it, and yet be read.
#[derive(Clone, Copy)]
pub(super) struct Inflow {
    /// Shares of all inserts.
    recent: f32,
    usual: f32,
    /// Ticks since a bulk load ended.
    since_bulk: f32,
    /// Ticks since an entry of the kind was stored or seen.
    idle: f32,
}

impl Inflow {
    pub(super) const NEW: Self = Self { recent: 0.0, usual: 0.0, since_bulk: f32::INFINITY, idle: 0.0 };

    /// Of the last `ticks` of inserts, `stored` were of this kind.
    pub(super) fn update(&mut self, stored: f32, ticks: f32, is_seen: bool) {
        let average = |old: f32, span: f32| (faded(old, span) + stored) / (span + ticks);
        (self.recent, self.usual) = (average(self.recent, INFLOW_TICKS), average(self.usual, TURNOVER / 2.0));
        self.since_bulk += ticks;
        self.idle = if is_seen || stored > 0.0 { 0.0 } else { self.idle + ticks };
        if self.usual >= BULK_SHARE && self.recent < self.usual * 2.0 / 3.0 {
            (self.usual, self.since_bulk) = (self.recent, INFLOW_TICKS);
        }
    }

    /// How many of the youngest ages have entries that came after a bulk load, and have yet to be judged.
    pub(super) fn ages_on_trial(&self, horizon: Age) -> usize {
        let is_on_trial = self.since_bulk < Age(horizon.0 + 1).start() as f32;
        (0..horizon.0).take_while(|&age| is_on_trial && Age(age).start() as f32 <= self.since_bulk).count()
    }

    pub(super) fn share(&self) -> f32 {
        self.recent.max(self.usual)
    }

    pub(super) fn is_over(&self) -> bool {
        self.idle > 4.0 * TURNOVER
    }
}
