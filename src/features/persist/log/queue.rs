//! The records that wait for the log's writer.
//!
//! A cache changes its hot keys far faster than a disk can write. So in a busy queue, a short record
//! takes the place of its key's last one, if that is of the same kind and length. The key's new value
//! then comes before changes that were made earlier, which must not show after a crash: those records
//! form a *group*, whose opening line has a replay take all of them or none.
//!
//! ```text
//! | end of a long record | records | #group | records, merged | records |
//! ```

use rapidhash::v3::rapidhash_v3;

use crate::base::error::Result;
use crate::base::fallible::Arc;
use crate::engine::{Buffer, Engine};
use crate::features::persist::format::record::{self, EncodedChange, GROUP_LINE_LEN};

pub(super) const SMALLEST: usize = 16 << 10;
const LARGEST: usize = 1 << OFFSET_BITS;

/// The sizes of the queue, and of the batch that is written while it fills.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub(super) usual: usize,
    /// With room that the cache has no use for. A longer queue merges more, and rides out the disk's pauses.
    roomy: usize,
}

impl Sizes {
    pub(super) fn under(maxmemory: usize) -> Self {
        let part = |parts: usize| if maxmemory == 0 { LARGEST } else { (maxmemory / parts).clamp(SMALLEST, LARGEST) };
        Self { usual: part(128), roomy: part(16) }
    }
}

/// A queue is busy from this length on. A quiet log has no groups.
const BUSY: usize = 8 << 10;

/// A slot of the table has some bits of a key's hash, above the offset of the key's last record.
const OFFSET_BITS: u32 = 22;
const WAYS: usize = 4;
/// The table takes one byte for this many of the queue.
const TABLE_SHARE: usize = 32;

pub(super) struct Queue {
    batch: Batch,
    group: Group,
    /// The keys in the open group. One that is missing only goes unmerged.
    table: Buffer,
}

#[derive(Clone, Copy)]
enum Group {
    NotYet,
    /// Its line is at `start`. Up to `end`, its records depend on each other.
    Open {
        start: usize,
        end: usize,
    },
    Closed,
}

/// A key's place in the table.
struct KeyPlace {
    number: usize,
    tag: u32,
    /// The offset of a record that may be the key's last.
    last: Option<usize>,
}

/// Bytes for the file.
pub(super) struct Batch {
    pub(super) bytes: Buffer,
    /// From here on they are whole records, which may lack their checksums.
    unsealed_from: Option<usize>,
    /// The bytes up to here are not to be written, because a rewrite has saved what they say.
    superseded: usize,
}

impl Batch {
    pub(super) fn new(engine: &Arc<Engine>, sizes: Sizes) -> Result<Self> {
        let mut bytes = Buffer::empty(Some(engine), LARGEST)?;
        bytes.grow_to(sizes.usual).map(|()| Self { bytes, unsealed_from: None, superseded: 0 })
    }

    /// Doubles a batch that was well filled, if that leaves the cache half empty.
    pub(super) fn borrow_room(&mut self, engine: &Engine, sizes: Sizes) {
        let capacity = self.bytes.capacity();
        if capacity < sizes.roomy && self.bytes.len() >= capacity / 2 && stays_half_empty(engine, capacity) {
            self.bytes.grow_into_free_room(sizes.roomy.min(2 * capacity));
        }
    }

    pub(super) fn give_back_room(&mut self, engine: &Engine, sizes: Sizes) {
        self.bytes.shrink_to(if stays_half_empty(engine, 0) { sizes.roomy } else { sizes.usual });
    }

    /// Fills in the checksums, which spares the callers that, and spares it altogether for a record that was replaced.
    pub(super) fn seal(&mut self) {
        if let Some(start) = self.unsealed_from.take() {
            record::seal(&mut self.bytes[start..]);
        }
    }

    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        (self.unsealed_from, self.superseded) = (None, 0);
    }

    pub(super) fn to_write(&self) -> &[u8] {
        &self.bytes[self.superseded..]
    }
}

#[inline]
pub(super) fn hash(key: &[u8]) -> u64 {
    rapidhash_v3(key)
}

fn stays_half_empty(engine: &Engine, more: usize) -> bool {
    engine.resident_bytes() + more <= engine.limit() / 2
}

impl Queue {
    pub(super) fn new(engine: &Arc<Engine>, sizes: Sizes) -> Result<Self> {
        let table = Buffer::with_capacity(Some(engine), sizes.roomy / TABLE_SHARE)?.filled();
        Ok(Self { batch: Batch::new(engine, sizes)?, group: Group::NotYet, table })
    }

    pub(super) fn len(&self) -> usize {
        self.batch.bytes.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batch.bytes.is_empty()
    }

    #[inline]
    pub(super) fn spare(&self) -> usize {
        self.batch.bytes.spare()
    }

