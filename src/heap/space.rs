//! The one range of addresses that all of a cache's entries live in.
//!
//! Keeping them together lets the index refer to an entry in 32 bits, and lets
//! compaction keep a flat map of what lives where:
//!
//! ```text
//! chunk, 2 MiB:  which arena owns it
//! cell,  4 KiB:  doomed 1 | class 6 | blocks that start in it 9
//! ```

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicUsize};

use super::class::MAX_CLASSES;
use crate::error::{Error, Result};
use crate::os::lock::Lock;
use crate::os::mapping::Mapping;
use crate::os::region::Region;

/// What jemalloc aligns its metadata to, and the least that it asks for.
pub(super) const CHUNK_BYTES: usize = 2 << 20;
/// The grain of the map. It divides every page size, so a cell never spans two slabs.
pub(crate) const CELL_BYTES: usize = 4096;
const CELLS_PER_CHUNK: usize = CHUNK_BYTES / CELL_BYTES;

const COUNT: u16 = 0x1ff;
const CLASS_SHIFT: u32 = 9;
const DOOMED: u16 = 1 << 15;
const UNOWNED: u8 = 0;

/// jemalloc's own address map takes a word for each page, and no arena's statistics show it.
const MAP_BYTES_PER_CHUNK: usize = CELLS_PER_CHUNK * (size_of::<u64>() + size_of::<u16>());

pub(crate) struct Space {
    mapping: Mapping,
    /// Offset of the first chunk. The bytes before it are never used, so no block is at offset 0.
    start: usize,
    cells: Region<AtomicU16>,
    owners: Region<AtomicU8>,
    /// One past the highest chunk ever owned. Locked to hand chunks out.
    top: Lock<usize>,
    mapped_chunks: AtomicUsize,
}

/// What starts in one cell.
pub(crate) struct Cell<'a> {
    word: &'a AtomicU16,
    /// [`MAX_CLASSES`] for a block with pages of its own.
    pub(crate) class: usize,
    pub(crate) blocks: usize,
}

impl Cell<'_> {
    /// Says whether compaction wants this cell emptied.
    pub(crate) fn set_doomed(&self, doomed: bool) {
        match (doomed, self.word.load(Relaxed) & DOOMED != 0) {
            (true, false) => drop(self.word.fetch_or(DOOMED, Relaxed)),
            (false, true) => drop(self.word.fetch_and(!DOOMED, Relaxed)),
            _ => {}
        }
    }
}

/// Two arenas at most are alive, and their generations are consecutive.
fn owner(generation: u32) -> u8 {
    1 + (generation % 2) as u8
}

static RESERVED_BY_ALL: AtomicUsize = AtomicUsize::new(0);

impl Drop for Space {
    fn drop(&mut self) {
        RESERVED_BY_ALL.fetch_sub(self.bytes(), Relaxed);
    }
}

impl Space {
    /// The addresses of all the process's caches.
    pub(crate) fn reserved_by_all() -> usize {
        RESERVED_BY_ALL.load(Relaxed)
    }

    pub(super) fn reserve(bytes: usize) -> Result<Self> {
        let chunks = bytes.div_ceil(CHUNK_BYTES);
        let reserve = || {
            let mapping = Mapping::reserve((chunks + 1) * CHUNK_BYTES)?;
            let base = mapping.base().addr().get();
            std::io::Result::Ok(Self {
                mapping,
                start: CHUNK_BYTES - base % CHUNK_BYTES,
                cells: Region::reserve(chunks * CELLS_PER_CHUNK)?,
                owners: Region::reserve(chunks)?,
                top: Lock::new(0),
                mapped_chunks: AtomicUsize::new(0),
            })
        };
        let space = reserve().map_err(|_| Error::AddressSpace { bytes })?;
        RESERVED_BY_ALL.fetch_add(space.bytes(), Relaxed);
        Ok(space)
    }

    /// Every block lies above this, at a multiple of 16 bytes from it.
    #[inline]
    pub(crate) fn base(&self) -> NonNull<u8> {
        self.mapping.base()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.mapping.len() - CHUNK_BYTES
    }

    /// Resident bytes of the maps that describe this space, ours and jemalloc's.
    pub(super) fn map_bytes(&self) -> usize {
        self.mapped_chunks.load(Relaxed) * MAP_BYTES_PER_CHUNK
    }

    fn bytes_of(&self, chunks: &Range<usize>) -> Range<usize> {
        self.start + chunks.start * CHUNK_BYTES..self.start + chunks.end * CHUNK_BYTES
    }

