//! Making dictionaries from the cache's own values.
//!
//! Maintenance trains the first once the cache is half full, and tries another whenever the values compress
//! differently than they did, or the cache has turned over. A write trains only if it needs room and there is no
//! dictionary yet, or if it is about to be refused: that takes 5 to 10 ms, and saves keys.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use super::Compression;
use super::codec::{Dictionary, Encoder, Table};
use super::dictionaries::Effort;
use super::likeness::Fingerprint;
use super::sizes::SHORTEST_VALUE;
use crate::base::os::bytes::MappedBytes;
use crate::base::os::lock::{Lock, unpoisoned};
use crate::engine::Engine;
use crate::engine::entry::Entry;

/// Only the start of a longer value is taken.
const LONGEST_SAMPLE: usize = 8 << 10;
const MAX_SAMPLES: usize = 2048;
/// Buckets to look through for samples.
const MAX_BUCKETS: usize = 16 << 10;
/// A search that has found no sample ends after this many entries, plus the keys divided by the next.
/// An entry whose value has to be looked at counts several times.
const LEAST_SEARCH: usize = 1024;
const SEARCH_SHARE: usize = 32;
const COST_OF_VALUE: usize = 8;
/// The share of the samples, as a divisor, that a new dictionary is tested on instead of trained with.
const TEST_SHARE: usize = 8;
/// A new dictionary's frames have to be this much of the old one's, or less.
const WORTH_REPLACING: f64 = 0.95;
/// The ratio is taken over the limit divided by this, and a change by more than `DRIFT` calls for a trial.
const WINDOW_SHARE: usize = 8;
const DRIFT: f64 = 0.15;
/// So does compressing this many times the limit.
const TURNOVERS: usize = 4;

#[derive(Default)]
pub(super) struct Training {
    /// Held by the one thread that is training.
    turn: Mutex<()>,
    results: Lock<Results>,
    is_due: AtomicBool,
    /// If there was nothing to train on: the count of plain entries at which to look again.
    not_before: AtomicU64,
    nanos: AtomicU64,
}

/// How plain values have compressed since the last trial, in bytes.
#[derive(Default)]
struct Results {
    in_all: usize,
    /// Before and after, in the present window.
    window: (usize, usize),
    first_ratio: Option<f64>,
}

impl Training {
    pub(super) fn note_result(&self, original: usize, stored: usize, limit: usize) {
        let Results { in_all, window, first_ratio } = &mut *self.results.lock();
        (*in_all, *window) = (*in_all + original, (window.0 + original, window.1 + stored));
        if window.0 >= limit / WINDOW_SHARE {
            let (original, stored) = std::mem::take(window);
            let ratio = original as f64 / stored as f64;
            let has_drifted = (ratio / *first_ratio.get_or_insert(ratio) - 1.0).abs() > DRIFT;
            self.is_due.fetch_or(has_drifted || *in_all >= TURNOVERS * limit, Relaxed);
        }
    }

    pub(super) fn restart(&self) {
        *self.results.lock() = Results::default();
        self.is_due.store(false, Relaxed);
        self.not_before.store(0, Relaxed);
    }

    pub(super) fn time(&self) -> Duration {
        Duration::from_nanos(self.nanos.load(Relaxed))
    }
}

/// Values, end to end.
struct Samples {
    bytes: MappedBytes,
    len: usize,
    lengths: Vec<usize>,
}

impl Samples {
    fn with_room(room: usize) -> Option<Self> {
        let (mut bytes, mut lengths) = (MappedBytes::reserve(room).ok()?, Vec::new());
        (bytes.resize(room) && lengths.try_reserve_exact(MAX_SAMPLES).is_ok()).then_some(Self {
            bytes,
            len: 0,
            lengths,
        })
    }

    fn is_full(&self) -> bool {
        self.len + LONGEST_SAMPLE > self.bytes.len() || self.lengths.len() == MAX_SAMPLES
    }

    fn add(&mut self, value: &[u8]) {
        let sample = &value[..value.len().min(LONGEST_SAMPLE)];
        self.bytes[self.len..][..sample.len()].copy_from_slice(sample);
        self.len += sample.len();
        self.lengths.push(sample.len());
    }

    /// Trains on all but the first few, and keeps only those.
    fn train(&mut self, size: usize) -> Option<Dictionary> {
        let tests = self.lengths.len() / TEST_SHARE;
        let (test_len, rest) = (self.lengths[..tests].iter().sum(), &self.lengths[tests..]);
        let dictionary = Dictionary::train(size, &self.bytes[test_len..self.len], rest)?;
        self.lengths.truncate(tests);
        self.len = test_len;
        // Pages that the host has locked stay until the samples are dropped.
        let _ = self.bytes.resize(test_len);
        Some(dictionary)
    }

    /// The bytes of their frames, by `encode`.
    fn encoded_len(&self, mut encode: impl FnMut(&[u8]) -> Option<usize>) -> usize {
        let mut rest = &self.bytes[..self.len];
        let samples = self.lengths.iter().filter_map(|&len| rest.split_off(..len));
        samples.map(|sample| encode(sample).unwrap_or(sample.len())).sum()
    }
}

impl Engine {
    /// The current dictionary's number and effort, after training one if there is none.
    pub(super) fn current_dictionary(&self, compression: &Compression) -> Option<(usize, Effort)> {
        compression.dictionaries.current().or_else(|| {
            self.train_first(compression);
            compression.dictionaries.current()
        })
    }