    #[inline]
    pub(super) fn is_half_full(&self) -> bool {
        self.spare() <= self.batch.bytes.capacity() / 2
    }

    #[inline]
    pub(super) fn is_nearly_full(&self) -> bool {
        self.spare() < self.batch.bytes.capacity() / 4
    }

    pub(super) fn is_busy(&self) -> bool {
        self.len() >= BUSY
    }

    pub(super) fn is_merging(&self) -> bool {
        matches!(self.group, Group::Open { start, end } if end > start + GROUP_LINE_LEN)
    }

    /// Looks in the open group for the last record of the key that has `hash`.
    #[inline]
    fn find(&self, hash: Option<u64>) -> Option<KeyPlace> {
        let hash = hash.filter(|_| matches!(self.group, Group::Open { .. }))?;
        let slots = self.table.as_chunks().0;
        let first = (((hash >> 32) * (slots.len() / WAYS) as u64) >> 32) as usize * WAYS;
        let tag = (hash as u32) << OFFSET_BITS;
        // A tag has one slot at most, so no earlier record of a key can be found. A new tag displaces the oldest.
        let rank = |slot: u32| if (slot ^ tag) < LARGEST as u32 { 0 } else { slot as usize % LARGEST + 1 };
        let ranked =
            slots[first..first + WAYS].iter().zip(0..).map(|(&slot, way)| rank(u32::from_ne_bytes(slot)) * WAYS + way);
        let best = ranked.min()?;
        let number = first + best % WAYS;
        let last = Some(u32::from_ne_bytes(slots[number]) as usize % LARGEST).filter(|&last| last > 0 && best < WAYS);
        Some(KeyPlace { number, tag, last })
    }

    #[inline]
    pub(super) fn prefetch_last_record(&self, hash: u64) {
        self.find(Some(hash)).and_then(|place| place.last).inspect(|&last| self.batch.bytes.prefetch_at(last));
    }

    /// Adds a record, for which there has to be room. `hash` is its key's, if it has just one.
    /// Returns by how much the queue has grown.
    #[inline]
    pub(super) fn add(&mut self, record: &EncodedChange<'_>, hash: Option<u64>) -> usize {
        let (before, place) = (self.batch.bytes.len(), self.find(hash));
        self.batch.unsealed_from.get_or_insert(before);
        match (&mut self.group, place) {
            (Group::Open { end, .. }, Some(KeyPlace { number, tag, last })) => {
                if last.is_some_and(|last| record.overwrite(&mut self.batch.bytes[last..])) {
                    *end = before;
                    return 0;
                }
                self.table.as_chunks_mut().0[number] = (tag | before as u32).to_ne_bytes();
            }
            // No record may move ahead of a change that is not to one key.
            _ => self.close_group(),
        }
        self.batch.bytes.prefetch_after(before);
        record.pieces.iter().for_each(|piece| self.batch.bytes.push(piece));
        if matches!(self.group, Group::NotYet) && before >= BUSY && self.spare() >= GROUP_LINE_LEN {
            self.open_group();
        }
        self.batch.bytes.len() - before
    }

    /// Adds part of a record that is longer than the queue. Its first part has to find the queue empty.
    pub(super) fn add_part(&mut self, bytes: &[u8]) {
        self.batch.bytes.push(bytes);
    }

    #[cold]
    fn open_group(&mut self) {
        let start = self.batch.bytes.len();
        self.group = Group::Open { start, end: start + GROUP_LINE_LEN };
        self.batch.bytes.push(&record::group_line(0));
        self.table.fill(0);
    }

    /// Makes the records so far final.
    #[inline]
    pub(super) fn close_group(&mut self) {
        if let Group::Open { start, end } = self.group {
            let line = record::group_line((end - start - GROUP_LINE_LEN) as u32);
            self.batch.bytes[start..][..GROUP_LINE_LEN].copy_from_slice(&line);
            self.group = Group::Closed;
        }
    }

    /// Hands everything over, in exchange for an empty batch.
    pub(super) fn swap(&mut self, empty: &mut Batch) {
        self.close_group();
        self.group = Group::NotYet;
        std::mem::swap(&mut self.batch, empty);
    }

    pub(super) fn clear(&mut self) {
        self.group = Group::NotYet;
        self.batch.clear();
    }

    /// Leaves out the first `len` bytes, which have to be final and to end with a record.
    pub(super) fn supersede(&mut self, len: usize) {
        if len == self.len() { self.clear() } else { self.batch.superseded = len }
    }

    pub(super) fn shrink_to(&mut self, sizes: Sizes) {
        self.close_group();
        self.batch.bytes.shrink_to(sizes.usual);
        self.table.truncate(sizes.roomy / TABLE_SHARE);
    }
}
