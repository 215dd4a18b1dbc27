//! Compressing all that can be, whatever it costs: before a write is refused, and before a file's entry is evicted.
//!
//! A cache has to reopen its own files whole, but they hold the original values and no dictionary. So a load
//! that runs out of room goes further than a running cache ever does. It trains a dictionary on the values that
//! compress worst, encodes every entry with that more thoroughly, and keeps the smaller frame; and so on while that helps.

use super::Compression;
use super::dictionaries::Effort;
use super::hand::Choice;
use super::pace::Yield;
use crate::base::os::lock::unpoisoned;
use crate::engine::{Engine, Writer};

/// A lap that gains less than the limit divided by this is the last.
const LEAST_GAIN: usize = 1024;
/// After that, there is no other until the number of keys divided by this have been written.
const WRITES_TO_RESUME: u64 = 64;

/// The lap that is under way.
#[derive(Default)]
pub(super) struct Squeeze {
    buckets: usize,
    gained: usize,
    /// Whether it encodes compressed entries again too.
    is_redoing: bool,
    /// Whether the last lap that did so gained less than its dictionary takes.
    has_redone_in_vain: bool,
    /// The count of plain entries when nothing more could be gained.
    exhausted_at: Option<u64>,
}

impl Writer<'_> {
    /// Moves the hand until it has gained something, and returns the bytes.
    #[cold]
    pub(in crate::engine) fn squeeze(&mut self) -> Option<usize> {
        let engine @ Engine { budget, index, .. } = self.engine;
        let compression = engine.compression.as_deref()?;
        let (mut lap, entries) = (unpoisoned(compression.squeeze.lock()), engine.plain_entries_so_far(compression));
        // A file that is too large for the cache has to be evicted from, like any flood of writes.
        let has_news = |since| !budget.is_loading() && entries - since > budget.keys.taken() as u64 / WRITES_TO_RESUME;
        lap.exhausted_at.take_if(|&mut since| has_news(since.min(entries)));
        while lap.exhausted_at.is_none() {
            let (current, _) = engine.current_dictionary(compression)?;
            let dictionaries = if lap.is_redoing { !(1 << current) } else { 0 };
            let mut step = Yield::default();
            self.compress_next_bucket(
                compression,
                Choice { takes_warm: true, dictionaries, insists: false },
                &mut step,
            );
            (lap.buckets, lap.gained) = (lap.buckets + 1, lap.gained + step.gained);
            if lap.buckets >= index.bucket_count() {
                lap.end(engine, compression, entries);
            }
            if step.gained > 0 {
                return Some(step.gained);
            }
        }
        None
    }
}

impl Squeeze {
    fn end(&mut self, engine: &Engine, compression: &Compression, entries: u64) {
        let gained = std::mem::take(&mut self.gained);
        self.buckets = 0;
        if std::mem::take(&mut self.is_redoing) {
            self.has_redone_in_vain = gained < 2 * compression.sizes.dictionary;
        } else if gained < engine.budget.limit() / LEAST_GAIN {
            if !engine.budget.is_loading() {
                // The values may have changed since the dictionary was made, and maintenance may not have run.
                self.exhausted_at = (!engine.train_if_due(compression)).then_some(entries);
                return;
            }
            self.is_redoing = !self.has_redone_in_vain && engine.train(compression, Effort::Thorough);
            self.exhausted_at = (!self.is_redoing).then_some(entries);
        }
    }
}
