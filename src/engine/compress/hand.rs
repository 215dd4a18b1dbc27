//! The walk over the index that finds cold values, a bucket at a time.

use std::sync::atomic::Ordering::Relaxed;

use super::Compression;
use super::dictionaries::Effort;
use super::pace::Yield;
use super::sizes::SHORTEST_VALUE;
use crate::engine::entry::Entry;
use crate::engine::{Count, Engine, Writer};

/// Buckets that one step passes at the most.
const BUCKETS_PER_STEP: usize = 32;
/// Values that one step tries in vain at the most.
const FAILURES_PER_STEP: usize = 4;
/// Steps to try before a cache evicts for the first time. If all its keys can fit, it should lose none.
const STEPS_BEFORE_A_LOSS: usize = 32;
/// Entries of one bucket that are compressed in one lap at the most.
const PER_BUCKET: usize = 16;
/// How many buckets ahead of the hand their lines, and then their entries, start to load.
const BUCKETS_AHEAD: usize = 6;
const ENTRIES_AHEAD: usize = 2;
/// Writes leave this share of the bytes plain, as a divisor. New and hot entries live there.
const PLAIN_SHARE: usize = 32;
/// One key in this many is compressed only while a file is loaded. Its dictionaries may be a little worse.
const SPARED_SHARE: u64 = 64;

/// Which entries the hand takes.
#[derive(Clone, Copy)]
pub(super) struct Choice {
    /// Plain ones that have been read since it last passed, too.
    pub(super) takes_warm: bool,
    /// Compressed ones whose dictionary has its bit set here.
    pub(super) dictionaries: u8,
    /// And whose ratio is below this.
    pub(super) ratio: f32,
    /// Whether those must leave their dictionary even if they grow.
    pub(super) insists: bool,
}

impl Compression {
    /// Whether the value may be worth compressing. Of 128 random bytes about 100 differ, and of text about 40.
    pub(super) fn is_promising(&self, value: &[u8]) -> bool {
        (SHORTEST_VALUE..=self.sizes.longest_value).contains(&value.len()) && {
            let (middle, mut seen) = (&value[value.len().saturating_sub(128) / 2..], [0_u64; 4]);
            let probe = &middle[..middle.len().min(128)];
            probe.iter().for_each(|&byte| seen[usize::from(byte / 64)] |= 1 << (byte % 64));
            (seen.into_iter().map(u64::count_ones).sum::<u32>() as usize) < probe.len() / 2 + 20
        }
    }

    /// Whether more than the entries' bytes divided by `share` are plain.
    pub(super) fn has_plain(&self, engine: &Engine, share: usize) -> bool {
        let all = engine.heap.allocated();
        all.saturating_sub(self.dictionaries.totals().block_bytes) > all / share
    }

    pub(super) fn pace_allows(&self, engine: &Engine) -> bool {
        let totals = self.dictionaries.totals();
        self.pace.allows(engine, totals.original_bytes.checked_div(totals.entries).unwrap_or(SHORTEST_VALUE))
    }
}

