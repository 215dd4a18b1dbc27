//! The one range of addresses that all of a cache's entries live in, which lets the index refer to one in 32 bits.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::error::{Error, Result};
use crate::base::os::mapping::Mapping;

/// What jemalloc aligns its metadata to, and the least that it asks for.
pub(super) const CHUNK_BYTES: usize = 2 << 20;

pub(crate) struct Space {
    mapping: Mapping,
    /// The offset of the first chunk. The bytes before it are never used, so no block is at offset 0.
    first: usize,
    /// The offset up to which jemalloc has been given addresses. It never gives any back.
    top: AtomicUsize,
}

impl Space {
    pub(super) fn reserve(bytes: usize) -> Result<Self> {
        let mapping = Mapping::reserve(bytes.next_multiple_of(CHUNK_BYTES) + CHUNK_BYTES);
        let mapping = mapping.map_err(|_| Error::AddressSpace { bytes })?;
        let first = CHUNK_BYTES - mapping.base().addr().get() % CHUNK_BYTES;
        Ok(Self { mapping, first, top: AtomicUsize::new(first) })
    }

    /// Every block lies above this.
    #[inline]
    pub(crate) fn base(&self) -> NonNull<u8> {
        self.mapping.base()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.mapping.len()
    }

    /// The addresses that jemalloc has been given.
    pub(super) fn used_bytes(&self) -> usize {
        self.top.load(Relaxed) - self.first
    }

    /// Zeroed addresses above all that were taken before.
    pub(super) fn take(&self, bytes: usize) -> Option<NonNull<u8>> {
        let bytes = bytes.next_multiple_of(CHUNK_BYTES);
        let is_open = |top: usize| top + bytes <= self.bytes() && self.mapping.open(top..top + bytes);
        let start = self.top.fetch_update(Relaxed, Relaxed, |top| is_open(top).then_some(top + bytes)).ok()?;
        NonNull::new(self.base().as_ptr().wrapping_add(start))
    }

    /// Gives pages back to the kernel.
    ///
    /// # Safety
    ///
    /// The range is whole pages of this space, whose contents nobody needs.
    pub(super) unsafe fn discard(&self, address: usize, bytes: usize) -> bool {
        let offset = address - self.base().addr().get();
        // SAFETY: passed on to the caller.
        unsafe { self.mapping.discard(offset..offset + bytes) }
    }
}
