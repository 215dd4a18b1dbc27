//! Byte buffers that count towards `maxmemory`.

use std::ops::{Deref, DerefMut};

use crate::base::error::{Error, Result};
use crate::base::fallible::{Arc, Weak};
use crate::base::os::bytes::MappedBytes;
use crate::base::os::cpu::{self, CACHE_LINE};
use crate::base::os::system::page_size;
use crate::engine::Engine;
use crate::engine::heap::{Account, Charge};

/// The sizes of a buffer that bytes only pass through.
const SMALLEST_TRANSIT: usize = 8 << 10;
const LARGEST_TRANSIT: usize = 256 << 10;

const PREFETCH_DISTANCE: usize = 1 << 10;

/// Like a `Vec<u8>` that never grows by itself.
pub(crate) struct Buffer {
    bytes: MappedBytes,
    len: usize,
    /// `None` where no cache owns it.
    payer: Option<(Weak<Engine>, Charge)>,
}

impl Buffer {
    /// Makes room for it under the limit, as a write would.
    pub(crate) fn with_capacity(engine: Option<&Arc<Engine>>, capacity: usize) -> Result<Self> {
        let mut buffer = Self::empty(engine, capacity)?;
        buffer.grow_to(capacity).map(|()| buffer)
    }

    /// A buffer without room, that can grow to `most` bytes.
    pub(crate) fn empty(engine: Option<&Arc<Engine>>, most: usize) -> Result<Self> {
        let bytes = MappedBytes::reserve(most).map_err(|_| Error::AllocationFailed("a buffer"))?;
        let payer = engine.map(|engine| (Arc::downgrade(engine), Charge::new(engine.heap.ledger(), Account::Buffers)));
        Ok(Self { bytes, len: 0, payer })
    }

    /// A small buffer that can grow by `more` bytes. It fits the margin under the limit, so even a
    /// full cache that may not evict can be saved.
    pub(crate) fn for_transit(engine: Option<&Arc<Engine>>, more: usize) -> Result<Self> {
        let share = engine.map_or(LARGEST_TRANSIT, |engine| engine.budget.limit() / 1024);
        let capacity = share.clamp(SMALLEST_TRANSIT, LARGEST_TRANSIT).next_multiple_of(page_size());
        let mut buffer = Self::empty(engine, capacity + more)?;
        buffer.resize(capacity)?;
        Ok(buffer)
    }

    /// Grows to at least `capacity`, making room under the limit as a write would.
    pub(crate) fn grow_to(&mut self, capacity: usize) -> Result<()> {
        let more = capacity.next_multiple_of(page_size()).saturating_sub(self.capacity());
        if let Some((engine, charge)) = &self.payer
            && let Some(engine) = engine.upgrade()
        {
            engine.charge_with_room(charge, more)?;
        }
        self.resize(self.capacity() + more)
    }

    /// Grows to `capacity` if the limit has that room as it is.
    pub(crate) fn grow_into_free_room(&mut self, capacity: usize) {
        let more = capacity.next_multiple_of(page_size()).saturating_sub(self.capacity());
        if self.payer.as_ref().is_none_or(|(_, charge)| charge.try_add(more)) {
            // If it cannot, the charge is put right.
            let _ = self.resize(self.capacity() + more);
        }
    }

    /// Gives back the room beyond `capacity` and the contents.
    pub(crate) fn shrink_to(&mut self, capacity: usize) {
        let capacity = capacity.max(self.len).next_multiple_of(page_size());
        if capacity < self.capacity() {
            // Pages that the host has locked stay, and so does their charge.
            let _ = self.resize(capacity);
        }
    }

    /// Cuts an array that was [`filled`](Self::filled) to `len` bytes, rounded up to whole pages.
    pub(crate) fn truncate(&mut self, len: usize) {
        self.clear();
        self.shrink_to(len);
        self.len = self.capacity();
    }

    fn resize(&mut self, capacity: usize) -> Result<()> {
        let is_done = self.bytes.resize(capacity);
        self.payer.as_ref().inspect(|(_, charge)| charge.set(self.bytes.len()));
        is_done.then_some(()).ok_or(Error::AllocationFailed("a buffer"))
    }

    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub(crate) fn spare(&self) -> usize {
        self.capacity() - self.len
    }

    /// Appends `bytes`, for which there has to be room.
    #[inline]
    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.bytes[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }

    /// Starts taking the lines a little beyond `offset` from the core that last read them.
    #[inline]
    pub(crate) fn prefetch_after(&self, offset: usize) {
        self.prefetch_at(offset + PREFETCH_DISTANCE);
    }

    #[inline]
    pub(crate) fn prefetch_at(&self, offset: usize) {
        let start = self.bytes.as_ptr().addr() + offset;
        (0..3).for_each(|line| cpu::prefetch_to_write(start + line * CACHE_LINE));
    }

    /// Appends `len` bytes from `distance` before the end; they may overlap what they produce.
    pub(crate) fn repeat(&mut self, distance: usize, len: usize) {
        let (from, end) = (self.len - distance, self.len + len);
        while self.len < end {
            let step = (self.len - from).min(end - self.len);
            self.bytes.copy_within(from..from + step, self.len);
            self.len += step;
        }
    }

    pub(crate) fn clear(&mut self) {
        self.len = 0;
    }

    /// Makes all its room count as contents, for use as a plain array.
    pub(crate) fn filled(mut self) -> Self {
        self.len = self.capacity();
        self
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.len]
    }
}