    /// Maintenance's part. True if it has made a dictionary.
    pub(in crate::engine) fn tend_dictionaries(&self) -> bool {
        self.compression.as_deref().is_some_and(|compression| match compression.dictionaries.current() {
            Some(_) => self.train_if_due(compression),
            None => self.heap.allocated() > self.budget.limit() / 2 && self.train_first(compression),
        })
    }

    fn train_first(&self, compression: &Compression) -> bool {
        let (training, entries) = (&compression.training, self.plain_entries_so_far(compression));
        if entries < training.not_before.load(Relaxed) {
            return false;
        }
        let _turn = unpoisoned(training.turn.lock());
        compression.was_refused.store(false, Relaxed);
        let has_trained = compression.dictionaries.current().is_none() && self.train_on_plain(compression);
        if !compression.was_refused.load(Relaxed) {
            training.not_before.store(entries + self.budget.keys.taken() as u64 / 8 + 1, Relaxed);
        }
        has_trained
    }

    pub(super) fn train_if_due(&self, compression: &Compression) -> bool {
        compression.training.is_due.swap(false, Relaxed) && {
            let _turn = unpoisoned(compression.training.turn.lock());
            self.train_on_plain(compression)
        }
    }

    fn train_on_plain(&self, compression: &Compression) -> bool {
        let is_promising = |entry: Entry<'_>| entry.plain_value().is_some_and(|value| compression.is_promising(value));
        self.train(compression, Effort::Quick, is_promising)
    }

    /// Trains on the values of one kind, which is none of those that are `done`, and adds it to them.
    pub(super) fn train_for_a_kind(&self, compression: &Compression, done: &mut Vec<Fingerprint>) -> bool {
        let (_turn, mut kind) = (unpoisoned(compression.training.turn.lock()), None);
        let mut is_of_the_kind = |value: &[u8]| {
            if kind.is_none() && !done.iter().any(|earlier| earlier.resembles(value)) {
                kind = Some(Fingerprint::of(value));
            }
            kind.as_ref().is_some_and(|kind| kind.resembles(value))
        };
        let has_trained = self.train(compression, Effort::Thorough, |entry| {
            let is_candidate = entry.plain_value().is_none_or(|value| compression.is_promising(value));
            is_candidate && self.original(entry).is_ok_and(|value| is_of_the_kind(&value))
        });
        done.try_reserve(1).is_ok().then(|| done.extend(kind));
        has_trained
    }

    /// Whether a new dictionary has become the current one. The caller has the training's turn.
    #[cold]
    fn train(&self, compression: &Compression, effort: Effort, is_wanted: impl FnMut(Entry<'_>) -> bool) -> bool {
        let (Compression { dictionaries, training, sizes, .. }, started) = (compression, Instant::now());
        let flushes = dictionaries.flushes();
        let trained = dictionaries.vacancy().and_then(|number| {
            let mut samples = self.take_samples(compression, effort, is_wanted)?;
            let dictionary = compression.unless_refused(samples.train(sizes.dictionary))?;
            let table = compression.unless_refused(Table::new(&dictionary, sizes.dictionary, effort))?;
            let is_better = effort == Effort::Thorough || compression.is_improved_by(&table, &samples);
            is_better.then(|| dictionaries.install(number, dictionary, table, effort, flushes))
        });
        training.restart();
        training.nanos.fetch_add(started.elapsed().as_nanos() as u64, Relaxed);
        trained.is_some()
    }

    /// From the entries that the hand is coming to.
    fn take_samples(
        &self,
        compression: &Compression,
        effort: Effort,
        mut is_wanted: impl FnMut(Entry<'_>) -> bool,
    ) -> Option<Samples> {
        let mut samples = compression.unless_refused(Samples::with_room(compression.sizes.samples()))?;
        let (first, buckets) = (compression.hand.load(Relaxed), self.index.bucket_count());
        let mut patience = if effort == Effort::Quick { LEAST_SEARCH + self.len() / SEARCH_SHARE } else { usize::MAX };
        for position in first..first + buckets.min(MAX_BUCKETS) {
            self.index.prefetch_keys(position % buckets + 2);
            self.index.lock_bucket(position % buckets).inspect(|chain| {
                chain.for_each(|entry| {
                    patience =
                        patience.saturating_sub(if entry.value_len() < SHORTEST_VALUE { 1 } else { COST_OF_VALUE });
                    if !samples.is_full() && is_wanted(entry) && self.fate(entry).is_none() {
                        self.original(entry).iter().for_each(|value| samples.add(value));
                    }
                })
            });
            if samples.len == 0 && patience == 0 {
                // The next search looks elsewhere.
                compression.hand.store(position + 1, Relaxed);
                break;
            }
            if samples.is_full() {
                break;
            }
        }
        (samples.len > 0).then_some(samples)
    }
}

impl Compression {
    /// Whether `table` does enough better on the `tests` than the current dictionary, if there is one.
    fn is_improved_by(&self, table: &Table, tests: &Samples) -> bool {
        let compare = |encoder: &mut Encoder| {
            let old = tests.encoded_len(|value| self.dictionaries.encode(encoder, value).map(|(len, _)| len));
            (tests.encoded_len(|value| encoder.encode(table, value)) as f64) < old as f64 * WORTH_REPLACING
        };
        let make_encoder = || Encoder::new(self.sizes.dictionary, self.sizes.longest_value);
        self.dictionaries.current().is_none() || self.encoders.lend(|| Ok(()), make_encoder, compare) == Ok(true)
    }
}
