//! Where the resident bytes are.

use std::sync::atomic::Ordering::Relaxed;

use crate::base::error::Error;
use crate::base::fallible::no_memory;
use crate::engine::Engine;
use crate::engine::entry::HEADER_LEN;
use crate::engine::heap::{Account, Freshness};
use crate::engine::write::{BySize, SizeTally};

/// Where the resident bytes are. The parts add up to `used_memory_rss`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Breakdown {
    pub payload: u64,
    pub headers: u64,
    pub rounding: u64,
    pub held: u64,
    pub slab_slack: u64,
    pub dirty: u64,
    pub index: u64,
    pub policy: u64,
    pub metadata: u64,
    pub buffers: u64,
}

/// jemalloc's own figures for the cache's arena, in bytes.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct JemallocStats {
    pub allocated: u64,
    pub active: u64,
    pub dirty: u64,
    pub resident: u64,
    pub metadata: u64,
    pub mapped: u64,
    pub retained: u64,
}

/// The entries of about one size. There are two classes to each doubling.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SizeClass {
    /// The mean of the bytes that an entry takes, with its header and rounding.
    pub size: u64,
    /// Entries.
    pub used: u64,
    /// Entries of that size that would fit in the class's share of the heap, which has its share of the holes.
    pub capacity: u64,
    /// The allocations from jemalloc that this share amounts to: segments, or one for each large entry.
    pub slabs: u64,
    /// The class has the entries whose header, key and value take up to this many bytes.
    pub up_to: u64,
    /// Bytes of their keys and values.
    pub payload: u64,
    /// Bytes by which they are rounded up: to 8, to the `value-alignment`, or for large entries to whole pages.
    pub rounding: u64,
    /// Its share of the holes, in bytes.
    pub holes: u64,
}

impl SizeClass {
    /// Bytes of its entries' headers, keys and values, and their rounding.
    pub fn used_bytes(&self) -> u64 {
        self.used * HEADER_LEN as u64 + self.payload + self.rounding
    }

    /// Bytes of its share of the holes.
    pub fn wasted_bytes(&self) -> u64 {
        self.holes
    }
}

pub(crate) struct Memory {
    pub(crate) breakdown: Breakdown,
    pub(crate) resident: u64,
    pub(crate) resident_peak: u64,
    pub(crate) used: u64,
    pub(crate) used_peak: u64,
    pub(crate) held_values: u64,
    pub(crate) room: u64,
    pub(crate) jemalloc: JemallocStats,
    pub(crate) size_classes: Vec<SizeClass>,
}

impl Engine {
    pub(crate) fn memory(&self, freshness: Freshness) -> Result<Memory, Error> {
        let (usage, ledger, held) = (self.usage(freshness), self.heap.ledger(), self.pins.held());
        let balance = |account| ledger.balance(account) as u64;
        let (by_size, allocated) = (self.lanes.by_size(), self.heap.allocated() as u64);
        let SizeTally { entries, payload, bytes: block_bytes } = by_size.total();
        let (headers, outside_index) = (entries * HEADER_LEN as u64, allocated.saturating_sub(block_bytes));
        let held_bytes = outside_index.min((held.orphan_bytes + self.lanes.guarded_bytes()) as u64);

        // Writers go on while the figures are read, so each part is cut from what the others leave.
        let mut pages = balance(Account::Pages);
        let mut cut = |bytes: u64| {
            let part = bytes.min(pages);
            pages -= part;
            part
        };
        let parts = Breakdown {
            payload: cut(payload),
            headers: cut(headers),
            rounding: cut(block_bytes.saturating_sub(payload + headers)),
            held: cut(held_bytes),
            buffers: balance(Account::Buffers),
            slab_slack: cut((self.heap.active() as u64).saturating_sub(block_bytes + held_bytes)),
            dirty: cut(u64::MAX),
            index: balance(Account::Index),
            policy: balance(Account::Policy).saturating_sub(self.tracker.untouched_bytes() as u64),
            metadata: balance(Account::Metadata),
        };
        let resident = [parts.payload, parts.headers, parts.rounding, parts.held, parts.buffers].iter().sum::<u64>()
            + [parts.slab_slack, parts.dirty, parts.index, parts.policy, parts.metadata].iter().sum::<u64>();
        let resident_peak = resident.max(self.upkeep.peak_resident.load(Relaxed) as u64);
        let used = self.used_memory() as u64;
        let used_peak = used.max(self.upkeep.peak_used.load(Relaxed) as u64);
        let jemalloc = JemallocStats {
            allocated: usage.allocated as u64,
            active: usage.active as u64,
            dirty: usage.dirty as u64,
            resident: usage.resident as u64,
            metadata: usage.metadata as u64,
            mapped: usage.mapped as u64,
            retained: usage.retained as u64,
        };
        let (held_values, size_classes) = (held.entries as u64, self.size_classes(&by_size, parts.slab_slack)?);
        // Flushed entries make way for any write. Only their number is known, so they count at the mean size.
        let flushed = (block_bytes / entries.max(1)).saturating_mul(self.flushed.entries() as u64);
        let room = (self.budget.quota(&self.heap) as u64).saturating_sub(allocated.saturating_sub(flushed));
        Ok(Memory {
            breakdown: parts,
            resident,
            resident_peak,
            used,
            used_peak,
            held_values,
            room,
            jemalloc,
            size_classes,
        })
    }

    fn size_classes(&self, by_size: &BySize, all_holes: u64) -> Result<Vec<SizeClass>, Error> {
        let (longest_packed, segments) = (self.budget.allowance().longest_packed as u64, self.heap.allocations().0);
        let classes = by_size.classes().filter(|(_, tally)| tally.entries > 0);
        let packed: u64 =
            classes.clone().filter(|&(up_to, _)| up_to <= longest_packed).map(|(_, tally)| tally.bytes).sum();
        let classes = classes.map(|(up_to, SizeTally { entries, payload, bytes })| {
            let share = if up_to <= longest_packed { bytes as f64 / packed.max(1) as f64 } else { 0.0 };
            let (size, holes) = ((bytes + entries / 2) / entries, (share * all_holes as f64) as u64);
            SizeClass {
                size,
                used: entries,
                capacity: entries + holes / size.max(1),
                slabs: if up_to <= longest_packed { (share * segments as f64).ceil() as u64 } else { entries },
                up_to,
                payload,
                rounding: bytes.saturating_sub(payload + entries * HEADER_LEN as u64),
                holes,
            }
        });
        let mut list = Vec::new();
        list.try_reserve_exact(classes.clone().count()).map_err(no_memory)?;
        list.extend(classes);
        Ok(list)
    }
}
