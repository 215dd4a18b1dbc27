//! Compressing cold values instead of evicting them, as the kernel's zswap does with pages.
//!
//! ```text
//!              not read for a lap of the hand,
//!                   and room is wanted                     room is still wanted
//!   SET --> plain ------------------------> compressed --------------------------> evicted
//!             ^                                 |
//!             +---------------------------------+
//!                  read three times in a lap
//! ```
//!
//! A writer that needs room moves the [`hand`] over the index before it evicts anything. The hand flags each
//! plain entry, a read clears the flag, and an entry that is still flagged a lap later is cold. So a hit on a hot
//! entry does nothing that it did not do anyway. The policy still chooses what to evict, among all entries.
//!
//! Most values are too short to compress well alone, so they share a dictionary that is [trained](train) on the
//! cache's own values. An entry names its [dictionary](dictionaries), which lives until its last entry is freed.
//!
//! A read of a compressed entry gets a [copy](copies), and leaves the entry as it is. One that is read again and
//! again is [expanded](hot) later, away from the readers. The [`pace`] bounds all of this work.

#[cfg_attr(not(feature = "compression"), path = "codec_absent.rs")]
mod codec;
mod coders;
mod copies;
mod dictionaries;
mod hand;
mod hot;
mod likeness;
mod pace;
mod rewrite;
mod sizes;
mod squeeze;
mod train;

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use codec::{Decoder, Encoder};
use coders::Coders;
use copies::Allowance;
pub(crate) use copies::Original;
use dictionaries::Dictionaries;
use hot::HotKeys;
use pace::Pace;
pub(super) use pace::Patience;
use sizes::Sizes;
use squeeze::Squeeze;
use train::Training;

use super::entry::Entry;
use super::heap::{Account, Block, Charge, Ledger};
use super::{CompressionStats, Count, Engine};
use crate::base::config::Config;
use crate::base::error::{Error, Result};
use crate::base::fallible::{Arc, message, try_box};
use crate::base::os::cpu::Padded;
use crate::base::os::lock::unpoisoned;

pub(super) struct Compression {
    sizes: Sizes,
    dictionaries: Dictionaries,
    encoders: Coders<Encoder>,
    decoders: Coders<Decoder>,
    copies: Arc<Allowance>,
    /// Buckets that the hand has passed.
    hand: Padded<AtomicUsize>,
    pace: Padded<Pace>,
    hot: HotKeys,
    training: Training,
    squeeze: Mutex<Squeeze>,
    /// Whether the system has refused working memory since a squeeze last looked.
    was_refused: AtomicBool,
    /// Everything but the dictionaries is charged from the start, so that a full cache can still compress and read.
    charge: Charge,
}

impl Compression {
    /// `None` if the settings do not ask for it.
    pub(super) fn new(config: &Config, ledger: &Arc<Ledger>) -> Result<Option<Box<Self>>> {
        if !config.compression.is_yes() {
            return Ok(None);
        }
        codec::check_presence()?;
        let sizes = Sizes::for_limit(config.maxmemory);
        let compression = try_box(Self {
            sizes,
            dictionaries: Dictionaries::new(ledger),
            encoders: Coders::new(sizes.encoders)?,
            decoders: Coders::new(sizes.decoders)?,
            copies: Allowance::new(sizes.copies(), ledger)?,
            hand: Padded::default(),
            pace: Padded::default(),
            hot: HotKeys::default(),
            training: Training::default(),
            squeeze: Mutex::default(),
            was_refused: AtomicBool::new(false),
            charge: Charge::new(ledger, Account::Buffers),
        })?;
        compression.charge.add(size_of::<Self>() + sizes.working_bytes());
        compression.check_limit(config.maxmemory).map(|()| Some(compression))
    }

    /// The working memory is sized when the cache opens, and must stay a small part of the limit.
    pub(super) fn check_limit(&self, maxmemory: usize) -> Result<()> {
        let smallest = sizes::SMALLEST_LIMIT.max((4 * self.charge.bytes()).next_multiple_of(1 << 20));
        if maxmemory == 0 || maxmemory >= smallest {
            return Ok(());
        }
        Err(Error::InvalidSetting(message!(
            "maxmemory cannot be {maxmemory} with compression, whose dictionaries and buffers need at least {}mb",
            smallest >> 20
        )))
    }

    /// Notes an allocation that has failed, so that it is not taken for a sign that the values do not compress.
    fn unless_refused<T>(&self, allocated: Option<T>) -> Option<T> {
        allocated.is_none().then(|| self.was_refused.store(true, Relaxed));
        allocated
    }

    /// Drops all that holds fragments of values. A dictionary goes with its last entry. No writer may run meanwhile.
    pub(super) fn forget(&self) {
        self.dictionaries.forget();
        self.encoders.clear();
        self.decoders.clear();
        self.training.restart();
    }
}

impl Engine {
    /// After a flush or before a load, everything is worth trying again.
    pub(super) fn restart_squeeze(&self) {
        if let Some(compression) = &self.compression {
            *unpoisoned(compression.squeeze.lock()) = Squeeze::default();
            self.budget.hold_back();
        }
    }

    /// Counts a copy of a compressed entry that has entered the index.
    #[inline(always)]
    pub(super) fn note_stored(&self, entry: Entry<'_>) {
        if let Some(compression) = &self.compression {
            compression.dictionaries.count(entry, 1);
        }
    }

    /// Lets go of the dictionary of an entry that nobody can read any more.
    #[inline(always)]
    pub(super) fn note_freed(&self, block: &Block) {
        if let Some(compression) = &self.compression
            && let Some(entry) = Entry::in_block(block)
        {
            compression.dictionaries.count(entry, -1);
        }
    }

    /// A number that grows by one for each plain entry that is added.
    fn plain_entries_so_far(&self, compression: &Compression) -> u64 {
        self.lanes.sum(Count::Writes) + self.lanes.sum(Count::Restored) + compression.hot.expanded.load(Relaxed)
    }

    pub(super) fn compression_stats(&self) -> CompressionStats {
        let Some(compression) = &self.compression else { return CompressionStats::default() };
        let (totals, Compression { encoders, decoders, .. }) = (compression.dictionaries.totals(), &**compression);
        CompressionStats {
            keys: totals.entries as u64,
            original_bytes: totals.original_bytes as u64,
            stored_bytes: totals.frame_bytes as u64,
            dictionaries: compression.dictionaries.alive() as u64,
            compressions: encoders.uses(),
            decompressions: decoders.uses(),
            expansions: compression.hot.expanded.load(Relaxed),
            compression_time_ms: (encoders.time() + compression.training.time()).as_millis() as u64,
            decompression_time_ms: decoders.time().as_millis() as u64,
        }
    }

    /// For [`validate`](Self::validate), which has met so many compressed entries.
    pub(super) fn counts_compressed(&self, entries: usize) -> bool {
        // Removed entries count until they are freed.
        self.compression.as_ref().map_or(0, |compression| compression.dictionaries.totals().entries) >= entries
    }
}
