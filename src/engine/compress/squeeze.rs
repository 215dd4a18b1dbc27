//! Compressing all that can be, whatever it costs: before a write is refused, and before a file's entry is evicted.
//!
//! A cache has to reopen its own files whole, but they hold the original values, in no order and with no
//! dictionary. So a load that runs out of room goes further than a running cache ever does:
//!
//! 1. It compresses the few entries that the hand otherwise leaves plain for this purpose.
//! 2. It trains a dictionary on one kind of value, encodes every entry with that more thoroughly, and keeps the
//!    smaller frame. Then it does so for the next kind, for as long as that helps.
//! 3. It borrows the heap's reserve, as any load may. That comes last, because rewriting entries needs holes.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::Compression;
use super::coders::NO_CODER;
use super::dictionaries::Effort;
use super::hand::Choice;
use super::likeness::Fingerprint;
use super::pace::Yield;
use crate::base::error::Result;
use crate::base::os::lock::unpoisoned;
use crate::engine::entry::DICTIONARIES;
use crate::engine::{Engine, Writer};

/// A lap that gains less than the limit divided by this is the last.
const LEAST_GAIN: usize = 1024;
/// After that, there is no other until the number of keys divided by this have been written.
const WRITES_TO_RESUME: u64 = 64;
/// The first value of a kind may be an odd one, so one dictionary that does not help is no reason to stop.
const MOST_IN_VAIN: usize = 2;
/// An entry has compressed poorly if its ratio is less than this much of the mean.
const POOR_SHARE: f32 = 0.6;

/// The lap that is under way.
#[derive(Default)]
pub(super) struct Squeeze {
    buckets: usize,
    gained: usize,
    /// Whether it encodes compressed entries again too.
    is_redoing: bool,
    /// Whether it does so with a dictionary that has had such a lap before.
    is_revisiting: bool,
    /// The kinds of value that such laps have had a dictionary for.
    kinds: Vec<Fingerprint>,
    /// Such laps that have gained less than their dictionary takes.
    redone_in_vain: usize,
    /// The dictionaries that are to have another such lap, and the count of plain entries when that was decided.
    to_revisit: Range<usize>,
    revisited_at: u64,
    /// The count of plain entries when nothing more could be gained.
    exhausted_at: Option<u64>,
}

impl Writer<'_> {
    /// Moves the hand until it has gained something, and returns the bytes. They are 0 if a load has borrowed instead.
    #[cold]
    pub(in crate::engine) fn squeeze(&mut self) -> Result<Option<usize>> {
        let engine @ Engine { budget, index, .. } = self.engine;
        let Some(compression) = engine.compression.as_deref() else { return Ok(None) };
        let check_memory = || if compression.was_refused.swap(false, Relaxed) { Err(NO_CODER) } else { Ok(()) };
        compression.was_refused.store(false, Relaxed);
        let (mut lap, entries) = (unpoisoned(compression.squeeze.lock()), engine.plain_entries_so_far(compression));
        // A file that is too large for the cache has to be evicted from, like any flood of writes.
        let has_news = |since| !budget.is_loading() && entries - since > budget.keys.taken() as u64 / WRITES_TO_RESUME;
        lap.exhausted_at.take_if(|&mut since| has_news(since.min(entries)));
        while lap.exhausted_at.is_none() {
            let Some((current, _)) = engine.current_dictionary(compression) else {
                return check_memory().map(|()| budget.stop_holding_back().then_some(0));
            };
            let mut step = Yield::default();
            self.compress_next_bucket(compression, lap.choice(compression, current), &mut step);
            check_memory()?;
            (lap.buckets, lap.gained) = (lap.buckets + 1, lap.gained + step.gained);
            let was_held_back = budget.is_holding_back();
            if lap.buckets >= index.bucket_count() {
                lap.end(engine, compression, entries);
            }
            if step.gained > 0 || was_held_back != budget.is_holding_back() {
                return Ok(Some(step.gained));
            }
        }
        Ok(None)
    }
}

impl Squeeze {
    fn choice(&self, compression: &Compression, current: usize) -> Choice {
        let totals = compression.dictionaries.totals();
        // A dictionary that has had its lap can only help entries that were given another kind's.
        let poor = POOR_SHARE * totals.original_bytes as f32 / totals.frame_bytes.max(1) as f32;
        Choice {
            takes_warm: true,
            dictionaries: if self.is_redoing { !(1 << current) } else { 0 },
            ratio: if self.is_revisiting { poor } else { f32::INFINITY },
            insists: false,
        }
    }

    fn end(&mut self, engine: &Engine, compression: &Compression, entries: u64) {
        let gained = std::mem::take(&mut self.gained);
        self.buckets = 0;
        if std::mem::take(&mut self.is_redoing) {
            self.redone_in_vain += usize::from(gained < 2 * compression.sizes.dictionary && !self.is_revisiting);
        } else if gained < engine.budget.limit() / LEAST_GAIN {
            if !engine.budget.is_loading() {
                // The values may have changed since the dictionary was made, and maintenance may not have run.
                self.exhausted_at = (!engine.train_if_due(compression)).then_some(entries);
                return;
            }
            self.is_redoing = self.choose_dictionary(engine, compression, entries);
            self.exhausted_at = (!self.is_redoing && !engine.budget.stop_holding_back()).then_some(entries);
        }
    }

    /// Makes a new kind's dictionary current, or else each of the others in turn, for the entries that have come since.
    fn choose_dictionary(&mut self, engine: &Engine, compression: &Compression, entries: u64) -> bool {
        let Compression { dictionaries, sizes, .. } = compression;
        self.is_revisiting =
            self.redone_in_vain >= MOST_IN_VAIN || !engine.train_for_a_kind(compression, &mut self.kinds);
        if !self.is_revisiting {
            return true;
        }
        let has_news = entries > self.revisited_at + engine.budget.keys.taken() as u64 / WRITES_TO_RESUME / 4;
        if self.to_revisit.is_empty() && has_news && dictionaries.alive() > 1 {
            (self.to_revisit, self.revisited_at) = (0..DICTIONARIES, entries);
        }
        self.to_revisit.any(|number| dictionaries.switch_to(number, sizes.dictionary, Effort::Thorough))
    }
}