impl Writer<'_> {
    /// Whether the next room would come from compressing.
    pub(in crate::engine) fn would_compress(&mut self) -> bool {
        self.engine.compression.as_deref().is_some_and(|compression| self.is_due(compression))
    }

    #[inline]
    fn is_due(&mut self, compression: &Compression) -> bool {
        let writes = self.writes_so_far();
        if self.state.patience.is_resting(writes) || !compression.has_plain(self.engine, PLAIN_SHARE) {
            return false;
        }
        compression.pace_allows(self.engine) || {
            self.state.patience.pause(writes);
            false
        }
    }

    /// What this writer's rests are measured in. The turn's lane stores little, so it goes by all of them.
    #[inline]
    fn writes_so_far(&self) -> u64 {
        let count = |count| if self.state.is_for_turns { self.engine.lanes.sum(count) } else { self.lane.get(count) };
        count(Count::Writes) + count(Count::Restored)
    }

    /// Makes room by compressing, if that is due, and returns the bytes gained.
    #[inline(always)]
    pub(in crate::engine) fn compress_for_room(&mut self) -> Option<usize> {
        self.engine.compression.as_deref().and_then(|compression| self.compress_if_due(compression))
    }

    #[inline(never)]
    fn compress_if_due(&mut self, compression: &Compression) -> Option<usize> {
        let Engine { budget, lanes, .. } = self.engine;
        if let gained @ Some(_) = budget.is_loading().then(|| self.squeeze().ok()?).flatten() {
            return gained;
        }
        if !self.is_due(compression) {
            return None;
        }
        let steps = if lanes.sum(Count::Evicted) == 0 { STEPS_BEFORE_A_LOSS } else { 1 };
        let step = (1..steps).map(|_| self.compress_some(compression)).find(|step| step.gained > 0);
        let (step, writes) = (step.unwrap_or_else(|| self.compress_some(compression)), self.writes_so_far());
        if steps == 1 || step.gained == 0 {
            self.state.patience.note(step, writes, budget.keys.taken());
        }
        (step.gained > 0).then_some(step.gained)
    }

    /// One step of the hand, which ends at the first bucket that gains something.
    pub(super) fn compress_some(&mut self, compression: &Compression) -> Yield {
        let (engine, mut step) = (self.engine, Yield::default());
        let Some((current, effort)) = engine.current_dictionary(compression) else {
            return Yield { buckets: BUCKETS_PER_STEP, ..step };
        };
        if effort == Effort::Thorough && !engine.budget.is_loading() {
            compression.dictionaries.switch_to(current, compression.sizes.dictionary, Effort::Quick);
        }
        let dictionaries = compression.dictionaries.retiring(current).map_or(0, |number| 1 << number);
        let mut choice = Choice { takes_warm: false, dictionaries, ratio: f32::INFINITY, insists: true };
        while step.gained == 0 && step.buckets < BUCKETS_PER_STEP && step.failed < FAILURES_PER_STEP {
            // In the first lap nothing is known to be cold, and no key should be lost for that.
            choice.takes_warm |= step.buckets == BUCKETS_PER_STEP / 2
                && (compression.has_plain(engine, 2) || engine.lanes.sum(Count::Evicted) == 0);
            self.compress_next_bucket(compression, choice, &mut step);
        }
        step
    }

    pub(super) fn compress_next_bucket(&mut self, compression: &Compression, choice: Choice, step: &mut Yield) {
        let engine @ Engine { index, tracker, pins, .. } = self.engine;
        let bucket = compression.hand.fetch_add(1, Relaxed) % index.bucket_count();
        index.prefetch_bucket(bucket + BUCKETS_AHEAD);
        index.prefetch_keys(bucket + ENTRIES_AHEAD);
        step.buckets += 1;
        let mut is_chosen = |entry: Entry<'_>| match (entry.frame(), entry.plain_value()) {
            (Some(frame), _) => {
                entry.cool();
                choice.dictionaries >> frame.dictionary & 1 == 1
                    && (entry.value_len() as f32) < choice.ratio * frame.bytes.len() as f32
            }
            (_, value) if value.is_some_and(|value| compression.is_promising(value)) => {
                let is_cold = tracker.flag_as_unread(*entry) || choice.takes_warm;
                step.flagged += usize::from(!is_cold);
                // A held value would stay in memory beside its frame.
                is_cold && !pins.is_pinned(entry.address())
            }
            _ => false,
        };
        let (mut chosen, mut count) = ([(0, 0); PER_BUCKET], 0);
        if let Some(chain) = index.lock_bucket(bucket) {
            chain.for_each(|entry| {
                if count < PER_BUCKET && is_chosen(entry) && engine.cause_to_remove(entry).is_none() {
                    let hash = index.key(entry.key()).hash;
                    chosen[count] = (hash, entry.address());
                    count += usize::from(!(hash >> 40).is_multiple_of(SPARED_SHARE) || engine.budget.is_loading());
                }
            });
        }
        for &(hash, address) in &chosen[..count] {
            match self.compress(compression, hash, address, choice.insists) {
                Some(gained) => (step.compressed, step.gained) = (step.compressed + 1, step.gained + gained),
                None => step.failed += 1,
            }
        }
    }
}