    /// Gives an arena zeroed addresses above all that it has. jemalloc prefers
    /// its older extents, so this makes it prefer low addresses, as compaction expects.
    pub(super) fn take(&self, generation: u32, bytes: usize) -> Option<NonNull<u8>> {
        let mut top = self.top.lock();
        let (count, owner) = (bytes.div_ceil(CHUNK_BYTES), owner(generation));
        let owners = &self.owners[..*top];
        let mut first = owners.iter().rposition(|chunk| chunk.load(Relaxed) == owner).map_or(0, |last| last + 1);
        while let Some(taken) = owners[first..].iter().take(count).rposition(|chunk| chunk.load(Relaxed) != UNOWNED) {
            first += taken + 1;
        }
        let chunks = first..first + count;
        let opened = chunks.end * CHUNK_BYTES <= self.bytes()
            && self.owners.open(chunks.end)
            && self.cells.open(chunks.end * CELLS_PER_CHUNK)
            && self.mapping.open(self.bytes_of(&chunks));
        if !opened {
            return None;
        }
        self.owners[chunks.clone()].iter().for_each(|chunk| chunk.store(owner, Relaxed));
        self.mapped_chunks.fetch_add(count, Relaxed);
        *top = chunks.end.max(*top);
        NonNull::new(self.base().as_ptr().wrapping_add(self.bytes_of(&chunks).start))
    }

    /// Takes back all chunks of an arena.
    ///
    /// # Safety
    ///
    /// The arena has been destroyed, with no block left in it.
    pub(super) unsafe fn release(&self, generation: u32) {
        let top = self.top.lock();
        let mut first = 0;
        for run in self.owners[..*top].chunk_by(|a, b| a.load(Relaxed) == b.load(Relaxed)) {
            let chunks = first..first + run.len();
            first = chunks.end;
            // Chunks that the host has locked stay as they are: the next arena would expect zeros.
            // SAFETY: the caller says that nothing lives in these chunks.
            if run[0].load(Relaxed) == owner(generation) && unsafe { self.mapping.discard(self.bytes_of(&chunks)) } {
                self.cells.discard(chunks.start * CELLS_PER_CHUNK..chunks.end * CELLS_PER_CHUNK);
                run.iter().for_each(|chunk| chunk.store(UNOWNED, Relaxed));
                self.mapped_chunks.fetch_sub(run.len(), Relaxed);
            }
        }
    }

    /// Gives pages back to the kernel.
    ///
    /// # Safety
    ///
    /// The range is whole pages of this space, which hold no block.
    pub(super) unsafe fn discard(&self, address: usize, bytes: usize) -> bool {
        let offset = address - self.base().addr().get();
        // SAFETY: the caller says that nothing lives there.
        unsafe { self.mapping.discard(offset..offset + bytes) }
    }

    #[inline]
    fn offset_of(&self, address: usize) -> usize {
        address.wrapping_sub(self.base().addr().get() + self.start)
    }

    #[inline]
    fn cell_at(&self, address: usize) -> Option<&AtomicU16> {
        self.cells.get(self.offset_of(address) / CELL_BYTES)
    }

    pub(super) fn is_owned_at(&self, address: usize, generation: u32) -> bool {
        self.is_owned_by(self.offset_of(address) / CHUNK_BYTES, generation)
    }

    pub(super) fn note_allocated(&self, address: usize, class: usize) {
        let first = (class.min(MAX_CLASSES) as u16) << CLASS_SHIFT | 1;
        if let Some(cell) = self.cell_at(address) {
            let _ = cell.fetch_update(Relaxed, Relaxed, |word| Some(if word & COUNT == 0 { first } else { word + 1 }));
        }
    }

    pub(super) fn note_freed(&self, address: usize) {
        self.cell_at(address).map(|cell| cell.fetch_sub(1, Relaxed));
    }

    /// Whether the block at `address` is in a cell that compaction wants emptied.
    #[inline]
    pub(crate) fn is_doomed(&self, address: usize) -> bool {
        self.cell_at(address).is_some_and(|cell| cell.load(Relaxed) & DOOMED != 0)
    }

    /// [`is_doomed`](Self::is_doomed) without a branch, for asking about many addresses.
    /// For one outside every cell the answer may be either.
    pub(crate) fn doom_test(&self) -> impl Fn(usize) -> bool {
        let (cells, origin) = (&*self.cells, self.base().addr().get() + self.start);
        assert!(!cells.is_empty(), "an arena has taken a chunk for its metadata");
        move |address| {
            cells[(address.wrapping_sub(origin) / CELL_BYTES).min(cells.len() - 1)].load(Relaxed) & DOOMED != 0
        }
    }

    pub(crate) fn chunks(&self) -> usize {
        *self.top.lock()
    }

    pub(crate) fn is_owned_by(&self, chunk: usize, generation: u32) -> bool {
        self.owners[chunk].load(Relaxed) == owner(generation)
    }

    /// The cells of `chunk` in which a block starts, from the lowest.
    pub(crate) fn cells_of(&self, chunk: usize) -> impl DoubleEndedIterator<Item = Cell<'_>> {
        let len = if self.owners[chunk].load(Relaxed) == UNOWNED { 0 } else { CELLS_PER_CHUNK };
        self.cells[chunk * CELLS_PER_CHUNK..][..len].iter().filter_map(|word| {
            let bits = word.load(Relaxed);
            let (class, blocks) = (usize::from((bits & !DOOMED) >> CLASS_SHIFT), usize::from(bits & COUNT));
            (blocks > 0).then_some(Cell { word, class, blocks })
        })
    }
}
