//! The dictionaries that entries name, and the current one, which new frames are made with.
//!
//! A dictionary is dropped by its last user. Its users are the entries whose blocks have not been freed, the
//! frames on their way into one, and its being current. So whoever can read an entry can read its dictionary.

use std::sync::RwLock;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::codec::{Decoder, Dictionary, Encoder, Table};
use crate::base::fallible::Arc;
use crate::base::os::cpu::Padded;
use crate::base::os::lock::unpoisoned;
use crate::engine::entry::{DICTIONARIES, Entry, Frame};
use crate::engine::heap::{Account, Charge, Ledger};

/// Beyond so many, the entries of the least used one are compressed anew. The other places are for loading files.
const KEPT: usize = DICTIONARIES / 2;

/// How hard the encoder looks for matches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effort {
    Quick,
    /// For a file that would not fit otherwise.
    Thorough,
}

#[derive(Default)]
struct Place {
    dictionary: RwLock<Option<(Dictionary, Charge)>>,
    users: AtomicUsize,
}

struct Current {
    number: usize,
    table: Table,
    effort: Effort,
}

/// The compressed entries.
#[derive(Clone, Copy, Default)]
pub(super) struct Totals<T = usize> {
    pub(super) entries: T,
    pub(super) block_bytes: T,
    pub(super) frame_bytes: T,
    pub(super) original_bytes: T,
}

pub(super) struct Dictionaries {
    places: [Padded<Place>; DICTIONARIES],
    current: Padded<RwLock<Option<Current>>>,
    totals: Padded<Totals<AtomicUsize>>,
    /// Changed under `current`'s lock.
    flushes: AtomicU64,
    ledger: Arc<Ledger>,
}

/// One use of a dictionary.
pub(super) struct Use<'d> {
    dictionaries: &'d Dictionaries,
    pub(super) number: usize,
}

impl Drop for Use<'_> {
    fn drop(&mut self) {
        self.dictionaries.add_users(self.number, -1);
    }
}

impl Dictionaries {
    pub(super) fn new(ledger: &Arc<Ledger>) -> Self {
        let (places, current, totals, flushes) = Default::default();
        Self { places, current, totals, flushes, ledger: ledger.clone() }
    }

    fn add_users(&self, number: usize, change: isize) {
        let place = &self.places[number];
        if place.users.fetch_add(change as usize, AcqRel).wrapping_add_signed(change) == 0 {
            *unpoisoned(place.dictionary.write()) = None;
        }
    }

    /// Adds the entry if it is compressed, or with a `sign` of -1 takes it away.
    pub(super) fn count(&self, entry: Entry<'_>, sign: isize) {
        let Some(Frame { bytes, dictionary }) = entry.frame() else { return };
        let Totals { entries, block_bytes, frame_bytes, original_bytes } = &*self.totals;
        let amounts = [1, entry.size(), bytes.len(), entry.value_len()];
        for (total, amount) in [entries, block_bytes, frame_bytes, original_bytes].into_iter().zip(amounts) {
            total.fetch_add((sign * amount as isize) as usize, Relaxed);
        }
        self.add_users(dictionary, sign);
    }

    pub(super) fn totals(&self) -> Totals {
        let Totals { entries, block_bytes, frame_bytes, original_bytes } = &*self.totals;
        let [entries, block_bytes, frame_bytes, original_bytes] =
            [entries, block_bytes, frame_bytes, original_bytes].map(|total| total.load(Relaxed));
        Totals { entries, block_bytes, frame_bytes, original_bytes }
    }

    fn in_use(&self) -> impl Iterator<Item = (usize, usize)> {
        self.places.iter().map(|place| place.users.load(Relaxed)).enumerate().filter(|&(_, users)| users > 0)
    }

    pub(super) fn alive(&self) -> usize {
        self.in_use().count()
    }

    /// The current one's number, and how it is used.
    pub(super) fn current(&self) -> Option<(usize, Effort)> {
        unpoisoned(self.current.read()).as_ref().map(|current| (current.number, current.effort))
    }

    /// The one to be rid of, if there are too many.
    pub(super) fn retiring(&self, current: usize) -> Option<usize> {
        let others = self.in_use().filter(|&(number, _)| number != current);
        (self.alive() > KEPT).then(|| others.min_by_key(|&(_, users)| users)).flatten().map(|(number, _)| number)
    }

    /// Has `encoder` make the value's frame with the current dictionary, and returns its length.
    pub(super) fn encode(&self, encoder: &mut Encoder, value: &[u8]) -> Option<(usize, Use<'_>)> {
        let current = unpoisoned(self.current.read());
        let Current { number, ref table, .. } = *current.as_ref()?;
        let len = encoder.encode(table, value)?;
        self.add_users(number, 1);
        Some((len, Use { dictionaries: self, number }))
    }

    /// Whether `value` now has the frame's bytes.
    pub(super) fn decode(&self, decoder: &mut Decoder, frame: Frame<'_>, value: &mut [u8]) -> bool {
        let dictionary = unpoisoned(self.places[frame.dictionary].dictionary.read());
        dictionary.as_ref().is_some_and(|(dictionary, _)| decoder.decode(dictionary, frame.bytes, value))
    }

    /// A place for a new dictionary. Only the thread that is training fills one.
    pub(super) fn vacancy(&self) -> Option<usize> {
        self.places.iter().position(|place| unpoisoned(place.dictionary.read()).is_none())
    }

    pub(super) fn flushes(&self) -> u64 {
        self.flushes.load(Relaxed)
    }

    /// Makes a new dictionary the current one, unless a flush has come since its samples were taken at `flushes`.
    pub(super) fn install(&self, number: usize, dictionary: Dictionary, table: Table, effort: Effort, flushes: u64) {
        let mut current = unpoisoned(self.current.write());
        if flushes == self.flushes() {
            let charge = Charge::new(&self.ledger, Account::Buffers);
            charge.add(dictionary.bytes());
            *unpoisoned(self.places[number].dictionary.write()) = Some((dictionary, charge));
            self.add_users(number, 1);
            current.replace(Current { number, table, effort }).inspect(|old| self.add_users(old.number, -1));
        }
    }

    /// Makes a dictionary of `size` current again, with this `effort`. False if it has gone.
    pub(super) fn switch_to(&self, number: usize, size: usize, effort: Effort) -> bool {
        let (mut current, place) = (unpoisoned(self.current.write()), &self.places[number]);
        // After a flush there is no current one, and those that are left are only waiting to go.
        if current.is_none()
            || place.users.fetch_update(AcqRel, Relaxed, |users| (users > 0).then(|| users + 1)).is_err()
        {
            return false;
        }
        let table = unpoisoned(place.dictionary.read()).as_ref().and_then(|(it, _)| Table::new(it, size, effort));
        let has_table = table.is_some();
        let old = table.and_then(|table| current.replace(Current { number, table, effort }));
        self.add_users(old.map_or(number, |old| old.number), -1);
        has_table
    }

    pub(super) fn forget(&self) {
        let mut current = unpoisoned(self.current.write());
        self.flushes.fetch_add(1, Relaxed);
        current.take().inspect(|old| self.add_users(old.number, -1));
    }
}
